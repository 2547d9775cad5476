//! Sequences of byte strings, in whatever form they arrive.

use std::ops::Range;

use bytemuck::Pod;

use crate::data::string_builder::build_strings;
use crate::{Buffer, Result, bail};

/// A string, and the bytes that happen to follow it in memory.
///
/// Those let a short string be copied as one block of fixed size, with no branch on its length.
#[derive(Clone, Copy, Default)]
pub struct Str<'a> {
    onward: &'a [u8],
    len: usize,
}

impl<'a> Str<'a> {
    /// The `len` bytes at `start` in `buffer`, cut short where the buffer ends.
    #[inline]
    pub fn within(buffer: &'a [u8], start: usize, len: usize) -> Self {
        let onward = buffer.get(start..).unwrap_or_default();
        Self { onward, len: len.min(onward.len()) }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        &self.onward[..self.len]
    }

    /// `N` bytes that begin with the whole string, if that many can be read.
    #[inline]
    pub fn block<const N: usize>(self) -> Option<&'a [u8; N]> {
        self.onward.first_chunk().filter(|_| self.len <= N)
    }

    /// Takes off the first `len` bytes, or as many as there are.
    #[inline]
    pub fn split_off_front(&mut self, len: usize) -> Self {
        let front = Self { onward: self.onward, len: len.min(self.len) };
        *self = Self { onward: &self.onward[front.len..], len: self.len - front.len };
        front
    }

    pub fn is_utf8(self) -> bool {
        self.bytes().is_ascii() || str::from_utf8(self.bytes()).is_ok()
    }
}

impl<'a> From<&'a [u8]> for Str<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { onward: bytes, len: bytes.len() }
    }
}

/// A sequence of strings. It is read a run at a time, so that no kernel depends on its form.
pub trait Strings: Sync {
    fn len(&self) -> usize;

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes of all the strings together.
    fn byte_len(&self) -> usize;

    /// Fills `run` with the strings from `start` on, which must exist.
    fn read<'a>(&'a self, start: usize, run: &mut [Str<'a>]);

    /// Fills `run` with the strings at `positions`, which must exist.
    fn pick<'a>(&'a self, positions: &[usize], run: &mut [Str<'a>]) {
        run.chunks_exact_mut(1)
            .zip(positions)
            .for_each(|(one, &position)| self.read(position, one));
    }

    /// True only if every string is UTF-8. Forms with offsets always know.
    fn is_known_utf8(&self) -> bool {
        false
    }

    /// Whether they may lie in the caller's memory, where another thread could write.
    fn can_change(&self) -> bool {
        true
    }
}

impl<'s> dyn Strings + 's {
    pub fn get(&self, position: usize) -> Str<'_> {
        let mut run = [Str::default()];
        self.read(position, &mut run);
        run[0]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Str<'_>> {
        self.range(0..self.len())
    }

    #[inline]
    pub fn range(&self, range: Range<usize>) -> impl ExactSizeIterator<Item = Str<'_>> {
        const RUN: usize = 32;
        let mut run = [Str::default(); RUN];
        (0..range.len()).map(move |step| {
            if step % RUN == 0 {
                self.read(range.start + step, &mut run[..RUN.min(range.len() - step)]);
            }
            run[step % RUN]
        })
    }
}

/// Strings that lie end to end, with one more offset than there are strings.
#[derive(Clone, Copy)]
pub struct OffsetStrings<'a, const OFFSET_BYTES: usize> {
    offsets: &'a [[u8; OFFSET_BYTES]],
    bytes: &'a [u8],
}

impl<'a, const N: usize> OffsetStrings<'a, N> {
    /// Wrong offsets give wrong strings, never a read out of bounds: see [`Self::has_valid_offsets`].
    #[inline]
    pub fn new<O: Pod>(offsets: &'a [O], bytes: &'a [u8]) -> Self {
        Self { offsets: bytemuck::cast_slice(offsets).as_chunks().0, bytes }
    }

    /// Whether the offsets never fall and stay within the bytes.
    pub fn has_valid_offsets(&self) -> bool {
        let pairs = self.offsets.iter().zip(self.offsets.iter().skip(1));
        let rising =
            pairs.fold(true, |rising, (a, b)| rising & (Self::decode(a) <= Self::decode(b)));
        rising && self.span().end <= self.bytes.len()
    }

    /// As [`Strings::read`], for as long as the bytes are borrowed.
    #[inline]
    pub fn fill(self, start: usize, run: &mut [Str<'a>]) {
        for (string, ends) in run.iter_mut().zip(self.offsets[start..].windows(2)) {
            let (from, to) = (Self::decode(&ends[0]), Self::decode(&ends[1]));
            *string = Str::within(self.bytes, from, to.wrapping_sub(from));
        }
    }

    fn span(&self) -> Range<usize> {
        self.offsets.first().map_or(0, Self::decode)..self.offsets.last().map_or(0, Self::decode)
    }

    #[inline]
    fn decode(offset: &[u8; N]) -> usize {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(offset);
        usize::from_le_bytes(wide)
    }
}

impl<const N: usize> Strings for OffsetStrings<'_, N> {
    fn len(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    fn byte_len(&self) -> usize {
        self.span().len()
    }

    fn read<'a>(&'a self, start: usize, run: &mut [Str<'a>]) {
        self.fill(start, run);
    }

    fn is_known_utf8(&self) -> bool {
        let span = self.span();
        let Some(bytes) = self.bytes.get(span.clone()) else { return false };
        let is_cut_well = |text: &str| {
            self.offsets
                .iter()
                .all(|offset| text.is_char_boundary(Self::decode(offset).wrapping_sub(span.start)))
        };
        bytes.is_ascii() || str::from_utf8(bytes).is_ok_and(is_cut_well)
    }
}

/// Strings of one length that lie end to end.
#[derive(Clone, Copy)]
pub struct FixedStrings<'a> {
    pub bytes: &'a [u8],
    pub width: usize,
    pub len: usize,
}

