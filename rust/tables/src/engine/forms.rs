//! The three representations of a key. One is chosen per batch, so that the kernels are not
//! compiled for every dtype.

use std::ops::Range;

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Elements, Result, Str, cut};

use super::hash::{self, Hasher};
use crate::store::{KeyRows, NewRows, RowStore, Spill, StringCell};
use crate::{CHUNK, Row};

/// Runs `$body` with `$form` bound to the form for keys of `$spec`.
macro_rules! with_form {
    ($spec:expr, $form:ident => $body:expr) => {
        $crate::engine::forms::with_form!($spec, $form => $body; 1, 2, 4, 6, 8, 12, 16, 24)
    };
    ($spec:expr, $form:ident => $body:expr; $($width:literal),+) => {{
        use $crate::engine::forms::{ByteString, Vector, Words};
        let spec = $spec;
        match spec.width() {
            _ if spec.dtype().is_string() => { let $form = ByteString; $body }
            $($width => { let $form = Words::<$width>; $body })+
            width => { let $form = Vector { width }; $body }
        }
    }};
}
pub(super) use with_form;

pub type Chunk<K> = ArrayVec<K, CHUNK>;

#[inline(always)]
fn refill<K>(scratch: &mut Chunk<K>, keys: impl Iterator<Item = K>) -> &[K] {
    scratch.clear();
    keys.for_each(|key| scratch.push(key));
    scratch
}

/// Copies `keys`, which total `len` bytes, into `bytes`, and points each at its copy.
#[inline]
fn move_into<'a: 'k, 'k>(
    bytes: &'a mut Buffer<u8>,
    len: usize,
    keys: impl Iterator<Item = &'k mut &'a [u8]>,
) -> Result<()> {
    bytes.grow(len.saturating_sub(bytes.len()))?;
    let mut free = &mut bytes[..];
    for key in keys {
        let copy = cut::front(&mut free, key.len());
        copy.copy_from_slice(key);
        *key = copy;
    }
    Ok(())
}

pub trait KeyForm: Copy + Sync {
    /// A key, ready to be hashed and compared.
    type Key<'a>: Copy + PartialEq;

