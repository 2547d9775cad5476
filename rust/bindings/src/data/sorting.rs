//! NumPy's sorts of integers, which use vector instructions and need no GIL.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use ndtable_tables::arrays::Sorter;
use ndtable_tensors::DType;
use numpy::PyArrayDescrMethods;
use numpy::npyffi::{PyArray_ArrFuncs, PyArray_Descr, npy_intp};
use pyo3::prelude::*;

use crate::data::arrays;

type Sort = unsafe extern "C" fn(*mut c_void, npy_intp, *mut c_void) -> c_int;
type GetArrFuncs = unsafe extern "C" fn(*const PyArray_Descr) -> *const PyArray_ArrFuncs;

/// Set while the module is imported.
static SORTS: OnceLock<[Option<Sort>; 2]> = OnceLock::new();

pub fn set_up(py: Python) -> PyResult<()> {
    // SAFETY: the package requires NumPy 2, whose ABI fixes the slot of `PyDataType_GetArrFuncs`.
    let functions_of: GetArrFuncs = unsafe { arrays::api_slot(py, 365) }?;
    let quicksort = |dtype| -> PyResult<_> {
        let descriptor = arrays::descriptor(py, dtype)?.as_dtype_ptr();
        // SAFETY: it is a live descriptor, and the functions of a built-in dtype are static.
        Ok(unsafe { functions_of(descriptor).as_ref() }.and_then(|functions| functions.sort[0]))
    };
    let _ = SORTS.set([quicksort(DType::UInt32)?, quicksort(DType::UInt64)?]);
    Ok(())
}

/// NumPy's sorts, unless it has none or, on a CPU without AVX2, only ones that are slower than Rust's.
pub fn sorter() -> Sorter {
    #[cfg(target_arch = "x86_64")]
    if ndtable_tensors::simd::Level::current() == ndtable_tensors::simd::Level::Baseline {
        return Sorter::PORTABLE;
    }
    Sorter { narrow: |words| sort(words, 0), wide: |words| sort(words, 1) }
}

fn sort<T: Ord>(words: &mut [T], which: usize) {
    let numpy = SORTS.get().and_then(|sorts| sorts[which]);
    let (start, len) = (words.as_mut_ptr().cast(), words.len() as npy_intp);
    // SAFETY: the sort is that of `T`. For a number it uses neither the array, which is null here,
    // nor the interpreter.
    if numpy.is_none_or(|sort| unsafe { sort(start, len, ptr::null_mut()) } != 0) {
        words.sort_unstable();
    }
}
