//! The steps of the Python layer's conversions that visit each element.

use ndtable_tensors::{DType, Nulls, dictionary};
use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyType};

use crate::argument::Argument;
use crate::arrays::{self, Array};
use crate::arrow::{self, Capsules, Exported, Flat, Lengths};
use crate::errors::Result;
use crate::locks::{Effort, compute};
use crate::results::Output;
use crate::spec::{self, PySpec};
use crate::strings::PyStrings;
use crate::{Object, objects, results, string_arrays};

/// What was made of Python objects: the fields of a Python `Tensor`.
#[pyclass(frozen, get_all, module = "ndtable._core")]
pub struct Read {
    data: Py<PyAny>,
    dtype: &'static str,
    shape: Vec<usize>,
    /// The elements that are null or that the dtype cannot hold.
    nulls: Option<Py<PyUntypedArray>>,
    /// Those that it cannot hold.
    misfit: Option<Py<PyUntypedArray>>,
}

/// Reads Python objects as items of `spec`. `simplify` turns others into leaves and lists.
#[pyfunction]
pub fn read_objects(object: &Object, spec: PySpec, simplify: &Object) -> Result<Read> {
    let (py, built) = (object.py(), objects::read(object, &spec, simplify)?);
    Ok(Read {
        data: results::flat(py, built.elements, built.dtype)?.unbind(),
        dtype: built.dtype.name(),
        shape: built.shape.to_vec(),
        nulls: results::flags(py, built.absent)?.map(Bound::unbind),
        misfit: results::flags(py, built.misfits)?.map(Bound::unbind),
    })
}

/// The types of the leaves of `object` that are not null, in order of first appearance.
#[pyfunction]
pub fn leaf_types<'py>(object: &Object<'py>, simplify: &Object<'py>) -> Result<Vec<Py<PyType>>> {
    objects::leaf_types(object, simplify)
}

/// The strings of a flat `U`, `S` or `StringDType` array, and where it has none.
#[pyfunction]
pub fn read_string_array<'py>(
    py: Python<'py>,
    array: Array<'py>,
) -> Result<(PyStrings, Option<Array<'py>>)> {
    let read = string_arrays::read(&array)?;
    Ok((PyStrings::packed(read.strings), results::flags(py, read.absent)?))
}

/// See [`dictionary::first_uses`].
#[pyfunction]
pub fn first_uses<'py>(
    py: Python<'py>,
    codes: Array<'py>,
    nulls: Option<Array<'py>>,
    entries: usize,
) -> Result<(Array<'py>, Array<'py>)> {
    let codes = arrays::elements(&codes, DType::Int64)?;
    let nulls = nulls.as_ref().map(|nulls| arrays::elements(nulls, DType::Bool)).transpose()?;
    let (firsts, codes) = compute(py, Effort::of(codes.len(), 0), || {
        dictionary::first_uses(codes, nulls.map_or(Nulls::NONE, Nulls), entries)
    })?;
    Ok((results::vector(py, firsts, DType::Int64)?, results::vector(py, codes, DType::UInt32)?))
}

#[pyfunction]
pub fn string_array<'py>(
    py: Python<'py>,
    strings: &PyStrings,
    #[pyo3(from_py_with = spec::dtype)] dtype: DType,
) -> Result<Array<'py>> {
    results::string_array(py, strings.view(), dtype, &[strings.view().len()])
}

/// The 64-bit offsets and the bytes.
#[pyfunction]
pub fn string_parts<'py>(
    py: Python<'py>,
    strings: &PyStrings,
) -> Result<(Bound<'py, PyBytes>, Bound<'py, PyBytes>)> {
    let packed = strings.to_packed()?;
    let offsets = results::bytes(py, bytemuck::cast_slice(packed.offsets()))?;
    Ok((offsets, results::bytes(py, packed.bytes())?))
}

