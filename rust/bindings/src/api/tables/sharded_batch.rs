//! A batch of keys, divided among the shards of an `EmbeddingTable`.

use std::num::NonZeroU32;
use std::sync::Arc;

use ndtable_tables::{Bags, Schema, ShardKeys, ShardedBatch};
use ndtable_tensors::{DType, Spec};
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use super::gradients::PyGrouping;
use super::pooling::PyBags;
use super::schema::value_of;
use crate::data::arrays::{self, Array};
use crate::errors::Result;
use crate::input::argument::{Argument, Broadcast, KeyArgument};
use crate::results::{self, Output};
use crate::runtime::locks::{Cost, compute};
use crate::{Object, Shape};

/// See [`ShardedBatch`] and [`ShardKeys`].
#[pyclass(name = "ShardedBatch", frozen, module = "ndtable._core")]
pub struct PyShardedBatch {
    sharded: ShardedBatch,
    vector: Spec,
    batch: Shape,
    /// The distinct keys, flattened.
    #[pyo3(get)]
    keys: Py<PyAny>,
    #[pyo3(get)]
    ends: Py<PyUntypedArray>,
}

#[pymethods]
impl PyShardedBatch {
    /// The result of the lookup, given the vectors that the shards found for their keys.
    fn read<'py>(
        &self,
        py: Python<'py>,
        parts: Vec<Array<'py>>,
        bags: Option<PyBags<'py>>,
    ) -> Result<Object<'py>> {
        let (batch, bags) = self.batch_and_bags(bags.as_ref())?;
        let mut vectors = Output::new(py, DType::Float32, &self.vector.batched(batch))?;
        let parts = parts.iter().map(|part| arrays::elements(part, DType::Float32));
        let (parts, out) = (parts.collect::<Result<Vec<_>>>()?, vectors.elements());
        let count = self.sharded.key_count();
        let cost = Cost::of(count, count.saturating_mul(self.vector.width()).max(out.len()));
        compute(py, cost, || self.sharded.read(&parts, self.vector.count(), bags.as_ref(), out))?;
        vectors.finish()
    }

    /// See [`ShardedBatch::check_gradients`].
    fn check_gradients(&self, py: Python, gradients: &Object, bags: Option<PyBags>) -> Result<()> {
        let gradients = Argument::read(gradients, DType::Float32)?;
        let (batch, bags) = self.batch_and_bags(bags.as_ref())?;
        let gradients = gradients.into_values(py, &self.vector, batch, Broadcast::Nothing)?;
        let gradients = gradients.elements().numbers();
        let check = || self.sharded.check_gradients(gradients, self.vector.count(), bags.as_ref());
        Ok(compute(py, Cost::of(self.sharded.key_count(), gradients.len()), check)?)
    }

    /// Raises [`ShardedBatch::overflow`].
    fn raise_overflow(&self, index: u32) -> Result<()> {
        Err(self.sharded.overflow(index).into())
    }

    fn grouping(&self, py: Python, bags: Option<PyBags>) -> Result<PyGrouping> {
        let (batch, bags) = self.batch_and_bags(bags.as_ref())?;
        let cost = Cost::of(self.sharded.key_count(), 0);
        let grouping = compute(py, cost, || self.sharded.grouping(bags.as_ref()))?;
        Ok(PyGrouping { grouping, shape: self.vector.batched(batch).into() })
    }
}

impl PyShardedBatch {
    pub fn new(
        schema: &Arc<Schema>,
        keys: &Object,
        count: NonZeroU32,
        to_store: bool,
    ) -> Result<Self> {
        let (py, argument) = (keys.py(), KeyArgument::read_with_nulls_flagged(keys, schema.key())?);
        let keys = argument.keys();
        let cost = Cost::of(keys.len, keys.elements.byte_len());
        let (sharded, ShardKeys { keys, ends }) =
            compute(py, cost, || ShardedBatch::new(schema, keys, count, to_store))?;
        Ok(Self {
            sharded,
            vector: value_of(schema).spec.clone(),
            batch: argument.batch().into(),
            keys: results::flat(py, keys.elements, schema.key().dtype())?.unbind(),
            ends: results::vector(py, ends, DType::Int64)?.unbind(),
        })
    }

    /// The axes of a result or a gradient that come before that of the vector, and any bags.
    fn batch_and_bags<'a>(
        &'a self,
        bags: Option<&'a PyBags>,
    ) -> Result<(&'a [usize], Option<Bags<'a>>)> {
        let Some(bags) = bags else { return Ok((&self.batch, None)) };
        Ok((&bags.batch, Some(bags.checked(self.sharded.key_count())?)))
    }
}
