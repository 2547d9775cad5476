//! Floats as bytes, since neither a caller's array nor a mapped file need be aligned.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::LINE;

/// Runs `$body` with `$dim` as a constant if it is a common one, so that its loops are unrolled.
macro_rules! with_dim {
    ($dim:ident => $body:expr) => {
        $crate::store::with_width!($dim => $body; 8, 16, 32, 64, 128)
    };
}
pub(crate) use with_dim;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Float([u8; 4]);

impl Float {
    #[inline(always)]
    pub fn get(self) -> f32 {
        f32::from_le_bytes(self.0)
    }

    #[inline(always)]
    pub fn set(&mut self, number: f32) {
        self.0 = number.to_le_bytes();
    }
}

#[inline(always)]
pub fn floats(bytes: &[u8]) -> &[Float] {
    bytemuck::cast_slice(bytes)
}

#[inline(always)]
pub fn floats_mut(bytes: &mut [u8]) -> &mut [Float] {
    bytemuck::cast_slice_mut(bytes)
}

/// `sum += scale * terms`
#[inline(always)]
pub fn add_scaled(sum: &mut [f32], scale: f32, terms: impl Iterator<Item = f32>) {
    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += scale * term);
}

/// Starts loading the first few cache lines of `vector`. The CPU follows on by itself.
#[inline(always)]
pub fn prefetch<T>(vector: &[T]) {
    for line in 0..size_of_val(vector).div_ceil(LINE).min(8) {
        ndtable_tensors::prefetch(vector.as_ptr().wrapping_byte_add(line * LINE));
    }
}

/// `dim` floats in whole pairs of cache lines, so that no two threads share one.
pub fn padded(dim: usize) -> usize {
    dim.next_multiple_of(32)
}
