//! Rows of numbers packed into one word each, which keeps their order.

use arrayvec::ArrayVec;
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, DType, Result, cut};

use super::column::KeyColumn;
use super::words::{self, Words};
use super::{light_map, light_pass};
use crate::CHUNK;

const MAX_FIELDS: usize = 64;
/// The highest word is left for the rows that lie outside the ranges.
const MAX_BITS: u32 = u64::BITS - 1;
/// Rows that are too wide to pack nearly always show it within this many.
const TRIED_ROWS: usize = 64;

/// The place of one element of a row.
#[derive(Clone, Copy)]
struct Field {
    lowest: u64,
    mask: u64,
    shift: u32,
}

pub struct Packing {
    fields: ArrayVec<Field, MAX_FIELDS>,
    source: DType,
    /// That of the packed words.
    pub dtype: DType,
}

impl Packing {
    /// The packing that holds every row of `column`, if there is one.
    pub fn of(column: KeyColumn) -> Option<Self> {
        let count = Some(column.count).filter(|count| (2..=MAX_FIELDS).contains(count))?;
        let words = column.elements().filter(|_| column.len() > 0)?;
        let tried = &words.bytes[..column.len().min(TRIED_ROWS) * count * words.dtype.size()];
        Self::fitting(Words { bytes: tried, ..words }, count)?;
        Self::fitting(words, count)
    }

    fn fitting(words: Words, count: usize) -> Option<Self> {
        let ranges = light_map(words.len() / count, |rows| {
            // Each lane keeps to one element of the rows, so the loop needs no shuffles.
            let lanes = (MAX_FIELDS / count).next_multiple_of(8).min(CHUNK / count) * count;
            let (mut lowest, mut highest, mut read) = ([u64::MAX; CHUNK], [0; CHUNK], [0; CHUNK]);
            for chunk in cut::spans(rows.start * count..rows.end * count, CHUNK / lanes * lanes) {
                let read = &mut read[..chunk.len()];
                words.read(chunk.start, read);
                vectorized(
                    #[inline(always)]
                    || {
                        for read in read.chunks(lanes) {
                            for ((low, high), &word) in
                                lowest.iter_mut().zip(&mut highest).zip(read)
                            {
                                (*low, *high) = (word.min(*low), word.max(*high));
                            }
                        }
                    },
                );
            }
            let ends = |field: usize| {
                let own = (field..lanes).step_by(count).map(|lane| (lowest[lane], highest[lane]));
                own.fold((u64::MAX, 0), widest)
            };
            (0..count).map(ends).collect::<Vec<_>>()
        });
        let (mut fields, mut shift) = (ArrayVec::new(), 0);
        for field in (0..count).rev() {
            let (lowest, highest) = ranges.iter().map(|own| own[field]).fold((u64::MAX, 0), widest);
            let bits = u64::BITS - (highest - lowest).leading_zeros();
            if shift + bits > MAX_BITS {
                return None;
            }
            fields.push(Field { lowest, mask: (1 << bits) - 1, shift });
            shift += bits;
        }
        fields.reverse();
        let dtype = if shift < u32::BITS { DType::UInt32 } else { DType::UInt64 };
        Some(Self { fields, source: words.dtype, dtype })
    }

    /// A word of [`Self::dtype`] for each row of `column`.
    pub fn pack(&self, column: KeyColumn) -> Result<Buffer<u8>> {
        let words = column.elements().expect("only numbers are packed");
        let (count, size) = (self.fields.len(), self.dtype.size());
        let mut all = Buffer::scratch(column.len() * size)?;
        light_pass(&mut all, size, |span, mut out| {
            let (mut read, mut packed) = ([0; CHUNK], [0; CHUNK / 2]);
            for rows in cut::spans(span, CHUNK / count / 8 * 8) {
                let (read, packed) = (&mut read[..rows.len() * count], &mut packed[..rows.len()]);
                words.read(rows.start * count, read);
                vectorized(
                    #[inline(always)]
                    || match self.fields[..] {
                        [a, b] => pack_rows(&[a, b], read, packed),
                        [a, b, c] => pack_rows(&[a, b, c], read, packed),
                        _ => pack_rows(&self.fields, read, packed),
                    },
                );
                words::decode(self.dtype, packed, cut::front(&mut out, rows.len() * size));
            }
        });
        Ok(all)
    }

    /// Writes the rows that `packed` stand for.
    pub fn unpack(&self, packed: &[u64], mut out: &mut [u8]) {
        let (count, mut rows) = (self.fields.len(), [0; CHUNK]);
        for packed in packed.chunks(CHUNK / count) {
            let rows = &mut rows[..packed.len() * count];
            vectorized(
                #[inline(always)]
                || match self.fields[..] {
                    [a, b] => unpack_rows(&[a, b], packed, rows),
                    [a, b, c] => unpack_rows(&[a, b, c], packed, rows),
                    _ => unpack_rows(&self.fields, packed, rows),
                },
            );
            words::decode(self.source, rows, cut::front(&mut out, rows.len() * self.source.size()));
        }
    }
}

fn widest(a: (u64, u64), b: (u64, u64)) -> (u64, u64) {
    (a.0.min(b.0), a.1.max(b.1))
}

#[inline(always)]
fn pack_rows(fields: &[Field], rows: &[u64], packed: &mut [u64]) {
    for (packed, row) in packed.iter_mut().zip(rows.chunks_exact(fields.len())) {
        let (mut word, mut excess) = (0, 0);
        for (field, element) in fields.iter().zip(row) {
            let offset = element.wrapping_sub(field.lowest);
            (word, excess) = (word | offset << field.shift, excess | offset & !field.mask);
        }
        *packed = if excess == 0 { word } else { u64::MAX };
    }
}

#[inline(always)]
fn unpack_rows(fields: &[Field], packed: &[u64], rows: &mut [u64]) {
    for (packed, row) in packed.iter().zip(rows.chunks_exact_mut(fields.len())) {
        for (field, element) in fields.iter().zip(row) {
            *element = (packed >> field.shift & field.mask).wrapping_add(field.lowest);
        }
    }
}
