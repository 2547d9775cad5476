//! From a serialized `TensorProto` to a tensor.

use prost::encoding::WireType;

use super::wire::{WireField, for_each_field, malformed, varint};
use super::{ENCODINGS, Encoding, field, proto_dtype};
use crate::data::raw::repeat_prefix;
use crate::{Buffer, DType, MAX_RANK, OwnedElements, PackedStrings, Result, bail, element_count};

pub struct Parsed {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: OwnedElements,
}

/// Parses `proto`, which must hold `expected` if that is given, into at most `max_bytes`.
pub fn parse(proto: &[u8], expected: Option<DType>, max_bytes: usize) -> Result<Parsed> {
    let (mut code, mut shape, mut content) = (0, Vec::new(), &[][..]);
    for_each_field(proto, |field| {
        match field.number {
            field::DTYPE => code = field.integer()?,
            field::SHAPE => read_shape(field.bytes()?, &mut shape)?,
            field::CONTENT => content = field.bytes()?,
            _ => {}
        }
        Ok(())
    })?;
    let encoding = encoding_of(code, expected)?;
    let count = element_count(&shape).ok_or_else(|| malformed("its size overflows int64"))?;
    let body = Body { proto, content, encoding, count, max_bytes };
    let elements = match encoding.dtype {
        DType::Bytes => OwnedElements::Strings(body.strings()?),
        _ => OwnedElements::Numbers(body.numbers()?),
    };
    Ok(Parsed { dtype: encoding.dtype, shape, elements })
}

fn encoding_of(code: u64, expected: Option<DType>) -> Result<&'static Encoding> {
    let Some(encoding) = ENCODINGS.iter().find(|encoding| encoding.code == code) else {
        if code == 0 {
            return Err(malformed("it has no dtype"));
        }
        bail!(DType, "The TensorProto has the unsupported dtype number {code}");
    };
    match expected {
        Some(dtype) if proto_dtype(dtype) != encoding.dtype => {
            bail!(DType, "Tensor must be type {dtype} but got {}", encoding.dtype)
        }
        _ => Ok(encoding),
    }
}

fn read_shape(message: &[u8], shape: &mut Vec<usize>) -> Result<()> {
    for_each_field(message, |field| match field.number {
        field::SHAPE_DIM if shape.len() == MAX_RANK => {
            Err(malformed(format_args!("its rank is over {MAX_RANK}")))
        }
        field::SHAPE_DIM => read_dim(field.bytes()?).map(|dim| shape.push(dim)),
        field::SHAPE_UNKNOWN_RANK if field.integer()? != 0 => Err(malformed("its rank is unknown")),
        _ => Ok(()),
    })
}

fn read_dim(message: &[u8]) -> Result<usize> {
    let mut size = 0;
    for_each_field(message, |field| {
        if field.number == field::DIM_SIZE {
            size = field.integer()? as i64;
        }
        Ok(())
    })?;
    size.try_into().map_err(|_| malformed(format_args!("its shape has the dimension {size}")))
}

/// The elements of a proto: all of them in `content`, or else a list whose last value repeats.
struct Body<'a> {
    proto: &'a [u8],
    content: &'a [u8],
    encoding: &'a Encoding,
    count: usize,
    max_bytes: usize,
}

impl<'a> Body<'a> {
    fn numbers(&self) -> Result<Buffer<u8>> {
        let dtype = self.encoding.dtype;
        let size = self.count.saturating_mul(dtype.size());
        self.check_size(size)?;
        if self.content.is_empty() {
            return self.listed_numbers(size);
        }
        if self.content.len() != size {
            let len = self.content.len();
            return Err(malformed(format_args!("its content has {len} bytes, not {size}")));
        }
        if dtype == DType::Bool && self.content.iter().any(|&byte| byte > 1) {
            return Err(malformed("a bool is neither 0 nor 1"));
        }
        Buffer::copy_of(self.content)
    }

