//! A flat sequence of strings that Python passes around without looking inside.

use std::sync::Arc;

use ndtable_tensors::{DType, Elements, OffsetStrings, PackedStrings, Strings, bail};
use pyo3::prelude::*;

use crate::data::arrays::{self, Array};
use crate::data::spec::PySpec;
use crate::errors::Result;
use crate::runtime::locks::{Cost, compute};

#[pyclass(name = "Strings", frozen, module = "ndtable._core")]
pub struct PyStrings(StringStorage);

enum StringStorage {
    Packed(Arc<PackedStrings>),
    /// Memory of the caller's, read in place.
    Foreign(Box<dyn Strings + Send>),
}

impl PyStrings {
    pub fn packed(strings: PackedStrings) -> Self {
        Self(StringStorage::Packed(Arc::new(strings)))
    }

    pub fn foreign(strings: impl Strings + Send + 'static) -> Self {
        Self(StringStorage::Foreign(Box::new(strings)))
    }

    pub fn view(&self) -> &dyn Strings {
        match &self.0 {
            StringStorage::Packed(strings) => &**strings,
            StringStorage::Foreign(strings) => &**strings,
        }
    }

    pub fn to_packed(&self) -> Result<Arc<PackedStrings>> {
        Ok(match &self.0 {
            StringStorage::Packed(strings) => strings.clone(),
            StringStorage::Foreign(strings) => Arc::new(PackedStrings::copy_of(&**strings)?),
        })
    }
}

#[pymethods]
impl PyStrings {
    /// The inverse of `string_parts`.
    #[new]
    fn from_parts(offsets: &[u8], bytes: &[u8]) -> Result<Self> {
        let strings = OffsetStrings::<8>::new(offsets, bytes);
        if !strings.has_valid_offsets() {
            bail!(DataLoss, "The stored strings are damaged: their offsets are out of order");
        }
        Ok(Self::packed(PackedStrings::copy_of(&strings)?))
    }

    fn __len__(&self) -> usize {
        self.view().len()
    }

    /// The items of `count` strings each that `rows` number.
    fn take(&self, py: Python, rows: Array, count: usize) -> Result<Self> {
        let (rows, strings) = (arrays::elements::<usize>(&rows, DType::Int64)?, self.view());
        if rows.iter().any(|row| row.saturating_add(1).saturating_mul(count) > strings.len()) {
            bail!(InvalidArgument, "A row lies outside the strings");
        }
        let take = || PackedStrings::take(strings, count, rows.iter().copied());
        Ok(Self::packed(compute(py, Cost::of(rows.len(), 0), take)?))
    }

    /// Refuses the strings if they could not be stored as items of `spec`, but for the `skipped`.
    fn check_storable(&self, py: Python, spec: PySpec, skipped: Option<Array>) -> Result<()> {
        let (checked, strings, skipped) = (spec.checked()?, self.view(), arrays::nulls(&skipped)?);
        let position_of = |item| (!skipped.at(item)).then_some(item);
        let check = || checked.check_storable(&spec.name, Elements::Strings(strings), position_of);
        Ok(compute(py, Cost::of(strings.len(), strings.byte_len()), check)?)
    }
}
