//! From Rust errors to the exception classes that the Python package defines.

use std::path::Path;

use ndtable_tensors::{Error, error};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PySystemError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::runtime::interpreter::guard_thread_exit;

static ERROR_TYPES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// `module` has an exception class for each variant of [`Error`].
#[pyfunction]
pub fn set_error_types(module: Bound<PyAny>) {
    let _ = ERROR_TYPES.set(module.py(), module.clone().unbind());
}

/// Boxed, so that the results of small calls stay small.
pub struct Failure(Box<Cause>);

enum Cause {
    Rust(Error),
    Python(PyErr),
    /// An argument that the Python layer has to convert or refuse.
    Declined,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn declined() -> Self {
        Self(Box::new(Cause::Declined))
    }

    pub fn is_declined(&self) -> bool {
        matches!(*self.0, Cause::Declined)
    }

    /// Names `path` if the system is to blame for `error`.
    pub fn at(path: &Path, error: Error) -> Self {
        let Error::Io(cause) = &error else { return error.into() };
        let Some(number) = cause.raw_os_error() else { return error.into() };
        let (message, filename) = (cause.to_string(), path.as_os_str().to_owned());
        if !cfg!(windows) {
            PyOSError::new_err((number, message, filename)).into()
        } else if path.is_dir() {
            // Windows says only that access is denied.
            const EISDIR: i32 = 21;
            PyOSError::new_err((EISDIR, "Is a directory", filename)).into()
        } else {
            // Python derives `errno` and the class from the last argument, `winerror`.
            PyOSError::new_err((0, message, filename, number)).into()
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(Box::new(Cause::Rust(error)))
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(Box::new(Cause::Python(error)))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| match *failure.0 {
            Cause::Rust(error) => exception(py, error),
            Cause::Python(cause) if cause.is_instance_of::<PyMemoryError>(py) => {
                exception(py, error!(ResourceExhausted, "Out of memory: {}", cause.value(py)))
            }
            Cause::Python(error) => error,
            Cause::Declined => {
                PySystemError::new_err("ndtable declined its own converted argument")
            }
        })
    }
}

fn exception(py: Python, error: Error) -> PyErr {
    guard_thread_exit(py);
    let (class, message) = match error {
        Error::InvalidArgument(message) => ("InvalidArgumentError", message),
        Error::DType(message) => ("DTypeError", message),
        Error::FailedPrecondition(message) => ("FailedPreconditionError", message),
        Error::DataLoss(message) => ("DataLossError", message),
        Error::ResourceExhausted(message) => ("ResourceExhaustedError", message),
        Error::Io(error) => return error.into(),
    };
    match ERROR_TYPES.get(py) {
        Some(types) => types
            .bind(py)
            .call_method1(class, (message,))
            .map_or_else(|error| error, PyErr::from_value),
        None => PyRuntimeError::new_err(message),
    }
}
