//! The element types.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::{Error, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float16,
    BFloat16,
    Float32,
    Float64,
    Complex64,
    Complex128,
    Text,
    Bytes,
}

use DType::*;

/// Each dtype in the order of the enum, with its name and the bytes of one element.
const FACTS: [(DType, &str, usize); 17] = [
    (Bool, "bool", 1),
    (Int8, "int8", 1),
    (Int16, "int16", 2),
    (Int32, "int32", 4),
    (Int64, "int64", 8),
    (UInt8, "uint8", 1),
    (UInt16, "uint16", 2),
    (UInt32, "uint32", 4),
    (UInt64, "uint64", 8),
    (Float16, "float16", 2),
    (BFloat16, "bfloat16", 2),
    (Float32, "float32", 4),
    (Float64, "float64", 8),
    (Complex64, "complex64", 8),
    (Complex128, "complex128", 16),
    (Text, "str", 8),
    (Bytes, "bytes", 8),
];

impl DType {
    pub const COUNT: usize = FACTS.len();

    pub fn name(self) -> &'static str {
        FACTS[self as usize].1
    }

    /// The bytes of one element; for a string, those of its offset.
    #[inline]
    pub fn size(self) -> usize {
        FACTS[self as usize].2
    }

    /// The bytes that a change of byte order reverses: half of a complex number.
    pub fn part_size(self) -> usize {
        if matches!(self, Complex64 | Complex128) { self.size() / 2 } else { self.size() }
    }

    #[inline]
    pub fn is_string(self) -> bool {
        matches!(self, Text | Bytes)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Float16 | BFloat16 | Float32 | Float64)
    }

    /// The values of an integer dtype.
    pub fn integer_range(self) -> Option<Range<i128>> {
        let bits = 8 * self.size();
        match self {
            Int8 | Int16 | Int32 | Int64 => Some(-(1 << (bits - 1))..1 << (bits - 1)),
            UInt8 | UInt16 | UInt32 | UInt64 => Some(0..1 << bits),
            _ => None,
        }
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let facts = FACTS.iter().find(|facts| facts.1 == name);
        facts.map(|facts| facts.0).ok_or_else(|| error!(DType, "Unsupported dtype {name}"))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
