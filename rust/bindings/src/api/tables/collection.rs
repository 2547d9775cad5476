//! Looking up many features, in many tables, in one call.

use std::mem::MaybeUninit;

use ndtable_tables::Schema;
use ndtable_tables::collection::{FeatureKeys, Layout, Refusal, Request};
use ndtable_tables::{EmbeddingTable, OnMissing};
use ndtable_tensors::{DType, Spec, bail};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::base::cost_of_rows;
use super::embedding_table::PyEmbeddingTable;
use super::gradients::PyGrouping;
use super::pooling::{PyBags, batch_of};
use super::schema::PySchema;
use crate::Object;
use crate::errors::{Failure, Result};
use crate::input::argument::KeyArgument;
use crate::results::Output;
use crate::runtime::locks::{Cost, LockSet};

/// A [`Layout`], with what it takes to read a batch for it.
#[pyclass(name = "Layout", frozen, module = "ndtable._core")]
pub struct PyLayout {
    pub(super) layout: Layout,
    /// What messages call each feature.
    labels: Vec<String>,
    /// The key and the `dim` of each table.
    specs: Vec<(Spec, usize)>,
}

#[pymethods]
impl PyLayout {
    /// Each of `features` has a label, and an index into the `schemas` of the tables.
    #[new]
    fn new(features: Vec<(String, usize)>, schemas: Vec<Bound<PySchema>>) -> Result<Self> {
        let (labels, tables): (Vec<_>, Vec<_>) = features.into_iter().unzip();
        let schemas = schemas.iter().map(|schema| &schema.get().0);
        let specs: Vec<_> = schemas.map(|schema| (schema.key().clone(), schema.dim())).collect();
        let dims: Vec<_> = specs.iter().map(|&(_, dim)| dim).collect();
        Ok(Self { layout: Layout::new(&tables, &dims)?, labels, specs })
    }

    /// The matrix of a batch, if it `reads`, and the grouping of each table that is to be grouped.
    ///
    /// `columns` and `bags` have an entry for each feature. `flags` say for each table whether it
    /// is in training, and whether it is to be grouped. See [`Self::with_batch`] for declines.
    fn lookup<'py>(
        &self,
        py: Python<'py>,
        columns: Vec<Object<'py>>,
        bags: Vec<Option<PyBags<'py>>>,
        tables: Vec<Bound<'py, PyEmbeddingTable>>,
        flags: (Vec<bool>, Vec<bool>),
        reads: bool,
    ) -> Result<Object<'py>> {
        self.check_tables(tables.iter().map(|table| &*table.get().0.schema))?;
        let locks = LockSet::new(tables.iter().map(|table| &**table.get().0))?;
        let (is_training, is_grouped) = flags;
        let request = |table| Request {
            on_missing: match is_training.get(table) {
                Some(true) => OnMissing::InitialVector,
                _ => OnMissing::Zeros,
            },
            needs_grouping: is_grouped.get(table) == Some(&true),
        };
        let requests: Vec<_> = (0..tables.len()).map(request).collect();
        self.with_batch(py, &columns, &bags, |batch, shape| {
            let mut matrix = reads.then(|| Output::new(py, DType::Float32, shape)).transpose()?;
            let out: Option<&mut [MaybeUninit<u8>]> = matrix.as_mut().map(Output::elements);
            let key_count = batch.iter().map(|feature| feature.keys.len).sum();
            let key_bytes = batch.iter().map(|feature| feature.keys.elements.byte_len()).sum();
            let least = Cost::of(0, out.as_ref().map_or(0, |out| out.len()).max(key_bytes));
            let cost = |tables: &[&EmbeddingTable]| {
                tables.iter().map(|table| cost_of_rows(*table, key_count)).fold(least, Cost::max)
            };
            let groupings = locks
                .read(py, cost, |tables| self.layout.lookup(tables, &requests, batch, out))
                .map_err(|refusal| self.naming_feature(refusal))?;
            let wrap = |grouping| PyGrouping { grouping, shape: shape[..].into() };
            let groupings: Vec<_> = groupings.into_iter().map(|own| own.map(wrap)).collect();
            Ok((matrix.map(Output::finish).transpose()?, groupings).into_bound_py_any(py)?)
        })
    }
}

impl PyLayout {
    pub(super) fn check_tables<'a>(&self, schemas: impl Iterator<Item = &'a Schema>) -> Result<()> {
        let own = self.specs.iter().map(|(key, dim)| (key, *dim));
        if !own.eq(schemas.map(|schema| (schema.key(), schema.dim()))) {
            bail!(FailedPrecondition, "A table of the collection has changed its keys or its dim");
        }
        Ok(())
    }

    /// The result of `work` on a batch and the shape of its matrix, or the list of the indices of
    /// the `columns` that the Python layer has to convert.
    pub(super) fn with_batch<'py>(
        &self,
        py: Python<'py>,
        columns: &[Object<'py>],
        bags: &[Option<PyBags<'py>>],
        work: impl FnOnce(&[FeatureKeys], &[usize; 2]) -> Result<Object<'py>>,
    ) -> Result<Object<'py>> {
        let features = self.layout.features();
        if (columns.len(), bags.len()) != (features.len(), features.len()) {
            bail!(InvalidArgument, "There must be a column for each feature");
        }
        let (mut arguments, mut declined) = (Vec::with_capacity(columns.len()), Vec::new());
        for (index, (column, (table, _))) in columns.iter().zip(features).enumerate() {
            match KeyArgument::read_with_nulls_flagged(column, &self.specs[*table].0) {
                Ok(keys) if batch_of(&keys, bags[index].as_ref()).len() == 1 => {
                    arguments.push(keys)
                }
                Err(failure) if !failure.is_declined() => return Err(failure),
                _ => declined.push(index),
            }
        }
        if !declined.is_empty() {
            return Ok(declined.into_bound_py_any(py)?);
        }
        let len_of = |index: usize| batch_of(&arguments[index], bags[index].as_ref())[0];
        if let Some(other) = (1..features.len()).find(|&other| len_of(other) != len_of(0)) {
            let [(first, len), (other, its_len)] =
                [0, other].map(|at| (&self.labels[at], len_of(at)));
            bail!(
                InvalidArgument,
                "Feature {other} has {its_len} rows, but feature {first} has {len}; the columns of \
                 a batch must be equally long"
            );
        }
        let mut batch = Vec::with_capacity(arguments.len());
        for (keys, bags) in arguments.iter().map(KeyArgument::keys).zip(bags) {
            match bags {
                None => batch.push(FeatureKeys { keys, bags: None }),
                Some(bags) => batch.push(FeatureKeys { keys, bags: Some(bags.checked(keys.len)?) }),
            }
        }
        work(&batch, &[len_of(0), self.layout.width()])
    }

    pub(super) fn naming_feature(&self, Refusal(feature, error): Refusal) -> Failure {
        match feature {
            Some(feature) => error.about(&format!("Feature {}", self.labels[feature])).into(),
            None => error.into(),
        }
    }
}