    fn key_at<'a>(self, batch: Elements<'a>, position: usize) -> Self::Key<'a>;

    /// The keys at `positions`, at most [`CHUNK`] of them. Keys that cannot be borrowed from the
    /// batch go in `scratch`, which is too large to return by value.
    #[inline]
    fn chunk<'a: 'r, 'r>(
        self,
        batch: Elements<'a>,
        positions: Range<usize>,
        scratch: &'r mut Chunk<Self::Key<'a>>,
    ) -> &'r [Self::Key<'a>] {
        refill(scratch, positions.map(|position| self.key_at(batch, position)))
    }

    /// Like [`Self::chunk`], for positions that are not consecutive.
    #[inline]
    fn pick<'a: 'r, 'r>(
        self,
        batch: Elements<'a>,
        positions: &[usize],
        scratch: &'r mut Chunk<Self::Key<'a>>,
    ) -> &'r [Self::Key<'a>] {
        refill(scratch, positions.iter().map(|&position| self.key_at(batch, position)))
    }

    /// Like [`Self::chunk`], but always copies the keys into `scratch`.
    #[inline]
    fn read<'a>(
        self,
        batch: Elements<'a>,
        positions: Range<usize>,
        scratch: &mut Chunk<Self::Key<'a>>,
    ) {
        self.chunk(batch, positions, scratch);
    }

    /// Copies into `bytes` whatever `keys` still borrow from `batch`, so that they cannot change.
    fn copy_borrowed<'a>(
        self,
        batch: Elements,
        keys: &mut [Self::Key<'a>],
        bytes: &'a mut Buffer<u8>,
    ) -> Result<()>;

    #[inline]
    fn key_in_row(self, stored: KeyRows<'_>, row: usize) -> Self::Key<'_> {
        self.key_at(Elements::Numbers(stored.onward(row)), 0)
    }

    /// The bytes that a key takes in its row.
    fn cell_width(self) -> usize;

    /// Copies `key` into `cell` or, if it is a long string, into `spill`.
    fn write_cell(self, key: Self::Key<'_>, cell: &mut [u8], spill: &mut Spill) -> Result<()>;

    /// The key that [`Self::write_cell`] has copied.
    #[inline(always)]
    fn key_in_cell<'a>(self, cell: &'a [u8], _spill: impl Fn() -> &'a Spill) -> Self::Key<'a> {
        self.key_at(Elements::Numbers(cell), 0)
    }

    fn hash(self, key: Self::Key<'_>, hasher: &Hasher) -> u64;

    /// A cheaper hash for the direct cache, where a collision is only a miss. Use its high bits.
    #[inline]
    fn cheap_hash(self, key: Self::Key<'_>, hasher: &Hasher) -> u64 {
        self.hash(key, hasher)
    }

    fn matches(self, key: Self::Key<'_>, stored: KeyRows, row: usize) -> bool;

    /// The bytes that a row stores for `key`, if the whole key is inline and cheap to compare.
    #[inline(always)]
    fn inline_cell<'k>(self, _key: &'k Self::Key<'_>) -> Option<&'k [u8]> {
        None
    }

    /// Stores `key` in a new row.
    fn add(self, key: Self::Key<'_>, store: &mut RowStore, new: &mut NewRows) -> Result<Row>;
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
    fn chunk<'a: 'r, 'r>(
        self,
        batch: Elements<'a>,
        positions: Range<usize>,
        _: &'r mut Chunk<[u8; N]>,
    ) -> &'r [[u8; N]] {
        &batch.numbers().as_chunks().0[positions]
    }

    #[inline]
    fn read(self, batch: Elements, positions: Range<usize>, scratch: &mut Chunk<[u8; N]>) {
        let keys = &batch.numbers().as_chunks().0[positions];
        scratch.clear();
        scratch.try_extend_from_slice(keys).expect("a chunk has room");
    }

    #[inline]
    fn copy_borrowed(self, _: Elements, _: &mut [[u8; N]], _: &mut Buffer<u8>) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn cell_width(self) -> usize {
        N
    }

    #[inline(always)]
    fn write_cell(self, key: [u8; N], cell: &mut [u8], _: &mut Spill) -> Result<()> {
        cell.copy_from_slice(&key);
        Ok(())
    }

    #[inline]
    fn hash(self, key: [u8; N], hasher: &Hasher) -> u64 {
        let words = Self::words(key);
        if N <= 16 { hasher.two_words(words[0], words[1]) } else { hasher.three_words(words) }
    }

    #[inline]
    fn cheap_hash(self, key: [u8; N], _: &Hasher) -> u64 {
        hash::multiplicative(Self::words(key))
    }

    #[inline]
    fn matches(self, key: [u8; N], stored: KeyRows, row: usize) -> bool {
        differences(Self::words(key), Self::words(self.key_in_row(stored, row))) == 0
    }

    #[inline(always)]
    fn inline_cell<'k>(self, key: &'k Self::Key<'_>) -> Option<&'k [u8]> {
        Some(key)
    }

    #[inline(always)]
    fn add(self, key: [u8; N], store: &mut RowStore, new: &mut NewRows) -> Result<Row> {
        store.add_key(&key, new)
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
    fn copy_borrowed<'a>(
        self,
        _: Elements,
        keys: &mut [&'a [u8]],
        bytes: &'a mut Buffer<u8>,
    ) -> Result<()> {
        move_into(bytes, keys.len() * self.width, keys.iter_mut())
    }

    #[inline(always)]
    fn cell_width(self) -> usize {
        self.width
    }

    #[inline(always)]
    fn write_cell(self, key: &[u8], cell: &mut [u8], _: &mut Spill) -> Result<()> {
        cell.copy_from_slice(key);
        Ok(())
    }

    #[inline]
    fn hash(self, key: &[u8], hasher: &Hasher) -> u64 {
        hasher.bytes(key)
    }

    #[inline]
    fn matches(self, key: &[u8], stored: KeyRows, row: usize) -> bool {
        key == self.key_in_row(stored, row)
    }

    #[inline]
    fn add(self, key: &[u8], store: &mut RowStore, new: &mut NewRows) -> Result<Row> {
        store.add_key(key, new)
    }
}

/// Byte strings. A short one is hashed and compared as the three words of its cell.
#[derive(Clone, Copy)]
pub struct ByteString;

#[derive(Clone, Copy)]
pub struct StringKey<'a> {
    cell: StringCell,
    /// Used only if the string is too long for its cell.
    bytes: &'a [u8],
}

impl PartialEq for StringKey<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        differences(self.cell.0, other.cell.0) == 0
            && (!self.cell.is_spilled() || self.bytes == other.bytes)
    }
}

impl<'a> From<Str<'a>> for StringKey<'a> {
    #[inline(always)]
    fn from(string: Str<'a>) -> Self {
        Self { cell: StringCell::new(string, 0), bytes: string.bytes() }
    }
}

