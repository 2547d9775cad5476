//! Summing the gradients of a lookup by key, and updating tables with the sums.

use std::sync::Arc;

use ndtable_tables::collection::{self, Run};
use ndtable_tables::{DistinctKeys, Grouping, SparseGradient};
use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{Buffer, DType, OwnedElements, bail};
use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;

use super::embedding_table::{PyEmbeddingTable, PyOptimizer};
use crate::data::arrays::Array;
use crate::errors::{Failure, Result};
use crate::input::argument::Argument;
use crate::runtime::locks::{Cost, LockSet, compute};
use crate::{Object, Shape, results};

/// See [`DistinctKeys`].
#[pyclass(name = "DistinctKeys", frozen, module = "ndtable._core")]
pub struct PyDistinctKeys(Arc<DistinctKeys>);

#[pymethods]
impl PyDistinctKeys {
    fn __len__(&self) -> usize {
        self.0.view().len
    }

    /// A copy of the keys, flattened.
    fn flat<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        let keys = self.0.view().elements;
        let copy = compute(py, Cost::of(0, keys.byte_len()), || OwnedElements::copy_of(keys))?;
        results::flat(py, copy, self.0.schema().key().dtype())
    }

    #[getter]
    fn zones(&self) -> Vec<Zoned> {
        self.0.view().zones.to_vec()
    }

    /// The gradient that has a copy of these float32 `sums`.
    fn with_sums(&self, py: Python, sums: &Object) -> Result<PySparseGradient> {
        let sums = Argument::read(sums, DType::Float32)?;
        let sums = sums.elements().numbers();
        let copy = || SparseGradient::new(self.0.clone(), sums);
        Ok(PySparseGradient(compute(py, Cost::of(0, sums.len()), copy)?))
    }
}

/// See [`Grouping`].
#[pyclass(name = "Grouping", frozen, module = "ndtable._core")]
pub struct PyGrouping {
    pub(super) grouping: Grouping,
    /// That of the lookup's whole result.
    pub(super) shape: Shape,
}

#[pymethods]
impl PyGrouping {
    /// The length of the first axis of the lookup's result.
    #[getter]
    fn rows(&self) -> usize {
        self.shape[0]
    }

    #[getter]
    fn keys(&self) -> PyDistinctKeys {
        PyDistinctKeys(self.grouping.keys().clone())
    }
}

/// See [`SparseGradient`].
#[pyclass(name = "SparseGradient", frozen, module = "ndtable._core")]
pub struct PySparseGradient(pub(super) SparseGradient);

#[pymethods]
impl PySparseGradient {
    fn __len__(&self) -> usize {
        self.0.keys().view().len
    }

    #[getter]
    fn keys(&self) -> PyDistinctKeys {
        PyDistinctKeys(self.0.keys().clone())
    }

    #[getter]
    fn max_abs(&self) -> f32 {
        self.0.max_abs()
    }

    /// A copy of the sums, with a row for each key.
    fn sums<'py>(&self, py: Python<'py>) -> Result<Array<'py>> {
        let sums: &[u8] = bytemuck::cast_slice(self.0.sums());
        let copy = compute(py, Cost::of(0, sums.len()), || {
            Buffer::scratch(sums.len()).map(|mut copy| {
                copy.copy_from_slice(sums);
                OwnedElements::Numbers(copy)
            })
        })?;
        results::array(py, copy, DType::Float32, &[self.__len__(), self.0.keys().schema().dim()])
    }

    /// See [`SparseGradient::plus`].
    fn plus(&self, py: Python, others: Vec<Bound<Self>>) -> Result<Self> {
        let others: Vec<_> = others.iter().map(|other| &other.get().0).collect();
        let bytes = others.iter().chain([&&self.0]).map(|one| size_of_val(one.sums())).sum();
        Ok(Self(compute(py, Cost::of(0, bytes), || self.0.plus(&others))?))
    }
}

/// The gradient of each table, given the `groupings` of one lookup and the gradient of its result.
#[pyfunction]
pub fn sum_gradients(
    py: Python,
    groupings: Vec<Bound<PyGrouping>>,
    gradients: &Object,
) -> Result<Vec<PySparseGradient>> {
    let gradients = Argument::read(gradients, DType::Float32)?;
    if groupings.iter().any(|own| *own.get().shape != *gradients.shape()) {
        bail!(InvalidArgument, "A gradient must have the shape of the lookup's result");
    }
    let groupings: Vec<_> = groupings.iter().map(|own| &own.get().grouping).collect();
    let (terms, gradients) = (groupings.iter().map(|own| own.term_count()), gradients.elements());
    let cost = Cost::of(terms.sum(), gradients.byte_len());
    let sums = compute(py, cost, || collection::sum_gradients(&groupings, gradients.numbers()))?;
    Ok(sums.into_iter().map(PySparseGradient).collect())
}

type Update<'py> =
    (Bound<'py, PyEmbeddingTable>, Bound<'py, PySparseGradient>, Bound<'py, PyOptimizer>);

/// Updates all the tables or none. If one refuses, it returns the index of that and its error.
#[pyfunction]
#[pyo3(signature = (updates, *, dry_run))]
pub fn update_tables(
    py: Python,
    updates: Vec<Update>,
    dry_run: bool,
) -> Result<Option<(usize, Py<PyBaseException>)>> {
    let tables = LockSet::new(updates.iter().map(|(table, ..)| &**table.get().0))?;
    let updates: Vec<_> =
        updates.iter().map(|(_, gradient, rule)| (&gradient.get().0, rule.get().0)).collect();
    let run = if dry_run { Run::Dry } else { Run::Real };
    let outcome = tables.write(py, |tables| collection::update_all(tables, &updates, run));
    let raised = |error| PyErr::from(Failure::from(error)).into_value(py);
    Ok(outcome.err().map(|(index, error)| (index, raised(error))))
}
