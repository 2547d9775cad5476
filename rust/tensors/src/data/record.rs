//! Keys of several named fields, each encoded as a key of a form that tables already have.
//!
//! A record of numbers alone is a vector of bytes. Any other is a framed string, in which a number
//! takes only the bytes that it needs, so that most keys are short enough to lie in their rows.
//! Only the index of a file holds this encoding, so a change to it needs a new tag.

use std::fmt;
use std::ops::Range;

use crate::data::columns::{InputColumn, RUN, interleave};
use crate::data::frame;
use crate::data::string_builder::{ByteCounter, StringSource, StringWriter, build_strings};
use crate::{Buffer, DType, Elements, Items, OwnedElements, Result, Str, Strings};
use crate::{bail, cut, excerpt, threads};

pub const MAX_FIELDS: usize = 256;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub dtype: DType,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    fields: Vec<Field>,
    width: Option<usize>,
}

/// What one key has in one field.
#[derive(Clone, Copy)]
pub enum FieldValue<'a> {
    /// See [`DType::widen`].
    Integer(i64),
    String(Str<'a>),
}

impl<'a> FieldValue<'a> {
    #[inline]
    pub fn integer(self) -> i64 {
        let Self::Integer(integer) = self else { panic!("a string was taken for a number") };
        integer
    }

    #[inline]
    pub fn string(self) -> Str<'a> {
        let Self::String(string) = self else { panic!("a number was taken for a string") };
        string
    }
}

impl Record {
    pub fn new(fields: Vec<Field>) -> Result<Self> {
        match fields.len() {
            0 => bail!(InvalidArgument, "A record must have at least one field"),
            1..=MAX_FIELDS => {}
            count => bail!(ResourceExhausted, "{count} fields pass the limit of {MAX_FIELDS}"),
        }
        for (position, field @ Field { name, dtype }) in fields.iter().enumerate() {
            if name.len() > MAX_NAME_BYTES {
                bail!(ResourceExhausted, "The name of {field} passes the limit of 1 KiB");
            }
            if fields[..position].iter().any(|earlier| earlier.name == *name) {
                bail!(InvalidArgument, "A record has {field} twice");
            }
            if !dtype.is_key_dtype() {
                bail!(DType, "Key {field} must be real numbers, strings or times, not {dtype}");
            }
        }
        let size = |field: &Field| (!field.dtype.is_string()).then(|| field.dtype.size());
        let width = fields.iter().map(size).sum::<Option<usize>>();
        // The engine is fastest with these widths.
        let width = width.map(|width| width.next_multiple_of(if width > 16 { 8 } else { 4 }));
        Ok(Self { fields, width })
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The bytes of every key, unless a field holds strings.
    pub fn width(&self) -> Option<usize> {
        self.width
    }

    /// The keys of `len` rows, from a column for each field. Their numbers become canonical.
    pub fn encode(&self, len: usize, columns: &[InputColumn]) -> Result<OwnedElements> {
        assert!(
            columns.iter().map(InputColumn::dtype).eq(self.fields.iter().map(|field| field.dtype))
        );
        match self.width {
            Some(width) => interleave(len, columns, width).map(OwnedElements::Numbers),
            None => build_strings(len, 1, &RecordEncoder(columns)).map(OwnedElements::Strings),
        }
    }

    /// The key at `position` among some that are encoded.
    #[inline]
    pub fn key_at<'a>(&self, keys: Elements<'a>, position: usize) -> Str<'a> {
        match self.width {
            Some(width) => Str::within(keys.numbers(), position * width, width),
            None => keys.strings().get(position),
        }
    }

    /// What `key` has in each field. A damaged one gives wrong parts, but just as many.
    #[inline]
    pub fn parts<'a>(&self, mut key: Str<'a>) -> impl Iterator<Item = FieldValue<'a>> {
        self.fields.iter().map(move |&Field { dtype, .. }| match self.width {
            Some(_) => FieldValue::Integer(dtype.widen(key.split_off_front(dtype.size()).bytes())),
            None if dtype.is_string() => FieldValue::String(frame::next_part(&mut key)),
            None => FieldValue::Integer(read_integer(frame::next_part(&mut key))),
        })
    }

    /// What `key` has in the field of this `rank`.
    #[inline]
    pub fn part<'a>(&self, key: Str<'a>, rank: usize) -> FieldValue<'a> {
        self.parts(key).nth(rank).expect("a key has a part for each field")
    }

    /// What `keys` have in the field of this `rank`. Only a mapped file can have spoiled its text.
    pub fn decode(&self, keys: Items, rank: usize) -> Result<OwnedElements> {
        let (dtype, field) = (self.fields[rank].dtype, FieldOf { record: self, keys, rank });
        if dtype.is_string() {
            let mut strings = build_strings(keys.len, 1, &field)?;
            if dtype == DType::Text {
                strings.check_stored_text()?;
            }
            return Ok(OwnedElements::Strings(strings));
        }
        let size = dtype.size();
        let mut numbers = Buffer::scratch(keys.len * size)?;
        threads::for_each(threads::tasks(keys.len, &mut numbers, size), |(span, mut out)| {
            field.for_each(span, |part| {
                cut::front(&mut out, size).copy_from_slice(&part.integer().to_le_bytes()[..size]);
            });
        });
        Ok(OwnedElements::Numbers(numbers))
    }

    /// The field and the position of each key whose text is not UTF-8.
    pub(crate) fn invalid_utf8_fields(
        &self,
        keys: &dyn Strings,
    ) -> impl Iterator<Item = (&Field, usize)> {
        keys.iter().enumerate().filter_map(|(position, key)| {
            let mut parts = self.fields.iter().zip(self.parts(key));
            parts
                .find(|(field, part)| field.dtype == DType::Text && !part.string().is_utf8())
                .map(|(field, _)| (field, position))
        })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "field '{}'", excerpt(self.name.as_bytes()).escape_debug())
    }
}

