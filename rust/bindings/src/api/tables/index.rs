//! The calls of an `Index`.

use std::sync::Arc;

use ndtable_tables::{Index, Operand};
use ndtable_tensors::{DType, Elements, Items, Spec};
use pyo3::prelude::*;
use pyo3::types::PyInt;

use super::PySchema;
use super::base::{LockedTable, PyTable, cost_of_rows};
use crate::Object;
use crate::data::arrays::{self, Array};
use crate::errors::Result;
use crate::input::argument::{Argument, Broadcast, KeyArgument, ValueArgument, fast_path};
use crate::results::{self, Output, Packing, ReturnFlags, with_flags};
use crate::runtime::locks::{Cost, compute};

#[pyclass(name = "Index", extends = PyTable, frozen, module = "ndtable._core")]
pub struct PyIndex(pub(super) Arc<LockedTable<Index>>);

#[pymethods]
impl PyIndex {
    /// See [`Index::from_keys`]. The keys are a vector with no codes, and there is an id for each.
    #[staticmethod]
    fn from_keys<'py>(
        schema: &PySchema,
        keys: &Object<'py>,
        ids: Option<Array<'py>>,
    ) -> Result<Bound<'py, Self>> {
        let (py, keys) = (keys.py(), KeyArgument::read(keys, schema.0.key())?);
        let ids = ids.as_ref().map(|ids| arrays::elements(ids, DType::Int64)).transpose()?;
        let keys = Items { len: keys.keys().len, elements: keys.keys().elements };
        let index = compute(py, Cost::Large, || Index::from_keys(schema.0.clone(), keys, ids))?;
        Ok(Bound::new(py, PyTable::over(index, Self))?)
    }

    #[getter]
    fn id_bound(&self, py: Python) -> usize {
        self.0.read(py, Cost::Small, Index::id_bound)
    }

    /// Null keys are declined, unless there is a `null_id` for them.
    fn add<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        return_new: ReturnFlags,
        null_id: Option<i64>,
    ) -> Result<Object<'py>> {
        fast_path(keys, || {
            let argument = match null_id {
                Some(_) => KeyArgument::read_with_nulls_flagged(keys, self.0.key())?,
                None => KeyArgument::read_without_nulls(keys, self.0.key())?,
            };
            let mut ids = Output::of_int64(py, argument.batch())?;
            let mut new = return_new.output(py, argument.batch())?;
            let (keys, numbers) = (argument.keys(), ids.elements());
            let (flags, null_id) = (new.as_mut().map(Output::elements), null_id.unwrap_or(-1));
            self.0.add_keys(py, keys, 0, |index| index.add(keys, null_id, numbers, flags))?;
            with_flags(ids.finish()?, new)
        })
    }

    fn lookup<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        default: &Object<'py>,
        return_found: ReturnFlags,
    ) -> Result<Object<'py>> {
        fast_path(keys, || {
            let plain = default.cast_exact::<PyInt>().ok().and_then(|int| int.extract().ok());
            let plain = plain.map(i64::to_le_bytes);
            let given =
                plain.is_none().then(|| Argument::read(default, DType::Int64)).transpose()?;
            let argument = KeyArgument::read(keys, self.0.key())?;
            let (keys, batch) = (argument.keys(), argument.batch());
            let id = || Spec::scalar(DType::Int64);
            let given = given
                .map(|given| given.into_values(py, &id(), batch, Broadcast::Scalar))
                .transpose()?;
            let default = match (&plain, &given) {
                (Some(id), _) => Operand::Shared(Elements::Numbers(id)),
                (None, given) => given.as_ref().expect("it was read").operand(),
            };
            let (mut ids, mut found) =
                (Output::of_int64(py, batch)?, return_found.output(py, batch)?);
            let (numbers, flags) = (ids.elements(), found.as_mut().map(Output::elements));
            self.0.read_rows(py, keys, 0, |index| index.lookup(keys, default, numbers, flags))?;
            with_flags(ids.finish()?, found)
        })
    }

    fn keys_at<'py>(
        &self,
        ids: &Object<'py>,
        default: Option<&Object<'py>>,
        packing: Packing,
    ) -> Result<Object<'py>> {
        let (py, key) = (ids.py(), self.0.key());
        fast_path(ids, || {
            let default = default.map(|default| Argument::read_items(default, key)).transpose()?;
            let ids = KeyArgument::read_without_nulls(ids, &Spec::scalar(DType::Int64))?;
            let fit = |default| {
                Argument::into_values(default, py, key, ids.batch(), Broadcast::ScalarOrValue)
            };
            let default = default.map(fit).transpose()?;
            let (numbers, default) =
                (ids.keys().elements, default.as_ref().map(ValueArgument::operand));
            let numbers = numbers.numbers().as_chunks().0;
            let cost = |index: &Index| cost_of_rows(index, numbers.len());
            let keys = self.0.read_with_cost(py, cost, |index| index.keys_at(numbers, default))?;
            results::shaped(py, keys.elements, key, ids.batch(), packing)
        })
    }

    fn export<'py>(&self, py: Python<'py>, packing: Packing) -> Result<(Object<'py>, Array<'py>)> {
        let (keys, ids) = self.0.read(py, Cost::Large, Index::export)?;
        let keys = results::listed(py, keys, self.0.key(), packing)?;
        Ok((keys, results::vector(py, ids, DType::Int64)?))
    }
}
