//! Building packed strings in parallel: each task first measures its part, and then writes it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::simd::vectorized;
use crate::{Buffer, Error, PackedStrings, Result, Str, Strings, cut, threads};

/// A piece up to this long is copied as one block.
pub const BLOCK: usize = 32;

/// Items whose strings can be written any number of times. Mark the methods `#[inline(always)]` to
/// have them vectorized.
pub trait StringSource: Sync {
    fn write_to(&self, items: Range<usize>, writer: &mut impl StringWriter);

    /// The bytes of the strings of `items`.
    fn measure(&self, items: Range<usize>) -> usize {
        let mut counter = ByteCounter(0);
        self.write_to(items, &mut counter);
        counter.0
    }
}

impl StringSource for &dyn Strings {
    #[inline(always)]
    fn write_to(&self, items: Range<usize>, writer: &mut impl StringWriter) {
        let mut run = [Str::default(); 64];
        for items in cut::spans(items, run.len()) {
            let run = &mut run[..items.len()];
            self.read(items.start, run);
            run.iter().for_each(|&string| writer.write_string(string));
        }
    }
}

pub trait StringWriter {
    /// Appends `piece` to the current string.
    fn write(&mut self, piece: Str);

    /// Appends the first `len` of `bytes` to the current string.
    fn write_prefix<const N: usize>(&mut self, bytes: [u8; N], len: usize);

    fn end_string(&mut self);

    #[inline(always)]
    fn write_string(&mut self, string: Str) {
        self.write(string);
        self.end_string();
    }
}

/// The strings of `len` items, which have `count` each. Too many bytes are refused at once, and
/// so are strings that turn out to have another size than was measured.
pub fn build_strings(
    len: usize,
    count: usize,
    source: &impl StringSource,
) -> Result<PackedStrings> {
    let step = threads::task_len(len, count * BLOCK);
    let mut offsets = Buffer::scratch(len.saturating_mul(count).saturating_add(1))?;
    offsets[0] = 0;
    let mut sizes = Buffer::<usize>::zeroed(len.div_ceil(step))?;
    threads::for_each(cut::spans(0..len, step).zip(sizes.iter_mut()), |(items, size)| {
        *size = vectorized(
            #[inline(always)]
            || source.measure(items),
        );
    });
    let mut bytes = Buffer::scratch(sizes.iter().copied().fold(0, usize::saturating_add))?;

    let (mut unclaimed, mut claimed) = (&mut bytes[..], 0);
    let tasks = cut::parts(len, step, &mut offsets[1..], count).zip(sizes.iter());
    let tasks = tasks.map(|((items, ends), &size)| {
        let (out, base) = (cut::front(&mut unclaimed, size), claimed);
        claimed += size;
        (items, SliceWriter { out, at: 0, base, ends: ends.iter_mut() })
    });
    let has_changed = AtomicBool::new(false);
    threads::for_each(tasks, |(items, writer)| {
        let is_full = vectorized(
            #[inline(always)]
            || {
                let mut writer = writer;
                source.write_to(items, &mut writer);
                writer.at == writer.out.len()
            },
        );
        has_changed.fetch_or(!is_full, Relaxed);
    });
    if has_changed.into_inner() {
        return Err(Error::changed_input());
    }
    Ok(PackedStrings::from_parts(offsets, bytes))
}

/// A run of strings from each of several sources. Up to 8 lie on the stack, because a large `malloc`
/// has glibc merge every small block that other libraries have freed, which can outlast the job.
pub type Runs<'a, const LEN: usize> = SmallVec<[[Str<'a>; LEN]; 8]>;

/// A writer that only counts bytes.
pub struct ByteCounter(pub usize);

impl StringWriter for ByteCounter {
    #[inline(always)]
    fn write(&mut self, piece: Str) {
        self.0 = self.0.saturating_add(piece.len());
    }

    #[inline(always)]
    fn write_prefix<const N: usize>(&mut self, _: [u8; N], len: usize) {
        self.0 = self.0.saturating_add(len);
    }

    #[inline(always)]
    fn end_string(&mut self) {}
}

/// What a block writes beyond its piece is overwritten next. What does not fit is only counted.
struct SliceWriter<'a> {
    out: &'a mut [u8],
    at: usize,
    /// Where `out` begins in the result.
    base: usize,
    ends: std::slice::IterMut<'a, u64>,
}

impl StringWriter for SliceWriter<'_> {
    #[inline(always)]
    fn write(&mut self, piece: Str) {
        match (
            piece.block::<BLOCK>(),
            self.out.get_mut(self.at..).and_then(<[u8]>::first_chunk_mut),
        ) {
            (Some(block), Some(target)) => *target = *block,
            _ => write_exactly(self.out, self.at, piece.bytes()),
        }
        self.at += piece.len();
    }

    #[inline(always)]
    fn write_prefix<const N: usize>(&mut self, bytes: [u8; N], len: usize) {
        match self.out.get_mut(self.at..).and_then(<[u8]>::first_chunk_mut) {
            Some(target) => *target = bytes,
            None => write_exactly(self.out, self.at, &bytes[..len]),
        }
        self.at += len;
    }

    #[inline(always)]
    fn end_string(&mut self) {
        *self.ends.next().expect("each item has its number of strings") =
            (self.base + self.at) as u64;
    }
}

/// Not inlined, or the compiler merges both copies into one call with a varying length.
#[inline(never)]
fn write_exactly(out: &mut [u8], at: usize, bytes: &[u8]) {
    if let Some(target) = out.get_mut(at..at + bytes.len()) {
        target.copy_from_slice(bytes);
    }
}
