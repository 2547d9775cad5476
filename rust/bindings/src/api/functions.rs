//! The bindings of the stateless kernels.

use std::num::NonZeroU64;

use ndtable_tensors::data::raw;
use ndtable_tensors::ops::{fingerprint, join, proto};
use ndtable_tensors::{DType, FixedStrings, OwnedElements, Spec, Strings};
use ndtable_tensors::{simd, threads};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::Object;
use crate::api::conversions::{TypedTensor, with_columns};
use crate::data::arrays::{self, Array};
use crate::data::spec;
use crate::data::strings::PyStrings;
use crate::errors::Result;
use crate::input::argument::Argument;
use crate::input::objects::Sequence;
use crate::results::{self, Output};
use crate::runtime::locks::{Cost, attached, compute};

#[pyfunction]
pub fn get_num_threads() -> usize {
    threads::current_count()
}

#[pyfunction]
pub fn set_num_threads(count: usize) {
    threads::set_count(count);
}

/// For tests: keeps the kernels to the level of this `rank`, and gives the rank that they then use.
#[pyfunction]
pub fn limit_vector_width(rank: usize) -> usize {
    simd::Level::ALL[rank.min(simd::Level::ALL.len() - 1)].set_as_limit();
    simd::Level::current() as usize
}

#[pyfunction]
pub fn list_diff<'py>(
    py: Python<'py>,
    #[pyo3(from_py_with = spec::dtype)] dtype: DType,
    x: &Object<'py>,
    y: &Object<'py>,
    #[pyo3(from_py_with = spec::dtype)] out_idx: DType,
) -> Result<(Array<'py>, Array<'py>)> {
    let (x, y) = (Argument::read(x, dtype)?, Argument::read(y, dtype)?);
    let (x, y) = (x.scalar_keys(), y.scalar_keys());
    let cost = Cost::of(x.len + y.len, x.elements.byte_len() + y.elements.byte_len());
    let found = compute(py, cost, || ndtable_tables::arrays::list_diff(dtype, x, y, out_idx))?;
    let kept = results::stacked(py, found.kept, &Spec::scalar(dtype))?;
    Ok((kept, results::vector(py, found.positions, out_idx)?))
}

/// `inputs` have `len` strings each, or are scalars.
#[pyfunction]
pub fn string_join(
    py: Python,
    inputs: Vec<Object>,
    len: usize,
    separator: &[u8],
    null: &[u8],
) -> Result<PyStrings> {
    let arguments = inputs.iter().map(|input| Argument::read(input, DType::Bytes));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = arguments
        .iter()
        .map(|argument| join::JoinInput {
            strings: argument.elements().strings(),
            nulls: argument.nulls(),
            is_scalar: argument.shape().is_empty(),
        })
        .collect();
    let cost =
        Cost::of(len * inputs.len(), inputs.iter().map(|input| input.strings.byte_len()).sum());
    Ok(PyStrings::packed(compute(py, cost, || join::join(&inputs, len, separator, null))?))
}

/// The buckets of a tensor of strings or integers, which has this `shape`.
#[pyfunction]
pub fn hash_bucket<'py>(
    py: Python<'py>,
    tensor: TypedTensor<'py>,
    shape: Vec<usize>,
    buckets: NonZeroU64,
) -> Result<Object<'py>> {
    let mut result = Output::of_int64(py, &shape)?;
    let out = result.elements();
    with_columns(py, &[tensor], |_, columns| fingerprint::buckets(&columns[0], buckets, out))?;
    result.finish()
}

/// As [`hash_bucket`], for the cross of some `tensors`.
#[pyfunction]
pub fn hash_cross<'py>(
    py: Python<'py>,
    tensors: Vec<TypedTensor<'py>>,
    shape: Vec<usize>,
    buckets: NonZeroU64,
    key: u64,
) -> Result<Object<'py>> {
    let mut result = Output::of_int64(py, &shape)?;
    let out = result.elements();
    with_columns(py, &tensors, |_, columns| fingerprint::crosses(columns, key, buckets, out))?;
    result.finish()
}

