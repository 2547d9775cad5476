//! Looking at Python objects quickly, through borrowed references where the GIL keeps those valid.
#![allow(unsafe_code)]

use std::slice;

use ndtable_tensors::{error, prefetch};
use numpy::npyffi::{NpyTypes, get_type_object};
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyUnicodeEncodeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyComplex, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::times::is_time;
use crate::Object;
use crate::data::arrays::{self, Array};
use crate::errors::{Failure, Result};
use crate::runtime::interpreter::HAS_GIL;

/// The prefetch distance, in items. Strings are scattered over the heap.
const ITEMS_AHEAD: usize = 16;

/// Whether the type of `object` was made at run time, as those that Python code defines are.
pub fn has_custom_type(object: &Object) -> bool {
    // SAFETY: the type of a live object is live.
    unsafe { ffi::PyType_HasFeature(object.get_type_ptr(), ffi::Py_TPFLAGS_HEAPTYPE) != 0 }
}

pub fn is_leaf_or_sequence(object: &Object) -> PyResult<bool> {
    Ok(Sequence::of(object).is_some() || Leaf::of(object)?.is_some())
}

/// Whether `object` is one of NumPy's float scalars, which unlike a Python float has a dtype.
pub fn is_numpy_float(object: &Object) -> bool {
    is_numpy(object, NpyTypes::PyFloatingArrType_Type)
}

fn is_numpy(object: &Object, class: NpyTypes) -> bool {
    // SAFETY: both are live.
    unsafe { ffi::PyObject_TypeCheck(object.as_ptr(), get_type_object(object.py(), class)) != 0 }
}

/// A Python value that holds no others.
#[derive(Clone, Copy)]
pub enum Leaf<'a> {
    Null,
    Bool(bool),
    Int(i128),
    /// An integer beyond 64 bits, as the nearest float if there is one.
    HugeInt(Option<f64>),
    Float(f64),
    /// A float beyond the range of 64 bits.
    HugeFloat,
    Complex(f64, f64),
    Text(&'a [u8]),
    /// A `str` with a lone surrogate.
    Unencodable,
    Bytes(&'a [u8]),
    /// Its value is read only where a time is wanted.
    Time,
}

impl<'a> Leaf<'a> {
    /// `object` as a leaf, if it is a plain `str`, `bytes`, `int` or `float`. That runs no code, so
    /// it may be borrowed from a sequence, as long as none runs before the leaf has been used.
    ///
    /// Making an error can run the collector, but the error of a `str` keeps that alive.
    #[inline(always)]
    pub fn of_plain(object: &'a Object) -> Result<Option<Self>> {
        // SAFETY: `object` is live.
        if unsafe { ffi::PyUnicode_CheckExact(object.as_ptr()) } != 0 {
            return Ok(Some(Self::Text(
                Self::utf8(object).ok_or_else(|| PyErr::fetch(object.py()))?,
            )));
        }
        if let Ok(bytes) = object.cast_exact::<PyBytes>() {
            return Ok(Some(Self::Bytes(bytes.as_bytes())));
        }
        if object.is_exact_instance_of::<PyInt>() {
            let mut overflow = 0;
            // SAFETY: it is a live `int`, for which this cannot fail.
            let value =
                unsafe { ffi::PyLong_AsLongLongAndOverflow(object.as_ptr(), &mut overflow) };
            return Ok((overflow == 0).then_some(Self::Int(value.into())));
        }
        Ok(object.cast_exact::<PyFloat>().ok().map(|float| Self::Float(float.value())))
    }

    #[inline(always)]
    pub fn byte_len(self) -> usize {
        if let Self::Text(bytes) | Self::Bytes(bytes) = self { bytes.len() } else { 0 }
    }

    /// `object` as a leaf, if it is one. This can run any code, so the caller must own `object`.
    pub fn of(object: &'a Object) -> PyResult<Option<Self>> {
        // A timedelta64 counts as an integer to NumPy, but is no index.
        // SAFETY: `object` is live.
        let is_index = || unsafe { ffi::PyIndex_Check(object.as_ptr()) } != 0;
        Ok(Some(if let Ok(bool) = object.cast_exact::<PyBool>() {
            Self::Bool(bool.is_true())
        } else if object.is_none() {
            Self::Null
        } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            return Ok(None);
        } else if let Ok(complex) = object.cast::<PyComplex>() {
            Self::Complex(complex.real(), complex.imag())
        } else if object.is_instance_of::<PyString>() {
            Self::text(object)?
        } else if let Ok(bytes) = object.cast::<PyBytes>() {
            Self::Bytes(bytes.as_bytes())
        } else if object.is_instance_of::<PyFloat>() || is_numpy_float(object) {
            Self::float(object)?
        } else if object.is_instance_of::<PyInt>()
            || (is_numpy(object, NpyTypes::PyIntegerArrType_Type) && is_index())
        {
            Self::integer(object)?
        } else if is_time(object) {
            Self::Time
        } else {
            return Ok(None);
        }))
    }

    fn text(string: &'a Object) -> PyResult<Self> {
        let Some(bytes) = Self::utf8(string) else {
            let error = PyErr::fetch(string.py());
            let is_unencodable = error.is_instance_of::<PyUnicodeEncodeError>(string.py());
            return if is_unencodable { Ok(Self::Unencodable) } else { Err(error) };
        };
        Ok(Self::Text(bytes))
    }

    /// The bytes of a `str`. If it has none, an error is set.
    #[inline(always)]
    fn utf8(string: &'a Object) -> Option<&'a [u8]> {
        let mut len = 0;
        // SAFETY: it is a live `str`, which keeps the UTF-8 that it hands out.
        let bytes = unsafe { ffi::PyUnicode_AsUTF8AndSize(string.as_ptr(), &mut len) };
        // SAFETY: as above.
        (!bytes.is_null()).then(|| unsafe { slice::from_raw_parts(bytes.cast(), len as usize) })
    }

    fn float(object: &Object) -> PyResult<Self> {
        let float: f64 = object.extract()?;
        // A long double can be finite and still too large.
        Ok(if float.is_infinite() && object.ne(float)? {
            Self::HugeFloat
        } else {
            Self::Float(float)
        })
    }

    fn integer(integer: &Object) -> PyResult<Self> {
        let mut overflow = 0;
        // SAFETY: `integer` is live.
        let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(integer.as_ptr(), &mut overflow) };
        if value == -1
            && let Some(error) = PyErr::take(integer.py())
        {
            return Err(error);
        }
        Ok(match overflow {
            0 => Self::Int(value.into()),
            _ => integer.extract::<u64>().map_or_else(
                |_| Self::HugeInt(integer.extract().ok()),
                |value| Self::Int(value.into()),
            ),
        })
    }
}