impl<'a> FixedStrings<'a> {
    /// As [`Strings::read`], for as long as the bytes are borrowed.
    pub fn fill(self, start: usize, run: &mut [Str<'a>]) {
        for (string, position) in run.iter_mut().zip(start..) {
            *string = Str::within(self.bytes, position * self.width, self.width);
        }
    }
}

impl Strings for FixedStrings<'_> {
    fn len(&self) -> usize {
        self.len
    }

    fn byte_len(&self) -> usize {
        self.len * self.width
    }

    fn read<'a>(&'a self, start: usize, run: &mut [Str<'a>]) {
        self.fill(start, run);
    }
}

impl Strings for Vec<&[u8]> {
    fn len(&self) -> usize {
        self[..].len()
    }

    fn byte_len(&self) -> usize {
        self.iter().map(|bytes| bytes.len()).sum()
    }

    fn read<'a>(&'a self, start: usize, run: &mut [Str<'a>]) {
        run.iter_mut().zip(&self[start..]).for_each(|(string, &bytes)| *string = bytes.into());
    }
}

/// Owned strings, laid out as Arrow's `large_binary`.
pub struct PackedStrings {
    offsets: Buffer<u64>,
    bytes: Buffer<u8>,
    /// How many of the strings, from the first, are known to be UTF-8.
    known_text: usize,
}

impl PackedStrings {
    pub fn with_capacity(count: usize, byte_len: usize) -> Result<Self> {
        let mut offsets = Buffer::with_capacity(count.saturating_add(1))?;
        offsets.push(0)?;
        Ok(Self::from_parts(offsets, Buffer::with_capacity(byte_len)?))
    }

    /// Packs the `count` that `strings` yields. It sizes first, so too much is refused at once.
    pub fn collect<'a, I>(count: usize, strings: impl Fn() -> I) -> Result<Self>
    where
        I: Iterator<Item = &'a [u8]>,
    {
        let mut packed = Self::with_capacity(count, 0)?;
        packed.bytes.reserve_total(strings().map(<[u8]>::len).fold(0, usize::saturating_add))?;
        strings().try_for_each(|string| packed.push(string))?;
        Ok(packed)
    }

    pub fn copy_of(strings: &dyn Strings) -> Result<Self> {
        build_strings(strings.len(), 1, &strings)
    }

    /// The items numbered by `rows`, of `count` strings each.
    pub fn take(
        strings: &dyn Strings,
        count: usize,
        rows: impl ExactSizeIterator<Item = usize> + Clone,
    ) -> Result<Self> {
        let positions = || rows.clone().flat_map(|row| row * count..(row + 1) * count);
        let picked = || positions().map(|position| strings.get(position).bytes());
        Self::collect(rows.len().saturating_mul(count), picked)
    }

    /// `offsets` must rise from 0 to the length of `bytes`.
    pub(crate) fn from_parts(offsets: Buffer<u64>, bytes: Buffer<u8>) -> Self {
        Self { offsets, bytes, known_text: 0 }
    }

    /// Records that the strings so far were checked to be UTF-8, so that nobody checks them again.
    pub fn mark_utf8(&mut self) {
        self.known_text = self.len();
    }

    /// Refuses text from a table unless it is UTF-8, which that of a mapped file may not be.
    pub fn check_stored_text(&mut self) -> Result<()> {
        if !self.is_known_utf8() {
            bail!(DataLoss, "The table file is damaged: its text is not valid UTF-8");
        }
        self.mark_utf8();
        Ok(())
    }

    pub fn reserve(&mut self, count: usize, byte_len: usize) -> Result<()> {
        self.offsets.reserve(count)?;
        self.bytes.reserve(byte_len)
    }

    #[inline]
    pub fn push(&mut self, string: &[u8]) -> Result<()> {
        self.write(string)?;
        self.finish_string()
    }

    /// Adds `piece` to a string that [`Self::finish_string`] will end.
    #[inline]
    pub fn write(&mut self, piece: &[u8]) -> Result<()> {
        self.bytes.extend(piece)
    }

    /// As [`Self::write`], for a piece that the caller fills in.
    #[inline]
    pub fn write_zeros(&mut self, len: usize) -> Result<&mut [u8]> {
        self.bytes.grow(len)
    }

    #[inline]
    pub fn finish_string(&mut self) -> Result<()> {
        self.offsets.push(self.bytes.len() as u64)
    }

    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn view(&self) -> OffsetStrings<'_, 8> {
        OffsetStrings::new(&self.offsets, &self.bytes)
    }
}

impl Strings for PackedStrings {
    fn len(&self) -> usize {
        self.view().len()
    }

    fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    fn read<'a>(&'a self, start: usize, run: &mut [Str<'a>]) {
        self.view().fill(start, run);
    }

    fn is_known_utf8(&self) -> bool {
        self.known_text == self.len() || self.view().is_known_utf8()
    }

    fn can_change(&self) -> bool {
        false
    }
}
