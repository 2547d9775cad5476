//! The limit on inputs that claim more elements than they hold in memory, as nulls, broadcast
//! arrays and lists that share rows can.

use ndtable_tensors::{Error, error};
use pyo3::prelude::*;

use crate::errors::Failure;

pub const MAX_ELEMENTS: usize = 1 << 33;

pub fn too_many(input: &str) -> Error {
    error!(ResourceExhausted, "{input} passes the limit of 2^{} elements", MAX_ELEMENTS.ilog2())
}

/// [`too_many`], for Python to raise.
#[pyfunction]
pub fn too_many_elements(input: &str) -> PyErr {
    Failure::from(too_many(input)).into()
}