/// A list, a tuple, or a contiguous vector of objects.
pub enum Sequence<'py> {
    List(Bound<'py, PyList>),
    Tuple(Bound<'py, PyTuple>),
    Objects(Array<'py>),
}

impl<'py> Sequence<'py> {
    pub fn of(object: &Object<'py>) -> Option<Self> {
        if let Ok(list) = object.cast() {
            return Some(Self::List(list.clone()));
        }
        if let Ok(tuple) = object.cast() {
            return Some(Self::Tuple(tuple.clone()));
        }
        let array = arrays::exact(object)?;
        let is_vector = array.ndim() == 1 && array.is_c_contiguous() && array.is_aligned();
        (is_vector && array.dtype().kind() == b'O').then(|| Self::Objects(array.clone()))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::List(list) => list.len(),
            Self::Tuple(tuple) => tuple.len(),
            Self::Objects(array) => array.len(),
        }
    }

    pub fn get(&self, py: Python<'py>, position: usize) -> Result<Object<'py>> {
        if let Self::List(list) = self {
            return list.get_item(position).map_err(|_| changed(py));
        }
        // SAFETY: the sequence keeps its item alive until this takes a reference. Without the GIL,
        // NumPy forbids writing to an object array that another thread reads, and reads it this way.
        unsafe { Bound::from_borrowed_ptr_or_opt(py, self.item(position)) }
            .ok_or_else(|| changed(py))
    }

    /// Calls `visit` with each of the first `len` items. One that may run Python code must first
    /// clone the item, since that code could take it out of the sequence.
    #[inline(always)]
    pub fn for_each(
        &self,
        py: Python<'py>,
        len: usize,
        mut visit: impl FnMut(&Object<'py>) -> Result<()>,
    ) -> Result<()> {
        if !HAS_GIL {
            return (0..len).try_for_each(|position| visit(&self.get(py, position)?));
        }
        for position in 0..len {
            if position + ITEMS_AHEAD < len {
                let ahead = self.item(position + ITEMS_AHEAD).cast::<u8>();
                if ahead.is_null() {
                    return Err(changed(py));
                }
                prefetch(ahead);
                prefetch(ahead.wrapping_add(64));
            }
            // SAFETY: the sequence keeps its item alive until Python code runs.
            let item = unsafe { Borrowed::from_ptr_or_opt(py, self.item(position)) };
            visit(&*item.ok_or_else(|| changed(py))?)?;
        }
        Ok(())
    }

    /// Runs `work` on the items where they lie, if all are `bytes` and there is a GIL. It must keep
    /// that, and call no Python: taking a reference to each item would cost as much as copying it.
    pub fn with_bytes<R>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(Vec<&[u8]>) -> R + Send,
    ) -> Option<R> {
        if !HAS_GIL {
            return None;
        }
        let mut items = Vec::new();
        items.try_reserve_exact(self.len()).ok()?;
        let borrow = |item: &Object| -> Result<()> {
            let bytes = item.cast_exact::<PyBytes>().map_err(|_| Failure::declined())?;
            let bytes = std::ptr::from_ref(bytes.as_bytes());
            // SAFETY: the sequence keeps its items alive until Python code runs, after `work`.
            items.push(unsafe { &*bytes });
            Ok(())
        };
        self.for_each(py, self.len(), borrow).ok()?;
        Some(work(items))
    }

    /// A borrowed reference, or null if the sequence has shrunk.
    #[inline(always)]
    fn item(&self, position: usize) -> *mut ffi::PyObject {
        // SAFETY: each sequence is live and of that type, and each access is bounds-checked.
        unsafe {
            match self {
                Self::List(list) => ffi::PyList_GetItem(list.as_ptr(), position as isize),
                Self::Tuple(tuple) => ffi::PyTuple_GetItem(tuple.as_ptr(), position as isize),
                Self::Objects(array) if position < array.len() => (*array.as_array_ptr())
                    .fields
                    .data
                    .cast::<*mut ffi::PyObject>()
                    .add(position)
                    .read(),
                Self::Objects(_) => std::ptr::null_mut(),
            }
        }
    }
}

/// The error for a sequence that has lost an item, in place of any that Python has set.
#[cold]
fn changed(py: Python) -> Failure {
    PyErr::take(py);
    error!(InvalidArgument, "The input changed while it was read").into()
}
