//! Saving, copying and publishing several tables as they are at one moment.

use std::fs::File;
use std::path::{Path, PathBuf};

use ndtable_tables::published::{self, FileKind, Model, NamedArray, Publisher};
use ndtable_tables::stored::{self, Feature};
use ndtable_tables::{EmbeddingTable, Table};
use ndtable_tensors::{DType, Elements, bail, element_count};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pythonize::pythonize;

use super::embedding_table::{PyEmbeddingTable, deserialized};
use super::wrap;
use crate::Object;
use crate::api::streams::PyOutgoingFile;
use crate::data::arrays::{self, Array};
use crate::data::spec::dtype;
use crate::errors::{Failure, Result};
use crate::results;
use crate::runtime::interpreter::guard_thread_exit;
use crate::runtime::locks::{Cost, LockSet};

/// The distinct tables of a collection with its features, or a single table with none.
#[pyclass(name = "Model", frozen, module = "ndtable._core")]
pub struct PyModel {
    features: Vec<Feature>,
    tables: Vec<Py<PyEmbeddingTable>>,
}

#[pymethods]
impl PyModel {
    /// Each of `features` is a dict of the fields of a [`Feature`].
    #[new]
    fn new(features: &Object, tables: Vec<Py<PyEmbeddingTable>>) -> Result<Self> {
        let features: Vec<Feature> = deserialized(features)?;
        if !Feature::suit(&features, tables.len()) {
            bail!(InvalidArgument, "The features do not match the tables");
        }
        Ok(Self { features, tables })
    }

    /// Writes the tables into the empty file at `path`.
    fn save(&self, py: Python, path: PathBuf) -> Result<()> {
        self.write(py, &path, |tables, file| stored::save(&self.features, tables, None, file))
    }

    fn outgoing_file(&self) -> Result<PyOutgoingFile> {
        let tables = self.tables.iter().map(|table| table.get().0.clone()).collect();
        PyOutgoingFile::start(self.features.clone(), tables, None)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        let pieces = self.read(py, |tables| stored::to_pieces(&self.features, tables))?;
        Ok(results::joined_bytes(py, pieces)?)
    }

    /// A copy of each table that `is_wanted`.
    fn copy_tables<'py>(
        &self,
        py: Python<'py>,
        is_wanted: Vec<bool>,
    ) -> Result<Vec<Option<Object<'py>>>> {
        let copies: Vec<_> = self.read(py, |tables| {
            let tables = tables.iter().zip(is_wanted);
            tables
                .map(|(table, is_wanted)| is_wanted.then(|| table.try_clone()).transpose())
                .collect()
        })?;
        copies.into_iter().map(|copy| copy.map(|copy| wrap(py, copy)).transpose()).collect()
    }

    /// See [`Table::revision`].
    fn revisions(&self, py: Python) -> Result<Vec<u64>> {
        Ok(self.read(py, |tables| Ok(tables.iter().map(|table| table.revision()).collect()))?)
    }

    /// The bytes of each table that has replaced the one in `before`, or has left its revision.
    fn changed_since<'py>(
        &self,
        py: Python<'py>,
        before: &Self,
        revisions: Vec<u64>,
    ) -> Result<Vec<Option<Bound<'py, PyBytes>>>> {
        let pairs = self.tables.iter().zip(&before.tables).zip(revisions);
        let revisions = Vec::from_iter(pairs.map(|((a, b), revision)| a.is(b).then_some(revision)));
        let files: Vec<_> = self.read(py, |tables| {
            let files = tables.iter().zip(revisions).map(|(&table, revision)| {
                let has_changed = revision != Some(table.revision());
                has_changed.then(|| stored::to_pieces(&[], &[table])).transpose()
            });
            files.collect()
        })?;
        let join = |pieces| Ok(results::joined_bytes(py, pieces)?);
        files.into_iter().map(|file| file.map(join).transpose()).collect()
    }
}

impl PyModel {
    fn read<R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&[&EmbeddingTable]) -> ndtable_tensors::Result<R> + Send,
    ) -> ndtable_tensors::Result<R> {
        let locks = LockSet::new(self.tables.iter().map(|table| &**table.get().0))?;
        locks.read(py, |_| Cost::Large, work)
    }

    fn write<R: Send>(
        &self,
        py: Python,
        path: &Path,
        work: impl FnOnce(&[&EmbeddingTable], &mut File) -> ndtable_tensors::Result<R> + Send,
    ) -> Result<R> {
        self.read(py, |tables| work(tables, &mut File::options().write(true).open(path)?))
            .map_err(|error| Failure::at(path, error))
    }

    fn for_each_table(&self, py: Python, work: impl Fn(&EmbeddingTable) + Sync) {
        self.tables.iter().for_each(|table| table.get().0.read(py, Cost::Small, &work));
    }
}

/// The inverse of what [`PyModel::new`] does with its features.
pub fn features_to_python<'py>(py: Python<'py>, features: &[Feature]) -> PyResult<Object<'py>> {
    guard_thread_exit(py);
    Ok(pythonize(py, features)?)
}

/// The Python layer's `NamedArray`.
#[derive(FromPyObject)]
struct PyNamedArray<'py> {
    name: String,
    #[pyo3(from_py_with = dtype)]
    dtype: DType,
    shape: Vec<usize>,
    elements: Array<'py>,
}

impl PyNamedArray<'_> {
    fn checked(&self) -> Result<NamedArray<Elements<'_>>> {
        let Self { name, dtype, shape, elements } = self;
        let bytes = arrays::numbers(elements, *dtype)
            .filter(|bytes| Some(bytes.len() / dtype.size()) == element_count(shape))
            .ok_or_else(Failure::declined)?;
        let (name, shape) = (name.clone(), shape.clone());
        Ok(NamedArray { name, dtype: *dtype, shape, elements: Elements::Numbers(bytes) })
    }
}

/// See [`published`].
#[pyclass(name = "Publisher", frozen, module = "ndtable._core")]
pub struct PyPublisher(Publisher);

#[pymethods]
impl PyPublisher {
    #[new]
    fn new() -> Self {
        Self(Publisher::default())
    }

    /// Writes the next file into the empty one at `path`.
    #[pyo3(signature = (model, path, new_chain, arrays, *, dtype, has_new_arrays, full))]
    #[expect(clippy::too_many_arguments, reason = "Python passes the last ones by name")]
    fn write(
        &self,
        model: &Bound<PyModel>,
        path: PathBuf,
        new_chain: &str,
        arrays: Vec<PyNamedArray>,
        dtype: &Object,
        has_new_arrays: bool,
        full: bool,
    ) -> Result<u64> {
        let kind = if full { FileKind::Full } else { FileKind::Changes };
        let arrays = &arrays.iter().map(PyNamedArray::checked).collect::<Result<Vec<_>>>()?;
        let (features, precision) = (&model.get().features, deserialized(dtype)?);
        model.get().write(model.py(), &path, |tables, file| {
            let model = Model { features, tables, precision, arrays, has_new_arrays };
            published::write(&self.0, &model, kind, new_chain, file)
        })
    }

    fn commit(&self, py: Python, model: &PyModel) {
        model.for_each_table(py, |table| published::commit(&self.0, table));
    }

    fn abort(&self, py: Python, model: &PyModel) {
        model.for_each_table(py, |table| published::abort(&self.0, table));
    }
}