    fn listed_numbers(&self, size: usize) -> Result<Buffer<u8>> {
        let Encoding { dtype, wire_type, .. } = *self.encoding;
        let mut numbers = Buffer::with_capacity(size)?;
        let mut append = |bytes: &[u8]| match numbers.len() + bytes.len() <= size {
            true => numbers.extend(bytes),
            false => Err(self.too_many_values()),
        };
        self.for_each_listing(|field| {
            let mut values = field.repeated(wire_type)?;
            if wire_type != WireType::Varint {
                if !values.len().is_multiple_of(dtype.part_size()) {
                    return Err(malformed("a packed number is cut short"));
                }
                return append(values);
            }
            while !values.is_empty() {
                append(&narrow(varint(&mut values)?, dtype)?[..dtype.size()])?;
            }
            Ok(())
        })?;

        let listed = numbers.len();
        if !listed.is_multiple_of(dtype.size()) {
            return Err(malformed("a complex number lacks its imaginary part"));
        }
        numbers.grow(size - listed)?;
        if let Some(last) = listed.checked_sub(dtype.size()) {
            repeat_prefix(&mut numbers[last..], dtype.size());
        }
        Ok(numbers)
    }

    fn strings(&self) -> Result<PackedStrings> {
        let offset_bytes = self.count.saturating_mul(DType::Bytes.size());
        self.check_size(offset_bytes)?;
        let (mut listed, mut byte_len, mut last) = (0, 0, &[][..]);
        self.for_each_string(|string| {
            (listed, byte_len, last) = (listed + 1, byte_len + string.len(), string);
            Ok(())
        })?;
        let repeats = self.count.checked_sub(listed).ok_or_else(|| self.too_many_values())?;
        let byte_len = repeats.saturating_mul(last.len()).saturating_add(byte_len);
        self.check_size(offset_bytes.saturating_add(byte_len))?;

        let mut strings = PackedStrings::with_capacity(self.count, byte_len)?;
        self.for_each_string(|string| strings.push(string))?;
        (0..repeats).try_for_each(|_| strings.push(last))?;
        Ok(strings)
    }

    fn for_each_string(&self, mut visit: impl FnMut(&'a [u8]) -> Result<()>) -> Result<()> {
        if self.content.is_empty() {
            return self.for_each_listing(|field| visit(field.bytes()?));
        }
        // The content holds every length, and then every string.
        let mismatch = || malformed("its content and the lengths of its strings disagree");
        let (mut lengths, mut bytes) = (self.content, self.content);
        (0..self.count).try_for_each(|_| varint(&mut bytes).map(drop))?;
        for _ in 0..self.count {
            visit(bytes.split_off(..varint(&mut lengths)? as usize).ok_or_else(mismatch)?)?;
        }
        if bytes.is_empty() { Ok(()) } else { Err(mismatch()) }
    }

    /// Visits the fields that list this dtype's values, and refuses those of any other.
    fn for_each_listing(&self, mut visit: impl FnMut(WireField<'a>) -> Result<()>) -> Result<()> {
        for_each_field(self.proto, |field| {
            if field.number == self.encoding.field {
                visit(field)
            } else if lists_values(field) {
                Err(malformed(format_args!("it lists values that are not {}", self.encoding.dtype)))
            } else {
                Ok(())
            }
        })
    }

    fn check_size(&self, size: usize) -> Result<()> {
        if size > self.max_bytes {
            let max_bytes = self.max_bytes;
            bail!(
                ResourceExhausted,
                "The tensor needs {size} bytes, more than max_bytes={max_bytes}"
            );
        }
        Ok(())
    }

    fn too_many_values(&self) -> crate::Error {
        malformed(format_args!("it lists more than its {} values", self.count))
    }
}

/// Whether `field` holds a value of any dtype. An empty string is one; an empty packed list is not.
fn lists_values(field: WireField) -> bool {
    let is_listing = ENCODINGS.iter().any(|encoding| encoding.field == field.number);
    is_listing && (field.number == field::STRING_VAL || !field.is_empty())
}

/// The bytes of a listed integer, bool or half float, which must fit `dtype`.
fn narrow(value: u64, dtype: DType) -> Result<[u8; 8]> {
    let value = match dtype {
        DType::Bool => i128::from(value != 0),
        DType::UInt32 | DType::UInt64 => i128::from(value),
        // Some writers put a negative int32 in 32 bits, and others in 64.
        _ if dtype != DType::Int64 && value <= u32::MAX.into() => i128::from(value as i32),
        _ => i128::from(value as i64),
    };
    if !dtype.integer_range().unwrap_or(0..1 << 16).contains(&value) {
        return Err(malformed(format_args!("the listed value {value} does not fit {dtype}")));
    }
    Ok((value as u64).to_le_bytes())
}
