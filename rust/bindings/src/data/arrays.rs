//! NumPy arrays as plain memory.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::OnceLock;

use bytemuck::Pod;
use ndtable_tensors::{DType, Nulls, bail};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::Result;
use crate::runtime::interpreter::guard_thread_exit;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// The NumPy dtype of a numeric `dtype`.
#[inline]
pub fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    // Set only with the GIL held, so a fork never finds it locked, as it could a `PyOnceLock`.
    static CACHE: [OnceLock<Py<PyArrayDescr>>; DType::COUNT] =
        [const { OnceLock::new() }; DType::COUNT];
    let cached = &CACHE[dtype as usize];
    if let Some(descriptor) = cached.get() {
        return Ok(descriptor.bind(py));
    }
    guard_thread_exit(py);
    if dtype == DType::BFloat16 {
        py.import("ml_dtypes")?; // which teaches NumPy the name
    }
    let descriptor = PyArrayDescr::new(py, dtype.name())?.unbind();
    Ok(cached.get_or_init(|| descriptor).bind(py))
}

/// What lies at `slot` of NumPy's table of functions, for those that rust-numpy does not bind.
///
/// # Safety
/// A `T` must lie there.
pub unsafe fn api_slot<T: Copy>(py: Python, slot: usize) -> PyResult<T> {
    let capsule = py.import("numpy._core.multiarray")?.getattr("_ARRAY_API")?;
    let table = capsule.cast::<PyCapsule>()?.pointer_checked(None)?;
    // SAFETY: the caller vouches for it.
    Ok(unsafe { table.cast::<usize>().add(slot).cast::<T>().read() })
}

/// `object`, if it is an array and of no subclass, such as a masked array.
#[inline]
pub fn exact<'a, 'py>(object: &'a Bound<'py, PyAny>) -> Option<&'a Array<'py>> {
    object.cast_exact().ok()
}

#[inline]
pub fn holds(array: &Array, dtype: DType) -> bool {
    let own = array.dtype();
    let is_dtype = |wanted| own.is_equiv_to(wanted);
    !dtype.is_string()
        && own.itemsize() == dtype.size()
        && descriptor(array.py(), dtype).is_ok_and(is_dtype)
}

/// The dtype of an array of integers in native byte order.
pub fn integer_dtype(array: &Array) -> Option<DType> {
    use DType::*;
    [Int64, Int32, Int16, Int8, UInt64, UInt32, UInt16, UInt8]
        .into_iter()
        .find(|&dtype| holds(array, dtype))
}

/// The dtype of an array of NumPy's own real numbers, bools or times, in native byte order.
pub fn real_dtype(array: &Array) -> Option<DType> {
    use DType::*;
    let candidates: &[DType] = match array.dtype().kind() {
        b'i' | b'u' => return integer_dtype(array),
        b'f' => &[Float64, Float32, Float16],
        b'b' => &[Bool],
        b'M' | b'm' => return DType::all().find(|&dtype| dtype.is_time() && holds(array, dtype)),
        _ => &[],
    };
    candidates.iter().copied().find(|&dtype| holds(array, dtype))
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
    // SAFETY: the array keeps its memory alive. No lock could keep another thread from writing to
    // it, so what depends on two reads agreeing works on a copy, and no unsafe code trusts it.
    memory(array).map(|memory| unsafe { &*memory })
}

/// The bytes of a C-contiguous array of exactly `dtype`.
#[inline]
pub fn numbers<'a>(array: &'a Array, dtype: DType) -> Option<&'a [u8]> {
    bytes(array).filter(|_| holds(array, dtype))
}

/// The flags of a bool array from the Python layer, if there is one.
pub fn nulls<'a>(array: &'a Option<Array>) -> Result<Nulls<'a>> {
    array.as_ref().map_or(Ok(Nulls::NONE), |flags| elements(flags, DType::Bool).map(Nulls))
}

/// The elements of an array that the Python layer has made contiguous, aligned and of `dtype`.
pub fn elements<'a, T: Pod>(array: &'a Array, dtype: DType) -> Result<&'a [T]> {
    match numbers(array, dtype).map(|bytes| (bytes, bytemuck::try_cast_slice(bytes))) {
        Some(([], _)) => Ok(&[]),
        Some((_, Ok(elements))) => Ok(elements),
        _ => bail!(InvalidArgument, "Expected a contiguous and aligned array of {dtype}"),
    }
}
