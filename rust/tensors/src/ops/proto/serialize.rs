//! From a tensor to the bytes that `tf.io.serialize_tensor` writes.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::{ENCODINGS, field, proto_dtype};
use crate::data::raw;
use crate::{Buffer, DType, Elements, Result, error};

pub fn serialize(dtype: DType, shape: &[usize], elements: Elements) -> Result<Buffer<u8>> {
    let encoding = ENCODINGS.iter().find(|encoding| encoding.dtype == proto_dtype(dtype));
    let encoding = encoding.ok_or_else(|| error!(DType, "A TensorProto cannot hold {dtype}"))?;
    let mut proto = Buffer::default();
    put_integer(&mut proto, field::DTYPE, encoding.code)?;
    put_bytes(&mut proto, field::SHAPE, &shape_message(shape)?)?;
    match elements {
        Elements::Numbers([]) => {}
        Elements::Numbers(content) => {
            put_bytes(&mut proto, field::CONTENT, content)?;
            let start = proto.len() - content.len();
            raw::normalize_bools(dtype, &mut proto[start..]);
        }
        Elements::Strings(strings) => {
            strings.iter().try_for_each(|s| put_bytes(&mut proto, field::STRING_VAL, s.bytes()))?;
        }
    }
    Ok(proto)
}

fn shape_message(shape: &[usize]) -> Result<Buffer<u8>> {
    let mut message = Buffer::default();
    for &size in shape {
        let mut dim = Buffer::default();
        if size != 0 {
            put_integer(&mut dim, field::DIM_SIZE, size as u64)?;
        }
        put_bytes(&mut message, field::SHAPE_DIM, &dim)?;
    }
    Ok(message)
}

fn put_integer(message: &mut Buffer<u8>, number: u32, value: u64) -> Result<()> {
    put_key_and_varint(message, number, WireType::Varint, value)
}

fn put_bytes(message: &mut Buffer<u8>, number: u32, bytes: &[u8]) -> Result<()> {
    put_key_and_varint(message, number, WireType::LengthDelimited, bytes.len() as u64)?;
    message.extend(bytes)
}

fn put_key_and_varint(
    message: &mut Buffer<u8>,
    number: u32,
    wire_type: WireType,
    varint: u64,
) -> Result<()> {
    let mut scratch = [0; 15];
    let mut unused = &mut scratch[..];
    encode_key(number, wire_type, &mut unused);
    encode_varint(varint, &mut unused);
    let unused = unused.len();
    message.extend(&scratch[..scratch.len() - unused])
}
