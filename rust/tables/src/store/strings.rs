//! Strings in rows of fixed width. A short one lies in its cell, and a long one in a spill area.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::{Buffer, Result, Str, prefetch};

use super::append::reserve_in_steps;

/// Either a zero-padded string with its length in the last byte, or `[start, length, SPILLED]`.
/// All zeros is the empty string.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct StringCell(pub [u64; 3]);

impl StringCell {
    pub const WIDTH: usize = size_of::<Self>();
    const INLINE: usize = Self::WIDTH - 1;
    const SPILLED: u64 = 0xff << 56;

    pub fn spills(len: usize) -> bool {
        len > Self::INLINE
    }

    /// The cell of `string`, which lies at `start` of the spill area if it is long.
    #[inline]
    pub fn new(string: Str, start: usize) -> Self {
        // `MASK[WIDTH - n..]` begins with n set bytes.
        const MASK: [[u8; StringCell::WIDTH]; 2] =
            [[0xff; StringCell::WIDTH], [0; StringCell::WIDTH]];
        let len = string.len();
        if Self::spills(len) {
            return Self([start as u64, len as u64, Self::SPILLED]);
        }
        let Self([a, b, c]) = match string.block::<{ Self::WIDTH }>() {
            Some(block) => Self::read(block),
            None => Self::padded(string.bytes()),
        };
        let Self(mask) = Self::read(&MASK.as_flattened()[Self::WIDTH - len..]);
        Self([a & mask[0], b & mask[1], c & mask[2] | (len as u64) << 56])
    }

    #[inline(never)]
    fn padded(bytes: &[u8]) -> Self {
        let mut block = [0; Self::WIDTH];
        block[..bytes.len()].copy_from_slice(bytes);
        Self::read(&block)
    }

    #[inline]
    pub fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(&bytes[..Self::WIDTH])
    }

    #[inline]
    pub fn write(self, bytes: &mut [u8]) {
        bytes[..Self::WIDTH].copy_from_slice(bytemuck::bytes_of(&self));
    }

    /// Whether it holds a short string that is all ASCII.
    #[inline]
    pub fn is_short_ascii(self) -> bool {
        (self.0[0] | self.0[1] | self.0[2]) & u64::from_ne_bytes([0x80; 8]) == 0
    }

    #[inline]
    pub fn is_spilled(self) -> bool {
        self.0[2] >= Self::SPILLED
    }
}

/// The long strings of one column, and the gaps that removed ones have left between them.
#[derive(Default)]
pub struct Spill {
    bytes: Buffer<u8>,
    garbage: usize,
    /// The length of the longest that has been stored since the gaps were closed.
    longest: usize,
    /// If so, nobody has checked its strings, or the cells that go with it.
    is_mapped: bool,
}

/// The state of a [`Spill`] before a write.
#[derive(Clone, Copy)]
pub struct SpillMark {
    len: usize,
    capacity: usize,
}

impl Spill {
    /// An area in a mapped file, for this many `rows`. Their mean length is used as the longest.
    pub fn mapped(bytes: Buffer<u8>, rows: usize) -> Self {
        Self { longest: bytes.len() / rows.max(1), bytes, garbage: 0, is_mapped: true }
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { bytes: Buffer::copy_of(&self.bytes)?, ..*self })
    }

    pub fn nbytes(&self) -> usize {
        self.bytes.nbytes()
    }

    /// The string of `cell`. A damaged cell gives a wrong one, but never reads out of bounds.
    #[inline]
    pub fn string<'a>(&'a self, cell: &'a [u8]) -> Str<'a> {
        match StringCell::read(cell) {
            cell @ StringCell([start, len, _]) if cell.is_spilled() => {
                Str::within(&self.bytes, start as usize, len as usize)
            }
            _ => {
                Str::within(cell, 0, usize::from(cell[StringCell::INLINE]).min(StringCell::INLINE))
            }
        }
    }

    #[inline]
    pub fn longest(&self) -> usize {
        self.longest
    }

    pub fn is_mapped(&self) -> bool {
        self.is_mapped
    }

    #[inline]
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn prefetch(&self, cell: StringCell) {
        if cell.is_spilled() {
            let start = self.bytes.as_ptr().wrapping_add(cell.0[0] as usize);
            prefetch(start);
            // A comparison loads whole vectors, even of a shorter string.
            prefetch(start.wrapping_add(cell.0[1].clamp(32, 64) as usize - 1));
        }
    }

    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.bytes.reserve(bytes)
    }

    #[inline]
    pub fn store(&mut self, string: Str) -> Result<StringCell> {
        let cell = StringCell::new(string, self.bytes.len());
        if cell.is_spilled() {
            self.grow(string.len(), string.len())?.copy_from_slice(string.bytes());
        }
        Ok(cell)
    }

    /// Appends `bytes` zeros, for the caller to fill with strings of up to `longest` bytes.
    #[inline]
    pub fn grow(&mut self, bytes: usize, longest: usize) -> Result<&mut [u8]> {
        reserve_in_steps(&mut self.bytes, bytes)?;
        self.longest = self.longest.max(longest);
        self.bytes.grow(bytes)
    }

    /// Notes that the string of `cell` is no longer needed.
    #[inline]
    pub fn release(&mut self, cell: StringCell) {
        if cell.is_spilled() {
            self.garbage += cell.0[1] as usize;
        }
    }

    /// Whether the gaps outweigh the work of closing them, in a column of this many `rows`.
    #[inline]
    pub fn is_wasteful(&self, rows: usize) -> bool {
        self.garbage > (self.bytes.len() - self.garbage).max(rows * size_of::<u64>())
    }

    /// Closes the gaps, unless memory is refused.
    pub fn compact<'a>(&mut self, cells: impl Iterator<Item = &'a mut [u8]>) {
        let live = self.bytes.len() - self.garbage;
        let Ok(mut bytes) = Buffer::zeroed(live) else { return };
        let (mut end, mut longest) = (0, 0);
        for cell in cells.filter(|cell| StringCell::read(cell).is_spilled()) {
            let string = self.string(cell);
            bytes[end..][..string.len()].copy_from_slice(string.bytes());
            let moved = StringCell::new(string, end);
            (end, longest) = (end + string.len(), longest.max(string.len()));
            moved.write(cell);
        }
        *self = Self { bytes, longest, ..Self::default() };
    }

    pub fn mark(&self) -> SpillMark {
        SpillMark { len: self.bytes.len(), capacity: self.bytes.capacity() }
    }

    /// Drops every string stored since `mark`.
    pub fn rewind(&mut self, mark: SpillMark) {
        self.bytes.truncate(mark.len);
        self.bytes.shrink_to(mark.capacity);
    }

    /// The strings of `cells` lie within the area, and every other byte of it counts as garbage.
    #[cfg(any(test, feature = "testing"))]
    pub fn check_invariants(&self, cells: impl Iterator<Item = StringCell>) {
        let mut live = 0;
        for StringCell([start, len, _]) in cells.filter(|cell| cell.is_spilled()) {
            assert!(StringCell::spills(len as usize) && (start + len) as usize <= self.bytes.len());
            live += len as usize;
        }
        // A file's area holds the short strings too.
        assert!(live + self.garbage == self.bytes.len() || self.is_mapped);
    }
}
