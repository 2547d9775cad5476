//! Arrow columns, read in place.

mod ffi;
mod libraries;
mod strings;
mod types;

pub use ffi::export;

use std::ops::Range;

use arrow_buffer::BooleanBuffer;
use arrow_data::ArrayData;
use arrow_schema::DataType;
use ndtable_tensors::{Buffer, DType, Elements, bail, error};
use pyo3::prelude::*;

use self::ffi::{Export, Protocol, malformed};
use self::libraries::Library;
use self::strings::ArrowStrings;
use self::types::dtype_of;
use crate::Object;
use crate::errors::Result;
use crate::locks::{Effort, compute};

pub struct Column {
    data_type: DataType,
    /// None of them is empty.
    chunks: Vec<ArrayData>,
}

/// The elements of a flat column.
pub enum Flat {
    Shared(arrow_buffer::Buffer),
    /// Bools, or the numbers of several chunks.
    Copied(Buffer<u8>),
    Strings(ArrowStrings),
}

impl Flat {
    pub fn elements(&self) -> Elements<'_> {
        match self {
            Self::Shared(numbers) => Elements::Numbers(numbers),
            Self::Copied(numbers) => Elements::Numbers(numbers),
            Self::Strings(strings) => Elements::Strings(strings),
        }
    }
}

/// The lengths of the lists of a column.
pub enum Lengths {
    Fixed(i32),
    Each(Buffer<usize>),
}

impl Column {
    /// What any `exporter` of an array or a stream holds.
    pub fn import(exporter: &Object) -> Result<Self> {
        let protocol = match Library::of(exporter) {
            Some(library) => library.protocol,
            None if exporter.hasattr("__arrow_c_array__")? => Protocol::Array,
            None => Protocol::Stream,
        };
        let export = Export::of(exporter, protocol)?;
        Ok(Self::new(&export.data_type, export.chunks()?))
    }

    /// `object`, if it is a known library's flat column of `dtype`. If not, it is left as it was.
    pub fn import_if_flat(object: &Object, dtype: DType) -> Result<Option<Self>> {
        let Some(library) = Library::of(object) else { return Ok(None) };
        let Ok(export) = Export::of(object, library.protocol) else { return Ok(None) };
        let suits = |own: DType| own == dtype || own.is_string() && dtype.is_string();
        if !dtype_of(&export.data_type).is_some_and(suits) || !library.means(&export.data_type) {
            return Ok(None);
        }
        Ok(Some(Self::new(&export.data_type, export.chunks()?)))
    }

    fn new(data_type: &DataType, mut chunks: Vec<ArrayData>) -> Self {
        chunks.retain(|chunk| !chunk.is_empty());
        Self { data_type: data_type.clone(), chunks }
    }

    pub fn len(&self) -> usize {
        self.chunks.iter().map(ArrayData::len).sum()
    }

