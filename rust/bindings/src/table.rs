//! The table behind `HashTable` and `Index`.
//!
//! Its batch methods take arguments of the exact dtype, layout and trailing shape, and answer
//! `NotImplemented` to any others. Python then converts them or raises, and calls again.

use std::path::PathBuf;

use ndtable_tables::{Keys, Kind, Op, Table, file, shards};
use ndtable_tensors::{DType, OwnedElements, Spec, bail, error};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt};

use crate::arrays::{self, Array, Output};
use crate::batch::{Batch, Shape, Tensor};
use crate::errors::Result;
use crate::files;
use crate::locks::{Effort, Shared, compute};
use crate::results::{self, Object, or_scalar, with_flags};

/// The value in `$option`, or else the call is declined.
macro_rules! accept {
    ($py:expr, $option:expr) => {
        match $option {
            Some(accepted) => accepted,
            None => return Ok($py.NotImplemented().into_bound($py)),
        }
    };
}

/// Binds `$keys` to the keys that `$object` holds and `$batch` to their shape, or declines.
macro_rules! accept_keys {
    ($table:expr, $object:expr => $keys:ident, $batch:pat) => {
        let tensor = accept!($object.py(), Tensor::accept($object, $table.keys.dtype()));
        let ($keys, $batch) = accept!($object.py(), tensor.keys(&$table.keys));
    };
}

#[pyclass(name = "Table", frozen, module = "ndtable._core")]
pub struct PyTable {
    table: Shared<Table>,
    // These never change, so they need no lock.
    keys: Spec,
    values: Spec,
    #[pyo3(get)]
    is_index: bool,
    #[pyo3(get)]
    read_only: bool,
}

impl From<Table> for PyTable {
    fn from(table: Table) -> Self {
        Self {
            keys: table.key_spec().clone(),
            values: table.value_spec().clone(),
            is_index: table.kind() == Kind::Index,
            read_only: table.is_read_only(),
            table: Shared::new(table),
        }
    }
}

/// A dtype's name and a shape.
pub type PySpec = (String, Vec<usize>);

pub fn spec_of((dtype, shape): PySpec) -> Result<Spec> {
    Ok(Spec::new(dtype.parse()?, shape)?)
}

#[pymethods]
impl PyTable {
    #[staticmethod]
    fn index(keys: PySpec) -> Result<Self> {
        Ok(Table::index(spec_of(keys)?)?.into())
    }

    /// `default` is one value, or one element that fills a value.
    #[staticmethod]
    fn hash_table(py: Python, keys: PySpec, values: PySpec, default: &Batch) -> Result<Self> {
        let values = spec_of(values)?;
        let default = default.of(py, values.dtype())?;
        let elements = (0..values.count()).map(|index| index % default.len());
        let default = OwnedElements::take(default.elements(), values.dtype(), 1, elements)?;
        Ok(Table::hash_table(spec_of(keys)?, values, default.view())?.into())
    }

    #[getter]
    fn key_spec(&self) -> (&str, &[usize]) {
        (self.keys.dtype().name(), self.keys.shape())
    }

    #[getter]
    fn value_spec(&self) -> (&str, &[usize]) {
        (self.values.dtype().name(), self.values.shape())
    }

