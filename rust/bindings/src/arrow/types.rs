//! The Arrow types that can be read. Any other is refused by name.

use ndtable_tensors::{Buffer, DType, Error, MAX_RANK, Result, bail, error, excerpt};
use smallvec::SmallVec;

use super::ffi::Schema;
use super::malformed;

pub const VIEW_BYTES: usize = 16;

/// How one level of a column lies in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Null,
    Bits,
    /// A byte for each bool, of which any but zero is true.
    Bool8,
    Numbers(DType),
    /// With the dtypes of the strings and of their offsets.
    Strings(DType, DType),
    Views(DType),
    FixedStrings(usize),
    /// With the dtype of the codes.
    Dictionary(DType),
    /// With the dtype of the offsets.
    List(DType),
    FixedList(usize),
}

impl Layout {
    /// The dtype of a flat column.
    pub fn dtype(self) -> Option<DType> {
        match self {
            Self::Bits | Self::Bool8 => Some(DType::Bool),
            Self::Numbers(dtype) | Self::Strings(dtype, _) | Self::Views(dtype) => Some(dtype),
            Self::FixedStrings(_) => Some(DType::Bytes),
            Self::Null | Self::Dictionary(_) | Self::List(_) | Self::FixedList(_) => None,
        }
    }

    fn of(format: &[u8]) -> Option<Self> {
        use DType::*;
        let size = |digits| str::from_utf8(digits).ok()?.parse::<u32>().ok().map(|size| size as _);
        Some(match format {
            b"n" => Self::Null,
            b"b" => Self::Bits,
            b"c" => Self::Numbers(Int8),
            b"s" => Self::Numbers(Int16),
            b"i" => Self::Numbers(Int32),
            b"l" => Self::Numbers(Int64),
            b"C" => Self::Numbers(UInt8),
            b"S" => Self::Numbers(UInt16),
            b"I" => Self::Numbers(UInt32),
            b"L" => Self::Numbers(UInt64),
            b"e" => Self::Numbers(Float16),
            b"f" => Self::Numbers(Float32),
            b"g" => Self::Numbers(Float64),
            b"u" => Self::Strings(Text, Int32),
            b"U" => Self::Strings(Text, Int64),
            b"z" => Self::Strings(Bytes, Int32),
            b"Z" => Self::Strings(Bytes, Int64),
            b"vu" => Self::Views(Text),
            b"vz" => Self::Views(Bytes),
            b"+l" => Self::List(Int32),
            b"+L" => Self::List(Int64),
            [b'w', b':', digits @ ..] => Self::FixedStrings(size(digits)?),
            [b'+', b'w', b':', digits @ ..] => Self::FixedList(size(digits)?),
            _ => return None,
        })
    }
}

pub struct Level {
    pub layout: Layout,
    /// If each list is a tensor, the JSON that gives its shape.
    pub tensor: Option<Buffer<u8>>,
}

impl Level {
    /// An extension type decides what its storage means, so it comes first.
    fn of(schema: &Schema) -> Result<Self> {
        let format = schema.format().ok_or_else(|| malformed("its schema was already used"))?;
        let storage = match (Layout::of(format), schema.dictionary()) {
            (storage, None) => storage,
            (Some(Layout::Numbers(codes)), _) if codes.integer_range().is_some() => {
                Some(Layout::Dictionary(codes))
            }
            _ => return Err(malformed("the codes of its dictionary are not integers")),
        };
        let mut tensor = None;
        let layout = match (extension_of(schema), storage) {
            (None, storage) => storage.ok_or_else(|| unsupported(format))?,
            (Some(b"arrow.bool8"), Some(Layout::Numbers(DType::Int8))) => Layout::Bool8,
            (Some(b"arrow.uuid" | b"arrow.json"), Some(storage)) => storage,
            (Some(b"arrow.fixed_shape_tensor"), Some(lists @ Layout::FixedList(_))) => {
                let json = schema.metadata("ARROW:extension:metadata").unwrap_or_default();
                tensor = Some(Buffer::copy_of(json)?);
                lists
            }
            (Some(name), _) => bail!(
                DType,
                "The Arrow extension type {:?} is not supported; give its storage if you mean that",
                excerpt(name)
            ),
        };
        Ok(Self { layout, tensor })
    }
}

/// The levels of a column: any lists and dictionaries from the outside in, and then the elements.
pub struct Type(SmallVec<[Level; 1]>);

impl Type {
    /// The type of a column, or `None` for a struct, which is how a table is exported.
    pub fn of(mut schema: &Schema) -> Result<Option<Self>> {
        if schema.format() == Some(b"+s") && extension_of(schema).is_none() {
            return Ok(None);
        }
        let mut levels = SmallVec::new();
        while levels.len() < MAX_RANK {
            let level = Level::of(schema)?;
            let layout = level.layout;
            levels.push(level);
            let inner = match layout {
                Layout::Dictionary(_) => schema.dictionary(),
                Layout::List(_) | Layout::FixedList(_) => schema.only_child(),
                _ => return Ok(Some(Self(levels))),
            };
            schema = inner.ok_or_else(|| malformed("its lists have no type of item"))?;
        }
        bail!(InvalidArgument, "The Arrow column is nested more than {MAX_RANK} deep")
    }

    #[inline]
    pub fn levels(&self) -> &[Level] {
        &self.0
    }
}

fn extension_of(schema: &Schema) -> Option<&[u8]> {
    schema.metadata("ARROW:extension:name").filter(|name| !name.is_empty())
}

fn unsupported(format: &[u8]) -> Error {
    const NAMES: [(&str, &str); 11] = [
        ("d:", "decimal"),
        ("td", "date"),
        ("tt", "time"),
        ("ts", "timestamp"),
        ("tD", "duration"),
        ("ti", "interval"),
        ("+v", "list_view"),
        ("+s", "struct"),
        ("+m", "map"),
        ("+u", "union"),
        ("+r", "run_end_encoded"),
    ];
    match NAMES.iter().find(|(code, _)| format.starts_with(code.as_bytes())) {
        Some((_, name)) => error!(DType, "The Arrow type {name} is not supported"),
        None => error!(DType, "The Arrow type of format {:?} is not supported", excerpt(format)),
    }
}