#[derive(FromPyObject)]
pub struct PyRawFormat {
    #[pyo3(from_py_with = spec::dtype)]
    dtype: DType,
    little_endian: bool,
    fixed_length: Option<usize>,
}

impl From<PyRawFormat> for raw::RawFormat {
    fn from(PyRawFormat { dtype, little_endian, fixed_length }: PyRawFormat) -> Self {
        Self { dtype, little_endian, fixed_length }
    }
}

#[derive(FromPyObject)]
pub enum RawRecords<'py> {
    Strings(Bound<'py, PyStrings>),
    /// Records of one length, end to end.
    Bytes(Array<'py>),
}

#[pyfunction]
pub fn decode_raw<'py>(
    py: Python<'py>,
    records: RawRecords<'py>,
    shape: Vec<usize>,
    format: PyRawFormat,
) -> Result<Array<'py>> {
    let (format, len): (raw::RawFormat, usize) = (format.into(), shape.iter().product());
    let records: &dyn Strings = match &records {
        RawRecords::Strings(strings) => strings.get().view(),
        RawRecords::Bytes(bytes) => {
            let bytes = arrays::elements(bytes, DType::UInt8)?;
            &FixedStrings { bytes, width: bytes.len().checked_div(len).unwrap_or(0), len }
        }
    };
    let decoded =
        compute(py, Cost::of(len, format.decoded_size(records)), || raw::decode(records, format))?;
    decoded_array(py, decoded, format.dtype, &shape)
}

/// As [`decode_raw`] for a list of nothing but `bytes`, and `None` for any other. It keeps the GIL
/// throughout, so it also leaves a list that would take more than about a tenth of a second.
#[pyfunction]
pub fn decode_bytes_in_place<'py>(
    records: &Bound<'py, PyList>,
    format: PyRawFormat,
) -> Result<Option<Array<'py>>> {
    const MAX_RECORDS: usize = 1 << 21;
    const MAX_BYTES: usize = 256 << 20;
    let (py, format, len): (_, raw::RawFormat, _) = (records.py(), format.into(), records.len());
    if len > MAX_RECORDS {
        return Ok(None);
    }
    let decode = |records: Vec<&[u8]>| {
        let is_brief = format.decoded_size(&records) <= MAX_BYTES;
        is_brief.then(|| attached(|| raw::decode(&records, format))).flatten()
    };
    let decoded = Sequence::List(records.clone()).with_bytes(py, decode).flatten().transpose()?;
    decoded.map(|decoded| decoded_array(py, decoded, format.dtype, &[len])).transpose()
}

fn decoded_array<'py>(
    py: Python<'py>,
    decoded: raw::DecodedRecords,
    dtype: DType,
    batch: &[usize],
) -> Result<Array<'py>> {
    let shape = [batch, &[decoded.count]].concat();
    results::array(py, OwnedElements::Numbers(decoded.numbers), dtype, &shape)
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
    let parsed = compute(py, Cost::Large, || proto::parse(proto, expected, max_bytes))?;
    results::or_scalar(results::array(py, parsed.elements, parsed.dtype, &parsed.shape)?)
}

#[pyfunction]
pub fn serialize_tensor<'py>(
    py: Python<'py>,
    #[pyo3(from_py_with = spec::dtype)] dtype: DType,
    tensor: &Object<'py>,
) -> Result<Bound<'py, PyBytes>> {
    let tensor = Argument::read(tensor, dtype)?;
    let (shape, elements) = (tensor.shape(), tensor.elements());
    let cost = Cost::of(0, elements.byte_len());
    let proto = compute(py, cost, || proto::serialize(dtype, shape, elements))?;
    Ok(results::bytes(py, &proto)?)
}
