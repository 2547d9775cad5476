//! The element types.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::{Error, error};

/// Declares each dtype with its name, its size in bytes, and its safetensors and Arrow codes.
macro_rules! dtypes {
    ($($dtype:ident: $($fact:literal),+;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum DType { $($dtype),+ }

        const DTYPES: &[(DType, &str, usize, &str, &str)] = &[$(($dtype, $($fact),+)),+];
    };
}

use DType::*;

dtypes! {
    Bool: "bool", 1, "BOOL", "";
    Int8: "int8", 1, "I8", "c";
    Int16: "int16", 2, "I16", "s";
    Int32: "int32", 4, "I32", "i";
    Int64: "int64", 8, "I64", "l";
    UInt8: "uint8", 1, "U8", "C";
    UInt16: "uint16", 2, "U16", "S";
    UInt32: "uint32", 4, "U32", "I";
    UInt64: "uint64", 8, "U64", "L";
    Float16: "float16", 2, "F16", "e";
    BFloat16: "bfloat16", 2, "BF16", "";
    Float32: "float32", 4, "F32", "f";
    Float64: "float64", 8, "F64", "g";
    Complex64: "complex64", 8, "C64", "";
    Complex128: "complex128", 16, "F64", "";
    Text: "str", 8, "U8", "";
    Bytes: "bytes", 8, "U8", "";
    DatetimeD: "datetime64[D]", 8, "I64", "";
    DatetimeH: "datetime64[h]", 8, "I64", "";
    DatetimeM: "datetime64[m]", 8, "I64", "";
    DatetimeS: "datetime64[s]", 8, "I64", "tss:";
    DatetimeMs: "datetime64[ms]", 8, "I64", "tsm:";
    DatetimeUs: "datetime64[us]", 8, "I64", "tsu:";
    DatetimeNs: "datetime64[ns]", 8, "I64", "tsn:";
    TimedeltaD: "timedelta64[D]", 8, "I64", "";
    TimedeltaH: "timedelta64[h]", 8, "I64", "";
    TimedeltaM: "timedelta64[m]", 8, "I64", "";
    TimedeltaS: "timedelta64[s]", 8, "I64", "tDs";
    TimedeltaMs: "timedelta64[ms]", 8, "I64", "tDm";
    TimedeltaUs: "timedelta64[us]", 8, "I64", "tDu";
    TimedeltaNs: "timedelta64[ns]", 8, "I64", "tDn";
}

impl DType {
    pub const COUNT: usize = DTYPES.len();

    pub fn all() -> impl Iterator<Item = Self> {
        DTYPES.iter().map(|entry| entry.0)
    }

    pub fn name(self) -> &'static str {
        DTYPES[self as usize].1
    }

    /// The bytes of one element; for a string, those of its offset.
    #[inline]
    pub const fn size(self) -> usize {
        DTYPES[self as usize].2
    }

    /// The safetensors dtype of the elements, or of their parts.
    pub fn safetensors_name(self) -> &'static str {
        DTYPES[self as usize].3
    }

    /// The Arrow format, if Arrow lays these out as NumPy does. A zone may follow a timestamp's.
    #[inline]
    pub fn arrow_format(self) -> Option<&'static str> {
        Some(DTYPES[self as usize].4).filter(|format| !format.is_empty())
    }

    /// The bytes that a change of byte order reverses: half of a complex number.
    pub fn part_size(self) -> usize {
        if matches!(self, Complex64 | Complex128) { self.size() / 2 } else { self.size() }
    }

    #[inline]
    pub fn is_string(self) -> bool {
        matches!(self, Text | Bytes)
    }

    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, Float16 | BFloat16 | Float32 | Float64)
    }

    #[inline]
    pub fn is_time(self) -> bool {
        self.nanoseconds().is_some()
    }

    pub fn is_datetime(self) -> bool {
        matches!(
            self,
            DatetimeD | DatetimeH | DatetimeM | DatetimeS | DatetimeMs | DatetimeUs | DatetimeNs
        )
    }

    /// The length of a time's unit. A dtype is a time if it has one.
    #[inline]
    pub fn nanoseconds(self) -> Option<i128> {
        const SECOND: i128 = 1_000_000_000;
        Some(match self {
            DatetimeD | TimedeltaD => 86_400 * SECOND,
            DatetimeH | TimedeltaH => 3_600 * SECOND,
            DatetimeM | TimedeltaM => 60 * SECOND,
            DatetimeS | TimedeltaS => SECOND,
            DatetimeMs | TimedeltaMs => 1_000_000,
            DatetimeUs | TimedeltaUs => 1_000,
            DatetimeNs | TimedeltaNs => 1,
            _ => return None,
        })
    }

    /// Whether keys, or the fields of one, may be of this dtype.
    pub fn is_key_dtype(self) -> bool {
        !matches!(self, Complex64 | Complex128)
    }

    /// The value of the integer or time that `bytes` begin with. A large uint64 wraps around.
    /// A float or a bool gives its bits.
    #[inline(always)]
    pub fn widen(self, bytes: &[u8]) -> i64 {
        fn read<T: bytemuck::Pod + Into<i64>>(bytes: &[u8]) -> i64 {
            bytemuck::pod_read_unaligned::<T>(&bytes[..size_of::<T>()]).into()
        }
        match self {
            Int8 => read::<i8>(bytes),
            Int16 => read::<i16>(bytes),
            Int32 => read::<i32>(bytes),
            UInt8 | Bool => read::<u8>(bytes),
            UInt16 | Float16 | BFloat16 => read::<u16>(bytes),
            UInt32 | Float32 => read::<u32>(bytes),
            _ => read::<i64>(bytes),
        }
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
        Self::all()
            .find(|dtype| dtype.name() == name)
            .ok_or_else(|| error!(DType, "Unsupported dtype {name}"))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
