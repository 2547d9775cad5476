//! The calls of every table.

use std::fs::File;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use ndtable_tables::sharding::ShardId;
use ndtable_tables::stored::{self, Input, ShardFilter};
use ndtable_tables::{Keys, Schema, Table};
use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{DType, Spec};
use pyo3::PyClass;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt};

use super::schema::PySchema;
use crate::Object;
use crate::api::streams::PyOutgoingFile;
use crate::data::arrays::Array;
use crate::errors::{Failure, Result};
use crate::input::argument::{KeyArgument, fast_path};
use crate::results::{self, Output};
use crate::runtime::locks::{Cost, GilSafeLock};

/// A table behind its lock, and its schema, which needs none.
pub struct LockedTable<T: ?Sized> {
    pub schema: Arc<Schema>,
    lock: GilSafeLock<T>,
}

impl<T: ?Sized> std::ops::Deref for LockedTable<T> {
    type Target = GilSafeLock<T>;

    fn deref(&self) -> &GilSafeLock<T> {
        &self.lock
    }
}

impl<T: Table + ?Sized> LockedTable<T> {
    #[inline]
    pub fn key(&self) -> &Spec {
        self.schema.key()
    }

    /// Runs `work` that reads the rows of `keys`, and `other_bytes` more.
    #[inline]
    pub fn read_rows<R: Send>(
        &self,
        py: Python,
        keys: Keys,
        other_bytes: usize,
        work: impl FnOnce(&T) -> ndtable_tensors::Result<R> + Send,
    ) -> ndtable_tensors::Result<R> {
        let work = |table: &T| table.check_zones(keys.zones).and_then(|()| work(table));
        self.read_with_cost(py, |table| cost_of(table, keys, other_bytes), work)
    }

    /// Runs `work` that may add `keys`, with `value_bytes` of values.
    #[inline]
    pub fn add_keys(
        &self,
        py: Python,
        keys: Keys,
        value_bytes: usize,
        work: impl FnOnce(&mut T) -> ndtable_tensors::Result<()> + Send,
    ) -> Result<()> {
        let cost = |table: &T| match table.len() + keys.len > table.capacity() {
            true => cost_of(table, keys, value_bytes).max(cost_of_all(table)),
            false => cost_of(table, keys, value_bytes),
        };
        self.write_keys(py, keys.zones, cost, work)
    }

    /// As [`Self::change`], for `work` that writes keys with these `zones`.
    #[inline]
    pub fn write_keys(
        &self,
        py: Python,
        zones: &[Zoned],
        cost: impl FnOnce(&T) -> Cost,
        work: impl FnOnce(&mut T) -> ndtable_tensors::Result<()> + Send,
    ) -> Result<()> {
        self.change(py, cost, |table| {
            table.check_zones(zones)?;
            work(table)?;
            table.note_zones(zones)
        })
    }

    /// Runs `work`, and then any maintenance that is due, which may take far longer.
    #[inline]
    pub fn change<R: Send>(
        &self,
        py: Python,
        cost: impl FnOnce(&T) -> Cost,
        work: impl FnOnce(&mut T) -> ndtable_tensors::Result<R> + Send,
    ) -> Result<R> {
        let (result, needs_maintenance) = self.write(py, cost, |table| {
            work(table).map(|result| (result, table.needs_maintenance()))
        })?;
        if needs_maintenance {
            self.write(py, cost_of_all, T::maintain);
        }
        Ok(result)
    }
}

#[inline]
pub fn cost_of(table: &(impl Table + ?Sized), keys: Keys, other_bytes: usize) -> Cost {
    cost_of_rows(table, keys.len).max(Cost::of(0, keys.elements.byte_len().max(other_bytes)))
}

#[inline]
pub fn cost_of_rows(table: &(impl Table + ?Sized), count: usize) -> Cost {
    Cost::of(count, count.saturating_mul(table.row_cost()))
}

pub fn cost_of_all(table: &(impl Table + ?Sized)) -> Cost {
    Cost::of(table.len(), table.nbytes())
}

#[pyclass(name = "Table", frozen, subclass, module = "ndtable._core")]
pub struct PyTable {
    pub(super) table: Arc<LockedTable<dyn Table>>,
    #[pyo3(get)]
    read_only: bool,
}

