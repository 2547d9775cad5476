//! The three forms of key. One is chosen for each batch, so that dtypes do not multiply code.

use std::ops::{Deref, Range};

use arrayvec::ArrayVec;
use ndtable_tensors::{Elements, Result, Str};

use super::hash::Hasher;
use super::rows::Rows;
use crate::CHUNK;
use crate::cells::Cell;

/// Runs `$body` with `$form` bound to the form for keys of `$spec`.
macro_rules! with_form {
    ($spec:expr, $form:ident => $body:expr) => {
        $crate::engine::forms::with_form!($spec, $form => $body; 1, 2, 4, 6, 8, 12, 16, 24)
    };
    ($spec:expr, $form:ident => $body:expr; $($width:literal),+) => {{
        use $crate::engine::forms::{Text, Vector, Words};
        match $spec.width() {
            _ if $spec.dtype().is_string() => { let $form = Text; $body }
            $($width => { let $form = Words::<$width>; $body })+
            width => { let $form = Vector { width }; $body }
        }
    }};
}
pub(super) use with_form;

pub trait KeyForm: Copy + Sync {
    /// A key, ready to be hashed and compared.
    type Key<'a>: Copy;

    fn key_at<'a>(self, batch: Elements<'a>, position: usize) -> Self::Key<'a>;

    /// The keys at `positions`, of which there are at most [`CHUNK`].
    #[inline]
    fn chunk<'a>(
        self,
        batch: Elements<'a>,
        positions: Range<usize>,
    ) -> impl Deref<Target = [Self::Key<'a>]> {
        positions.map(|position| self.key_at(batch, position)).collect::<ArrayVec<_, CHUNK>>()
    }

    #[inline]
    fn stored(self, rows: &Rows, row: usize) -> Self::Key<'_> {
        self.key_at(Elements::Numbers(rows.from(row)), 0)
    }

    fn hash(self, key: Self::Key<'_>, hasher: &Hasher) -> u64;

    fn is_in(self, key: Self::Key<'_>, rows: &Rows, row: usize) -> bool;

    fn store(self, key: Self::Key<'_>, rows: &mut Rows, row: usize) -> Result<()>;
}

/// Integers of `N` bytes in all, which fit in three registers.
#[derive(Clone, Copy)]
pub struct Words<const N: usize>;

impl<const N: usize> Words<N> {
    #[inline]
    fn words(key: [u8; N]) -> [u64; 3] {
        let mut words = [0; 3];
        bytemuck::bytes_of_mut(&mut words)[..N].copy_from_slice(&key);
        words
    }
}

impl<const N: usize> KeyForm for Words<N> {
    type Key<'a> = [u8; N];

    #[inline]
    fn key_at(self, batch: Elements, position: usize) -> [u8; N] {
        bytemuck::pod_read_unaligned(&batch.numbers()[position * N..][..N])
    }

    #[inline]
    fn chunk<'a>(
        self,
        batch: Elements<'a>,
        positions: Range<usize>,
    ) -> impl Deref<Target = [Self::Key<'a>]> {
        &batch.numbers().as_chunks().0[positions]
    }

    #[inline]
    fn hash(self, key: [u8; N], hasher: &Hasher) -> u64 {
        let words = Self::words(key);
        if N <= 16 { hasher.two_words(words[0], words[1]) } else { hasher.three_words(words) }
    }

    #[inline]
    fn is_in(self, key: [u8; N], rows: &Rows, row: usize) -> bool {
        differences(Self::words(key), Self::words(self.stored(rows, row))) == 0
    }

    #[inline]
    fn store(self, key: [u8; N], rows: &mut Rows, row: usize) -> Result<()> {
        rows.get_mut(row)[..N].copy_from_slice(&key);
        Ok(())
    }
}

/// Zero if `a` equals `b`, found without a branch.
#[inline]
fn differences(a: [u64; 3], b: [u64; 3]) -> u64 {
    (a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2])
}

/// Integers of any other total width.
#[derive(Clone, Copy)]
pub struct Vector {
    pub width: usize,
}

impl KeyForm for Vector {
    type Key<'a> = &'a [u8];

    #[inline]
    fn key_at<'a>(self, batch: Elements<'a>, position: usize) -> &'a [u8] {
        &batch.numbers()[position * self.width..][..self.width]
    }

    #[inline]
    fn hash(self, key: &[u8], hasher: &Hasher) -> u64 {
        hasher.bytes(key)
    }

    #[inline]
    fn is_in(self, key: &[u8], rows: &Rows, row: usize) -> bool {
        key == self.stored(rows, row)
    }

    #[inline]
    fn store(self, key: &[u8], rows: &mut Rows, row: usize) -> Result<()> {
        rows.get_mut(row)[..self.width].copy_from_slice(key);
        Ok(())
    }
}

/// Byte strings. A short one is hashed and compared as the three words of its cell.
#[derive(Clone, Copy)]
pub struct Text;

#[derive(Clone, Copy)]
pub struct TextKey<'a> {
    cell: Cell,
    bytes: &'a [u8],
}

impl<'a> From<Str<'a>> for TextKey<'a> {
    #[inline]
    fn from(string: Str<'a>) -> Self {
        Self { cell: Cell::new(string, 0), bytes: string.bytes() }
    }
}

impl KeyForm for Text {
    type Key<'a> = TextKey<'a>;

    #[inline]
    fn key_at<'a>(self, batch: Elements<'a>, position: usize) -> TextKey<'a> {
        batch.strings().get(position).into()
    }

    #[inline]
    fn chunk<'a>(
        self,
        batch: Elements<'a>,
        positions: Range<usize>,
    ) -> impl Deref<Target = [Self::Key<'a>]> {
        batch.strings().range(positions).map(TextKey::from).collect::<ArrayVec<_, CHUNK>>()
    }

    #[inline]
    fn stored(self, rows: &Rows, row: usize) -> TextKey<'_> {
        TextKey {
            cell: Cell::read(rows.from(row)),
            bytes: rows.spill.string(rows.from(row)).bytes(),
        }
    }

    #[inline]
    fn hash(self, key: TextKey, hasher: &Hasher) -> u64 {
        if key.cell.is_spilled() { hasher.bytes(key.bytes) } else { hasher.three_words(key.cell.0) }
    }

    #[inline]
    fn is_in(self, key: TextKey, rows: &Rows, row: usize) -> bool {
        if key.cell.is_spilled() {
            return key.bytes == self.stored(rows, row).bytes;
        }
        differences(key.cell.0, Cell::read(rows.from(row)).0) == 0
    }

    #[inline]
    fn store(self, key: TextKey, rows: &mut Rows, row: usize) -> Result<()> {
        let cell =
            if key.cell.is_spilled() { rows.spill.store(key.bytes.into())? } else { key.cell };
        cell.write(rows.get_mut(row));
        Ok(())
    }
}
