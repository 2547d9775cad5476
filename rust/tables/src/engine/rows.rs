//! The rows of a table: each a key, and beside it a payload that the engine does not read.

use std::hint::select_unpredictable;

use ndtable_tensors::{Buffer, Result, prefetch};

use crate::Row;

use crate::cells::Spill;

pub struct Rows {
    pub bytes: Buffer<u8>,
    pub spill: Spill,
    pub stride: usize,
    len: usize,
}

impl Rows {
    pub fn over(bytes: Buffer<u8>, spill: Spill, stride: usize) -> Self {
        Self { len: bytes.len() / stride, bytes, spill, stride }
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self::over(Buffer::copy_of(&self.bytes)?, self.spill.try_clone()?, self.stride))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// `row`, and all that follows it.
    #[inline]
    pub fn from(&self, row: usize) -> &[u8] {
        &self.bytes[row * self.stride..]
    }

    #[inline]
    pub fn get_mut(&mut self, row: usize) -> &mut [u8] {
        &mut self.bytes[row * self.stride..][..self.stride]
    }

    /// `row` if it exists, or else the first, so that a pass need not branch.
    #[inline]
    pub fn or_first(&self, row: Row) -> usize {
        select_unpredictable((row as usize) < self.len, row as usize, 0)
    }

    #[inline]
    pub fn prefetch(&self, row: usize) {
        prefetch(self.bytes.as_ptr().wrapping_add(row * self.stride));
    }

    /// Whether a row can lie across two cache lines.
    #[inline]
    pub fn can_straddle(&self) -> bool {
        !self.stride.is_power_of_two()
    }

    #[inline]
    pub fn prefetch_end(&self, row: usize) {
        prefetch(self.bytes.as_ptr().wrapping_add((row + 1) * self.stride - 1));
    }

    /// Appends `count` rows of zeros.
    #[inline]
    pub fn grow(&mut self, count: usize) -> Result<()> {
        self.bytes.grow(count.saturating_mul(self.stride))?;
        self.len += count;
        Ok(())
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len * self.stride);
        self.len = len;
    }

    /// Removes `row` by moving the last one into its place.
    #[inline]
    pub fn swap_remove(&mut self, row: usize) {
        let (last, stride) = (self.len - 1, self.stride);
        self.bytes.copy_within(last * stride.., row * stride);
        self.truncate(last);
    }
}
