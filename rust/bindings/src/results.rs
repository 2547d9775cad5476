//! From the elements that a kernel made to what Python gets.

use bytemuck::Pod;
use ndtable_tensors::{Buffer, DType, OwnedElements, Spec, Strings};
use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;

use crate::arrays::{self, Array, Output};
use crate::errors::Result;
use crate::string_dtype;

pub type Object<'py> = Bound<'py, PyAny>;

pub fn array<'py>(
    py: Python<'py>,
    elements: OwnedElements,
    dtype: DType,
    shape: &[usize],
) -> Result<Array<'py>> {
    match elements {
        OwnedElements::Numbers(bytes) => arrays::adopt(py, bytes, dtype, shape),
        OwnedElements::Strings(strings) => string_array(py, &strings, dtype, shape),
    }
}

/// A `batch` of keys, values or constants of `spec`.
pub fn items<'py>(
    py: Python<'py>,
    elements: OwnedElements,
    spec: &Spec,
    batch: &[usize],
) -> Result<Array<'py>> {
    array(py, elements, spec.dtype(), &spec.batched(batch))
}

pub fn vector<T: Pod + Send + Sync>(
    py: Python<'_>,
    buffer: Buffer<T>,
    dtype: DType,
) -> Result<Array<'_>> {
    let len = size_of_val(&buffer[..]) / dtype.size();
    arrays::adopt(py, buffer, dtype, &[len])
}

/// A bool vector of `flags`, unless none is set.
pub fn flags(py: Python<'_>, flags: Buffer<u8>) -> Result<Option<Array<'_>>> {
    flags.contains(&1).then(|| vector(py, flags, DType::Bool)).transpose()
}

pub fn string_array<'py>(
    py: Python<'py>,
    strings: &dyn Strings,
    dtype: DType,
    shape: &[usize],
) -> Result<Array<'py>> {
    match dtype {
        DType::Text => string_dtype::write(py, strings, shape),
        _ => arrays::of_bytes(py, strings.iter().map(|string| string.bytes()), shape),
    }
}

/// `array`, or its one element if it has no axes.
#[inline]
pub fn or_scalar(array: Array<'_>) -> Result<Object<'_>> {
    Ok(if array.ndim() == 0 { array.get_item(())? } else { array.into_any() })
}

/// `result`, paired with `flags` if the caller asked for those.
#[inline]
pub fn with_flags<'py>(result: Object<'py>, flags: Option<Output<'py>>) -> Result<Object<'py>> {
    let Some(flags) = flags else { return Ok(result) };
    let py = result.py();
    Ok((result, or_scalar(flags.into_array())?).into_pyobject(py)?.into_any())
}
