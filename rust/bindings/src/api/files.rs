//! Bindings that read table files, and rename them on Windows.

use std::path::PathBuf;

use ndtable_tables::published;
use ndtable_tables::stored::{self, Input, Verify};
use ndtable_tensors::{DType, MappedFile, bail};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::tables::{self, features_to_python, read_file, verify_if};
use crate::data::arrays::{self, Array};
use crate::errors::Result;
use crate::runtime::locks::{Cost, compute};

/// See [`stored::Loaded`].
#[pyclass(name = "Loaded", frozen, get_all, module = "ndtable._core")]
pub struct PyLoaded {
    features: Py<PyAny>,
    tables: Vec<Py<PyAny>>,
    lookup_note: Option<String>,
    checksum: String,
    is_in_place: bool,
}

#[pymethods]
impl PyLoaded {
    /// For callers that take no collection.
    #[getter]
    fn table(&self, py: Python) -> Result<&Py<PyAny>> {
        if self.features.is_truthy(py)? {
            bail!(DType, "Expected a single table, but got an EmbeddingCollection");
        }
        Ok(&self.tables[0])
    }
}

impl PyLoaded {
    pub(super) fn of(py: Python, loaded: stored::Loaded) -> Result<Self> {
        let stored::Loaded { features, tables, lookup_note, checksum, is_in_place } = loaded;
        let features = features_to_python(py, &features)?.unbind();
        let tables = tables.into_iter().map(|table| tables::wrap(py, table).map(Bound::unbind));
        let tables = tables.collect::<Result<_>>()?;
        Ok(Self { features, tables, lookup_note, checksum, is_in_place })
    }
}

#[pyfunction]
#[pyo3(signature = (path, *, mmap, verify))]
pub fn load(py: Python, path: PathBuf, mmap: bool, verify: bool) -> Result<PyLoaded> {
    let verify = verify_if(verify);
    let loaded = read_file(py, &path, |file| match mmap {
        true => stored::map(MappedFile::new(file)?, verify),
        false => stored::load(Input::File(file), verify),
    });
    PyLoaded::of(py, loaded?)
}

/// See [`stored::load_empty`].
#[pyfunction]
pub fn load_empty(py: Python, path: PathBuf) -> Result<PyLoaded> {
    PyLoaded::of(py, read_file(py, &path, |file| stored::load_empty(Input::File(file)))?)
}

/// See [`published::chain_of_delta`].
#[pyfunction]
pub fn chain_of_delta(py: Python, path: PathBuf) -> Result<Option<String>> {
    read_file(py, &path, published::chain_of_delta)
}

/// Unlike `os.replace`, this asks for POSIX semantics, and so can replace a file that is open.
#[cfg(windows)]
#[pyfunction]
pub fn rename(py: Python, source: PathBuf, target: PathBuf) -> Result<()> {
    py.detach(|| std::fs::rename(&source, target))
        .map_err(|error| crate::errors::Failure::at(&source, error.into()))
}

/// The table in the `bytes` of a file, which are `bytes` or a vector.
#[pyfunction]
pub fn from_bytes(py: Python, bytes: Bytes) -> Result<PyLoaded> {
    let bytes = match &bytes {
        Bytes::Object(bytes) => bytes.as_bytes(),
        Bytes::Vector(bytes) => arrays::elements(bytes, DType::UInt8)?,
    };
    let load = || stored::load(Input::Memory(bytes), Verify::Everything);
    PyLoaded::of(py, compute(py, Cost::of(0, bytes.len()), load)?)
}

#[derive(FromPyObject)]
pub enum Bytes<'py> {
    Object(Bound<'py, PyBytes>),
    Vector(Array<'py>),
}
