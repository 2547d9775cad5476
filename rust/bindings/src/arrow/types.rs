//! The Arrow types that can be read. Any other is refused by name.

use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{Buffer, DType, Error, MAX_RANK, Result, bail, error, excerpt};
use smallvec::SmallVec;

use super::ffi::ArrowSchema;
use super::malformed;

pub const VIEW_BYTES: usize = 16;

/// The format in which elements of `dtype` are exported.
pub fn format_of(dtype: DType, is_zoned: bool) -> Result<String> {
    Ok(match (dtype, dtype.arrow_format()) {
        (DType::Bool, _) => "b".into(),
        (DType::Text, _) => "U".into(),
        (DType::Bytes, _) => "Z".into(),
        (DType::DatetimeD, _) => "tdD".into(),
        (_, Some(format)) if is_zoned && dtype.is_datetime() => format!("{format}UTC"),
        (_, Some(format)) => format.into(),
        (_, None) => bail!(DType, "Arrow has no type for {dtype}"),
    })
}

/// How one level of a column lies in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum ArrowLayout {
    Null,
    Bits,
    /// A byte for each bool, of which any but zero is true.
    Bool8,
    Numbers(DType),
    /// Integers of 128 bits, which only polars has.
    Wide {
        is_signed: bool,
    },
    /// Dates of 32 bits.
    Days,
    /// With the dtypes of the strings and of their offsets.
    Strings(DType, DType),
    Views(DType),
    FixedStrings(usize),
    /// With the dtype of the codes.
    Dictionary(DType),
    /// With the dtype of the offsets.
    List(DType),
    FixedList(usize),
    /// A struct, of which only the field of this rank is read.
    Field(usize),
}

impl ArrowLayout {
    /// The dtype of a flat column.
    pub fn dtype(self) -> Option<DType> {
        match self {
            Self::Bits | Self::Bool8 => Some(DType::Bool),
            Self::Numbers(dtype) | Self::Strings(dtype, _) | Self::Views(dtype) => Some(dtype),
            Self::Days => Some(DType::DatetimeD),
            Self::FixedStrings(_) => Some(DType::Bytes),
            Self::Null | Self::Wide { .. } | Self::Dictionary(_) => None,
            Self::List(_) | Self::FixedList(_) | Self::Field(_) => None,
        }
    }

    fn of(format: &[u8]) -> Option<Self> {
        use DType::*;
        let size = |digits| str::from_utf8(digits).ok()?.parse::<u32>().ok().map(|size| size as _);
        Some(match format {
            b"n" => Self::Null,
            b"b" => Self::Bits,
            b"_pli128" => Self::Wide { is_signed: true },
            b"_plu128" => Self::Wide { is_signed: false },
            b"tdD" => Self::Days,
            b"tdm" => Self::Numbers(DatetimeMs),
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
            _ => {
                // A timestamp counts from the epoch in UTC, whatever zone follows its unit.
                let code = if format.starts_with(b"ts") { format.get(..4)? } else { format };
                Self::Numbers(
                    DType::all()
                        .find(|dtype| dtype.arrow_format().map(str::as_bytes) == Some(code))?,
                )
            }
        })
    }
}

pub struct TypeLevel {
    pub layout: ArrowLayout,
    /// If each list is a tensor, the JSON that gives its shape.
    pub tensor: Option<Buffer<u8>>,
    pub zoned: Zoned,
}

