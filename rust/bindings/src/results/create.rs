//! Making NumPy arrays and `bytes`.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::{ptr, slice};

use bytemuck::Pod;
use ndtable_tensors::{Buffer, DType, Elements, Out, error};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::Allocator;
use crate::Object;
use crate::data::arrays::{self, Array, descriptor};
use crate::errors::Result;
use crate::runtime::interpreter::{YieldCounter, guard_thread_exit};
use crate::runtime::locks::{Cost, compute};

/// The C library reuses the memory of smaller results by itself.
const RECYCLED_BYTES: usize = 4 << 20;

/// An array that a call is about to fill, as elements of `T`: its own type, or bytes.
pub struct Output<'py, T> {
    array: Array<'py>,
    elements: *mut [MaybeUninit<T>],
}

impl<'py> Output<'py, u8> {
    /// A new numeric array. Every byte must be written before Python sees it.
    #[inline]
    pub fn new(py: Python<'py>, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::of(py, dtype, shape)
    }

    /// The caller's own array, if it is writable, of this dtype and shape, and apart from `inputs`.
    pub fn borrow<'a>(
        out: &Object<'py>,
        dtype: DType,
        shape: &[usize],
        mut inputs: impl Iterator<Item = Elements<'a>>,
    ) -> Option<Self> {
        let array: &Array = out.cast().ok()?;
        let own = arrays::numbers(array, dtype)?.as_ptr_range();
        let overlaps = |input| match input {
            Elements::Numbers(input) => {
                input.as_ptr_range().start.max(own.start) < input.as_ptr_range().end.min(own.end)
            }
            Elements::Strings(_) => false,
        };
        // SAFETY: it is a live array object.
        let is_writable =
            unsafe { (*array.as_array_ptr()).fields.flags } & NPY_ARRAY_WRITEABLE != 0;
        (is_writable && array.shape() == shape && !inputs.any(overlaps))
            .then(|| Self::over(array.clone()))
    }
}

impl<'py> Output<'py, i64> {
    #[inline]
    pub fn of_int64(py: Python<'py>, shape: &[usize]) -> Result<Self> {
        Self::of(py, DType::Int64, shape)
    }
}

impl<'py, T> Output<'py, T> {
    #[inline]
    fn of(py: Python<'py>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let bytes = shape.iter().fold(dtype.size(), |size, &dim| size.saturating_mul(dim));
        let dtype = descriptor(py, dtype)?.clone();
        if bytes < RECYCLED_BYTES {
            return allocate(dtype, shape).map(Self::over);
        }
        Allocator::get(py)?.apply(py, || allocate(dtype, shape))?.map(Self::over)
    }

    #[inline]
    fn over(array: Array<'py>) -> Self {
        let bytes = arrays::memory(&array).expect("an output is contiguous");
        assert!(bytes.cast::<T>().is_aligned());
        let elements = ptr::slice_from_raw_parts_mut(bytes.cast(), bytes.len() / size_of::<T>());
        Self { array, elements }
    }

    #[inline]
    pub fn elements(&mut self) -> &mut [MaybeUninit<T>] {
        // SAFETY: the array is new, or writable and apart from all else that this call reads.
        unsafe { &mut *self.elements }
    }

    /// The array once it is filled.
    #[inline]
    pub fn into_array(self) -> Array<'py> {
        self.array
    }

    /// The array once it is filled, or a scalar if it has no axes.
    #[inline]
    pub fn finish(self) -> Result<Object<'py>> {
        super::or_scalar(self.array)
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

/// A read-only vector over the memory of `owner`.
pub fn shared(
    py: Python<'_>,
    owner: impl AsRef<[u8]> + Any + Send + Sync,
    dtype: DType,
) -> Result<Array<'_>> {
    let owner = Box::new(owner);
    let bytes = ptr::from_ref((*owner).as_ref()).cast_mut();
    // SAFETY: the boxed owner stays where it is, and nothing writes to a read-only array.
    unsafe { wrap(py, bytes, owner, dtype, &[bytes.len() / dtype.size()], 0) }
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
    let yields = YieldCounter::default();
    for (slot, string) in slots.iter_mut().zip(strings) {
        yields.count(py, string.len())?;
        *slot = bytes(py, string)?.into_ptr();
    }
    Ok(array)
}

/// Unlike `PyBytes::new`, it does not panic when memory is refused.
pub fn bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    if Cost::of(0, bytes.len()) > Cost::Small {
        return joined_bytes(py, vec![bytes]);
    }
    // SAFETY: these are the bytes of a slice.
    unsafe { new_bytes(py, bytes.as_ptr(), bytes.len()) }
}

/// Each piece is dropped once it is copied, so the memory in use grows by only one piece.
pub fn joined_bytes(
    py: Python<'_>,
    pieces: Vec<impl Deref<Target = [u8]> + Send>,
) -> PyResult<Bound<'_, PyBytes>> {
    let len = pieces.iter().map(|piece| piece.len()).sum();
    // SAFETY: it is filled below, before Python sees it.
    let object = unsafe { new_bytes(py, ptr::null(), len) }?;
    // SAFETY: its room is of this size, and nothing else knows of the object yet.
    let room: &mut [MaybeUninit<u8>] =
        unsafe { slice::from_raw_parts_mut(ffi::PyBytes_AsString(object.as_ptr()).cast(), len) };
    compute(py, Cost::of(0, len), || {
        let mut start = 0;
        for piece in pieces {
            Out::set_all(&mut room[start..][..piece.len()], &piece[..]);
            start += piece.len();
        }
    });
    Ok(object)
}

/// # Safety
/// `start` must point to `len` bytes. Or it is null, and the caller must fill the object.
unsafe fn new_bytes(py: Python<'_>, start: *const u8, len: usize) -> PyResult<Bound<'_, PyBytes>> {
    // SAFETY: it returns a new reference to a `bytes`, or sets an error.
    unsafe {
        let object = ffi::PyBytes_FromStringAndSize(start.cast(), len as isize);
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
        return allocate(descriptor(py, dtype)?.clone(), shape);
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
    guard_thread_exit(py);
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
