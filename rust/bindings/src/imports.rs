//! Recognizing the objects of other libraries, without importing those or running their code.
#![allow(unsafe_code)]

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

use crate::Object;

/// The module `name`, if it has been imported.
pub fn imported<'py>(py: Python<'py>, name: &str) -> Option<Object<'py>> {
    // SAFETY: it returns a borrowed reference to `sys.modules`.
    let modules = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyImport_GetModuleDict()) }?;
    modules.cast::<PyDict>().ok()?.get_item(name).ok()?
}

/// Whether the type of `object` is `class` or derives from it. Unlike `isinstance`, it runs no code.
#[inline]
pub fn is_of_type(object: &Object, class: &Bound<PyType>) -> bool {
    // SAFETY: both are live.
    unsafe { ffi::PyObject_TypeCheck(object.as_ptr(), class.as_type_ptr()) != 0 }
}
