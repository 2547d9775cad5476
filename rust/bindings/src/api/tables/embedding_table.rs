//! The calls of an `EmbeddingTable`.

use std::sync::Arc;

use ndtable_tables::{EmbeddingTable, Keys, OnMissing, Optimizer, Table};
use ndtable_tensors::{DType, Spec, bail};
use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pythonize::{depythonize, pythonize};
use serde::de::DeserializeOwned;

use super::base::{LockedTable, PyTable, cost_of, cost_of_all};
use super::gradients::PyGrouping;
use super::pooling::{PyBags, batch_of, look_up};
use super::schema::value_of;
use crate::Object;
use crate::data::arrays::{self, Array};
use crate::data::spec::PySpec;
use crate::errors::Result;
use crate::input::argument::{Argument, Broadcast, KeyArgument, fast_path};
use crate::results::{self, Packing};
use crate::runtime::interpreter::guard_thread_exit;
use crate::runtime::locks::Cost;

#[pyclass(name = "EmbeddingTable", extends = PyTable, frozen, weakref, module = "ndtable._core")]
pub struct PyEmbeddingTable(pub(super) Arc<LockedTable<EmbeddingTable>>);

#[pymethods]
impl PyEmbeddingTable {
    #[new]
    fn new(key: PySpec, dim: usize, settings: &Bound<PyDict>) -> Result<PyClassInitializer<Self>> {
        let (key, fields, settings) = (key.checked()?, settings, deserialized(settings)?);
        // Serde must skip unknown fields, which the files of later releases may have.
        let known = pythonize(fields.py(), &settings).map_err(PyErr::from)?;
        for name in fields.keys() {
            if !known.contains(&name)? {
                bail!(InvalidArgument, "There is no setting {name}");
            }
        }
        Ok(PyTable::over(EmbeddingTable::new(&key, dim, settings)?, Self))
    }

    #[getter]
    fn step(&self, py: Python) -> u64 {
        self.0.read(py, Cost::Small, EmbeddingTable::step)
    }

