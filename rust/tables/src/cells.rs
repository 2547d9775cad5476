//! Strings in rows of fixed width. A short one lies in its cell, and a long one in a spill area.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::{Buffer, Elements, PackedStrings, Result, Spec, Str, prefetch};

/// The bytes that one key or value of `spec` takes in a row.
pub fn width_of(spec: &Spec) -> usize {
    if spec.dtype().is_string() { Cell::WIDTH } else { spec.width() }
}

/// Either a zero-padded string with its length in the last byte, or `[start, length, SPILLED]`.
/// All zeros is the empty string.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Cell(pub [u64; 3]);

impl Cell {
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
        const MASK: [[u8; Cell::WIDTH]; 2] = [[0xff; Cell::WIDTH], [0; Cell::WIDTH]];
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
}

/// The state of a [`Spill`] before a write.
#[derive(Clone, Copy)]
pub struct SpillMark {
    len: usize,
    capacity: usize,
}

impl Spill {
    pub fn over(bytes: Buffer<u8>) -> Self {
        Self { bytes, garbage: 0 }
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { bytes: Buffer::copy_of(&self.bytes)?, garbage: self.garbage })
    }

    pub fn nbytes(&self) -> usize {
        self.bytes.nbytes()
    }

    /// The string of `cell`. A damaged cell gives a wrong one, but never reads out of bounds.
    #[inline]
    pub fn string<'a>(&'a self, cell: &'a [u8]) -> Str<'a> {
        match Cell::read(cell) {
            cell @ Cell([start, len, _]) if cell.is_spilled() => {
                Str::within(&self.bytes, start as usize, len as usize)
            }
            _ => Str::within(cell, 0, usize::from(cell[Cell::INLINE]).min(Cell::INLINE)),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn prefetch(&self, cell: Cell) {
        if cell.is_spilled() {
            let start = self.bytes.as_ptr().wrapping_add(cell.0[0] as usize);
            prefetch(start);
            prefetch(start.wrapping_add(cell.0[1].min(64) as usize));
        }
    }

    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.bytes.reserve(bytes)
    }

    #[inline]
    pub fn store(&mut self, string: Str) -> Result<Cell> {
        let cell = Cell::new(string, self.bytes.len());
        if cell.is_spilled() {
            self.bytes.extend(string.bytes())?;
        }
        Ok(cell)
    }

    /// Notes that the string of `cell` is no longer needed.
    #[inline]
    pub fn release(&mut self, cell: Cell) {
        if cell.is_spilled() {
            self.garbage += cell.0[1] as usize;
        }
    }

    /// Closes the gaps once they outweigh the work of doing so, unless memory is refused.
    pub fn tidy<'a>(&mut self, cells: impl ExactSizeIterator<Item = &'a mut [u8]>) {
        let live = self.bytes.len() - self.garbage;
        if self.garbage <= live.max(cells.len() * size_of::<u64>()) {
            return;
        }
        let Ok(mut bytes) = Buffer::zeroed(live) else { return };
        let mut end = 0;
        for cell in cells.filter(|cell| Cell::read(cell).is_spilled()) {
            let string = self.string(cell);
            bytes[end..][..string.len()].copy_from_slice(string.bytes());
            let moved = Cell::new(string, end);
            end += string.len();
            moved.write(cell);
        }
        *self = Self::over(bytes);
    }

    pub fn mark(&self) -> SpillMark {
        SpillMark { len: self.bytes.len(), capacity: self.bytes.capacity() }
    }

    /// Forgets every string stored since `mark`.
    pub fn rewind(&mut self, mark: SpillMark) {
        self.bytes.truncate(mark.len);
        self.bytes.shrink_to(mark.capacity);
    }
}

/// Keys or values with one cell's worth for each: a tensor of strings is framed as one string,
/// each part after its length, so that `["ab", "c"]` differs from `["a", "bc"]`.
pub struct Items<'a> {
    pub len: usize,
    plain: Elements<'a>,
    framed: Option<Box<PackedStrings>>,
}

/// A length byte that says that the real length follows, in four bytes.
const LONG_PART: u8 = u8::MAX;

impl<'a> Items<'a> {
    #[inline]
    pub fn new(spec: &Spec, len: usize, plain: Elements<'a>) -> Result<Self> {
        let needs_frames = spec.dtype().is_string() && spec.count() != 1;
        let framed =
            needs_frames.then(|| frame(plain, len, spec.count()).map(Box::new)).transpose()?;
        Ok(Self { len, plain, framed })
    }

    #[inline]
    pub fn elements(&self) -> Elements<'_> {
        self.framed.as_deref().map_or(self.plain, |framed| Elements::Strings(framed))
    }
}

fn frame(elements: Elements, len: usize, count: usize) -> Result<PackedStrings> {
    let mut parts = elements.strings().iter();
    let mut framed = PackedStrings::with_capacity(len, elements.byte_len() + parts.len())?;
    for _ in 0..len {
        for part in parts.by_ref().take(count) {
            let first = part.len().min(LONG_PART.into()) as u8;
            framed.write(&[first])?;
            if first == LONG_PART {
                framed.write(&(part.len() as u32).to_le_bytes())?;
            }
            framed.write(part.bytes())?;
        }
        framed.finish_string()?;
    }
    Ok(framed)
}

/// The `count` strings of one item. A damaged frame gives wrong ones, but just as many.
pub fn unframe(mut framed: &[u8], count: usize) -> impl Iterator<Item = &[u8]> {
    let mut next_part = move || {
        if count == 1 {
            return Some(framed);
        }
        let len = match *framed.split_off_first()? {
            LONG_PART => bytemuck::pod_read_unaligned(framed.split_off(..4)?),
            len => u32::from(len),
        };
        framed.split_off(..len as usize)
    };
    (0..count).map(move |_| next_part().unwrap_or_default())
}
