//! The calls of an `Index`.

use std::sync::Arc;

use ndtable_tables::Index;
use ndtable_tensors::DType;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use super::base::{Handle, PyTable, effort_on_rows};
use crate::Object;
use crate::argument::{KeyArgument, offered};
use crate::arrays::{self, Array};
use crate::errors::{Failure, Result};
use crate::locks::Effort;
use crate::results::{self, Flags, Output, with_flags};

#[pyclass(name = "Index", extends = PyTable, frozen, module = "ndtable._core")]
pub struct PyIndex(Arc<Handle<Index>>);

impl PyIndex {
    pub fn over(index: Index) -> PyClassInitializer<Self> {
        let (base, handle) = PyTable::over(index);
        base.add_subclass(Self(handle))
    }
}

#[pymethods]
impl PyIndex {
    #[getter]
    fn id_bound(&self, py: Python) -> usize {
        self.0.read(py, Effort::Slight, Index::id_bound)
    }

    /// Null keys are declined, unless there is a `null_id` for them.
    fn add<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        return_new: Flags,
        null_id: Option<i64>,
    ) -> Result<Object<'py>> {
        offered(keys, || {
            let argument = match null_id {
                Some(_) => KeyArgument::read(keys, self.0.key())?,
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
    ) -> Result<Object<'py>> {
        offered(keys, || {
            let default = default.cast_exact::<PyInt>().ok().and_then(|int| int.extract().ok());
            let default = default.ok_or_else(Failure::declined)?;
            let argument = KeyArgument::read(keys, self.0.key())?;
            let mut ids = Output::of_int64(py, argument.batch())?;
            let (keys, numbers) = (argument.keys(), ids.elements());
            self.0.read_rows(py, keys, 0, |index| index.lookup(keys, default, numbers))?;
            ids.finish()
        })
    }

    fn keys_at<'py>(
        &self,
        py: Python<'py>,
        ids: Array<'py>,
        batch: Vec<usize>,
    ) -> Result<Object<'py>> {
        let ids = arrays::elements(&ids, DType::Int64)?;
        let keys = self.0.read_judging(
            py,
            |index| effort_on_rows(index, ids.len()),
            |index| index.keys_at(ids),
        )?;
        results::shaped(py, keys.elements, self.0.key(), &batch)
    }

    fn export<'py>(&self, py: Python<'py>) -> Result<(Array<'py>, Array<'py>)> {
        let export = |index: &Index| index.ids().and_then(|ids| Ok((index.keys_at(&ids)?, ids)));
        let (keys, ids) = self.0.read(py, Effort::Great, export)?;
        Ok((results::stacked(py, keys, self.0.key())?, results::vector(py, ids, DType::Int64)?))
    }
}
