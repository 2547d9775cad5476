//! Tensors, lent to Arrow.

use std::sync::Arc;

use arrow_data::ArrayData;
use arrow_data::ffi::FFI_ArrowArray;
use arrow_schema::DataType;
use arrow_schema::ffi::FFI_ArrowSchema;
use bytemuck::Pod;
use ndtable_tensors::{
    Buffer, DType, Elements, Nulls, PackedStrings, Result, Strings, bail, error,
};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::malformed;

/// The schema and the array.
pub type Capsules<'py> = (Bound<'py, PyCapsule>, Bound<'py, PyCapsule>);

/// A column on its way out.
pub struct Exported(ArrayData);

impl Exported {
    /// `strings`, whose memory it shares.
    pub fn of_strings(strings: Arc<PackedStrings>, dtype: DType, nulls: Nulls) -> Result<Self> {
        let offsets = lend(strings.clone(), |strings| bytemuck::cast_slice(strings.offsets()));
        let buffers = vec![offsets, lend(strings.clone(), |strings| strings.bytes())];
        Self::new(data_type_of(dtype)?, strings.len(), nulls, buffers, None)
    }

    /// A copy of a tensor, in which each axis after the first is a level of lists.
    pub fn of_tensor(
        elements: Elements,
        dtype: DType,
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
                    _ => lend_buffer(Buffer::copy_of(bytes)?),
                };
                Self::new(data_type_of(dtype)?, elements.count(dtype), nulls, vec![numbers], None)?
            }
        };
        for axis in (1..shape.len()).rev() {
            let size = shape[axis]
                .try_into()
                .map_err(|_| error!(InvalidArgument, "An axis is too long for Arrow"))?;
            let data_type = DataType::new_fixed_size_list(column.0.data_type().clone(), size, true);
            column = Self::new(
                data_type,
                shape[..axis].iter().product(),
                Nulls::NONE,
                Vec::new(),
                Some(column),
            )?;
        }
        Ok(column)
    }

    /// The lists into which `offsets` cut this column.
    pub fn cut(self, offsets: &[i64]) -> Result<Self> {
        let data_type = DataType::new_large_list(self.0.data_type().clone(), true);
        let buffers = vec![lend_buffer(Buffer::copy_of(offsets)?)];
        Self::new(data_type, offsets.len().saturating_sub(1), Nulls::NONE, buffers, Some(self))
    }

    pub fn into_capsules(self, py: Python<'_>) -> crate::errors::Result<Capsules<'_>> {
        let schema = FFI_ArrowSchema::try_from(self.0.data_type()).map_err(malformed)?;
        Ok((
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, FFI_ArrowArray::new(&self.0), c"arrow_array")?,
        ))
    }

    fn new(
        data_type: DataType,
        len: usize,
        nulls: Nulls,
        buffers: Vec<arrow_buffer::Buffer>,
        items: Option<Self>,
    ) -> Result<Self> {
        let valid = nulls.may_hold_any().then(|| bitmap(nulls.0, |null| null == 0)).transpose()?;
        let children = items.into_iter().map(|items| items.0).collect();
        ArrayData::try_new(data_type, len, valid, 0, buffers, children).map(Self).map_err(malformed)
    }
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
        DType::BFloat16 | DType::Complex64 | DType::Complex128 => {
            bail!(DType, "Arrow has no type for {dtype}")
        }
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
