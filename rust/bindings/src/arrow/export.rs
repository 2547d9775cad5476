//! Tensors, lent to Arrow.

use std::sync::Arc;

use arrow_data::ArrayData;
use arrow_data::ffi::FFI_ArrowArray;
use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{DataType, Field, TimeUnit};
use bytemuck::Pod;
use ndtable_tensors::{
    Buffer, DType, Elements, Nulls, PackedStrings, Result, Str, Strings, bail, error,
};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::malformed;

/// The schema and the array.
pub type Capsules<'py> = (Bound<'py, PyCapsule>, Bound<'py, PyCapsule>);

/// A column on its way out.
pub struct Exported {
    data_type: DataType,
    /// It has bytes in the place of text, which would otherwise be checked once more.
    data: ArrayData,
}

impl Exported {
    /// `strings`, whose memory it shares.
    pub fn of_strings(strings: Arc<PackedStrings>, dtype: DType, nulls: Nulls) -> Result<Self> {
        let is_faulty = |(at, string): (usize, Str)| !string.is_utf8() && !nulls.at(at);
        if dtype == DType::Text && !strings.is_known_utf8() {
            let strings: &dyn Strings = &*strings;
            if let Some(position) = strings.iter().enumerate().position(is_faulty) {
                bail!(InvalidArgument, "The text at position {position} is not valid UTF-8");
            }
        }
        let offsets = lend(strings.clone(), |strings| bytemuck::cast_slice(strings.offsets()));
        let buffers = vec![offsets, lend(strings.clone(), |strings| strings.bytes())];
        let bytes = Self::flat(DataType::LargeBinary, strings.len(), nulls, buffers)?;
        Ok(Self { data_type: data_type_of(dtype)?, ..bytes })
    }

    /// A copy of a tensor, in which each axis after the first is a level of lists.
    pub fn of_tensor(
        elements: Elements,
        dtype: DType,
        is_zoned: bool,
        shape: &[usize],
        nulls: Nulls,
    ) -> Result<Self> {
        let mut column = match elements {
            Elements::Strings(strings) => {
                Self::of_strings(PackedStrings::copy_of(strings)?.into(), dtype, nulls)?
            }
            Elements::Numbers(bytes) => {
                let numbers = match dtype {
                    DType::Bool => bitmap(bytes, |byte| byte != 0)?,
                    DType::DatetimeD => lend_buffer(narrowed_days(bytes, nulls)?),
                    _ => lend_buffer(Buffer::copy_of(bytes)?),
                };
                let data_type = match data_type_of(dtype)? {
                    DataType::Timestamp(unit, _) if is_zoned => {
                        DataType::Timestamp(unit, Some("UTC".into()))
                    }
                    other => other,
                };
                Self::flat(data_type, elements.count(dtype), nulls, vec![numbers])?
            }
        };
        for axis in (1..shape.len()).rev() {
            let size = shape[axis]
                .try_into()
                .map_err(|_| error!(InvalidArgument, "An axis is too long for Arrow"))?;
            let lists =
                |items: &[DataType]| DataType::new_fixed_size_list(items[0].clone(), size, true);
            column = Self::nested(lists, shape[..axis].iter().product(), Vec::new(), vec![column])?;
        }
        Ok(column)
    }

    /// The structs that have these `fields`, which are equally long.
    pub fn of_fields(names: &[String], fields: Vec<Self>) -> Result<Self> {
        let structs = |types: &[DataType]| {
            let fields = names.iter().zip(types);
            DataType::Struct(
                fields.map(|(name, own)| Field::new(name, own.clone(), true)).collect(),
            )
        };
        Self::nested(
            structs,
            fields.first().map_or(0, |field| field.data.len()),
            Vec::new(),
            fields,
        )
    }

    /// The lists into which `offsets` cut this column.
    pub fn cut(self, offsets: &[i64]) -> Result<Self> {
        let lists = |items: &[DataType]| DataType::new_large_list(items[0].clone(), true);
        let buffers = vec![lend_buffer(Buffer::copy_of(offsets)?)];
        Self::nested(lists, offsets.len().saturating_sub(1), buffers, vec![self])
    }

    pub fn into_capsules(self, py: Python<'_>) -> crate::errors::Result<Capsules<'_>> {
        let schema = FFI_ArrowSchema::try_from(&self.data_type).map_err(malformed)?;
        Ok((
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, FFI_ArrowArray::new(&self.data), c"arrow_array")?,
        ))
    }

