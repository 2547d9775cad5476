//! NumPy arrays as plain memory, in and out.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::{ptr, slice};

use bytemuck::Pod;
use ndtable_tensors::{Buffer, DType, bail, error};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use pyo3::types::PyBytes;

use crate::errors::Result;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// The NumPy dtype of a numeric `dtype`.
#[inline]
fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    // Set only with the GIL held, so a fork never finds it locked, as it could a `PyOnceLock`.
    static CACHE: [OnceLock<Py<PyArrayDescr>>; DType::COUNT] =
        [const { OnceLock::new() }; DType::COUNT];
    let cached = &CACHE[dtype as usize];
    if let Some(descriptor) = cached.get() {
        return Ok(descriptor.bind(py));
    }
    if dtype == DType::BFloat16 {
        py.import("ml_dtypes")?; // which teaches NumPy the name
    }
    let descriptor = PyArrayDescr::new(py, dtype.name())?.unbind();
    Ok(cached.get_or_init(|| descriptor).bind(py))
}

/// `object`, if it is an array and of no subclass, such as a masked array.
#[inline]
pub fn exact<'a, 'py>(object: &'a Bound<'py, PyAny>) -> Option<&'a Array<'py>> {
    object.cast_exact().ok()
}

#[inline]
fn holds(array: &Array, dtype: DType) -> bool {
    let is_dtype = |wanted| array.dtype().is_equiv_to(wanted);
    !dtype.is_string() && descriptor(array.py(), dtype).is_ok_and(is_dtype)
}

/// The memory of a C-contiguous array of any dtype.
#[inline]
pub fn memory(array: &Array) -> Option<*mut [u8]> {
    // SAFETY: it is a live array object.
    let data = unsafe { (*array.as_array_ptr()).fields.data };
    let len = array.len() * array.dtype().itemsize();
    (array.is_c_contiguous() && !data.is_null())
        .then(|| ptr::slice_from_raw_parts_mut(data.cast(), len))
}

/// The bytes of a C-contiguous array of any dtype.
#[inline]
pub fn bytes<'a>(array: &'a Array) -> Option<&'a [u8]> {
    // SAFETY: the array keeps its memory alive, and the manual forbids changing it during a call.
    memory(array).map(|memory| unsafe { &*memory })
}

/// The bytes of a C-contiguous array of exactly `dtype`.
#[inline]
pub fn numbers<'a>(array: &'a Array, dtype: DType) -> Option<&'a [u8]> {
    bytes(array).filter(|_| holds(array, dtype))
}

/// The elements of an array that the Python layer has made contiguous, aligned and of `dtype`.
pub fn elements<'a, T: Pod>(array: &'a Array, dtype: DType) -> Result<&'a [T]> {
    match numbers(array, dtype).map(|bytes| (bytes, bytemuck::try_cast_slice(bytes))) {
        Some(([], _)) => Ok(&[]),
        Some((_, Ok(elements))) => Ok(elements),
        _ => bail!(InvalidArgument, "Expected a contiguous and aligned array of {dtype}"),
    }
}

/// An array that a call is about to fill.
pub struct Output<'py>(Array<'py>);

impl<'py> Output<'py> {
    /// A new numeric array. Every element must be written before Python sees it.
    #[inline]
    pub fn new(py: Python<'py>, dtype: DType, shape: &[usize]) -> Result<Self> {
        allocate(descriptor(py, dtype)?.clone(), shape).map(Self)
    }

    /// The caller's own array, if it is writable, of this dtype and shape, and apart from `inputs`.
    pub fn borrow(
        out: &Bound<'py, PyAny>,
        dtype: DType,
        shape: &[usize],
        inputs: &[&[u8]],
    ) -> Option<Self> {
        let array: &Array = out.cast().ok()?;
        let own = numbers(array, dtype)?.as_ptr_range();
        let overlaps = |input: &&[u8]| {
            input.as_ptr_range().start.max(own.start) < input.as_ptr_range().end.min(own.end)
        };
        // SAFETY: it is a live array object.
        let is_writable =
            unsafe { (*array.as_array_ptr()).fields.flags } & NPY_ARRAY_WRITEABLE != 0;
        (is_writable && array.shape() == shape && !inputs.iter().any(overlaps))
            .then(|| Self(array.clone()))
    }

    /// The elements. `T` is the array's own type, or `u8`.
    #[inline]
    pub fn elements<T: Pod>(&mut self) -> &mut [T] {
        // SAFETY: the array is new, or writable and apart from all else that this call reads.
        let bytes = memory(&self.0).map(|memory| unsafe { &mut *memory });
        bytes.and_then(|bytes| bytemuck::try_cast_slice_mut(bytes).ok()).unwrap_or_default()
    }

    #[inline]
    pub fn into_array(self) -> Array<'py> {
        self.0
    }
}

