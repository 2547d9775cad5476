//! The steps of the Python layer's conversions that visit each element.

use ndtable_tensors::data::columns::{self, InputColumn};
use ndtable_tensors::ops::dictionary;
use ndtable_tensors::ops::time::{Conversion, TimeUnit, Zoned};
use ndtable_tensors::{DType, Nulls, OwnedElements, bail};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arrow::{Capsules, Exported};
use crate::data::arrays::{self, Array};
use crate::data::spec::{self, PySpec};
use crate::data::string_arrays;
use crate::data::strings::PyStrings;
use crate::errors::Result;
use crate::input::argument::Argument;
use crate::input::objects;
use crate::results::RawTensor;
use crate::runtime::locks::{Cost, compute};
use crate::{Object, results};

/// Reads Python objects as items of `spec`. `simplify` turns others into leaves and lists.
#[pyfunction]
pub fn read_objects(
    object: &Object,
    spec: PySpec,
    simplify: &Object,
) -> Result<(RawTensor, Zoned)> {
    let (py, built) = (object.py(), objects::read(object, &spec, simplify)?);
    let read = RawTensor {
        data: results::flat(py, built.elements, built.dtype)?.unbind(),
        dtype: built.dtype.name(),
        shape: built.shape.to_vec(),
        nulls: results::flags(py, built.absent)?.map(Bound::unbind),
        misfit: results::flags(py, built.misfits)?.map(Bound::unbind),
    };
    Ok((read, built.zoned))
}

/// The strings of a flat `U`, `S` or `StringDType` array, and where it has none.
#[pyfunction]
pub fn read_string_array<'py>(
    py: Python<'py>,
    array: Array<'py>,
) -> Result<(PyStrings, Option<Array<'py>>)> {
    let (strings, absent) = string_arrays::read(&array)?;
    Ok((PyStrings::packed(strings), results::flags(py, absent)?))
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
    let nulls = arrays::nulls(&nulls)?;
    let (firsts, codes) =
        compute(py, Cost::of(codes.len(), 0), || dictionary::first_uses(codes, nulls, entries))?;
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

/// As [`strings_to_arrow`], for a copy of any tensor, which `offsets` may cut into lists. With
/// `names` there is a tensor for each, and they are the fields of structs.
#[pyfunction]
pub fn to_arrow<'py>(
    py: Python<'py>,
    tensors: Vec<TypedTensor<'py>>,
    names: Option<Vec<String>>,
    offsets: Option<Array<'py>>,
) -> Result<Capsules<'py>> {
    let offsets =
        offsets.as_ref().map(|offsets| arrays::elements(offsets, DType::Int64)).transpose()?;
    let export = |TypedTensor(dtype, tensor): &TypedTensor| -> Result<_> {
        let tensor = Argument::read(tensor, *dtype)?;
        let (elements, shape, nulls) = (tensor.elements(), tensor.shape(), tensor.nulls());
        let cost = Cost::of(0, elements.byte_len());
        let is_zoned = tensor.zones() == [Some(true)];
        Ok(compute(py, cost, || Exported::of_tensor(elements, *dtype, is_zoned, shape, nulls))?)
    };
    let mut columns = tensors.iter().map(export).collect::<Result<Vec<_>>>()?;
    let column = match names {
        Some(names) => Exported::of_fields(&names, columns)?,
        None => columns.pop().expect("there is a tensor"),
    };
    let cut = || offsets.into_iter().try_fold(column, Exported::cut);
    compute(py, Cost::of(offsets.map_or(0, <[i64]>::len), 0), cut)?.into_capsules(py)
}

/// The int64 `counts` of a `multiple` of a `unit` as times of `dtype`, and those that do not fit.
#[pyfunction]
pub fn convert_times<'py>(
    py: Python<'py>,
    counts: Array<'py>,
    unit: &str,
    multiple: u32,
    #[pyo3(from_py_with = spec::dtype)] dtype: DType,
) -> Result<(Array<'py>, Option<Array<'py>>)> {
    let Some(tick) = TimeUnit::of(unit, multiple, dtype.is_datetime()) else {
        bail!(DType, "A duration in the unit {unit} has no fixed length");
    };
    let (counts, conversion) =
        (arrays::elements(&counts, DType::Int64)?, Conversion::new(tick, dtype));
    let (times, misfits) =
        compute(py, Cost::of(counts.len(), 0), || conversion.apply_to_all(counts))?;
    Ok((results::vector(py, times, dtype)?, results::flags(py, misfits)?))
}

/// The keys of `spec`, a record, from a column for each field: a vector of bytes, or `Strings`.
#[pyfunction]
pub fn encode_records<'py>(
    py: Python<'py>,
    spec: PySpec,
    fields: Vec<TypedTensor<'py>>,
) -> Result<Object<'py>> {
    let spec = spec.checked()?;
    let record = spec.record().expect("the spec is a record's");
    let keys = with_columns(py, &fields, |len, columns| record.encode(len, columns))?;
    results::flat(py, keys?, spec.dtype())
}

/// The bytes of one encoded key of `spec`, a record of numbers alone.
#[pyfunction]
pub fn record_width(spec: PySpec) -> Result<usize> {
    Ok(spec.checked()?.width())
}

/// The elements of the matrix that has these `columns`, which are of one dtype.
#[pyfunction]
pub fn stack_columns<'py>(py: Python<'py>, columns: Vec<TypedTensor<'py>>) -> Result<Object<'py>> {
    let matrix: OwnedElements = with_columns(py, &columns, columns::stack)??;
    results::flat(py, matrix, columns[0].0)
}

/// The name of a dtype, and a converted tensor of that.
#[derive(FromPyObject)]
pub struct TypedTensor<'py>(#[pyo3(from_py_with = spec::dtype)] DType, Object<'py>);

/// Runs `work` on the number of rows and the columns of `tensors`, which are of one size.
pub fn with_columns<R: Send>(
    py: Python,
    tensors: &[TypedTensor],
    work: impl FnOnce(usize, &[InputColumn]) -> R + Send,
) -> Result<R> {
    let arguments = tensors.iter().map(|TypedTensor(dtype, tensor)| Argument::read(tensor, *dtype));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let columns = arguments.iter().zip(tensors).map(|(argument, typed)| argument.column(typed.0));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let len = columns.first().map_or(0, InputColumn::row_count);
    assert!(columns.iter().all(|column| column.row_count() == len), "the columns are of one size");
    let bytes = arguments.iter().map(|argument| argument.elements().byte_len()).sum();
    Ok(compute(py, Cost::of(len * columns.len(), bytes), || work(len, &columns)))
}
