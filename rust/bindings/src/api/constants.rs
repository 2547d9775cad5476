//! The pool behind `ConstantPool`. Python has checked every type id and tensor.

use ndtable_tensors::ops::constants::{ConstantPool, Entry};
use ndtable_tensors::{Buffer, DType, OwnedItems, Spec, bail};
use pyo3::prelude::*;

use crate::data::arrays::{self, Array};
use crate::data::spec::PySpec;
use crate::errors::Result;
use crate::input::argument::Argument;
use crate::results::Packing;
use crate::runtime::locks::{Cost, GilSafeLock};
use crate::{Object, results};

#[pyclass(name = "ConstantPool", frozen, module = "ndtable._core")]
pub struct PyConstantPool {
    pool: GilSafeLock<ConstantPool>,
    specs: Vec<Spec>,
}

#[pymethods]
impl PyConstantPool {
    #[new]
    fn new(specs: Vec<PySpec>) -> Result<Self> {
        let specs = specs.iter().map(PySpec::checked).collect::<Result<Vec<_>>>()?;
        Ok(Self { pool: GilSafeLock::new(ConstantPool::new(specs.clone())?), specs })
    }

    fn __len__(&self, py: Python) -> usize {
        self.pool.read(py, Cost::Small, |pool| pool.entries().len())
    }

    fn clear(&self, py: Python) -> Result<()> {
        let empty = ConstantPool::new(self.specs.clone())?;
        self.pool.write(py, |_| Cost::Small, |pool| *pool = empty);
        Ok(())
    }

    fn add_constant(&self, py: Python, type_id: usize, value: &Object) -> Result<usize> {
        let value = Argument::read(value, self.specs[type_id].dtype())?;
        let value = value.elements();
        Ok(self.pool.write(
            py,
            |_| Cost::of(0, value.byte_len()),
            |pool| pool.add_constant(type_id, value),
        )?)
    }

    fn add_batch_input(&self, py: Python, type_id: usize, row: usize) -> Result<usize> {
        Ok(self.pool.write(py, |_| Cost::Small, |pool| pool.add_entry(Entry { type_id, row }))?)
    }

    fn type_of_first(&self, py: Python, ids: Array) -> Result<Option<usize>> {
        let ids = arrays::elements(&ids, DType::Int64)?;
        Ok(self.pool.read(py, Cost::Small, |pool| pool.type_of_first(ids))?)
    }

    fn gather<'py>(
        &self,
        py: Python<'py>,
        type_id: usize,
        ids: Array<'py>,
        shape: Vec<usize>,
        batch: Option<&Object>,
    ) -> Result<Object<'py>> {
        let (spec, ids) = (&self.specs[type_id], arrays::elements(&ids, DType::Int64)?);
        let batch = batch.map(|batch| Argument::read(batch, spec.dtype())).transpose()?;
        let batch = batch.as_ref().map(Argument::items);
        let cost = Cost::of(ids.len(), ids.len().saturating_mul(spec.width()));
        let gathered = self.pool.read(py, cost, |pool| pool.gather(type_id, ids, batch))?;
        results::shaped(py, gathered, spec, &shape, Packing::Array)
    }

    fn stack<'py>(&self, py: Python<'py>, type_id: usize) -> Result<Array<'py>> {
        let copy = |pool: &ConstantPool| OwnedItems::copy_of(pool.stack(type_id));
        results::stacked(py, self.pool.read(py, Cost::Large, copy)?, &self.specs[type_id])
    }

    /// The type id and row of every id, and the stack of every type, all of one moment.
    fn state<'py>(&self, py: Python<'py>) -> Result<(Array<'py>, Vec<Array<'py>>)> {
        let (entries, stacks) = self.pool.read(py, Cost::Large, |pool| {
            let stacks =
                (0..self.specs.len()).map(|type_id| OwnedItems::copy_of(pool.stack(type_id)));
            (Buffer::copy_of(pool.entries()), stacks.collect::<Vec<_>>())
        });
        let stacks = stacks
            .into_iter()
            .zip(&self.specs)
            .map(|(stack, spec)| results::stacked(py, stack?, spec));
        Ok((results::vector(py, entries?, DType::Int64)?, stacks.collect::<Result<_>>()?))
    }

    /// Fills an empty pool from its `state`.
    fn restore(&self, py: Python, entries: Array, stacks: Vec<Object>) -> Result<()> {
        let entries = arrays::elements::<Entry>(&entries, DType::Int64)?;
        if stacks.len() != self.specs.len()
            || entries.iter().any(|entry| entry.type_id >= stacks.len())
        {
            bail!(
                DataLoss,
                "The stored ConstantPool is damaged: it names a TypeShape that it lacks"
            );
        }
        let stacks =
            stacks.iter().zip(&self.specs).map(|(stack, spec)| Argument::read(stack, spec.dtype()));
        let stacks = stacks.collect::<Result<Vec<_>>>()?;
        let stacks: Vec<_> = stacks.iter().map(Argument::items).collect();
        Ok(self.pool.write(py, |_| Cost::Large, |pool| pool.restore(entries, &stacks))?)
    }
}
