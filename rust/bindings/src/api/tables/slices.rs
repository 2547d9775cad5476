//! Publishing a sharded table, a slice at a time.

use std::fs::File;
use std::path::PathBuf;

use ndtable_tables::published::{self, SlicedFile};
use ndtable_tensors::DType;
use pyo3::prelude::*;

use super::embedding_table::{PyEmbeddingTable, deserialized};
use crate::Object;
use crate::data::arrays::{self, Array};
use crate::errors::{Failure, Result};
use crate::results;
use crate::runtime::locks::{Cost, GilSafeLock};

/// See [`published::key_slices`].
#[pyfunction]
pub fn key_slices<'py>(
    py: Python<'py>,
    table: &PyEmbeddingTable,
    len: usize,
) -> Result<Vec<Array<'py>>> {
    let slices = table.0.read(py, Cost::Large, |table| published::key_slices(table, len))?;
    slices.into_iter().map(|slice| results::vector(py, slice, DType::UInt8)).collect()
}

/// See [`published::row_slice`].
#[pyfunction]
pub fn row_slice<'py>(
    py: Python<'py>,
    table: &PyEmbeddingTable,
    keys: Array<'py>,
    dtype: &Object<'py>,
) -> Result<Array<'py>> {
    let precision = deserialized(dtype)?;
    let keys: &[u8] = arrays::elements(&keys, DType::UInt8)?;
    let slice =
        table.0.read(py, Cost::Large, |table| published::row_slice(table, keys, precision))?;
    results::vector(py, slice, DType::UInt8)
}

/// See [`SlicedFile`]. It keeps no file open between calls.
#[pyclass(name = "SlicedFile", frozen, module = "ndtable._core")]
pub struct PySlicedFile {
    file: GilSafeLock<SlicedFile>,
    scratch: PathBuf,
}

#[pymethods]
impl PySlicedFile {
    /// For a table of the key type and `dim` of `schema`. `scratch` is an empty file.
    #[new]
    fn new(schema: &super::PySchema, dtype: &Object, scratch: PathBuf) -> Result<Self> {
        let dim = schema.0.value().ok_or_else(Failure::declined)?.spec.count();
        let file = SlicedFile::new(schema.0.key(), dim, deserialized(dtype)?)?;
        Ok(Self { file: GilSafeLock::new(file), scratch })
    }

    fn add(&self, py: Python, rows: Array) -> Result<()> {
        let rows: &[u8] = arrays::elements(&rows, DType::UInt8)?;
        let add = |file: &mut SlicedFile| {
            file.add(rows, &mut File::options().append(true).open(&self.scratch)?)
        };
        self.file.write(py, |_| Cost::Large, add).map_err(|error| Failure::at(&self.scratch, error))
    }

    /// Writes into the empty file at `path`.
    fn write(&self, py: Python, path: PathBuf, chain: &str) -> Result<()> {
        let write = |file: &SlicedFile| {
            let mut out = File::options().write(true).open(&path)?;
            file.write(&File::open(&self.scratch)?, chain, &mut out)
        };
        self.file.read(py, Cost::Large, write).map_err(|error| Failure::at(&path, error))
    }
}