    fn flat(
        data_type: DataType,
        len: usize,
        nulls: Nulls,
        buffers: Vec<arrow_buffer::Buffer>,
    ) -> Result<Self> {
        let valid = nulls.may_hold_any().then(|| bitmap(nulls.0, |null| null == 0)).transpose()?;
        let data = ArrayData::try_new(data_type.clone(), len, valid, 0, buffers, Vec::new());
        Ok(Self { data_type, data: data.map_err(malformed)? })
    }

    /// `around` gives its type, from those of its `children`.
    fn nested(
        around: impl Fn(&[DataType]) -> DataType,
        len: usize,
        buffers: Vec<arrow_buffer::Buffer>,
        children: Vec<Self>,
    ) -> Result<Self> {
        let (types, children): (Vec<_>, Vec<_>) =
            children.into_iter().map(|child| (child.data_type, child.data)).unzip();
        let stored: Vec<_> = children.iter().map(|child| child.data_type().clone()).collect();
        let data = ArrayData::try_new(around(&stored), len, None, 0, buffers, children);
        Ok(Self { data_type: around(&types), data: data.map_err(malformed)? })
    }
}

fn narrowed_days(days: &[u8], nulls: Nulls) -> Result<Buffer<i32>> {
    let mut narrow = Buffer::with_capacity(days.len() / size_of::<i64>())?;
    for (position, &day) in days.as_chunks().0.iter().enumerate() {
        match i32::try_from(if nulls.at(position) { 0 } else { i64::from_le_bytes(day) }) {
            Ok(day) => narrow.push(day)?,
            Err(_) => {
                bail!(InvalidArgument, "The date at position {position} is too far for Arrow")
            }
        }
    }
    Ok(narrow)
}

fn data_type_of(dtype: DType) -> Result<DataType> {
    Ok(match dtype {
        DType::Bool => DataType::Boolean,
        DType::Int8 => DataType::Int8,
        DType::Int16 => DataType::Int16,
        DType::Int32 => DataType::Int32,
        DType::Int64 => DataType::Int64,
        DType::UInt8 => DataType::UInt8,
        DType::UInt16 => DataType::UInt16,
        DType::UInt32 => DataType::UInt32,
        DType::UInt64 => DataType::UInt64,
        DType::Float16 => DataType::Float16,
        DType::Float32 => DataType::Float32,
        DType::Float64 => DataType::Float64,
        DType::Text => DataType::LargeUtf8,
        DType::Bytes => DataType::LargeBinary,
        DType::DatetimeD => DataType::Date32,
        DType::DatetimeS => DataType::Timestamp(TimeUnit::Second, None),
        DType::DatetimeMs => DataType::Timestamp(TimeUnit::Millisecond, None),
        DType::DatetimeUs => DataType::Timestamp(TimeUnit::Microsecond, None),
        DType::DatetimeNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        DType::TimedeltaS => DataType::Duration(TimeUnit::Second),
        DType::TimedeltaMs => DataType::Duration(TimeUnit::Millisecond),
        DType::TimedeltaUs => DataType::Duration(TimeUnit::Microsecond),
        DType::TimedeltaNs => DataType::Duration(TimeUnit::Nanosecond),
        _ => bail!(DType, "Arrow has no type for {dtype}"),
    })
}

fn bitmap(bytes: &[u8], is_set: impl Fn(u8) -> bool) -> Result<arrow_buffer::Buffer> {
    let mut bits = Buffer::<u8>::zeroed(bytes.len().div_ceil(8))?;
    for (position, &byte) in bytes.iter().enumerate() {
        bits[position / 8] |= u8::from(is_set(byte)) << (position % 8);
    }
    Ok(lend_buffer(bits))
}

fn lend_buffer<T: Pod + Send>(buffer: Buffer<T>) -> arrow_buffer::Buffer {
    lend(buffer, |buffer| bytemuck::cast_slice(buffer))
}

/// The `part` of `owner`, which Arrow keeps alive.
fn lend<T: Send + 'static>(owner: T, part: fn(&T) -> &[u8]) -> arrow_buffer::Buffer {
    struct Lent<T>(T, fn(&T) -> &[u8]);

    impl<T> AsRef<[u8]> for Lent<T> {
        fn as_ref(&self) -> &[u8] {
            self.1(&self.0)
        }
    }

    // An empty buffer's address is aligned only as a byte.
    match part(&owner) {
        [] => arrow_buffer::MutableBuffer::new(0).into(),
        _ => bytes::Bytes::from_owner(Lent(owner, part)).into(),
    }
}
