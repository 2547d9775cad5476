//! Bags of keys, and the lookup that pools them.

use std::mem::MaybeUninit;

use ndtable_tables::{Bags, Keys, Pooling, Schema};
use ndtable_tensors::DType;
use pyo3::prelude::*;

use super::schema::value_of;
use crate::Object;
use crate::data::arrays::{self, Array};
use crate::errors::{Failure, Result};
use crate::input::argument::KeyArgument;
use crate::results::Output;
use crate::runtime::locks::{Cost, compute};

/// The Python layer's `Bags`.
#[derive(FromPyObject)]
pub struct PyBags<'py> {
    offsets: Array<'py>,
    /// The batch shape of the bags.
    pub batch: Vec<usize>,
    weights: Option<Array<'py>>,
    is_mean: bool,
    uncounted: Option<Array<'py>>,
}

impl PyBags<'_> {
    pub fn checked(&self, key_count: usize) -> Result<Bags<'_>> {
        let pooling = match &self.weights {
            Some(weights) => Pooling::WeightedSum(arrays::elements(weights, DType::Float32)?),
            None if self.is_mean => Pooling::Mean(arrays::nulls(&self.uncounted)?),
            None => Pooling::Sum,
        };
        let bags = Bags::new(arrays::elements(&self.offsets, DType::Int64)?, key_count, pooling)?;
        if bags.count() == self.batch.iter().product::<usize>() {
            Ok(bags)
        } else {
            Err(Failure::declined())
        }
    }
}

/// The axes of a result or a gradient that come before that of the vector.
pub fn batch_of<'a>(keys: &'a KeyArgument, bags: Option<&'a PyBags>) -> &'a [usize] {
    bags.map_or(keys.batch(), |bags| &bags.batch)
}

/// A lookup in a table of `schema`. `read` gets the keys, any bags, and the result to fill.
pub fn look_up<'py>(
    schema: &Schema,
    keys: &Object<'py>,
    bags: Option<PyBags<'py>>,
    read: impl FnOnce(Keys, Option<&Bags>, &mut [MaybeUninit<u8>]) -> ndtable_tensors::Result<()>,
) -> Result<Object<'py>> {
    let argument = KeyArgument::read_with_nulls_flagged(keys, schema.key())?;
    let shape = value_of(schema).spec.batched(batch_of(&argument, bags.as_ref()));
    let bags = bags.as_ref().map(|bags| bags.checked(argument.keys().len)).transpose()?;
    let mut vectors = Output::new(keys.py(), DType::Float32, &shape)?;
    read(argument.keys(), bags.as_ref(), vectors.elements())?;
    vectors.finish()
}

#[pyfunction]
pub fn check_offsets(py: Python, offsets: &Array, count: usize) -> Result<()> {
    let offsets = arrays::elements(offsets, DType::Int64)?;
    let check = || ndtable_tables::check_offsets(offsets, count);
    Ok(compute(py, Cost::of(0, size_of_val(offsets)), check)?)
}
