//! From a column of lists, codes or structs to the level inside it.

use std::ops::Range;

use ndtable_tensors::ops::integers::widen;
use ndtable_tensors::{Buffer, DType, Nulls, Out, Result, bail};

use super::column::{ArrowColumn, Span};
use super::decode::{DecodedColumn, is_worth_decoding};
use super::ffi::Node;
use super::malformed;
use super::types::ArrowLayout;

/// The lengths of the lists of a column.
pub enum Lengths {
    Fixed(usize),
    Each(Buffer<i64>),
}

impl ArrowColumn {
    /// The dictionaries end to end. `codes` gets the entry of each row, or -1 if it has none.
    pub fn dictionary(&self, codes: &mut [impl Out<i64>]) -> Result<Self> {
        let ArrowLayout::Dictionary(dtype) = self.layout() else {
            bail!(DType, "The Arrow column has no dictionary")
        };
        let (mut entries, mut last_chunk) = (self.empty(1), None);
        for (span, node) in self.spans() {
            let size = entries.node(span.chunk).len;
            let last = last_chunk.replace(span.chunk);
            if !last.is_some_and(|last| entries.is_shared(last, span.chunk)) {
                entries.push(span.chunk, 0..size)?;
            }
            let first = (entries.len() - size) as i64;
            let own = span.part(node.values, dtype.size(), 0);
            widen(own, dtype, &mut codes[span.position..], |code| {
                if (code as usize) < size { first + code } else { -1 }
            });
        }
        Ok(entries)
    }

    /// The rows of a dictionary column. See [`Self::decode`].
    pub fn decoded(&self) -> Result<Option<DecodedColumn>> {
        let entries = self.empty(1);
        let most = self.spans().map(|(span, _)| entries.node(span.chunk).len);
        if !is_worth_decoding(self.len(), most.fold(0, usize::saturating_add)) {
            return Ok(None);
        }
        let mut codes = Buffer::<i64>::scratch(self.len())?;
        self.dictionary(&mut codes)?.decode(&codes, Nulls(&self.nulls()?))
    }

    /// The items of all the lists end to end, and the lengths of the lists.
    pub fn lists(&self) -> Result<(Self, Lengths)> {
        match self.layout() {
            ArrowLayout::FixedList(len) => Ok((self.fixed_items(len)?, Lengths::Fixed(len))),
            ArrowLayout::List(dtype) => {
                let mut lengths = Buffer::zeroed(self.len())?;
                let items = self.items(|span, node| {
                    let offsets = span.part(node.values, dtype.size(), 1);
                    note_lengths(offsets, dtype, &mut lengths[span.position..][..span.len])
                });
                Ok((items?, Lengths::Each(lengths)))
            }
            _ => bail!(DType, "The Arrow column has no lists"),
        }
    }

    /// The one field of a column of structs. Its rows may hide behind null structs.
    pub fn field(&self) -> Result<Self> {
        let ArrowLayout::Field(_) = self.layout() else {
            bail!(DType, "The Arrow column has no field")
        };
        self.fixed_items(1)
    }

    fn fixed_items(&self, len: usize) -> Result<Self> {
        self.items(|span, node| {
            let item = |row: usize| (node.first_list + row).saturating_mul(len);
            Ok(item(span.start)..item(span.rows().end))
        })
    }

    fn items(&self, mut covered: impl FnMut(&Span, &Node) -> Result<Range<usize>>) -> Result<Self> {
        let mut items = self.empty(1);
        for (span, node) in self.spans() {
            let covered = covered(span, node)?;
            if covered.end > items.node(span.chunk).len {
                return Err(malformed("its lists have too few items"));
            }
            items.push(span.chunk, covered)?;
        }
        items.within_limit()
    }
}

/// Fills in the length of each list, and returns the items that they cover.
fn note_lengths(offsets: &[u8], dtype: DType, lengths: &mut [i64]) -> Result<Range<usize>> {
    let mut first = [0];
    widen(offsets, dtype, &mut first, |offset| offset);
    let (mut end, mut is_rising) = (first[0], first[0] >= 0);
    widen(&offsets[dtype.size()..], dtype, lengths, |offset| {
        is_rising &= end <= offset;
        offset.wrapping_sub(std::mem::replace(&mut end, offset))
    });
    is_rising
        .then_some(first[0] as usize..end as usize)
        .ok_or_else(|| malformed("its offsets are out of order"))
}