/// A new array of `dtype`, whose memory NumPy owns.
#[inline]
pub fn allocate<'py>(dtype: Bound<'py, PyArrayDescr>, shape: &[usize]) -> Result<Array<'py>> {
    // SAFETY: a null pointer has NumPy allocate.
    unsafe { create(dtype, shape, ptr::null_mut(), 0) }
}

/// Keeps the memory of an array alive.
#[pyclass(frozen, module = "ndtable._core")]
struct Memory(#[expect(dead_code, reason = "only dropped")] Box<dyn Any + Send + Sync>);

/// A writable array that takes over `buffer`.
pub fn adopt<'py, T: Pod + Send + Sync>(
    py: Python<'py>,
    mut buffer: Buffer<T>,
    dtype: DType,
    shape: &[usize],
) -> Result<Array<'py>> {
    let bytes: *mut [u8] = bytemuck::cast_slice_mut(&mut buffer[..]);
    // SAFETY: moving a buffer does not move its elements.
    unsafe { wrap(py, bytes, Box::new(buffer), dtype, shape, NPY_ARRAY_WRITEABLE) }
}

/// A read-only vector over the memory of an Arrow buffer.
pub fn share(py: Python<'_>, buffer: arrow_buffer::Buffer, dtype: DType) -> Result<Array<'_>> {
    let bytes = ptr::from_ref(buffer.as_slice()).cast_mut();
    // SAFETY: moving a buffer does not move its bytes, and nothing writes to a read-only array.
    unsafe { wrap(py, bytes, Box::new(buffer), dtype, &[bytes.len() / dtype.size()], 0) }
}

/// An object array of `bytes`.
pub fn of_bytes<'py, 'a>(
    py: Python<'py>,
    strings: impl Iterator<Item = &'a [u8]>,
    shape: &[usize],
) -> Result<Array<'py>> {
    let array = allocate(PyArrayDescr::object(py), shape)?;
    // SAFETY: a new object array is aligned, and holds null pointers that own nothing.
    let slots = unsafe {
        slice::from_raw_parts_mut((*array.as_array_ptr()).fields.data.cast(), array.len())
    };
    for (slot, string) in slots.iter_mut().zip(strings) {
        *slot = new_bytes(py, string)?.into_ptr();
    }
    Ok(array)
}

/// Unlike `PyBytes::new`, it does not panic when memory is refused.
pub fn new_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    // SAFETY: it copies `bytes`, and returns a new reference to a `bytes` or sets an error.
    unsafe {
        let object =
            pyo3::ffi::PyBytes_FromStringAndSize(bytes.as_ptr().cast(), bytes.len() as isize);
        Ok(Bound::from_owned_ptr_or_err(py, object)?.cast_into_unchecked())
    }
}

/// # Safety
/// `bytes` must stay valid while `owner` lives, and be writable if `flags` says so.
unsafe fn wrap<'py>(
    py: Python<'py>,
    bytes: *mut [u8],
    owner: Box<dyn Any + Send + Sync>,
    dtype: DType,
    shape: &[usize],
    flags: c_int,
) -> Result<Array<'py>> {
    let size = shape.iter().fold(dtype.size(), |size, &dim| size.saturating_mul(dim));
    assert!(
        size == bytes.len(),
        "{} bytes are not a {dtype} tensor of shape {shape:?}",
        bytes.len()
    );
    if size == 0 {
        return Ok(Output::new(py, dtype, shape)?.0);
    }
    let owner = Bound::new(py, Memory(owner))?;
    // SAFETY: `bytes` has the size of the array, and the array takes over the reference to its owner.
    unsafe {
        let array = create(descriptor(py, dtype)?.clone(), shape, bytes.cast(), flags)?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) != 0 {
            return Err(PyErr::fetch(py).into());
        }
        Ok(array)
    }
}

/// # Safety
/// `data` must be null, or hold the whole array for as long as that lives.
#[inline]
unsafe fn create<'py>(
    dtype: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    data: *mut u8,
    flags: c_int,
) -> Result<Array<'py>> {
    let py = dtype.py();
    let (rank, dims) = (shape.len() as c_int, shape.as_ptr().cast_mut().cast());
    // SAFETY: NumPy only reads `dims`, checks them, and takes over the reference to `dtype`.
    let created = unsafe {
        let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
        let (dtype, null) = (dtype.into_dtype_ptr(), ptr::null_mut());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            dtype,
            rank,
            dims,
            null,
            data.cast(),
            flags,
            null.cast(),
        );
        Bound::from_owned_ptr_or_err(py, array).map(|array| array.cast_into_unchecked())
    };
    created.map_err(|cause| match cause.is_instance_of::<PyValueError>(py) {
        true => {
            error!(InvalidArgument, "No array can have the shape {shape:?}: {}", cause.value(py))
                .into()
        }
        false => cause.into(),
    })
}
