//! Exporting tensors as Arrow columns.

use std::ffi::CString;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ndtable_tables::check_offsets;
use ndtable_tensors::{Buffer, DType, Elements, Nulls, PackedStrings, Result, Str, Strings, bail};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::ffi::{ArrowArray, ArrowArrayStream, ArrowSchema, Values};
use super::malformed;
use super::types::format_of;

/// The schema and the array.
pub type Capsules<'py> = (Bound<'py, PyCapsule>, Bound<'py, PyCapsule>);

/// A column to export. Its schema is made last, once its name is known.
pub struct Exported {
    format: String,
    fields: Vec<ArrowSchema>,
    len: usize,
    array: ArrowArray,
}

impl Exported {
    /// `strings`, whose memory it shares.
    pub fn of_strings(strings: Arc<PackedStrings>, dtype: DType, nulls: Nulls) -> Result<Self> {
        let is_invalid = |(at, string): (usize, Str)| !string.is_utf8() && !nulls.at(at);
        if dtype == DType::Text && !strings.is_known_utf8() {
            let strings: &dyn Strings = &*strings;
            if let Some(position) = strings.iter().enumerate().position(is_invalid) {
                bail!(InvalidArgument, "The text at position {position} is not valid UTF-8");
            }
        }
        Self::flat(format_of(dtype, false)?, strings.len(), nulls, Values::Strings(strings))
    }

    /// A copy of a tensor, in which each axis after the first is a level of lists.
    pub fn of_tensor(
        elements: Elements,
        dtype: DType,
        is_zoned: bool,
        shape: &[usize],
        nulls: Nulls,
    ) -> Result<Self> {
        let column = match elements {
            Elements::Strings(strings) => {
                Self::of_strings(PackedStrings::copy_of(strings)?.into(), dtype, nulls)?
            }
            Elements::Numbers(bytes) => {
                Self::of_numbers(Buffer::copy_of(bytes)?, dtype, is_zoned, nulls)?
            }
        };
        column.in_lists(shape, 0..=i32::MAX as usize)
    }

    pub fn of_numbers(
        bytes: Buffer<u8>,
        dtype: DType,
        is_zoned: bool,
        nulls: Nulls,
    ) -> Result<Self> {
        let len = bytes.len() / dtype.size();
        let numbers = Values::Numbers(match dtype {
            DType::Bool => bitmap(len, |at| bytes[at] != 0)?,
            DType::DatetimeD => narrowed_days(&bytes, nulls)?,
            _ => bytes,
        });
        Self::flat(format_of(dtype, is_zoned)?, len, nulls, numbers)
    }

    /// These elements of a tensor of `shape`, with a level of lists for each axis after the first.
    /// The lists have a fixed size if it is among `fixed_sizes`.
    pub fn in_lists(mut self, shape: &[usize], fixed_sizes: RangeInclusive<usize>) -> Result<Self> {
        for axis in (1..shape.len()).rev() {
            let (len, size) = (shape[..axis].iter().product(), shape[axis]);
            assert_eq!(self.len, len * size, "the tensor has the elements of its shape");
            self = if fixed_sizes.contains(&size) {
                Self::nested(format!("+w:{size}"), len, Values::None, [("item", self)])?
            } else {
                self.cut(&Buffer::collect((0..=len).map(|list| (list * size) as i64))?)?
            };
        }
        Ok(self)
    }

    /// The structs that have these `fields`.
    pub fn of_fields(names: &[String], fields: Vec<Self>) -> Result<Self> {
        let len = fields.first().map_or(0, |field| field.len);
        assert!(fields.iter().all(|field| field.len == len), "the fields are equally long");
        Self::nested("+s".into(), len, Values::None, names.iter().map(String::as_str).zip(fields))
    }

    /// The lists into which `offsets` cut this column.
    pub fn cut(self, offsets: &[i64]) -> Result<Self> {
        let copy = Buffer::copy_of(bytemuck::cast_slice(offsets))?;
        check_offsets(bytemuck::cast_slice(&copy), self.len).map_err(malformed)?;
        Self::nested("+L".into(), offsets.len() - 1, Values::Numbers(copy), [("item", self)])
    }

    pub fn into_capsules(self, py: Python<'_>) -> crate::errors::Result<Capsules<'_>> {
        let (schema, array) = self.named(None)?;
        Ok((
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, array, c"arrow_array")?,
        ))
    }

    /// The capsule of a stream in which this is the only chunk.
    pub fn into_stream(self, py: Python<'_>) -> crate::errors::Result<Bound<'_, PyCapsule>> {
        let (schema, array) = self.named(None)?;
        let stream = ArrowArrayStream::exported(schema, array);
        Ok(PyCapsule::new_with_value(py, stream, c"arrow_array_stream")?)
    }

    fn named(self, name: Option<&str>) -> Result<(ArrowSchema, ArrowArray)> {
        let c_string = |text: &str| CString::new(text).map_err(malformed);
        let (format, name) = (c_string(&self.format)?, name.map(c_string).transpose()?);
        Ok((ArrowSchema::exported(format, name, self.fields), self.array))
    }

    fn flat(format: String, len: usize, nulls: Nulls, values: Values) -> Result<Self> {
        let null_count = nulls.0.iter().take(len).filter(|&&null| null != 0).count();
        let validity = (null_count > 0).then(|| bitmap(len, |at| !nulls.at(at))).transpose()?;
        let array = ArrowArray::exported(len, null_count, validity, values, Vec::new());
        Ok(Self { format, fields: Vec::new(), len, array })
    }

    fn nested<'a>(
        format: String,
        len: usize,
        offsets: Values,
        children: impl IntoIterator<Item = (&'a str, Self)>,
    ) -> Result<Self> {
        let named = children.into_iter().map(|(name, child)| child.named(Some(name)));
        let (fields, arrays) = named.collect::<Result<_>>()?;
        Ok(Self { format, fields, len, array: ArrowArray::exported(len, 0, None, offsets, arrays) })
    }
}

fn narrowed_days(days: &[u8], nulls: Nulls) -> Result<Buffer<u8>> {
    let mut narrow = Buffer::with_capacity(days.len() / 2)?;
    for (position, &day) in days.as_chunks().0.iter().enumerate() {
        let day = if nulls.at(position) { 0 } else { i64::from_le_bytes(day) };
        let Ok(day) = i32::try_from(day) else {
            bail!(InvalidArgument, "The date at position {position} is too far for Arrow");
        };
        narrow.extend(&day.to_le_bytes())?;
    }
    Ok(narrow)
}

fn bitmap(len: usize, is_set: impl Fn(usize) -> bool) -> Result<Buffer<u8>> {
    let mut bits = Buffer::<u8>::zeroed(len.div_ceil(8))?;
    (0..len).for_each(|at| bits[at / 8] |= u8::from(is_set(at)) << (at % 8));
    Ok(bits)
}
