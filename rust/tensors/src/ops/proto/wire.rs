//! Reading the fields of a protocol buffer in place.

use std::fmt::Display;

use prost::encoding::{self, DecodeContext, WireType};

use crate::{Error, Result, error};

pub fn malformed(cause: impl Display) -> Error {
    error!(InvalidArgument, "Cannot parse the TensorProto: {cause}")
}

#[derive(Clone, Copy)]
pub struct WireField<'a> {
    pub number: u32,
    wire_type: WireType,
    /// The field's value as written, less any length prefix.
    payload: &'a [u8],
}

impl<'a> WireField<'a> {
    pub fn integer(mut self) -> Result<u64> {
        encoding::check_wire_type(WireType::Varint, self.wire_type).map_err(malformed)?;
        varint(&mut self.payload)
    }

    pub fn bytes(self) -> Result<&'a [u8]> {
        encoding::check_wire_type(WireType::LengthDelimited, self.wire_type).map_err(malformed)?;
        Ok(self.payload)
    }

    /// The values of a repeated field, which may be packed or stand alone, end to end.
    pub fn repeated(self, wire_type: WireType) -> Result<&'a [u8]> {
        if self.wire_type == wire_type { Ok(self.payload) } else { self.bytes() }
    }

    pub fn is_empty(self) -> bool {
        self.wire_type == WireType::LengthDelimited && self.payload.is_empty()
    }
}

pub fn varint(bytes: &mut &[u8]) -> Result<u64> {
    encoding::decode_varint(bytes).map_err(malformed)
}

/// Calls `visit` with each field of `message`, in order.
pub fn for_each_field<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(WireField<'a>) -> Result<()>,
) -> Result<()> {
    while !message.is_empty() {
        let (number, wire_type) = encoding::decode_key(&mut message).map_err(malformed)?;
        let before = message;
        encoding::skip_field(wire_type, number, &mut message, DecodeContext::default())
            .map_err(malformed)?;
        let mut payload = &before[..before.len() - message.len()];
        if wire_type == WireType::LengthDelimited {
            varint(&mut payload)?;
        }
        visit(WireField { number, wire_type, payload })?;
    }
    Ok(())
}