    /// "null", "dictionary", "list", or the name of a dtype.
    pub fn kind(&self) -> &'static str {
        match &self.data_type {
            DataType::Null => "null",
            DataType::Dictionary(..) => "dictionary",
            other => dtype_of(other).map_or("list", DType::name),
        }
    }

    /// A flag for each row, or none at all if no row is null.
    pub fn nulls(&self) -> Result<Buffer<u8>> {
        if self.chunks.iter().all(|chunk| chunk.null_count() == 0) {
            return Ok(Buffer::default());
        }
        self.flags(|chunk| chunk.nulls().map(|valid| !valid.inner()))
    }

    /// The dtype of a flat column, or that of the codes of a dictionary column.
    pub fn flat_dtype(&self) -> Result<DType> {
        let flat_type = match &self.data_type {
            DataType::Dictionary(codes, _) => codes,
            other => other,
        };
        Ok(dtype_of(flat_type)
            .ok_or_else(|| error!(DType, "The Arrow type {flat_type} is not flat"))?)
    }

    /// The elements, which are of [`Self::flat_dtype`].
    pub fn flat(&self, py: Python) -> Result<Flat> {
        let dtype = self.flat_dtype()?;
        if dtype.is_string() {
            let check = || ArrowStrings::new(self.chunks.clone());
            return Ok(Flat::Strings(compute(py, Effort::of(self.len(), 0), check)?));
        }
        let size = dtype.size();
        let numbers = |chunk: &ArrayData| {
            chunk.buffers()[0].slice_with_length(chunk.offset() * size, chunk.len() * size)
        };
        Ok(match &self.chunks[..] {
            _ if dtype == DType::Bool => Flat::Copied(self.flags(|chunk| {
                Some(BooleanBuffer::new(chunk.buffers()[0].clone(), chunk.offset(), chunk.len()))
            })?),
            [chunk] => Flat::Shared(numbers(chunk)),
            chunks => {
                let mut joined = Buffer::with_capacity(self.len() * size)?;
                chunks.iter().try_for_each(|chunk| joined.extend(&numbers(chunk)))?;
                Flat::Copied(joined)
            }
        })
    }

    /// The dictionaries end to end, and for each chunk its length and where its dictionary lies.
    pub fn dictionaries(&self) -> Result<(Self, Vec<[usize; 3]>)> {
        let DataType::Dictionary(_, entry_type) = &self.data_type else {
            bail!(DType, "The Arrow column has no dictionary")
        };
        let (mut dictionaries, mut places, mut end) = (Vec::<ArrayData>::new(), Vec::new(), 0);
        for chunk in &self.chunks {
            let dictionary = &chunk.child_data()[0];
            if !dictionaries.last().is_some_and(|last| last.ptr_eq(dictionary)) {
                dictionaries.push(dictionary.clone());
                end += dictionary.len();
            }
            places.push([chunk.len(), end - dictionary.len(), dictionary.len()]);
        }
        Ok((Self::new(entry_type, dictionaries), places))
    }

    /// The items of all the lists end to end, and the lengths of the lists.
    pub fn lists(&self) -> Result<(Self, Lengths)> {
        let (DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) =
            &self.data_type
        else {
            bail!(DType, "The Arrow column has no lists");
        };
        let (mut items, mut lengths) = (Vec::new(), Buffer::default());
        for chunk in &self.chunks {
            let used = match self.data_type {
                DataType::FixedSizeList(_, len) => {
                    chunk.offset() * len as usize..(chunk.offset() + chunk.len()) * len as usize
                }
                DataType::List(_) => note_lengths::<i32>(chunk, &mut lengths)?,
                _ => note_lengths::<i64>(chunk, &mut lengths)?,
            };
            let child = Some(&chunk.child_data()[0]).filter(|child| used.end <= child.len());
            items.push(
                child
                    .ok_or_else(|| malformed("its lists have too few items"))?
                    .slice(used.start, used.len()),
            );
        }
        let lengths = match self.data_type {
            DataType::FixedSizeList(_, len) => Lengths::Fixed(len),
            _ => Lengths::Each(lengths),
        };
        Ok((Self::new(item.data_type(), items), lengths))
    }

    /// A flag for each bit of each chunk. Those of a chunk that has no bits are clear.
    fn flags(&self, bits_of: impl Fn(&ArrayData) -> Option<BooleanBuffer>) -> Result<Buffer<u8>> {
        let mut flags = Buffer::<u8>::with_capacity(self.len())?;
        for chunk in &self.chunks {
            let part = flags.grow(chunk.len())?;
            bits_of(chunk).inspect(|bits| bits.set_indices().for_each(|row| part[row] = 1));
        }
        Ok(flags)
    }
}

/// Appends the length of each list in `chunk`, and returns the items that they cover.
fn note_lengths<O: arrow_buffer::ArrowNativeType>(
    chunk: &ArrayData,
    lengths: &mut Buffer<usize>,
) -> Result<Range<usize>> {
    let offsets = &chunk.buffer::<O>(0)[..=chunk.len()];
    for pair in offsets.windows(2) {
        let length = pair[1].as_usize().checked_sub(pair[0].as_usize());
        lengths.push(length.ok_or_else(|| malformed("its offsets are out of order"))?)?;
    }
    Ok(offsets[0].as_usize()..offsets[chunk.len()].as_usize())
}
