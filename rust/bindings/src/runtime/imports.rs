//! Recognizing the objects of other libraries, without importing those or running their code.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyType};

use crate::Object;

/// A class that exists once somebody has imported its module.
pub struct Class {
    pub module: &'static str,
    name: &'static str,
    /// Set only with the GIL held, so a fork never finds it locked.
    found: OnceLock<Py<PyType>>,
}

impl Class {
    pub const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, found: OnceLock::new() }
    }

    /// Whether `object` is of this class or of a subclass.
    pub fn includes(&self, object: &Object) -> bool {
        self.get(object.py()).is_some_and(|class| is_of_type(object, class))
    }

    pub fn is_type_of(&self, object: &Object) -> bool {
        self.get(object.py()).is_some_and(|class| class.as_type_ptr() == object.get_type_ptr())
    }

    fn get<'py>(&self, py: Python<'py>) -> Option<&Bound<'py, PyType>> {
        if self.found.get().is_none() {
            let class = imported(py, self.module)?.getattr(self.name).ok()?;
            let _ = self.found.set(class.cast_into().ok()?.unbind());
        }
        self.found.get().map(|class| class.bind(py))
    }
}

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

/// The `$name` of an attribute, interned once. PyO3's `intern!` takes a lock that a fork could find
/// held; this one is set only with the GIL.
macro_rules! name {
    ($object:expr, $name:literal) => {{
        static NAME: std::sync::OnceLock<Py<pyo3::types::PyString>> = std::sync::OnceLock::new();
        $crate::runtime::imports::interned($object.py(), &NAME, $name)
    }};
}
pub(crate) use name;

#[inline]
pub fn interned<'a, 'py>(
    py: Python<'py>,
    cache: &'a OnceLock<Py<PyString>>,
    name: &str,
) -> &'a Bound<'py, PyString> {
    // Outside the lock, since interning may wait for a collector that waits for the lock's waiters.
    let intern = || {
        let name = PyString::intern(py, name).unbind();
        cache.get_or_init(|| name)
    };
    cache.get().unwrap_or_else(intern).bind(py)
}
