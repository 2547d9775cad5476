//! The bindings of the stateless kernels.

use std::num::NonZeroU64;

use ndtable_tensors::{
    DType, FixedStrings, Nulls, Strings, dictionary, fingerprint, join, proto, raw, threads,
};
use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::arrays::{self, Array, Output};
use crate::batch::Batch;
use crate::errors::Result;
use crate::locks::{Effort, attached, compute};
use crate::objects::Sequence;
use crate::results::{self, Object, or_scalar};
use crate::strings::PyStrings;

#[pyfunction]
pub fn get_num_threads() -> usize {
    threads::count()
}

#[pyfunction]
pub fn set_num_threads(count: usize) {
    threads::set_count(count);
}

#[pyfunction]
pub fn list_diff<'py>(
    py: Python<'py>,
    dtype: &str,
    x: &Batch,
    y: &Batch,
    out_idx: &str,
) -> Result<(Array<'py>, Array<'py>)> {
    let (dtype, out_idx) = (dtype.parse()?, out_idx.parse()?);
    let (x, y) = (x.of(py, dtype)?, y.of(py, dtype)?);
    let (x, y) = (x.scalar_keys(), y.scalar_keys());
    let effort = Effort::of(x.len + y.len, x.elements.byte_len() + y.elements.byte_len());
    let found = compute(py, effort, || ndtable_tables::list_diff::list_diff(dtype, x, y, out_idx))?;
    Ok((
        results::array(py, found.kept, dtype, &[found.len])?,
        results::vector(py, found.positions, out_idx)?,
    ))
}

/// `inputs` have `len` strings each, or are scalars.
#[pyfunction]
pub fn string_join(
    py: Python,
    inputs: Vec<Py<Batch>>,
    len: usize,
    separator: &[u8],
    null: &[u8],
) -> Result<PyStrings> {
    let tensors =
        inputs.iter().map(|input| input.get().of(py, DType::Bytes)).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = tensors
        .iter()
        .map(|tensor| join::Input {
            strings: tensor.elements().strings(),
            nulls: tensor.nulls,
            is_scalar: tensor.shape.is_empty(),
        })
        .collect();
    let effort =
        Effort::of(len * inputs.len(), inputs.iter().map(|input| input.strings.byte_len()).sum());
    Ok(PyStrings::packed(compute(py, effort, || join::join(&inputs, len, separator, null))?))
}

#[derive(FromPyObject)]
pub enum Flat<'py> {
    Strings(Bound<'py, PyStrings>),
    Numbers(Array<'py>),
}

/// The buckets of strings, or of int64 integers.
#[pyfunction]
pub fn hash_bucket<'py>(
    py: Python<'py>,
    data: Flat<'py>,
    buckets: NonZeroU64,
) -> Result<Array<'py>> {
    let len = match &data {
        Flat::Strings(strings) => strings.get().view().len(),
        Flat::Numbers(integers) => integers.len(),
    };
    let mut result = Output::new(py, DType::Int64, &[len])?;
    let out = result.elements();
    match &data {
        Flat::Strings(strings) => {
            let strings = strings.get().view();
            compute(py, Effort::of(len, strings.byte_len()), || {
                fingerprint::bucket_strings(strings, buckets, out)
            });
        }
        Flat::Numbers(integers) => {
            let integers = arrays::elements(integers, DType::Int64)?;
            compute(py, Effort::of(len, 0), || {
                fingerprint::bucket_integers(integers, buckets, out)
            });
        }
    }
    Ok(result.into_array())
}

/// `records` of this `shape` are strings, or the rows of a uint8 matrix.
#[pyfunction]
pub fn decode_raw<'py>(
    py: Python<'py>,
    records: Flat<'py>,
    mut shape: Vec<usize>,
    dtype: &str,
    little_endian: bool,
    fixed_length: Option<usize>,
) -> Result<Array<'py>> {
    let (dtype, len): (DType, usize) = (dtype.parse()?, shape.iter().product());
    let rows;
    let records: &dyn Strings = match &records {
        Flat::Strings(strings) => strings.get().view(),
        Flat::Numbers(matrix) => {
            let bytes = arrays::elements(matrix, DType::UInt8)?;
            rows = FixedStrings { bytes, width: bytes.len().checked_div(len).unwrap_or(0), len };
            &rows
        }
    };
    let size = fixed_length.map_or(records.byte_len(), |length| length.saturating_mul(len));
    let decode = || raw::decode(records, dtype, little_endian, fixed_length);
    let (width, decoded) = compute(py, Effort::of(len, size), decode)?;
    shape.push(width / dtype.size());
    arrays::adopt(py, decoded, dtype, &shape)
}

/// As [`decode_raw`] for a list of nothing but `bytes`, and `None` for any other.
#[pyfunction]
pub fn decode_bytes_in_place<'py>(
    records: &Bound<'py, PyList>,
    dtype: &str,
    little_endian: bool,
    fixed_length: Option<usize>,
) -> Result<Option<Array<'py>>> {
    let (py, dtype, len): (_, DType, _) = (records.py(), dtype.parse()?, records.len());
    let decode = |records: Vec<&[u8]>| {
        attached(|| raw::decode(&records, dtype, little_endian, fixed_length))
    };
    let decoded = Sequence::List(records.clone()).with_bytes(py, decode).flatten().transpose()?;
    decoded
        .map(|(width, bytes)| arrays::adopt(py, bytes, dtype, &[len, width / dtype.size()]))
        .transpose()
}

#[pyfunction]
pub fn parse_tensor<'py>(
    py: Python<'py>,
    proto: Array<'py>,
    dtype: Option<&str>,
    max_bytes: usize,
) -> Result<Object<'py>> {
    let (proto, expected) =
        (arrays::elements(&proto, DType::UInt8)?, dtype.map(str::parse).transpose()?);
    // A few bytes can stand for a large tensor, so the size of the proto says little.
    let parsed = compute(py, Effort::Great, || proto::parse(proto, expected, max_bytes))?;
    or_scalar(results::array(py, parsed.elements, parsed.dtype, &parsed.shape)?)
}

#[pyfunction]
pub fn serialize_tensor<'py>(
    py: Python<'py>,
    dtype: &str,
    tensor: &Batch,
) -> Result<Bound<'py, PyBytes>> {
    let dtype = dtype.parse()?;
    let tensor = tensor.of(py, dtype)?;
    let (shape, elements) = (&tensor.shape[..], tensor.elements());
    let proto = compute(py, Effort::of(0, elements.byte_len()), || {
        proto::serialize(dtype, shape, elements)
    })?;
    Ok(arrays::new_bytes(py, &proto)?)
}

/// Which of a dictionary's `entries` are used, in order of first use, and codes into those.
#[pyfunction]
pub fn first_uses<'py>(
    py: Python<'py>,
    codes: Array<'py>,
    nulls: Option<Array<'py>>,
    entries: usize,
) -> Result<(Array<'py>, Array<'py>)> {
    let codes = arrays::elements(&codes, DType::Int64)?;
    let nulls =
        Nulls(nulls.as_ref().map_or(Ok(&[][..]), |nulls| arrays::elements(nulls, DType::Bool))?);
    let (used, codes) = compute(py, Effort::of(codes.len(), entries), || {
        dictionary::first_uses(codes, nulls, entries)
    })?;
    Ok((results::vector(py, used, DType::Int64)?, results::vector(py, codes, DType::UInt32)?))
}
