//! A batch of keys on its way to the shards of an `EmbeddingTable`.

use std::num::NonZeroU32;

use ndtable_tables::{Bags, Schema, ShardKeys, Spread};
use ndtable_tensors::{DType, Spec};
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use super::pooling::{PyBags, PyGrouping};
use super::schema::value_of;
use crate::data::arrays::{self, Array};
use crate::errors::Result;
use crate::input::argument::{Argument, KeyArgument, Sharing};
use crate::results::{self, Output};
use crate::runtime::locks::{Effort, compute};
use crate::{Object, Shape};

/// See [`Spread`] and [`ShardKeys`].
#[pyclass(name = "Spread", frozen, module = "ndtable._core")]
pub struct PySpread {
    spread: Spread,
    vector: Spec,
    batch: Shape,
    /// The distinct keys, flattened.
    #[pyo3(get)]
    keys: Py<PyAny>,
    #[pyo3(get)]
    ends: Py<PyUntypedArray>,
}

#[pymethods]
impl PySpread {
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
        let count = self.spread.key_count();
        let effort = Effort::of(count, count.saturating_mul(self.vector.width()).max(out.len()));
        compute(py, effort, || self.spread.read(&parts, self.vector.count(), bags.as_ref(), out))?;
        vectors.finish()
    }

    /// See [`Spread::check_gradients`].
    fn check_gradients(&self, py: Python, gradients: &Object, bags: Option<PyBags>) -> Result<()> {
        let gradients = Argument::read(gradients, DType::Float32)?;
        let (batch, bags) = self.batch_and_bags(bags.as_ref())?;
        let gradients = gradients.into_values(py, &self.vector, batch, Sharing::Nothing)?;
        let given = gradients.elements().numbers();
        let check = || self.spread.check_gradients(given, self.vector.count(), bags.as_ref());
        Ok(compute(py, Effort::of(self.spread.key_count(), given.len()), check)?)
    }

    /// Raises [`Spread::overflow`].
    fn refuse_step(&self, place: u32) -> Result<()> {
        Err(self.spread.overflow(place).into())
    }

    fn grouping(&self, py: Python, bags: Option<PyBags>) -> Result<PyGrouping> {
        let (batch, bags) = self.batch_and_bags(bags.as_ref())?;
        let effort = Effort::of(self.spread.key_count(), 0);
        let grouping = compute(py, effort, || self.spread.grouping(bags.as_ref()))?;
        Ok(PyGrouping::new(grouping, &self.vector, batch, self.keys.bind(py).clone()))
    }
}

impl PySpread {
    pub fn new(schema: &Schema, keys: &Object, count: NonZeroU32, to_store: bool) -> Result<Self> {
        let (py, argument) = (keys.py(), KeyArgument::read_with_nulls_flagged(keys, schema.key())?);
        let keys = argument.keys();
        let (spread, ShardKeys { keys, ends }) =
            compute(py, Effort::of(keys.len, keys.elements.byte_len()), || {
                if to_store {
                    Spread::check_storable(schema, keys)?;
                }
                Spread::new(schema.key(), keys, count)
            })?;
        Ok(Self {
            spread,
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
        Ok((&bags.batch, Some(bags.checked(self.spread.key_count())?)))
    }
}