/// The capsules of the Arrow schema and array.
#[pyfunction]
pub fn strings_to_arrow<'py>(
    py: Python<'py>,
    strings: &PyStrings,
    #[pyo3(from_py_with = spec::dtype)] dtype: DType,
) -> Result<Capsules<'py>> {
    Exported::of_strings(strings.to_packed()?, dtype, Nulls::NONE)?.into_capsules(py)
}

/// As [`strings_to_arrow`], for a copy of any tensor, which `offsets` may cut into lists.
#[pyfunction]
pub fn to_arrow<'py>(
    py: Python<'py>,
    #[pyo3(from_py_with = spec::dtype)] dtype: DType,
    tensor: &Object<'py>,
    offsets: Option<Array<'py>>,
) -> Result<Capsules<'py>> {
    let tensor = Argument::read(tensor, dtype)?;
    let offsets =
        offsets.as_ref().map(|offsets| arrays::elements(offsets, DType::Int64)).transpose()?;
    let (elements, shape, nulls) = (tensor.elements(), tensor.shape(), tensor.nulls());
    let effort = Effort::of(offsets.map_or(0, <[i64]>::len), elements.byte_len());
    let export = || {
        let column = Exported::of_tensor(elements, dtype, shape, nulls)?;
        offsets.into_iter().try_fold(column, Exported::cut)
    };
    compute(py, effort, export)?.into_capsules(py)
}

/// An Arrow column, which the Python layer takes apart one level at a time.
#[pyclass(name = "ArrowColumn", frozen, module = "ndtable._core")]
pub struct PyArrowColumn(arrow::Column);

#[pymethods]
impl PyArrowColumn {
    /// What `exporter` holds, or `None` if that is a table.
    #[staticmethod]
    fn of(exporter: &Object) -> Result<Option<Self>> {
        Ok(arrow::import(exporter)?.map(Self))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    /// "null", "dictionary", "list", or the name of a dtype.
    #[getter]
    fn kind(&self) -> &'static str {
        self.0.kind()
    }

    fn nulls<'py>(&self, py: Python<'py>) -> Result<Option<Array<'py>>> {
        results::flags(py, self.0.nulls()?)
    }

    /// If each list is a tensor, the JSON that gives its shape.
    fn tensor_json<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        self.0.tensor_json().map(|json| results::bytes(py, json)).transpose()
    }

    /// The elements of a flat column.
    fn elements<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        let dtype = self.0.flat_dtype()?;
        Ok(match self.0.try_clone()?.into_flat(py)? {
            Flat::Shared(numbers) => results::shared(py, numbers.into_buffer(), dtype)?.into_any(),
            Flat::Copied(numbers) => results::vector(py, numbers, dtype)?.into_any(),
            Flat::Strings(strings) => Bound::new(py, PyStrings::foreign(strings))?.into_any(),
        })
    }

    /// The rows at `positions`, in that order.
    fn take(&self, py: Python, positions: Array) -> Result<Self> {
        let positions = arrays::elements(&positions, DType::Int64)?;
        Ok(Self(compute(py, Effort::of(positions.len(), 0), || self.0.take(positions))?))
    }

    /// The dictionaries end to end, and the entry of each row.
    fn dictionary<'py>(&self, py: Python<'py>) -> Result<(Self, Object<'py>)> {
        let mut codes = Output::of_int64(py, &[self.0.len()])?;
        let out = codes.elements();
        let entries = compute(py, Effort::of(out.len(), 0), || self.0.dictionary(out))?;
        Ok((Self(entries), codes.finish()?))
    }

    /// The items of all the lists end to end, and the length of each list or, if fixed, of all.
    fn lists<'py>(&self, py: Python<'py>) -> Result<(Self, Object<'py>)> {
        let (items, lengths) = compute(py, Effort::of(self.0.len(), 0), || self.0.lists())?;
        let lengths = match lengths {
            Lengths::Fixed(len) => PyInt::new(py, len).into_any(),
            Lengths::Each(lengths) => results::vector(py, lengths, DType::Int64)?.into_any(),
        };
        Ok((Self(items), lengths))
    }
}