/// The keys for `len` strings, which `read` supplies one range at a time.
#[inline]
fn string_keys<'a, 'r>(
    len: usize,
    scratch: &'r mut Chunk<StringKey<'a>>,
    read: impl Fn(Range<usize>, &mut [Str<'a>]),
) -> &'r [StringKey<'a>] {
    let mut run = [Str::default(); 64];
    scratch.clear();
    for at in cut::spans(0..len, run.len()) {
        let run = &mut run[..at.len()];
        read(at, run);
        run.iter().for_each(|&string| scratch.push(string.into()));
    }
    scratch
}

/// Not inlined, so that the loops of short keys stay small.
#[inline(never)]
fn is_long_string_in(bytes: &[u8], spill: &Spill, cell: &[u8]) -> bool {
    bytes == spill.string(cell).bytes()
}

impl KeyForm for ByteString {
    type Key<'a> = StringKey<'a>;

    #[inline]
    fn key_at<'a>(self, batch: Elements<'a>, position: usize) -> StringKey<'a> {
        batch.strings().get(position).into()
    }

    #[inline]
    fn chunk<'a: 'r, 'r>(
        self,
        batch: Elements<'a>,
        positions: Range<usize>,
        scratch: &'r mut Chunk<Self::Key<'a>>,
    ) -> &'r [Self::Key<'a>] {
        let read =
            |at: Range<usize>, run: &mut _| batch.strings().read(positions.start + at.start, run);
        string_keys(positions.len(), scratch, read)
    }

    #[inline]
    fn pick<'a: 'r, 'r>(
        self,
        batch: Elements<'a>,
        positions: &[usize],
        scratch: &'r mut Chunk<Self::Key<'a>>,
    ) -> &'r [Self::Key<'a>] {
        string_keys(positions.len(), scratch, |at, run| batch.strings().pick(&positions[at], run))
    }

    /// A short key is already copied into its cell.
    #[inline]
    fn copy_borrowed<'a>(
        self,
        batch: Elements,
        keys: &mut [StringKey<'a>],
        bytes: &'a mut Buffer<u8>,
    ) -> Result<()> {
        let long = keys.iter().filter(|key| key.cell.is_spilled());
        let len = long.fold(0usize, |len, key| len.saturating_add(key.bytes.len()));
        if len == 0 || !batch.strings().can_change() {
            return Ok(());
        }
        let long = keys.iter_mut().filter(|key| key.cell.is_spilled());
        move_into(bytes, len, long.map(|key| &mut key.bytes))
    }

    #[inline]
    fn key_in_row(self, stored: KeyRows<'_>, row: usize) -> StringKey<'_> {
        StringKey {
            cell: StringCell::read(stored.onward(row)),
            bytes: stored.spill().string(stored.onward(row)).bytes(),
        }
    }

    #[inline(always)]
    fn cell_width(self) -> usize {
        StringCell::WIDTH
    }

    #[inline(always)]
    fn write_cell(self, key: StringKey, cell: &mut [u8], spill: &mut Spill) -> Result<()> {
        let own = if key.cell.is_spilled() { spill.store(key.bytes.into())? } else { key.cell };
        own.write(cell);
        Ok(())
    }

    #[inline(always)]
    fn key_in_cell<'a>(self, cell: &'a [u8], spill: impl Fn() -> &'a Spill) -> StringKey<'a> {
        match StringCell::read(cell) {
            long if long.is_spilled() => spill().string(cell).into(),
            short => StringKey { cell: short, bytes: &[] },
        }
    }

    #[inline]
    fn hash(self, key: StringKey, hasher: &Hasher) -> u64 {
        if key.cell.is_spilled() { hasher.bytes(key.bytes) } else { hasher.three_words(key.cell.0) }
    }

    #[inline]
    fn cheap_hash(self, key: StringKey, hasher: &Hasher) -> u64 {
        if key.cell.is_spilled() {
            hasher.bytes(key.bytes)
        } else {
            hash::multiplicative(key.cell.0)
        }
    }

    #[inline(always)]
    fn matches(self, key: StringKey, stored: KeyRows, row: usize) -> bool {
        if key.cell.is_spilled() {
            return is_long_string_in(key.bytes, stored.spill(), stored.onward(row));
        }
        differences(key.cell.0, StringCell::read(stored.onward(row)).0) == 0
    }

    #[inline(always)]
    fn inline_cell<'k>(self, key: &'k StringKey) -> Option<&'k [u8]> {
        (!key.cell.is_spilled()).then(|| bytemuck::bytes_of(&key.cell))
    }

    #[inline(always)]
    fn add(self, key: StringKey, store: &mut RowStore, new: &mut NewRows) -> Result<Row> {
        let cell =
            if key.cell.is_spilled() { store.spill_key(key.bytes.into())? } else { key.cell };
        store.add_key(bytemuck::bytes_of(&cell), new)
    }
}
