//! The Python layer's `Spec`.

use ndtable_tensors::{DType, Spec};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::Object;
use crate::errors::Result;
use crate::interpreter::guard;

/// A [`Spec`], with what reading Python objects for it needs beside.
#[derive(FromPyObject)]
pub struct PySpec {
    /// What messages call an item.
    pub name: String,
    #[pyo3(from_py_with = dtype)]
    pub dtype: DType,
    shape: Vec<usize>,
    /// Whether `True` is the number 1.
    pub takes_bools: bool,
}

impl PySpec {
    /// Scalars of `dtype` and of no other, for a reader whose messages nobody sees.
    pub fn strict(dtype: DType) -> Self {
        Self { name: String::new(), dtype, shape: Vec::new(), takes_bools: false }
    }

    /// The elements of one item.
    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &dim| count.saturating_mul(dim))
    }

    pub fn checked(&self) -> Result<Spec> {
        Ok(Spec::new(self.dtype, self.shape.clone())?)
    }
}

/// The dtype that `name` names.
pub fn dtype(name: &Object) -> PyResult<DType> {
    guard(name.py());
    let parsed = || -> Result<DType> { Ok(name.extract::<PyBackedStr>()?.parse()?) };
    Ok(parsed()?)
}