    #[getter]
    fn default<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        let default =
            self.table.read(py, Effort::Slight, |table| OwnedElements::copy_of(table.default()))?;
        or_scalar(results::items(py, default, &self.values, &[])?)
    }

    fn __len__(&self, py: Python) -> usize {
        self.table.read(py, Effort::Slight, Table::len)
    }

    #[getter]
    fn nbytes(&self, py: Python) -> usize {
        self.table.read(py, Effort::Slight, Table::nbytes)
    }

    #[getter]
    fn id_bound(&self, py: Python) -> usize {
        self.table.read(py, Effort::Slight, Table::id_bound)
    }

    fn contains<'py>(&self, py: Python<'py>, keys: &Object<'py>) -> Result<Object<'py>> {
        accept_keys!(self, keys => keys, batch);
        let mut found = Output::new(py, DType::Bool, batch)?;
        let flags = found.elements();
        self.table.read(py, self.effort(keys), |table| table.contains(keys, flags))?;
        or_scalar(found.into_array())
    }

    fn lookup<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        default: Option<&Object<'py>>,
        out: Option<&Object<'py>>,
        return_found: &Object<'py>,
    ) -> Result<Object<'py>> {
        accept_keys!(self, keys => keys, batch);
        let (dtype, effort) = (self.values.dtype(), self.effort(keys));
        let tensor;
        let default = match default {
            Some(default) => {
                tensor = accept!(py, Tensor::accept(default, dtype));
                Some(accept!(py, tensor.values(&self.values, batch)))
            }
            None => None,
        };
        let shape: Shape = batch.iter().chain(self.values.shape()).copied().collect();
        let mut found =
            return_found.is_truthy()?.then(|| Output::new(py, DType::Bool, batch)).transpose()?;
        let flags = found.as_mut().map(Output::elements).unwrap_or_default();

        if dtype.is_string() && out.is_none() {
            let strings =
                self.table.read(py, effort, |table| table.lookup_strings(keys, default, flags))?;
            return with_flags(
                or_scalar(results::string_array(py, &strings, dtype, &shape)?)?,
                found,
            );
        }
        let inputs =
            [keys.elements.numbers(), default.map_or(&[], |default| default.elements.numbers())];
        let mut values = match out {
            Some(out) => accept!(py, Output::borrow(out, dtype, &shape, &inputs)),
            None => Output::new(py, dtype, &shape)?,
        };
        let bytes = values.elements();
        self.table.read(py, effort, |table| table.lookup_numbers(keys, default, bytes, flags))?;
        with_flags(out.cloned().map_or_else(|| or_scalar(values.into_array()), Ok)?, found)
    }

    /// Inserts or, with `replace`, replaces the whole contents.
    fn insert<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        values: &Object<'py>,
        replace: bool,
    ) -> Result<Object<'py>> {
        accept_keys!(self, keys => keys, batch);
        let tensor = accept!(py, Tensor::accept(values, self.values.dtype()));
        let values =
            accept!(py, tensor.values(&self.values, batch).filter(|values| values.per_key));
        let write = if replace { Table::import } else { Table::insert };
        self.write(py, keys, values.elements.byte_len(), |table| {
            write(table, keys, values.elements)
        })?;
        Ok(py.None().into_bound(py))
    }

    fn accumulate<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        values: &Object<'py>,
        op: &Object<'py>,
    ) -> Result<Object<'py>> {
        let is_converted = values.is_exact_instance_of::<Batch>();
        let op = match op.extract() {
            Ok("add") => Op::Add,
            Ok("min") => Op::Min,
            Ok("max") => Op::Max,
            _ => bail!(InvalidArgument, "op must be 'add', 'min' or 'max', not {op:?}"),
        };
        accept_keys!(self, keys => keys, batch);
        let tensor = accept!(py, Tensor::accept(values, self.values.dtype()));
        let values = accept!(
            py,
            tensor
                .values(&self.values, batch)
                .filter(|values| values.per_key || tensor.shape.is_empty() || is_converted)
        );
        self.write(py, keys, 0, |table| table.accumulate(keys, values, op))?;
        Ok(py.None().into_bound(py))
    }

    fn remove<'py>(&self, py: Python<'py>, keys: &Object<'py>) -> Result<Object<'py>> {
        accept_keys!(self, keys => keys, _);
        let removed = self.table.write(py, |_| self.effort(keys), |table| table.remove(keys))?;
        Ok(PyInt::new(py, removed).into_any())
    }

    fn add<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        return_new: &Object<'py>,
        null_id: i64,
    ) -> Result<Object<'py>> {
        accept_keys!(self, keys => keys, batch);
        let mut ids = Output::new(py, DType::Int64, batch)?;
        let mut new =
            return_new.is_truthy()?.then(|| Output::new(py, DType::Bool, batch)).transpose()?;
        let (numbers, flags) = (ids.elements(), new.as_mut().map(Output::elements));
        self.write(py, keys, 0, |table| table.add(keys, null_id, numbers, flags))?;
        with_flags(or_scalar(ids.into_array())?, new)
    }

    fn lookup_ids<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        default: &Object<'py>,
    ) -> Result<Object<'py>> {
        let default =
            accept!(py, default.cast_exact::<PyInt>().ok().and_then(|int| int.extract().ok()));
        accept_keys!(self, keys => keys, batch);
        let mut ids = Output::new(py, DType::Int64, batch)?;
        let numbers = ids.elements();
        self.table.read(py, self.effort(keys), |table| table.lookup_ids(keys, default, numbers))?;
        or_scalar(ids.into_array())
    }

    fn keys_at<'py>(
        &self,
        py: Python<'py>,
        ids: Array<'py>,
        shape: Vec<usize>,
    ) -> Result<Object<'py>> {
        let ids = arrays::elements(&ids, DType::Int64)?;
        let keys = self.table.read(py, Effort::of(ids.len(), 0), |table| table.keys_at(ids))?;
        or_scalar(results::items(py, keys, &self.keys, &shape)?)
    }

    /// The keys and values in those rows that exist.
    #[pyo3(signature = (start = 0, stop = usize::MAX))]
    fn export<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        stop: usize,
    ) -> Result<(Array<'py>, Array<'py>)> {
        let (len, [keys, values]) =
            self.table.read(py, Effort::Great, |table| table.export(start..stop))?;
        Ok((
            results::items(py, keys, &self.keys, &[len])?,
            results::items(py, values, &self.values, &[len])?,
        ))
    }

    fn export_ids<'py>(&self, py: Python<'py>) -> Result<(Array<'py>, Array<'py>)> {
        let export = |table: &Table| table.ids().and_then(|ids| Ok((table.keys_at(&ids)?, ids)));
        let (keys, ids) = self.table.read(py, Effort::Great, export)?;
        Ok((
            results::items(py, keys, &self.keys, &[ids.len()])?,
            results::vector(py, ids, DType::Int64)?,
        ))
    }

    fn reserve(&self, py: Python, entries: usize) -> Result<()> {
        Ok(self.table.write(
            py,
            |table| Effort::of(table.len().max(entries), 0),
            |table| table.reserve(entries),
        )?)
    }

    fn clear(&self, py: Python) -> Result<()> {
        Ok(self.table.write(py, |table| Effort::of(0, table.nbytes()), Table::clear)?)
    }

    fn copy(&self, py: Python) -> Result<Self> {
        Ok(self.table.read(py, Effort::Great, Table::try_clone)?.into())
    }

    fn save(&self, py: Python, path: PathBuf, lookup: Option<&str>) -> Result<()> {
        files::save(py, &self.table, &path, lookup)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        Ok(arrays::new_bytes(py, &self.table.read(py, Effort::Great, file::to_bytes)?)?)
    }

    /// The positions of `keys` in order of their shard, and where each shard's end.
    fn split<'py>(
        &self,
        py: Python<'py>,
        keys: &Batch,
        shard_count: u32,
    ) -> Result<(Array<'py>, Array<'py>)> {
        let tensor = keys.of(py, self.keys.dtype())?;
        let keys =
            tensor.keys(&self.keys).filter(|(keys, _)| keys.codes.is_none() && shard_count > 0);
        let (keys, _) =
            keys.ok_or_else(|| error!(InvalidArgument, "Expected plain keys and a shard"))?;
        let split =
            compute(py, self.effort(keys), || shards::split(&self.keys, keys, shard_count))?;
        Ok((
            results::vector(py, split.positions, DType::Int64)?,
            results::vector(py, split.ends, DType::Int64)?,
        ))
    }
}

impl PyTable {
    #[inline]
    fn effort(&self, keys: Keys) -> Effort {
        Effort::of(
            keys.len,
            keys.elements.byte_len().max(keys.len.saturating_mul(self.values.width())),
        )
    }

    /// Runs a write that may add `keys`, with `value_bytes` of values.
    #[inline]
    fn write(
        &self,
        py: Python,
        keys: Keys,
        value_bytes: usize,
        work: impl FnOnce(&mut Table) -> ndtable_tensors::Result<()> + Send,
    ) -> Result<()> {
        let effort = |table: &Table| {
            let rebuilt = if table.len() + keys.len > table.capacity() { table.len() } else { 0 };
            self.effort(keys).max(Effort::of(rebuilt, value_bytes))
        };
        Ok(self.table.write(py, effort, work)?)
    }
}
