//! The calls of a `HashTable`.

use std::mem::MaybeUninit;
use std::num::NonZeroU32;
use std::sync::Arc;

use ndtable_tables::shards::Shard;
use ndtable_tables::{HashTable, Keys, Operand};
use ndtable_tensors::{Elements, OwnedElements, Spec};
use pyo3::prelude::*;

use super::base::{Handle, PyTable};
use super::schema::{checked_op, value_of};
use crate::argument::{KeyArgument, Sharing, ValueArgument, offered};
use crate::arrays::Array;
use crate::errors::{Failure, Result};
use crate::locks::Effort;
use crate::results::{self, Output, with_flags};
use crate::{Object, Shape};

type Store = fn(&mut HashTable, Keys, Elements) -> ndtable_tensors::Result<()>;

#[pyclass(name = "HashTable", extends = PyTable, frozen, module = "ndtable._core")]
pub struct PyHashTable(Arc<Handle<HashTable>>);

#[pymethods]
impl PyHashTable {
    fn lookup<'py>(
        &self,
        keys: &Object<'py>,
        default: Option<&Object<'py>>,
        out: Option<&Object<'py>>,
        return_found: &Object<'py>,
    ) -> Result<Object<'py>> {
        offered(keys, || {
            let keys = KeyArgument::read(keys, self.0.key())?;
            let read =
                |one| ValueArgument::read(one, self.value(), keys.batch(), Sharing::ScalarOrValue);
            let default = default.map(read).transpose()?;
            let mut found = results::flags_if(return_found, keys.batch())?;
            let lookup = Lookup {
                py: return_found.py(),
                keys: keys.keys(),
                batch: keys.batch(),
                default: default.as_ref().map(ValueArgument::operand),
                found: found.as_mut().map(Output::elements),
            };
            let values = match out {
                None if self.value().dtype().is_string() => self.lookup_strings(lookup)?,
                _ => self.lookup_numbers(lookup, out)?,
            };
            with_flags(values, found)
        })
    }

    fn insert<'py>(&self, keys: &Object<'py>, values: &Object<'py>) -> Result<Object<'py>> {
        self.store(keys, values, HashTable::insert)
    }

    fn import_values<'py>(&self, keys: &Object<'py>, values: &Object<'py>) -> Result<Object<'py>> {
        self.store(keys, values, HashTable::import)
    }

    fn accumulate<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        values: &Object<'py>,
        op: &Object<'py>,
    ) -> Result<Object<'py>> {
        let op = checked_op(&self.0.schema, op)?;
        offered(keys, || {
            let keys = KeyArgument::read_without_nulls(keys, self.0.key())?;
            let values = ValueArgument::read(values, self.value(), keys.batch(), Sharing::Scalar)?;
            let (keys, values) = (keys.keys(), values.operand());
            self.0.add_keys(py, keys, 0, |table| table.accumulate(keys, values, op))?;
            Ok(py.None().into_bound(py))
        })
    }

    fn export<'py>(&self, py: Python<'py>) -> Result<(Array<'py>, Array<'py>)> {
        let (keys, values) = self.0.read(py, Effort::Great, HashTable::export)?;
        Ok((results::rows(py, keys, self.0.key())?, results::rows(py, values, self.value())?))
    }

    /// Inserts those of the rows of `other` from `start` to `stop` that belong to `shard`.
    #[pyo3(signature = (other, *, start, stop, shard, shard_count))]
    fn take_share(
        &self,
        py: Python,
        other: &Self,
        start: usize,
        stop: usize,
        shard: u32,
        shard_count: NonZeroU32,
    ) -> Result<()> {
        let shard = Shard { number: shard, count: shard_count };
        let entries =
            other.0.read(py, Effort::Great, |other| other.entries_of(shard, start..stop))?;
        Ok(self.0.write(py, |_| Effort::Great, |table| table.insert_entries(&entries))?)
    }
}

/// The arguments of a lookup, once they are read.
struct Lookup<'a, 'py> {
    py: Python<'py>,
    keys: Keys<'a>,
    batch: &'a [usize],
    default: Option<Operand<'a>>,
    found: Option<&'a mut [MaybeUninit<u8>]>,
}

impl PyHashTable {
    pub fn over(table: HashTable) -> PyClassInitializer<Self> {
        let (base, handle) = PyTable::over(table);
        base.add_subclass(Self(handle))
    }

    #[inline]
    fn value(&self) -> &Spec {
        &value_of(&self.0.schema).spec
    }

    #[inline]
    fn lookup_numbers<'py>(
        &self,
        Lookup { py, keys, batch, default, found }: Lookup<'_, 'py>,
        out: Option<&Object<'py>>,
    ) -> Result<Object<'py>> {
        let dtype = self.value().dtype();
        let shape: Shape = batch.iter().chain(self.value().shape()).copied().collect();
        let mut values = match out {
            Some(out) => {
                let inputs = [Some(keys.elements), default.map(Operand::elements)];
                Output::borrow(out, dtype, &shape, inputs.into_iter().flatten())
                    .ok_or_else(Failure::declined)?
            }
            None => Output::new(py, dtype, &shape)?,
        };
        let (bytes, effort) = (values.elements(), self.0.effort(keys));
        self.0.read(py, effort, |table| table.lookup_numbers(keys, default, bytes, found))?;
        out.map_or_else(|| values.finish(), |out| Ok(out.clone()))
    }

    fn lookup_strings<'py>(
        &self,
        Lookup { py, keys, batch, default, found }: Lookup<'_, 'py>,
    ) -> Result<Object<'py>> {
        let effort = self.0.effort(keys);
        let strings =
            self.0.read(py, effort, |table| table.lookup_strings(keys, default, found))?;
        results::batch(py, OwnedElements::Strings(strings), self.value(), batch)
    }

    #[inline]
    fn store<'py>(
        &self,
        keys: &Object<'py>,
        values: &Object<'py>,
        store: Store,
    ) -> Result<Object<'py>> {
        let py = keys.py();
        offered(keys, || {
            let keys = KeyArgument::read_without_nulls(keys, self.0.key())?;
            let values = ValueArgument::read(values, self.value(), keys.batch(), Sharing::Nothing)?;
            let (keys, values) = (keys.keys(), values.elements());
            self.0.add_keys(py, keys, values.byte_len(), |table| store(table, keys, values))?;
            Ok(py.None().into_bound(py))
        })
    }
}
