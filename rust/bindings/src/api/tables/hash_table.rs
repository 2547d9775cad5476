//! The calls of a `HashTable`.

use std::sync::Arc;

use ndtable_tables::{HashTable, Keys, Operand, Table};
use ndtable_tensors::Spec;
use pyo3::prelude::*;

use super::base::{LockedTable, PyTable, cost_of, cost_of_all, cost_of_rows};
use super::schema::{checked_op, value_of};
use crate::errors::{Failure, Result};
use crate::input::argument::{Argument, Broadcast, KeyArgument, ValueArgument, fast_path};
use crate::results::{self, Output, Packing, ReturnFlags, with_flags};
use crate::{Object, Shape};

#[pyclass(name = "HashTable", extends = PyTable, frozen, module = "ndtable._core")]
pub struct PyHashTable(pub(super) Arc<LockedTable<HashTable>>);

#[pymethods]
impl PyHashTable {
    fn lookup<'py>(
        &self,
        keys: &Object<'py>,
        default: Option<&Object<'py>>,
        out: Option<&Object<'py>>,
        return_found: ReturnFlags,
        packing: Packing,
    ) -> Result<Object<'py>> {
        let py = keys.py();
        fast_path(keys, || {
            let (spec, dtype) = (self.value(), self.value().dtype());
            let default = default.map(|default| Argument::read(default, dtype)).transpose()?;
            let argument = KeyArgument::read(keys, self.0.key())?;
            let (keys, batch) = (argument.keys(), argument.batch());
            let fit = |one| Argument::into_values(one, py, spec, batch, Broadcast::ScalarOrValue);
            let default = default.map(fit).transpose()?;
            let default = default.as_ref().map(ValueArgument::operand);
            let mut flags = return_found.output(py, batch)?;
            let found = flags.as_mut().map(Output::elements);

            if dtype.is_string() && out.is_none() {
                let own_default = Operand::Shared(value_of(&self.0.schema).default());
                let default_bytes = bytes_for(keys, default.unwrap_or(own_default));
                let lookup = |table: &HashTable| table.lookup_strings(keys, default, found);
                let strings = self.0.read_rows(py, keys, default_bytes, lookup)?.elements;
                return with_flags(results::shaped(py, strings, spec, batch, packing)?, flags);
            }
            let shape: Shape = batch.iter().chain(spec.shape()).copied().collect();
            let mut values = match out {
                Some(out) => {
                    let inputs = [Some(keys.elements), default.map(Operand::elements)];
                    Output::borrow(out, dtype, &shape, inputs.into_iter().flatten())
                        .ok_or_else(Failure::declined)?
                }
                None => Output::new(py, dtype, &shape)?,
            };
            let bytes = values.elements();
            let lookup = |table: &HashTable| table.lookup_numbers(keys, default, bytes, found);
            self.0.read_rows(py, keys, 0, lookup)?;
            with_flags(out.map_or_else(|| values.finish(), |out| Ok(out.clone()))?, flags)
        })
    }

    fn insert<'py>(&self, keys: &Object<'py>, values: &Object<'py>) -> Result<Object<'py>> {
        self.with_entries(keys, values, Broadcast::Scalar, |py, keys, values| {
            self.0.add_keys(py, keys, bytes_for(keys, values), |table| table.insert(keys, values))
        })
    }

    fn import_values<'py>(&self, keys: &Object<'py>, values: &Object<'py>) -> Result<Object<'py>> {
        self.with_entries(keys, values, Broadcast::Nothing, |py, keys, values| {
            let values = values.elements();
            let cost =
                |table: &HashTable| cost_of(table, keys, values.byte_len()).max(cost_of_all(table));
            self.0.change(py, cost, |table| table.import(keys, values))
        })
    }

    fn accumulate<'py>(
        &self,
        keys: &Object<'py>,
        values: &Object<'py>,
        op: &Object<'py>,
    ) -> Result<Object<'py>> {
        let op = checked_op(&self.0.schema, op)?;
        self.with_entries(keys, values, Broadcast::Scalar, |py, keys, values| {
            self.0.add_keys(py, keys, 0, |table| table.accumulate(keys, values, op))
        })
    }

    /// The entries from `start` to `stop`, which count as in a Python slice.
    fn export<'py>(
        &self,
        py: Python<'py>,
        start: isize,
        stop: isize,
        packing: Packing,
    ) -> Result<(Object<'py>, Object<'py>)> {
        let entries = |table: &HashTable| {
            let place = |at: isize| match usize::try_from(at) {
                Ok(at) => at.min(table.len()),
                Err(_) => table.len().saturating_add_signed(at),
            };
            place(start)..place(stop).max(place(start))
        };
        let cost = |table: &HashTable| cost_of_rows(table, entries(table).len());
        let (keys, values) =
            self.0.read_with_cost(py, cost, |table| table.export(entries(table)))?;
        let keys = results::listed(py, keys, self.0.key(), packing)?;
        Ok((keys, results::listed(py, values, self.value(), packing)?))
    }
}

impl PyHashTable {
    #[inline]
    fn value(&self) -> &Spec {
        &value_of(&self.0.schema).spec
    }

    /// Reads the keys and their values, and passes them to `write`.
    #[inline]
    fn with_entries<'py>(
        &self,
        keys: &Object<'py>,
        values: &Object<'py>,
        broadcast: Broadcast,
        write: impl FnOnce(Python, Keys, Operand) -> Result<()>,
    ) -> Result<Object<'py>> {
        let py = keys.py();
        fast_path(keys, || {
            // Values are read before their keys, as they are the likelier to be declined.
            let values = Argument::read(values, self.value().dtype())?;
            let keys = KeyArgument::read_without_nulls(keys, self.0.key())?;
            let values = values.into_values(py, self.value(), keys.batch(), broadcast)?;
            write(py, keys.keys(), values.operand())?;
            Ok(py.None().into_bound(py))
        })
    }
}

#[inline]
fn bytes_for(keys: Keys, values: Operand) -> usize {
    match values {
        Operand::PerKey(values) => values.byte_len(),
        Operand::Shared(value) => value.byte_len().saturating_mul(keys.len),
    }
}
