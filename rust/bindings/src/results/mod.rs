//! The one way out: from the elements that a kernel made to what Python gets.

mod create;
mod recycled;

pub use create::{Output, adopt, bytes, joined_bytes, shared};
pub use recycled::Allocator;

use bytemuck::Pod;
use ndtable_tensors::{Buffer, DType, Items, OwnedElements, OwnedItems, Spec, Strings};
use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::Object;
use crate::data::arrays::Array;
use crate::data::string_dtype;
use crate::data::strings::PyStrings;
use crate::errors::Result;
use crate::runtime::interpreter::guard_thread_exit;
use crate::runtime::locks::{Cost, compute};

pub fn array<'py>(
    py: Python<'py>,
    elements: OwnedElements,
    dtype: DType,
    shape: &[usize],
) -> Result<Array<'py>> {
    match elements {
        OwnedElements::Numbers(numbers) => create::adopt(py, numbers, dtype, shape),
        OwnedElements::Strings(strings) => string_array(py, &strings, dtype, shape),
    }
}

/// Items of `spec` along one axis.
pub fn stacked<'py>(py: Python<'py>, items: OwnedItems, spec: &Spec) -> Result<Array<'py>> {
    array(py, items.elements, spec.dtype(), &spec.batched(&[items.len]))
}

/// The form in which strings are returned.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Array,
    /// As a [`RawTensor`], which the Python layer makes `PackedStrings`.
    Packed,
}

/// Items of `spec` in the shape `batch`: a scalar if that leaves no axes, and a dict for records.
pub fn shaped<'py>(
    py: Python<'py>,
    elements: OwnedElements,
    spec: &Spec,
    batch: &[usize],
    packing: Packing,
) -> Result<Object<'py>> {
    if let Some(record) = spec.record() {
        guard_thread_exit(py);
        let keys = Items { len: batch.iter().product(), elements: elements.view() };
        let (columns, cost) = (PyDict::new(py), Cost::of(keys.len, keys.elements.byte_len()));
        for (rank, field) in record.fields().iter().enumerate() {
            let column = compute(py, cost, || record.decode(keys, rank))?;
            let column = shaped(py, column, &Spec::scalar(field.dtype), batch, packing)?;
            columns.set_item(&field.name, column)?;
        }
        return Ok(columns.into_any());
    }
    let (dtype, shape) = (spec.dtype(), spec.batched(batch));
    if packing == Packing::Packed && dtype.is_string() {
        let data = flat(py, elements, dtype)?.unbind();
        let read = RawTensor { data, dtype: dtype.name(), shape, nulls: None, misfit: None };
        return Ok(Bound::new(py, read)?.into_any());
    }
    or_scalar(array(py, elements, dtype, &shape)?)
}

/// As [`shaped`], along one axis.
pub fn listed<'py>(
    py: Python<'py>,
    items: OwnedItems,
    spec: &Spec,
    packing: Packing,
) -> Result<Object<'py>> {
    shaped(py, items.elements, spec, &[items.len], packing)
}

/// The fields of a Python `Tensor`.
#[pyclass(frozen, get_all, module = "ndtable._core")]
pub struct RawTensor {
    pub data: Py<PyAny>,
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    /// The elements that are null or that the dtype cannot hold.
    pub nulls: Option<Py<PyUntypedArray>>,
    /// Those that it cannot hold.
    pub misfit: Option<Py<PyUntypedArray>>,
}

pub fn vector<T: Pod + Send + Sync>(
    py: Python<'_>,
    buffer: Buffer<T>,
    dtype: DType,
) -> Result<Array<'_>> {
    let len = size_of_val(&buffer[..]) / dtype.size();
    create::adopt(py, buffer, dtype, &[len])
}

/// A bool vector of `flags`, unless none is set.
pub fn flags(py: Python<'_>, flags: Buffer<u8>) -> Result<Option<Array<'_>>> {
    flags.contains(&1).then(|| vector(py, flags, DType::Bool)).transpose()
}

/// `elements` as the Python layer holds them before it gives them a shape: a vector, or `Strings`.
pub fn flat(py: Python<'_>, elements: OwnedElements, dtype: DType) -> Result<Object<'_>> {
    Ok(match elements {
        OwnedElements::Numbers(numbers) => vector(py, numbers, dtype)?.into_any(),
        OwnedElements::Strings(strings) => Bound::new(py, PyStrings::packed(strings))?.into_any(),
    })
}

pub fn string_array<'py>(
    py: Python<'py>,
    strings: &dyn Strings,
    dtype: DType,
    shape: &[usize],
) -> Result<Array<'py>> {
    guard_thread_exit(py);
    if dtype != DType::Text {
        return create::of_bytes(py, strings.iter().map(|string| string.bytes()), shape);
    }
    let array = create::allocate(PyArrayDescr::new(py, "T")?, shape)?;
    string_dtype::write(strings, &array).map(|()| array)
}

/// `array`, or its one element if it has no axes.
#[inline]
pub fn or_scalar(array: Array<'_>) -> Result<Object<'_>> {
    Ok(if array.ndim() == 0 { array.get_item(())? } else { array.into_any() })
}

/// Whether a call should also return a bool for each key. It is evaluated before any other argument
/// is read, since `__bool__` can run code that changes them.
#[derive(Clone, Copy)]
pub struct ReturnFlags(bool);

impl FromPyObject<'_, '_> for ReturnFlags {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        guard_thread_exit(object.py());
        object.is_truthy().map(Self)
    }
}

impl FromPyObject<'_, '_> for Packing {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        Ok(if object.extract::<ReturnFlags>()?.0 { Self::Packed } else { Self::Array })
    }
}

impl ReturnFlags {
    #[inline]
    pub fn output<'py>(self, py: Python<'py>, batch: &[usize]) -> Result<Option<Output<'py, u8>>> {
        self.0.then(|| Output::new(py, DType::Bool, batch)).transpose()
    }
}

/// `result`, paired with `flags` if there are any.
#[inline]
pub fn with_flags<'py>(result: Object<'py>, flags: Option<Output<'py, u8>>) -> Result<Object<'py>> {
    let Some(flags) = flags else { return Ok(result) };
    let py = result.py();
    Ok((result, flags.finish()?).into_pyobject(py)?.into_any())
}