impl PyTable {
    /// An object of the `subclass` that sees `table` as its own type.
    pub fn over<T: Table + 'static, S: PyClass<BaseType = Self>>(
        table: T,
        subclass: fn(Arc<LockedTable<T>>) -> S,
    ) -> PyClassInitializer<S> {
        let (schema, read_only) = (table.schema().clone(), table.is_read_only());
        let table = Arc::new(LockedTable { schema, lock: GilSafeLock::new(table) });
        PyClassInitializer::from(Self { table: table.clone(), read_only })
            .add_subclass(subclass(table))
    }
}

#[pymethods]
impl PyTable {
    #[getter]
    fn schema(&self) -> PySchema {
        PySchema(self.table.schema.clone())
    }

    fn __len__(&self, py: Python) -> usize {
        self.table.read(py, Cost::Small, |table| table.len())
    }

    #[getter]
    fn nbytes(&self, py: Python) -> usize {
        self.table.read(py, Cost::Small, |table| table.nbytes())
    }

    fn contains<'py>(&self, py: Python<'py>, keys: &Object<'py>) -> Result<Object<'py>> {
        fast_path(keys, || {
            let argument = KeyArgument::read(keys, self.table.key())?;
            let mut found = Output::new(py, DType::Bool, argument.batch())?;
            let (keys, flags) = (argument.keys(), found.elements());
            self.table.read_rows(py, keys, 0, |table| table.contains(keys, flags))?;
            found.finish()
        })
    }

    fn remove<'py>(&self, py: Python<'py>, keys: &Object<'py>) -> Result<Object<'py>> {
        fast_path(keys, || {
            let argument = KeyArgument::read(keys, self.table.key())?;
            let keys = argument.keys();
            let count = self.table.change(
                py,
                |table| cost_of(table, keys, 0),
                |table| table.check_zones(keys.zones).and_then(|()| table.remove(keys)),
            )?;
            Ok(PyInt::new(py, count).into_any())
        })
    }

    /// Checks `given` against the table's time zones, and returns those.
    fn check_zones(&self, py: Python, given: Vec<Zoned>) -> Result<Vec<Zoned>> {
        Ok(self.table.read(py, Cost::Small, |table| {
            table.check_zones(&given).map(|()| table.zones().to_vec())
        })?)
    }

    /// Records the time zones of keys that will be written without them.
    fn note_zones(&self, py: Python, given: Vec<Zoned>) -> Result<()> {
        self.table.write_keys(py, &given, |_| Cost::Small, |_| Ok(()))
    }

    fn reserve(&self, py: Python, entries: usize) -> Result<()> {
        let cost = |table: &(dyn Table + 'static)| Cost::of(entries, 0).max(cost_of_all(table));
        Ok(self.table.write(py, cost, |table| table.reserve(entries))?)
    }

    fn clear(&self, py: Python) -> Result<()> {
        Ok(self.table.write(py, cost_of_all, |table| table.clear())?)
    }

    /// Writes the table into the empty file at `path`.
    fn save(&self, py: Python, path: PathBuf, lookup_note: Option<&str>) -> Result<()> {
        let saved = self.table.read(py, Cost::Large, |table| {
            stored::save(&[], &[table], lookup_note, &mut File::options().write(true).open(&path)?)
        });
        saved.map_err(|error| Failure::at(&path, error))
    }

    fn outgoing_file(&self, lookup_note: Option<String>) -> Result<PyOutgoingFile> {
        PyOutgoingFile::start(Vec::new(), vec![self.table.clone()], lookup_note)
    }

    /// See [`stored::insert_shard`].
    #[pyo3(signature = (path, *, shard, shard_count, budget, with_totals))]
    fn insert_shard(
        &self,
        py: Python,
        path: PathBuf,
        shard: u32,
        shard_count: NonZeroU32,
        budget: usize,
        with_totals: bool,
    ) -> Result<String> {
        let shard = ShardId { number: shard, count: shard_count };
        let filter = ShardFilter { shard, budget, with_totals };
        let insert = |table: &mut (dyn Table + 'static)| {
            stored::insert_shard(table, Input::File(&File::open(&path)?), filter)
        };
        self.table.write(py, |_| Cost::Large, insert).map_err(|error| Failure::at(&path, error))
    }

    /// A `bytes` cannot be made under the table's lock, so the file waits for it in pieces.
    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        let pieces = self.table.read(py, Cost::Large, |table| stored::to_pieces(&[], &[table]))?;
        Ok(results::joined_bytes(py, pieces)?)
    }

    /// As `to_bytes`, but in a writable vector.
    fn to_array<'py>(&self, py: Python<'py>) -> Result<Array<'py>> {
        results::vector(py, self.table.read(py, Cost::Large, stored::to_bytes)?, DType::UInt8)
    }
}
