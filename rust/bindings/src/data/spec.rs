//! The Python layer's `Spec`.

use ndtable_tensors::data::record::{Field, Record};
use ndtable_tensors::{DType, Spec};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::Object;
use crate::errors::Result;
use crate::runtime::interpreter::guard_thread_exit;

/// What the Python layer calls the dtype of a record.
pub const RECORD: &str = "record";

/// A [`Spec`], with the extra fields that reading Python objects needs.
#[derive(FromPyObject)]
pub struct PySpec {
    /// What messages call an item.
    pub name: String,
    #[pyo3(from_py_with = dtype_or_record)]
    pub dtype: DType,
    shape: Vec<usize>,
    /// If not, `True` is the number 1.
    pub is_key: bool,
    /// If so, a key is rounded to a float dtype, as a value is.
    rounds: bool,
    /// The name and the dtype of each, for a record.
    fields: Option<Vec<(String, String)>>,
}

impl PySpec {
    /// Scalars of `dtype` and of no other, for a reader whose messages nobody sees.
    pub fn strict(dtype: DType) -> Self {
        Self {
            name: String::new(),
            dtype,
            shape: Vec::new(),
            is_key: true,
            rounds: false,
            fields: None,
        }
    }

    /// Whether a number must fit the float dtype exactly, unless it is a Python float.
    pub fn is_exact(&self) -> bool {
        self.is_key && !self.rounds && self.dtype.is_float()
    }

    /// The elements of one item.
    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &dim| count.saturating_mul(dim))
    }

    pub fn checked(&self) -> Result<Spec> {
        let Some(fields) = &self.fields else {
            return Ok(Spec::new(self.dtype, self.shape.clone())?);
        };
        let fields = fields
            .iter()
            .map(|(name, dtype)| Ok(Field { name: name.clone(), dtype: dtype.parse()? }));
        Ok(Spec::of_record(Record::new(fields.collect::<Result<_>>()?)?))
    }
}

/// The dtype that `name` names.
pub fn dtype(name: &Object) -> PyResult<DType> {
    guard_thread_exit(name.py());
    let parsed = || -> Result<DType> { Ok(name.extract::<PyBackedStr>()?.parse()?) };
    Ok(parsed()?)
}

fn dtype_or_record(name: &Object) -> PyResult<DType> {
    guard_thread_exit(name.py());
    if name.eq(RECORD)? { Ok(DType::Bytes) } else { dtype(name) }
}
