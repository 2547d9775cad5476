//! An Arrow column as a Python object.

use ndtable_tensors::DType;
use ndtable_tensors::ops::time::Zoned;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt};

use super::{ArrowColumn, Fields, Flat, Lengths, import_fields, libraries, receive, whole_column};
use crate::data::arrays::{self, Array};
use crate::data::strings::PyStrings;
use crate::errors::Result;
use crate::results::Output;
use crate::runtime::locks::{Cost, compute};
use crate::{Object, results};

/// An Arrow column, which the Python layer takes apart one level at a time.
#[pyclass(name = "ArrowColumn", frozen, module = "ndtable._core")]
pub struct PyArrowColumn(ArrowColumn);

#[pymethods]
impl PyArrowColumn {
    /// What `exporter` holds, or `None` if that is a table.
    #[staticmethod]
    fn of(exporter: &Object) -> Result<Option<Self>> {
        Ok(whole_column(receive(exporter)?)?.map(Self))
    }

    /// The name and the column of each field of `exporter` that is among `names`, or else of all.
    /// If it holds no structs, it is the whole column.
    #[staticmethod]
    fn fields_of<'py>(exporter: &Object<'py>, names: Option<Vec<String>>) -> Result<Object<'py>> {
        let is_wanted =
            |name: &str| names.as_ref().is_none_or(|names| names.iter().any(|own| own == name));
        Ok(match import_fields(exporter, is_wanted)? {
            Fields::Lacking(column) => Bound::new(exporter.py(), Self(column))?.into_any(),
            Fields::Named(fields) => {
                let fields = fields.into_iter().map(|(name, column)| (name, Self(column)));
                fields.collect::<Vec<_>>().into_pyobject(exporter.py())?
            }
        })
    }

    /// See [`libraries::check_version`].
    #[staticmethod]
    fn check_library(exporter: &Object) -> Result<()> {
        libraries::check_version(exporter)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    /// See [`ArrowColumn::kind`].
    #[getter]
    fn kind(&self) -> &'static str {
        self.0.kind()
    }

    #[getter]
    fn zoned(&self) -> Zoned {
        self.0.level().zoned
    }

    fn nulls<'py>(&self, py: Python<'py>) -> Result<Option<Array<'py>>> {
        results::flags(py, self.0.nulls()?)
    }

    /// If each list is a tensor, the JSON that gives its shape.
    fn tensor_json<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        self.0.level().tensor.as_ref().map(|json| results::bytes(py, json)).transpose()
    }

    /// The elements of a flat column.
    fn elements<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        to_python(py, self.0.try_clone()?.into_flat(py)?, self.0.flat_dtype()?)
    }

    /// The low and the high half of each integer of 128 bits.
    fn halves<'py>(&self, py: Python<'py>) -> Result<Array<'py>> {
        let halves = compute(py, Cost::of(self.0.len(), 0), || self.0.wide_integers())?;
        results::vector(py, halves, DType::UInt64)
    }

    /// The elements and their nulls. See [`ArrowColumn::decode`].
    fn decode<'py>(
        &self,
        py: Python<'py>,
        codes: Array<'py>,
        nulls: Option<Array<'py>>,
    ) -> Result<Option<(Object<'py>, Option<Array<'py>>)>> {
        let codes = arrays::elements(&codes, DType::Int64)?;
        let nulls = arrays::nulls(&nulls)?;
        let decode = || self.0.decode(codes, nulls);
        let Some((flat, nulls)) = compute(py, Cost::of(codes.len(), 0), decode)? else {
            return Ok(None);
        };
        Ok(Some((to_python(py, flat, self.0.flat_dtype()?)?, results::flags(py, nulls)?)))
    }

    /// The rows at `positions`, in that order.
    fn take(&self, py: Python, positions: Array) -> Result<Self> {
        let positions = arrays::elements(&positions, DType::Int64)?;
        Ok(Self(compute(py, Cost::of(positions.len(), 0), || self.0.take(positions))?))
    }

    /// The dictionaries end to end, and the entry of each row.
    fn dictionary<'py>(&self, py: Python<'py>) -> Result<(Self, Object<'py>)> {
        let mut codes = Output::of_int64(py, &[self.0.len()])?;
        let out = codes.elements();
        let entries = compute(py, Cost::of(out.len(), 0), || self.0.dictionary(out))?;
        Ok((Self(entries), codes.finish()?))
    }

    /// See [`ArrowColumn::field`].
    fn field(&self) -> Result<Self> {
        Ok(Self(self.0.field()?))
    }

    /// The items of all the lists end to end, and the length of each list or, if fixed, of all.
    fn lists<'py>(&self, py: Python<'py>) -> Result<(Self, Object<'py>)> {
        let (items, lengths) = compute(py, Cost::of(self.0.len(), 0), || self.0.lists())?;
        let lengths = match lengths {
            Lengths::Fixed(len) => PyInt::new(py, len).into_any(),
            Lengths::Each(lengths) => results::vector(py, lengths, DType::Int64)?.into_any(),
        };
        Ok((Self(items), lengths))
    }
}

fn to_python(py: Python<'_>, flat: Flat, dtype: DType) -> Result<Object<'_>> {
    Ok(match flat {
        Flat::Shared(numbers) => results::shared(py, numbers, dtype)?.into_any(),
        Flat::Copied(elements) => results::flat(py, elements, dtype)?,
        Flat::Strings(strings) => Bound::new(py, PyStrings::foreign(strings))?.into_any(),
    })
}
