//! The calls of every table.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use ndtable_tables::{Keys, Schema, Table, stored};
use ndtable_tensors::{DType, Spec};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt};

use super::schema::PySchema;
use crate::Object;
use crate::argument::{KeyArgument, offered};
use crate::errors::{Failure, Result};
use crate::locks::{Effort, Shared};
use crate::results::{self, Output};

/// A table behind its lock, and its schema, which needs none.
pub struct Handle<T: ?Sized> {
    pub schema: Arc<Schema>,
    table: Shared<T>,
}

impl<T: ?Sized> std::ops::Deref for Handle<T> {
    type Target = Shared<T>;

    fn deref(&self) -> &Shared<T> {
        &self.table
    }
}

impl<T: Table + ?Sized> Handle<T> {
    #[inline]
    pub fn key(&self) -> &Spec {
        self.schema.key()
    }

    /// That of reading or writing the rows of `keys`.
    #[inline]
    pub fn effort(&self, keys: Keys) -> Effort {
        let value_width = self.schema.value().map_or(0, |value| value.spec.width());
        Effort::of(keys.len, keys.elements.byte_len().max(keys.len.saturating_mul(value_width)))
    }

    /// Runs a write that may add `keys`, with `value_bytes` of values.
    #[inline]
    pub fn add_keys(
        &self,
        py: Python,
        keys: Keys,
        value_bytes: usize,
        work: impl FnOnce(&mut T) -> ndtable_tensors::Result<()> + Send,
    ) -> Result<()> {
        let effort = |table: &T| {
            let relinked = if table.len() + keys.len > table.capacity() { table.len() } else { 0 };
            self.effort(keys).max(Effort::of(relinked, value_bytes))
        };
        Ok(self.write(py, effort, work)?)
    }
}

#[pyclass(name = "Table", frozen, subclass, module = "ndtable._core")]
pub struct PyTable {
    pub(super) handle: Arc<Handle<dyn Table>>,
    #[pyo3(get)]
    read_only: bool,
}

impl PyTable {
    /// The base of a subclass, and the handle through which that sees the table's own type.
    pub fn over<T: Table + 'static>(table: T) -> (PyClassInitializer<Self>, Arc<Handle<T>>) {
        let (schema, read_only) = (table.schema().clone(), table.is_read_only());
        let handle = Arc::new(Handle { schema, table: Shared::new(table) });
        (Self { handle: handle.clone(), read_only }.into(), handle)
    }
}

#[pymethods]
impl PyTable {
    #[getter]
    fn schema(&self) -> PySchema {
        PySchema(self.handle.schema.clone())
    }

    fn __len__(&self, py: Python) -> usize {
        self.handle.read(py, Effort::Slight, |table| table.len())
    }

    #[getter]
    fn nbytes(&self, py: Python) -> usize {
        self.handle.read(py, Effort::Slight, |table| table.nbytes())
    }

    fn contains<'py>(&self, py: Python<'py>, keys: &Object<'py>) -> Result<Object<'py>> {
        offered(keys, || {
            let argument = KeyArgument::read(keys, self.handle.key())?;
            let mut found = Output::new(py, DType::Bool, argument.batch())?;
            let (keys, flags) = (argument.keys(), found.elements());
            self.handle.read(py, self.handle.effort(keys), |table| table.contains(keys, flags))?;
            found.finish()
        })
    }

    fn remove<'py>(&self, py: Python<'py>, keys: &Object<'py>) -> Result<Object<'py>> {
        offered(keys, || {
            let argument = KeyArgument::read(keys, self.handle.key())?;
            let keys = argument.keys();
            let count =
                self.handle.write(py, |_| self.handle.effort(keys), |table| table.remove(keys))?;
            Ok(PyInt::new(py, count).into_any())
        })
    }

    fn reserve(&self, py: Python, entries: usize) -> Result<()> {
        let effort = |table: &(dyn Table + 'static)| Effort::of(table.len().max(entries), 0);
        Ok(self.handle.write(py, effort, |table| table.reserve(entries))?)
    }

    fn clear(&self, py: Python) -> Result<()> {
        Ok(self.handle.write(py, |table| Effort::of(0, table.nbytes()), |table| table.clear())?)
    }

    /// Writes the table into the empty file at `path`.
    fn save(&self, py: Python, path: PathBuf, lookup_note: Option<&str>) -> Result<()> {
        let saved = self.handle.read(py, Effort::Great, |table| {
            stored::save(table, lookup_note, &mut File::options().write(true).open(&path)?)
        });
        saved.map_err(|error| Failure::at(&path, error))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        let bytes = self.handle.read(py, Effort::Great, stored::to_bytes)?;
        Ok(results::bytes(py, &bytes)?)
    }
}