impl TypeLevel {
    /// An extension type decides what its storage means, so it comes first.
    fn of(schema: &ArrowSchema) -> Result<Self> {
        let format = schema.format().ok_or_else(|| malformed("its schema was already used"))?;
        let storage = match (ArrowLayout::of(format), schema.dictionary()) {
            (storage, None) => storage,
            (Some(ArrowLayout::Numbers(codes)), _) if codes.integer_range().is_some() => {
                Some(ArrowLayout::Dictionary(codes))
            }
            _ => return Err(malformed("the codes of its dictionary are not integers")),
        };
        let mut tensor = None;
        let layout = match (extension_of(schema), storage) {
            (None, storage) => storage.ok_or_else(|| unsupported(format))?,
            (Some(b"arrow.bool8"), Some(ArrowLayout::Numbers(DType::Int8))) => ArrowLayout::Bool8,
            (Some(b"arrow.uuid" | b"arrow.json"), Some(storage)) => storage,
            (Some(b"arrow.fixed_shape_tensor"), Some(lists @ ArrowLayout::FixedList(_))) => {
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
        let zoned = match format {
            [b't', b's', _, b':', zone @ ..] => Some(!zone.is_empty()),
            [b't', b'd', _] => Some(false),
            _ => None,
        };
        Ok(Self { layout, tensor, zoned })
    }
}

/// The levels of a column: any lists and dictionaries from the outside in, and then the elements.
pub struct Type(SmallVec<[TypeLevel; 1]>);

impl Type {
    /// The type of a column, or `None` for a struct, which is how a table is exported.
    pub fn of(schema: &ArrowSchema) -> Result<Option<Self>> {
        (!is_struct(schema)).then(|| Self::down_to_elements(schema, None)).transpose()
    }

    /// The type of a column with its structs replaced by their field of this `rank`.
    pub fn of_field(schema: &ArrowSchema, rank: usize) -> Result<Self> {
        Self::down_to_elements(schema, Some(rank))
    }

    fn down_to_elements(mut schema: &ArrowSchema, mut field: Option<usize>) -> Result<Self> {
        let mut levels = SmallVec::new();
        while levels.len() < MAX_RANK {
            let level = match field.take_if(|_| is_struct(schema)) {
                Some(rank) => {
                    TypeLevel { layout: ArrowLayout::Field(rank), tensor: None, zoned: None }
                }
                None => TypeLevel::of(schema)?,
            };
            let layout = level.layout;
            levels.push(level);
            let inner = match layout {
                ArrowLayout::Dictionary(_) => schema.dictionary(),
                ArrowLayout::List(_) | ArrowLayout::FixedList(_) => schema.only_child(),
                ArrowLayout::Field(rank) => schema.child(rank),
                _ => return Ok(Self(levels)),
            };
            schema = inner.ok_or_else(|| malformed("its lists have no type of item"))?;
        }
        bail!(InvalidArgument, "The Arrow column is nested more than {MAX_RANK} deep")
    }

    #[inline]
    pub fn levels(&self) -> &[TypeLevel] {
        &self.0
    }
}

fn extension_of(schema: &ArrowSchema) -> Option<&[u8]> {
    schema.metadata("ARROW:extension:name").filter(|name| !name.is_empty())
}

fn is_struct(schema: &ArrowSchema) -> bool {
    schema.format() == Some(b"+s") && extension_of(schema).is_none()
}

/// The name of each field of the structs that a column holds, perhaps in lists or a dictionary.
pub fn field_names(schema: &ArrowSchema) -> Option<impl Iterator<Item = &[u8]>> {
    let levels =
        std::iter::successors(Some(schema), |level| level.dictionary().or(level.only_child()));
    let fields = levels.take(MAX_RANK).find(|level| is_struct(level))?;
    Some((0..).map_while(|rank| fields.child(rank)).map(ArrowSchema::name))
}

fn unsupported(format: &[u8]) -> Error {
    const ADVICE: [(&str, &str, &str); 8] = [
        ("d:", "decimal", "cast it to strings, or to integers of its smallest unit"),
        ("tt", "time", "make it a duration since midnight"),
        ("ti", "interval", "make it a duration, or a record of its parts"),
        ("+v", "list_view", "make it a list"),
        ("+s", "struct", "give one of its fields"),
        ("+m", "map", "give its keys or its items"),
        ("+u", "union", "cast it to one type"),
        ("+r", "run_end_encoded", "decode it first"),
    ];
    match ADVICE.iter().find(|(code, ..)| format.starts_with(code.as_bytes())) {
        Some((_, name, remedy)) => {
            error!(DType, "The Arrow type {name} is not supported; {remedy}")
        }
        None => error!(
            DType,
            "The Arrow type of format {:?} is not supported; cast it to integers or strings",
            excerpt(format)
        ),
    }
}
