//! Arrow strings of any form and any number of chunks, read in place.

use std::hint::select_unpredictable;
use std::ops::Range;

use ndtable_tensors::{DType, FixedStrings, OffsetStrings, Result, Str, Strings, cut, threads};
use smallvec::{SmallVec, smallvec};

use super::column::{ArrowColumn, Span};
use super::ffi::{Node, ViewBuffers};
use super::malformed;
use super::types::{ArrowLayout, VIEW_BYTES};

const MAX_INLINE_BYTES: usize = 12;

enum Form<'a> {
    Narrow(OffsetStrings<'a, 4>),
    Wide(OffsetStrings<'a, 8>),
    Fixed(FixedStrings<'a>),
    Views(Views<'a>),
}

impl<'a> Form<'a> {
    #[inline]
    fn of(layout: ArrowLayout, span: &Span, node: &Node<'a>) -> Self {
        let part = |width, extra| span.part(node.values, width, extra);
        match layout {
            ArrowLayout::Strings(_, DType::Int32) => {
                Self::Narrow(OffsetStrings::new(part(4, 1), node.strings))
            }
            ArrowLayout::Strings(..) => Self::Wide(OffsetStrings::new(part(8, 1), node.strings)),
            ArrowLayout::FixedStrings(width) => {
                Self::Fixed(FixedStrings { bytes: part(width, 0), width, len: span.len })
            }
            _ => Self::Views(Views { views: part(VIEW_BYTES, 0), buffers: node.view_buffers }),
        }
    }

    #[inline(always)]
    fn fill(&self, start: usize, run: &mut [Str<'a>]) {
        match self {
            Self::Narrow(strings) => strings.fill(start, run),
            Self::Wide(strings) => strings.fill(start, run),
            Self::Fixed(strings) => strings.fill(start, run),
            Self::Views(views) => {
                run.iter_mut().zip(start..).for_each(|(string, at)| *string = views.get(at).0)
            }
        }
    }
}

struct Views<'a> {
    views: &'a [u8],
    buffers: ViewBuffers<'a>,
}

impl<'a> Views<'a> {
    /// The string at `position`, and the length that its view claims.
    #[inline]
    fn get(&self, position: usize) -> (Str<'a>, usize) {
        let view: [u32; 4] =
            bytemuck::pod_read_unaligned(&self.views[position * VIEW_BYTES..][..VIEW_BYTES]);
        let [len, _prefix, buffer, start] = view.map(|field| field as usize);
        let is_inline = len <= MAX_INLINE_BYTES;
        let buffer = self.buffers.get(select_unpredictable(is_inline, 0, buffer));
        let (bytes, start) = select_unpredictable(
            is_inline,
            (self.views, position * VIEW_BYTES + 4),
            (buffer, start),
        );
        (Str::within(bytes, start, len), len)
    }
}

/// The string in one `row` of a chunk, unless it lies outside its buffer.
#[inline(always)]
pub(super) fn string_at<'a>(layout: ArrowLayout, node: &Node<'a>, row: usize) -> Option<&'a [u8]> {
    match layout {
        ArrowLayout::Strings(_, offsets) => {
            let offset = |row: usize| offsets.widen(&node.values[row * offsets.size()..]) as usize;
            node.strings.get(offset(row)..offset(row + 1))
        }
        ArrowLayout::FixedStrings(width) => Some(&node.values[row * width..][..width]),
        _ => {
            let (string, claimed) =
                Views { views: node.values, buffers: node.view_buffers }.get(row);
            (string.len() == claimed).then(|| string.bytes())
        }
    }
}

impl ArrowColumn {
    /// The bytes of all the strings, each of which is checked to lie within its buffer.
    pub(super) fn checked_byte_len(&self) -> Result<usize> {
        // So little is done for a string that it takes many to pay for a thread.
        let tasks = cut::spans(0..self.len(), 16 * threads::task_len(self.len() / 16, 1));
        let mut sizes: SmallVec<[_; 1]> = smallvec![None; tasks.len()];
        threads::for_each(tasks.zip(&mut sizes), |(rows, size)| *size = self.byte_len_of(rows));
        let total =
            sizes.iter().try_fold(0usize, |total, size| Some(total.saturating_add((*size)?)));
        total.ok_or_else(|| malformed("a string lies outside its buffer"))
    }

    fn byte_len_of(&self, rows: Range<usize>) -> Option<usize> {
        let of_span = |span: &Span, node: &Node| match Form::of(self.layout(), span, node) {
            Form::Narrow(strings) => strings.has_valid_offsets().then(|| strings.byte_len()),
            Form::Wide(strings) => strings.has_valid_offsets().then(|| strings.byte_len()),
            Form::Fixed(strings) => Some(strings.byte_len()),
            Form::Views(views) => (0..span.len).try_fold(0usize, |total, position| {
                let (string, claimed) = views.get(position);
                let is_null =
                    || node.validity.is_some_and(|bits| !bits.is_set(span.start + position));
                (string.len() == claimed || is_null()).then(|| total.saturating_add(string.len()))
            }),
        };
        let mut spans =
            self.spans_from(rows.start).take_while(|(span, _)| span.position < rows.end);
        spans.try_fold(0usize, |total, (span, node)| {
            Some(total.saturating_add(of_span(&span.within(&rows), node)?))
        })
    }
}

pub struct ArrowStrings {
    pub(super) column: ArrowColumn,
    /// From [`ArrowColumn::checked_byte_len`].
    pub(super) byte_len: usize,
}

impl Strings for ArrowStrings {
    fn len(&self) -> usize {
        self.column.len()
    }

    fn byte_len(&self) -> usize {
        self.byte_len
    }

    fn read<'a>(&'a self, position: usize, mut run: &mut [Str<'a>]) {
        let layout = self.column.layout();
        for (span, node) in self.column.spans_from(position) {
            let start = position.saturating_sub(span.position);
            let len = run.len().min(span.len - start);
            Form::of(layout, span, node).fill(start, cut::front(&mut run, len));
            if run.is_empty() {
                break;
            }
        }
    }

    fn pick<'a>(&'a self, mut positions: &[usize], mut run: &mut [Str<'a>]) {
        while let Some(&first) = positions.first() {
            let (span, node) = self.column.spans_from(first).next().expect("the string exists");
            let form = Form::of(self.column.layout(), span, node);
            let within = positions.iter().map(|position| position.wrapping_sub(span.position));
            let len = within.take_while(|&at| at < span.len).fold(0, |len, at| {
                form.fill(at, cut::front(&mut run, 1));
                len + 1
            });
            positions = &positions[len..];
        }
    }

    fn is_known_utf8(&self) -> bool {
        self.column.spans().all(|(span, node)| match Form::of(self.column.layout(), span, node) {
            Form::Narrow(strings) => strings.is_known_utf8(),
            Form::Wide(strings) => strings.is_known_utf8(),
            Form::Fixed(_) | Form::Views(_) => false,
        })
    }
}