/// Zigzag encoding, without the leading zero bytes.
#[inline(always)]
fn write_integer(writer: &mut impl StringWriter, integer: i64) {
    let folded = (integer << 1 ^ integer >> 63) as u64;
    let len = (u64::BITS + 7 - folded.leading_zeros()) / 8;
    if len < 8 {
        return writer.write_prefix((folded << 8 | u64::from(len)).to_le_bytes(), 1 + len as usize);
    }
    writer.write_prefix([8], 1);
    writer.write_prefix(folded.to_le_bytes(), 8);
}

#[inline]
fn read_integer(part: Str) -> i64 {
    let folded = part.bytes().iter().rfold(0u64, |folded, &byte| folded << 8 | u64::from(byte));
    (folded >> 1) as i64 ^ -(folded as i64 & 1)
}

struct RecordEncoder<'a>(&'a [InputColumn<'a>]);

#[expect(clippy::large_enum_variant, reason = "there are few, and a box would cost a load")]
enum Run<'a> {
    Integers([i64; RUN]),
    Strings([Str<'a>; RUN]),
}

impl StringSource for RecordEncoder<'_> {
    /// The order does not matter here, and a column at a time is faster.
    #[inline(always)]
    fn measure(&self, rows: Range<usize>) -> usize {
        let (mut counter, mut integers, mut strings) =
            (ByteCounter(0), [0; RUN], [Str::default(); RUN]);
        for column in self.0 {
            for rows in cut::spans(rows.clone(), RUN) {
                if column.dtype().is_string() {
                    column.read_strings(rows.start, &mut strings[..rows.len()]);
                    strings[..rows.len()]
                        .iter()
                        .for_each(|&part| frame::write_part(&mut counter, part));
                } else {
                    column.read_integers(rows.start, &mut integers[..rows.len()]);
                    integers[..rows.len()]
                        .iter()
                        .for_each(|&part| write_integer(&mut counter, part));
                }
            }
        }
        counter.0
    }

    #[inline(always)]
    fn write_to(&self, rows: Range<usize>, writer: &mut impl StringWriter) {
        let empty = |column: &InputColumn| match column.dtype().is_string() {
            true => Run::Strings([Str::default(); RUN]),
            false => Run::Integers([0; RUN]),
        };
        let mut runs: Vec<_> = self.0.iter().map(empty).collect();
        for rows in cut::spans(rows, RUN) {
            for (column, run) in self.0.iter().zip(&mut runs) {
                match run {
                    Run::Integers(run) => column.read_integers(rows.start, &mut run[..rows.len()]),
                    Run::Strings(run) => column.read_strings(rows.start, &mut run[..rows.len()]),
                }
            }
            for row in 0..rows.len() {
                for run in &runs {
                    match run {
                        Run::Integers(run) => write_integer(writer, run[row]),
                        Run::Strings(run) => frame::write_part(writer, run[row]),
                    }
                }
                writer.end_string();
            }
        }
    }
}

/// One field of some encoded keys.
struct FieldOf<'a> {
    record: &'a Record,
    keys: Items<'a>,
    rank: usize,
}

impl FieldOf<'_> {
    #[inline]
    fn for_each(&self, span: Range<usize>, mut visit: impl FnMut(FieldValue)) {
        let visit = |key| visit(self.record.part(key, self.rank));
        match self.keys.elements {
            Elements::Strings(keys) => keys.range(span).for_each(visit),
            keys => span.map(|position| self.record.key_at(keys, position)).for_each(visit),
        }
    }
}

impl StringSource for FieldOf<'_> {
    fn write_to(&self, span: Range<usize>, writer: &mut impl StringWriter) {
        self.for_each(span, |part| writer.write_string(part.string()));
    }
}
