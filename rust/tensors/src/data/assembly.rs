//! Making packed strings on all threads: each task first measures its part, and then writes it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::simd::vectorized;
use crate::{Buffer, Error, PackedStrings, Result, Str, Strings, cut, threads};

/// A piece up to this long is copied as one block.
pub const BLOCK: usize = 32;

/// Items whose strings can be spelt out any number of times. Methods that are always inlined get
/// the best instructions of the CPU.
pub trait Spelling: Sync {
    fn spell(&self, items: Range<usize>, pen: &mut impl Pen);

    /// The bytes of the strings of `items`.
    fn measure(&self, items: Range<usize>) -> usize {
        let mut tally = Tally(0);
        self.spell(items, &mut tally);
        tally.0
    }
}

impl Spelling for &dyn Strings {
    #[inline(always)]
    fn spell(&self, items: Range<usize>, pen: &mut impl Pen) {
        let mut run = [Str::default(); 64];
        for items in cut::spans(items, run.len()) {
            let run = &mut run[..items.len()];
            self.read(items.start, run);
            run.iter().for_each(|&string| pen.write_string(string));
        }
    }
}

pub trait Pen {
    /// Adds `piece` to the string in hand.
    fn write(&mut self, piece: Str);

    /// Adds the first `len` of `bytes` to the string in hand.
    fn write_some<const N: usize>(&mut self, bytes: [u8; N], len: usize);

    fn end_string(&mut self);

    #[inline(always)]
    fn write_string(&mut self, string: Str) {
        self.write(string);
        self.end_string();
    }
}

/// The strings of `len` items, which have `count` each. Too many bytes are refused at once, and
/// so are strings that turn out to have another size than was measured.
pub fn assemble(len: usize, count: usize, spelling: &impl Spelling) -> Result<PackedStrings> {
    let step = threads::task_len(len, count * BLOCK);
    let mut offsets = Buffer::scratch(len.saturating_mul(count).saturating_add(1))?;
    offsets[0] = 0;
    let mut sizes = Buffer::<usize>::zeroed(len.div_ceil(step))?;
    threads::for_each(cut::spans(0..len, step).zip(sizes.iter_mut()), |(items, size)| {
        *size = vectorized(
            #[inline(always)]
            || spelling.measure(items),
        );
    });
    let mut bytes = Buffer::scratch(sizes.iter().copied().fold(0, usize::saturating_add))?;

    let (mut unclaimed, mut claimed) = (&mut bytes[..], 0);
    let tasks = cut::parts(len, step, &mut offsets[1..], count).zip(sizes.iter());
    let tasks = tasks.map(|((items, ends), &size)| {
        let (out, base) = (cut::front(&mut unclaimed, size), claimed);
        claimed += size;
        (items, Writer { out, at: 0, base, ends: ends.iter_mut() })
    });
    let has_changed = AtomicBool::new(false);
    threads::for_each(tasks, |(items, writer)| {
        let is_full = vectorized(
            #[inline(always)]
            || {
                let mut writer = writer;
                spelling.spell(items, &mut writer);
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

/// A pen that only counts bytes.
pub struct Tally(pub usize);

impl Pen for Tally {
    #[inline(always)]
    fn write(&mut self, piece: Str) {
        self.0 = self.0.saturating_add(piece.len());
    }

    #[inline(always)]
    fn write_some<const N: usize>(&mut self, _: [u8; N], len: usize) {
        self.0 = self.0.saturating_add(len);
    }

    #[inline(always)]
    fn end_string(&mut self) {}
}

/// What a block writes beyond its piece is overwritten next. What does not fit is only counted.
struct Writer<'a> {
    out: &'a mut [u8],
    at: usize,
    /// Where `out` begins in the result.
    base: usize,
    ends: std::slice::IterMut<'a, u64>,
}

impl Pen for Writer<'_> {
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
    fn write_some<const N: usize>(&mut self, bytes: [u8; N], len: usize) {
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
