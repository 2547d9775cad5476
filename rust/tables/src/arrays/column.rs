//! The keys of one side of a call.

use std::ops::Range;

use ndtable_tensors::data::string_builder::{StringSource, StringWriter, build_strings};
use ndtable_tensors::{
    Buffer, DType, Elements, Nulls, OwnedElements, OwnedItems, Result, Str, cut, threads,
};

use super::light_pass;
use super::words::{Words, nan_word};
use crate::Keys;
use crate::batch::compress::positions_where;
use crate::store::with_width;

/// Keys of `count` elements each, which is one or more. Only single strings may have codes, and no
/// dtype is complex.
#[derive(Clone, Copy)]
pub struct KeyColumn<'a> {
    pub dtype: DType,
    pub count: usize,
    pub keys: Keys<'a>,
}

impl<'a> KeyColumn<'a> {
    #[inline]
    pub(super) fn len(self) -> usize {
        self.keys.len
    }

    /// The elements of all the keys, unless they are strings.
    #[inline]
    pub(super) fn elements(self) -> Option<Words<'a>> {
        let Elements::Numbers(bytes) = self.keys.elements else { return None };
        Some(Words { dtype: self.dtype, bytes })
    }

    /// The keys, if each is one number.
    #[inline]
    pub(super) fn words(self) -> Option<Words<'a>> {
        self.elements().filter(|_| self.count == 1)
    }

    /// The same nulls, with other numbers.
    pub(super) fn with_numbers(self, dtype: DType, count: usize, bytes: &'a [u8]) -> Self {
        Self { dtype, count, keys: Keys { elements: Elements::Numbers(bytes), ..self.keys } }
    }

    /// Flags for the keys that are null or hold a NaN or a `NaT`, if any holds one of those.
    pub(super) fn nans_as_nulls(self) -> Result<Option<Buffer<u8>>> {
        let Some(words) = self.elements().filter(|words| words.findings().has_null()) else {
            return Ok(None);
        };
        let (nan, count, nulls) = (nan_word(self.dtype), self.count, self.keys.nulls);
        let mut flags = Buffer::<u8>::scratch(self.len())?;
        light_pass(&mut flags, 1, |span, flags| {
            match nulls.0.get(span.clone()) {
                Some(given) => flags.copy_from_slice(given),
                None => flags.fill(0),
            }
            words.for_each_chunk(span.start * count..span.end * count, |chunk, words| {
                for at in positions_where(words, |word| Some(word) == nan) {
                    flags[(chunk.start + at) / count - span.start] = 1;
                }
            });
        });
        Ok(Some(flags))
    }

    /// This column with other `nulls`, if there are any.
    pub(super) fn with_nulls(self, nulls: &'a Option<Buffer<u8>>) -> Self {
        let nulls = nulls.as_deref().map_or(self.keys.nulls, Nulls);
        Self { keys: Keys { nulls, ..self.keys }, ..self }
    }

    /// Copies of the keys at `positions`, none of which is null.
    pub(super) fn take(self, positions: &[i64]) -> Result<OwnedItems> {
        let elements = match self.keys.elements {
            Elements::Numbers(bytes) => {
                let width = self.count * self.dtype.size();
                let mut taken = Buffer::<u8>::scratch(positions.len() * width)?;
                let step = 4 * threads::task_len(positions.len(), width);
                with_width!(width => {
                    let tasks = cut::parts(positions.len(), step, &mut taken, width);
                    threads::for_each(tasks, |(span, out)| {
                        for (out, &at) in out.chunks_exact_mut(width).zip(&positions[span]) {
                            out.copy_from_slice(&bytes[at as usize * width..][..width]);
                        }
                    });
                }; 1, 2, 4, 8, 12, 16, 24);
                OwnedElements::Numbers(taken)
            }
            Elements::Strings(_) => {
                let chosen = Chosen { column: self, positions };
                OwnedElements::Strings(build_strings(positions.len(), self.count, &chosen)?)
            }
        };
        Ok(OwnedItems { len: positions.len(), elements })
    }
}

struct Chosen<'a> {
    column: KeyColumn<'a>,
    positions: &'a [i64],
}

impl StringSource for Chosen<'_> {
    #[inline(always)]
    fn write_to(&self, items: Range<usize>, writer: &mut impl StringWriter) {
        const RUN: usize = 64;
        let KeyColumn { count, keys, .. } = self.column;
        let (mut places, mut run) = ([0; RUN], [Str::default(); RUN]);
        for parts in cut::spans(items.start * count..items.end * count, RUN) {
            let (places, run) = (&mut places[..parts.len()], &mut run[..parts.len()]);
            for (place, part) in places.iter_mut().zip(parts) {
                *place = match (keys.codes, count) {
                    (Some(codes), _) => codes[self.positions[part] as usize] as usize,
                    (None, 1) => self.positions[part] as usize,
                    (None, _) => self.positions[part / count] as usize * count + part % count,
                };
            }
            keys.elements.strings().pick(places, run);
            run.iter().for_each(|&string| writer.write_string(string));
        }
    }
}