    #[getter]
    fn optimizer_kind(&self, py: Python) -> &'static str {
        self.0.read(py, Cost::Small, EmbeddingTable::optimizer_kind)
    }

    /// The fields of [`ndtable_tables::Settings`].
    #[getter]
    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        guard_thread_exit(py);
        Ok(pythonize(py, &self.0.read(py, Cost::Small, EmbeddingTable::settings))?)
    }

    /// The fields of [`EmbeddingTable::stats`].
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        guard_thread_exit(py);
        Ok(pythonize(py, &self.0.read(py, Cost::Small, EmbeddingTable::stats))?)
    }

    fn update_settings(&self, py: Python, changes: &Bound<PyDict>) -> Result<()> {
        let changes = deserialized(changes)?;
        Ok(self.0.write(py, |_| Cost::Small, |table| table.update_settings(changes))?)
    }

    fn lookup<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        bags: Option<PyBags<'py>>,
        #[pyo3(from_py_with = initial_if_training)] on_missing: OnMissing,
    ) -> Result<Object<'py>> {
        fast_path(keys, || {
            look_up(&self.0.schema, keys, bags, |keys, bags, out| {
                self.0.read_rows(py, keys, out.len(), |table| {
                    table.lookup(keys, bags, on_missing, out)
                })
            })
        })
    }

    fn lookup_grouped<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        bags: Option<PyBags<'py>>,
        #[pyo3(from_py_with = initial_if_training)] on_missing: OnMissing,
    ) -> Result<(Object<'py>, PyGrouping)> {
        let mut grouped = None;
        let vectors = look_up(&self.0.schema, keys, bags, |keys, bags, out| {
            let bytes = out.len();
            let lookup = |table: &EmbeddingTable| table.lookup_grouped(keys, bags, on_missing, out);
            self.0.read_rows(py, keys, bytes, lookup).map(|result| grouped = Some(result))
        })?;
        let shape = arrays::exact(&vectors).expect("a vector has an axis").shape().into();
        Ok((vectors, PyGrouping { grouping: grouped.expect("the lookup has run"), shape }))
    }

    /// With `dry_run` it only fails as it would.
    #[pyo3(signature = (keys, bags, gradients, optimizer, *, dry_run=false))]
    fn update<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        bags: Option<PyBags<'py>>,
        gradients: &Object<'py>,
        optimizer: &PyOptimizer,
        dry_run: bool,
    ) -> Result<Object<'py>> {
        fast_path(keys, || {
            let gradients = Argument::read(gradients, DType::Float32)?;
            let argument = KeyArgument::read_with_nulls_flagged(keys, self.0.key())?;
            let (keys, batch) = (argument.keys(), batch_of(&argument, bags.as_ref()));
            let gradients = gradients.into_values(py, self.vector(), batch, Broadcast::Nothing)?;
            let bags = bags.as_ref().map(|bags| bags.checked(keys.len)).transpose()?;
            let gradients = gradients.elements().numbers();
            if dry_run {
                self.0.change(
                    py,
                    |_| Cost::Large,
                    |table| {
                        table.check_zones(keys.zones)?;
                        table.check_update(keys, bags.as_ref(), gradients, &optimizer.0)
                    },
                )?;
                return Ok(py.None().into_bound(py));
            }
            self.write(py, keys, gradients.len(), |table| {
                table.update(keys, bags.as_ref(), gradients, &optimizer.0)
            })
        })
    }

    fn rows_to_update(&self, py: Python, keys: &Object) -> Result<usize> {
        let argument = KeyArgument::read_with_nulls_flagged(keys, self.0.key())?;
        let keys = argument.keys();
        Ok(self.0.read_rows(py, keys, 0, |table| table.rows_to_update(keys))?)
    }

    /// See [`EmbeddingTable::find_overflow`].
    fn find_overflow(
        &self,
        py: Python,
        keys: &Object,
        sums: Array,
        optimizer: &PyOptimizer,
    ) -> Result<Option<usize>> {
        let argument = KeyArgument::read_with_nulls_flagged(keys, self.0.key())?;
        let (keys, sums) = (argument.keys(), arrays::elements(&sums, DType::Float32)?);
        let find = |table: &EmbeddingTable| table.find_overflow(keys, sums, &optimizer.0);
        Ok(self.0.read_rows(py, keys, size_of_val(sums), find)?)
    }

    fn reset_optimizer_state(&self, py: Python) -> Result<()> {
        Ok(self.0.write(py, cost_of_all, EmbeddingTable::reset_optimizer_state)?)
    }

    fn insert<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        vectors: &Object<'py>,
    ) -> Result<Object<'py>> {
        fast_path(keys, || {
            let vectors = Argument::read(vectors, DType::Float32)?;
            let keys = KeyArgument::read_without_nulls(keys, self.0.key())?;
            let vectors =
                vectors.into_values(py, self.vector(), keys.batch(), Broadcast::Nothing)?;
            let (keys, vectors) = (keys.keys(), vectors.elements());
            self.write(py, keys, vectors.byte_len(), |table| table.insert(keys, vectors))
        })
    }

    fn export<'py>(&self, py: Python<'py>) -> Result<(Object<'py>, Array<'py>)> {
        let (keys, vectors) = self.0.read(py, Cost::Large, EmbeddingTable::export)?;
        let keys = results::listed(py, keys, self.0.key(), Packing::Array)?;
        Ok((keys, results::stacked(py, vectors, self.vector())?))
    }
}

impl PyEmbeddingTable {
    fn vector(&self) -> &Spec {
        &value_of(&self.0.schema).spec
    }

    /// Any write may go over the whole table, to grow it or to evict from it.
    fn write<'py>(
        &self,
        py: Python<'py>,
        keys: Keys,
        bytes: usize,
        work: impl FnOnce(&mut EmbeddingTable) -> ndtable_tensors::Result<()> + Send,
    ) -> Result<Object<'py>> {
        let cost = |table: &EmbeddingTable| cost_of(table, keys, bytes).max(cost_of_all(table));
        self.0.write_keys(py, keys.zones, cost, work).map(|()| py.None().into_bound(py))
    }
}

pub(super) fn deserialized<T: DeserializeOwned>(fields: &Object) -> PyResult<T> {
    guard_thread_exit(fields.py());
    Ok(depythonize(fields)?)
}

fn initial_if_training(is_training: &Object) -> PyResult<OnMissing> {
    Ok(if is_training.extract()? { OnMissing::InitialVector } else { OnMissing::Zeros })
}

/// An optimizer whose settings have been checked.
#[pyclass(name = "Optimizer", frozen, module = "ndtable._core")]
pub struct PyOptimizer(pub(super) Optimizer);

#[pymethods]
impl PyOptimizer {
    /// `tagged` maps the name of one variant of [`Optimizer`] to its fields.
    #[new]
    fn new(tagged: &Bound<PyDict>) -> Result<Self> {
        let optimizer: Optimizer = deserialized(tagged)?;
        optimizer.check()?;
        Ok(Self(optimizer))
    }

    /// See [`Optimizer::is_safe_for`].
    fn is_safe_for(&self, max_abs: f32) -> bool {
        self.0.is_safe_for(max_abs)
    }
}
