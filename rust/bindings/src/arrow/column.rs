//! Rows of one level of a column. Its items, its entries or a choice of its rows are just other
//! spans of the same chunks, so no step costs more than the rows that it is about.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::bit_chunk_iterator::BitChunks;
use bytemuck::{Pod, Zeroable};
use ndtable_tensors::{Buffer, DType, Error, Result, bail};

use super::ffi::{Bits, Chunks, Node};
use super::types::{ArrowLayout, TypeLevel};
use crate::data::limits::{MAX_ELEMENTS, too_many};

/// Rows that lie together in one chunk.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Span {
    pub chunk: usize,
    pub start: usize,
    pub len: usize,
    /// Where the first of them is in the column.
    pub position: usize,
}

impl Span {
    pub fn rows(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// Those of these rows that lie at `positions` of the column. There must be some.
    pub fn within(&self, positions: &Range<usize>) -> Self {
        let position = self.position.max(positions.start);
        let len = (self.position + self.len).min(positions.end) - position;
        Self { start: self.start + position - self.position, len, position, ..*self }
    }

    /// The part of `values` that these rows have, at `width` bytes each, and `extra` more.
    #[inline]
    pub fn part<'a>(&self, values: &'a [u8], width: usize, extra: usize) -> &'a [u8] {
        &values[self.start * width..][..(self.len + extra) * width]
    }
}

pub struct ArrowColumn {
    chunks: Arc<Chunks>,
    depth: usize,
    /// None of them is empty.
    spans: Buffer<Span>,
}

impl ArrowColumn {
    pub(super) fn of(chunks: Chunks) -> Result<Self> {
        let mut column = Self { chunks: Arc::new(chunks), depth: 0, spans: Buffer::default() };
        for chunk in 0..column.chunks.len() {
            column.push(chunk, 0..column.chunks.node(chunk, 0).len)?;
        }
        column.within_limit()
    }

    pub fn len(&self) -> usize {
        self.spans.last().map_or(0, |last| last.position + last.len)
    }

    /// "null", "dictionary", "list", "field", "int128", "uint128", or the name of a dtype.
    pub fn kind(&self) -> &'static str {
        match self.layout() {
            ArrowLayout::Null => "null",
            ArrowLayout::Dictionary(_) => "dictionary",
            ArrowLayout::Field(_) => "field",
            ArrowLayout::Wide { is_signed: true } => "int128",
            ArrowLayout::Wide { is_signed: false } => "uint128",
            other => other.dtype().map_or("list", DType::name),
        }
    }

    /// A flag for each row, or none at all if no row is null.
    pub fn nulls(&self) -> Result<Buffer<u8>> {
        if self.spans().all(|(_, node)| node.validity.is_none()) {
            return Ok(Buffer::default());
        }
        self.flags(false, |node| node.validity)
    }

    /// The rows at `positions`, in that order.
    pub fn take(&self, positions: &[usize]) -> Result<Self> {
        let mut taken = self.empty(0);
        for &position in positions {
            if position >= self.len() {
                bail!(InvalidArgument, "A row lies outside the column");
            }
            let span = self.spans[self.span_number(position)];
            let row = span.start + position - span.position;
            taken.push(span.chunk, row..row + 1)?;
        }
        Ok(taken)
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { spans: Buffer::copy_of(&self.spans)?, ..self.empty(0) })
    }

    /// A column with no rows yet, of the level that lies `deeper` than this one.
    pub(super) fn empty(&self, deeper: usize) -> Self {
        Self { chunks: self.chunks.clone(), depth: self.depth + deeper, spans: Buffer::default() }
    }

    /// Appends `rows`, which `chunk` must have.
    pub(super) fn push(&mut self, chunk: usize, rows: Range<usize>) -> Result<()> {
        let (position, len) = (self.len(), rows.len());
        if isize::try_from(position + len).is_err() {
            return Err(too_long(position + len));
        }
        match self.spans.last_mut() {
            Some(last) if last.chunk == chunk && last.rows().end == rows.start => last.len += len,
            _ if len == 0 => {}
            _ => self.spans.push(Span { chunk, start: rows.start, len, position })?,
        }
        Ok(())
    }

    /// Numbers are exempt: they lie in memory, or are refused when they are copied.
    pub(super) fn within_limit(self) -> Result<Self> {
        let is_exempt = matches!(self.layout(), ArrowLayout::Numbers(_) | ArrowLayout::Days);
        if self.len() > MAX_ELEMENTS && !is_exempt { Err(too_long(self.len())) } else { Ok(self) }
    }

    #[inline]
    pub(super) fn layout(&self) -> ArrowLayout {
        self.level().layout
    }

    #[inline]
    pub(super) fn level(&self) -> &TypeLevel {
        &self.chunks.column_type().levels()[self.depth]
    }

    #[inline]
    pub(super) fn node(&self, chunk: usize) -> &Node<'_> {
        self.chunks.node(chunk, self.depth)
    }

    /// Whether two chunks have the same rows at this level, in the same memory.
    pub(super) fn is_shared(&self, first: usize, second: usize) -> bool {
        self.chunks.are_in_same_memory(first, second, self.depth)
    }

    pub(super) fn spans(&self) -> impl ExactSizeIterator<Item = (&Span, &Node<'_>)> {
        self.spans_from(0)
    }

    /// The span that holds `position`, and those after it.
    #[inline]
    pub(super) fn spans_from(
        &self,
        position: usize,
    ) -> impl ExactSizeIterator<Item = (&Span, &Node<'_>)> {
        self.spans[self.span_number(position)..].iter().map(|span| (span, self.node(span.chunk)))
    }

    #[inline]
    fn span_number(&self, position: usize) -> usize {
        self.spans.partition_point(|span| span.position + span.len <= position)
    }

    /// A flag for each row, which is set where the row has a bit and that is `wanted`.
    pub(super) fn flags<'a>(
        &'a self,
        wanted: bool,
        bits_of: impl Fn(&Node<'a>) -> Option<Bits<'a>>,
    ) -> Result<Buffer<u8>> {
        let mut flags = Buffer::<u8>::zeroed(self.len())?;
        for (span, node) in self.spans() {
            let Some(Bits { bytes, offset }) = bits_of(node) else { continue };
            let words = BitChunks::new(bytes, offset + span.start, span.len);
            let parts = flags[span.position..][..span.len].chunks_mut(64);
            for (part, word) in parts.zip(words.iter_padded()) {
                let mut found = if wanted { word } else { !word & u64::MAX >> (64 - part.len()) };
                while found != 0 {
                    part[found.trailing_zeros() as usize] = 1;
                    found &= found - 1;
                }
            }
        }
        Ok(flags)
    }
}

fn too_long(rows: usize) -> Error {
    too_many(&format!("An Arrow column of {rows} rows"))
}
