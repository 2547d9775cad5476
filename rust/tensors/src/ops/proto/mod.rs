//! TensorFlow's `TensorProto`.
//!
//! Fields are streamed with prost's wire functions. A derived message would gather repeated
//! fields into vectors many times the size of the input, and abort if memory ran out.

mod parse;
mod serialize;
mod wire;

pub use parse::{Parsed, parse};
pub use serialize::serialize;

use prost::encoding::WireType;

use crate::DType;

/// Field numbers, from `tensor.proto` and `tensor_shape.proto`.
mod field {
    pub const DTYPE: u32 = 1;
    pub const SHAPE: u32 = 2;
    pub const CONTENT: u32 = 4;
    pub const STRING_VAL: u32 = 8;
    pub const SHAPE_DIM: u32 = 2;
    pub const SHAPE_UNKNOWN_RANK: u32 = 3;
    pub const DIM_SIZE: u32 = 1;
}

/// How a dtype is written.
struct Encoding {
    /// Its number in `types.proto`.
    code: u64,
    dtype: DType,
    /// The repeated field that lists its values, and how one of them is written.
    field: u32,
    wire_type: WireType,
}

/// The quantized types come last, so that a search by dtype finds the plain one.
const ENCODINGS: [Encoding; 21] = {
    use DType::*;
    use WireType::{LengthDelimited, SixtyFourBit, ThirtyTwoBit, Varint};
    const fn encoding(code: u64, dtype: DType, field: u32, wire_type: WireType) -> Encoding {
        Encoding { code, dtype, field, wire_type }
    }
    [
        encoding(1, Float32, 5, ThirtyTwoBit),
        encoding(2, Float64, 6, SixtyFourBit),
        encoding(3, Int32, 7, Varint),
        encoding(4, UInt8, 7, Varint),
        encoding(5, Int16, 7, Varint),
        encoding(6, Int8, 7, Varint),
        encoding(7, Bytes, field::STRING_VAL, LengthDelimited),
        encoding(8, Complex64, 9, ThirtyTwoBit),
        encoding(9, Int64, 10, Varint),
        encoding(10, Bool, 11, Varint),
        encoding(14, BFloat16, 13, Varint),
        encoding(17, UInt16, 7, Varint),
        encoding(18, Complex128, 12, SixtyFourBit),
        encoding(19, Float16, 13, Varint),
        encoding(22, UInt32, 16, Varint),
        encoding(23, UInt64, 17, Varint),
        encoding(11, Int8, 7, Varint),
        encoding(12, UInt8, 7, Varint),
        encoding(13, Int32, 7, Varint),
        encoding(15, Int16, 7, Varint),
        encoding(16, UInt16, 7, Varint),
    ]
};

/// A proto has one type for text and bytes.
fn proto_dtype(dtype: DType) -> DType {
    if dtype.is_string() { DType::Bytes } else { dtype }
}
