//! Arrow strings of any form and any number of chunks, read in place.

use std::hint::select_unpredictable;

use arrow_data::ArrayData;
use arrow_schema::DataType;
use ndtable_tensors::{FixedStrings, OffsetStrings, Result, Str, Strings, cut};

use super::ffi::malformed;

const VIEW_BYTES: usize = 16;
const MAX_INLINE_BYTES: usize = 12;

enum Form<'a> {
    Narrow(OffsetStrings<'a, 4>),
    Wide(OffsetStrings<'a, 8>),
    Fixed(FixedStrings<'a>),
    Views(Views<'a>),
}

impl<'a> Form<'a> {
    fn of(chunk: &'a ArrayData) -> Self {
        let (buffers, len) = (chunk.buffers(), chunk.len());
        let part =
            |width: usize, count: usize| &buffers[0][chunk.offset() * width..][..count * width];
        match *chunk.data_type() {
            DataType::Utf8 | DataType::Binary => {
                Self::Narrow(OffsetStrings::new(part(4, len + 1), &buffers[1]))
            }
            DataType::LargeUtf8 | DataType::LargeBinary => {
                Self::Wide(OffsetStrings::new(part(8, len + 1), &buffers[1]))
            }
            DataType::FixedSizeBinary(width) => Self::Fixed(FixedStrings {
                bytes: part(width as usize, len),
                width: width as usize,
                len,
            }),
            _ => Self::Views(Views { views: part(VIEW_BYTES, len), buffers: &buffers[1..] }),
        }
    }
}

struct Views<'a> {
    views: &'a [u8],
    buffers: &'a [arrow_buffer::Buffer],
}

impl<'a> Views<'a> {
    /// The string at `position`, and the length that its view claims.
    #[inline]
    fn get(&self, position: usize) -> (Str<'a>, usize) {
        let view: [u32; 4] =
            bytemuck::pod_read_unaligned(&self.views[position * VIEW_BYTES..][..VIEW_BYTES]);
        let [len, _prefix, buffer, start] = view.map(|field| field as usize);
        let is_inline = len <= MAX_INLINE_BYTES;
        let buffer = self
            .buffers
            .get(select_unpredictable(is_inline, 0, buffer))
            .map_or(&[][..], |buffer| buffer);
        let (bytes, start) = select_unpredictable(
            is_inline,
            (self.views, position * VIEW_BYTES + 4),
            (buffer, start),
        );
        (Str::within(bytes, start, len), len)
    }
}

pub struct ArrowStrings {
    chunks: Vec<ArrayData>,
    /// The position after each chunk.
    ends: Vec<usize>,
    byte_len: usize,
}

impl ArrowStrings {
    /// `chunks` must not be empty ones. Their offsets are checked here.
    pub fn new(chunks: Vec<ArrayData>) -> Result<Self> {
        let (mut ends, mut byte_len) = (Vec::new(), 0);
        for chunk in &chunks {
            byte_len += checked_byte_len(chunk)
                .ok_or_else(|| malformed("a string lies outside its buffer"))?;
            ends.push(ends.last().unwrap_or(&0) + chunk.len());
        }
        Ok(Self { chunks, ends, byte_len })
    }
}

fn checked_byte_len(chunk: &ArrayData) -> Option<usize> {
    match Form::of(chunk) {
        Form::Narrow(strings) => strings.is_sound().then(|| strings.byte_len()),
        Form::Wide(strings) => strings.is_sound().then(|| strings.byte_len()),
        Form::Fixed(strings) => Some(strings.byte_len()),
        Form::Views(views) => (0..chunk.len()).try_fold(0, |total, position| {
            let (string, claimed) = views.get(position);
            (string.len() == claimed || chunk.is_null(position)).then(|| total + string.len())
        }),
    }
}

impl Strings for ArrowStrings {
    fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn byte_len(&self) -> usize {
        self.byte_len
    }

    fn read<'a>(&'a self, mut position: usize, mut run: &mut [Str<'a>]) {
        let mut number = self.ends.partition_point(|&end| end <= position);
        while !run.is_empty() {
            let (chunk, end) = (&self.chunks[number], self.ends[number]);
            let len = run.len().min(end - position);
            let (start, part) = (position + chunk.len() - end, cut::front(&mut run, len));
            match Form::of(chunk) {
                Form::Narrow(strings) => strings.fill(start, part),
                Form::Wide(strings) => strings.fill(start, part),
                Form::Fixed(strings) => strings.fill(start, part),
                Form::Views(views) => {
                    part.iter_mut().zip(start..).for_each(|(string, at)| *string = views.get(at).0)
                }
            }
            (number, position) = (number + 1, end);
        }
    }

    fn is_surely_text(&self) -> bool {
        self.chunks.iter().all(|chunk| match Form::of(chunk) {
            Form::Narrow(strings) => strings.is_surely_text(),
            Form::Wide(strings) => strings.is_surely_text(),
            Form::Fixed(_) | Form::Views(_) => false,
        })
    }
}
