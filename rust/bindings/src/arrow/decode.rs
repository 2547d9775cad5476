//! Decoding a dictionary column, where too few of its rows repeat for codes to save work.

use ndtable_tensors::{Buffer, Nulls, OwnedElements, PackedStrings, Result, prefetch};

use super::column::ArrowColumn;
use super::ffi::Node;
use super::flat::Flat;
use super::strings::string_at;
use super::types::{ArrowLayout, VIEW_BYTES};

/// Up to this many rows, decoding is faster than setting up codes.
const FEW_ROWS: usize = 2048;
/// With more rows than this for each entry, a table is asked for each entry in use only once.
const MAX_ROWS_PER_ENTRY: usize = 2;
/// One long string may fill many rows, so strings that are longer on average are left in place.
const MAX_MEAN_BYTES: usize = 256;
/// The number of rows that are prefetched together.
const RUN: usize = 64;

/// The elements of a flat column, and a flag for each if any is null.
pub type DecodedColumn = (Flat, Buffer<u8>);

/// Whether it may pay to decode `rows` codes for this many `entries`.
pub fn is_worth_decoding(rows: usize, entries: usize) -> bool {
    rows <= FEW_ROWS || rows / MAX_ROWS_PER_ENTRY <= entries
}

impl ArrowColumn {
    /// The entries of this dictionary that `codes` number. It is `None` if they are better left as
    /// codes, and for a malformed column, which is refused when it is read that way.
    pub fn decode(&self, codes: &[i64], nulls: Nulls) -> Result<Option<DecodedColumn>> {
        if !is_worth_decoding(codes.len(), self.len()) {
            return Ok(None);
        }
        let mut flags = Buffer::<u8>::default();
        let flat = match self.layout() {
            ArrowLayout::Numbers(dtype) => {
                self.numbers_at(codes, nulls, dtype.size(), &mut flags)?
            }
            ArrowLayout::Strings(_, offsets) => {
                self.strings_at(codes, nulls, offsets.size(), &mut flags)?
            }
            ArrowLayout::Views(_) => self.strings_at(codes, nulls, VIEW_BYTES, &mut flags)?,
            ArrowLayout::FixedStrings(width) => self.strings_at(codes, nulls, width, &mut flags)?,
            _ => None,
        };
        Ok(flat.map(|flat| (Flat::Copied(flat), flags)))
    }

    fn numbers_at(
        &self,
        codes: &[i64],
        nulls: Nulls,
        size: usize,
        flags: &mut Buffer<u8>,
    ) -> Result<Option<OwnedElements>> {
        let mut numbers = Buffer::<u8>::zeroed(codes.len() * size)?;
        let mut rest = numbers.chunks_exact_mut(size);
        let is_whole = self.for_each_run(codes, nulls, size, flags, |run| {
            for (entry, number) in run.iter().zip(&mut rest) {
                if let Some((node, row)) = entry {
                    number.copy_from_slice(&node.values[row * size..][..size]);
                }
            }
            Ok(true)
        })?;
        Ok(is_whole.then_some(OwnedElements::Numbers(numbers)))
    }

    /// Each string has `width` bytes among the values of its chunk.
    fn strings_at(
        &self,
        codes: &[i64],
        nulls: Nulls,
        width: usize,
        flags: &mut Buffer<u8>,
    ) -> Result<Option<OwnedElements>> {
        let mut packed = PackedStrings::with_capacity(codes.len(), 16 * codes.len())?;
        let (layout, mut room) = (self.layout(), MAX_MEAN_BYTES * codes.len().max(RUN));
        let is_whole = self.for_each_run(codes, nulls, width, flags, |run| {
            let mut strings = [&[][..]; RUN];
            for (entry, string) in run.iter().zip(&mut strings) {
                let Some((node, row)) = *entry else { continue };
                match string_at(layout, node, row) {
                    Some(own) if own.len() <= room => *string = own,
                    _ => return Ok(false),
                }
                room -= string.len();
                prefetch(string.as_ptr());
            }
            strings[..run.len()].iter().try_for_each(|string| packed.push(string)).map(|()| true)
        })?;
        Ok(is_whole.then_some(OwnedElements::Strings(packed)))
    }

    /// Gives `visit` the chunk and the row of each entry that is not null, and flags the others.
    /// It stops, with false, at a code out of range or if `visit` gives false.
    #[inline(always)]
    fn for_each_run<'a>(
        &'a self,
        codes: &[i64],
        nulls: Nulls,
        width: usize,
        flags: &mut Buffer<u8>,
        mut visit: impl FnMut(&[Option<(&'a Node<'a>, usize)>]) -> Result<bool>,
    ) -> Result<bool> {
        let mut last = self.spans().next();
        for (first, own) in (0..).step_by(RUN).zip(codes.chunks(RUN)) {
            let mut run = [None; RUN];
            for ((position, &code), entry) in (first..).zip(own).zip(&mut run) {
                if !nulls.at(position) {
                    let code = code as usize;
                    if last.is_none_or(|(span, _)| code.wrapping_sub(span.position) >= span.len) {
                        last = self.spans_from(code).next();
                    }
                    let Some((span, node)) = last else { return Ok(false) };
                    let row = span.start + code - span.position;
                    prefetch(node.values.as_ptr().wrapping_add(row * width));
                    *entry =
                        node.validity.is_none_or(|bits| bits.is_set(row)).then_some((node, row));
                }
                if entry.is_none() {
                    flags.grow(codes.len() - flags.len())?;
                    flags[position] = 1;
                }
            }
            if !visit(&run[..own.len()])? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
