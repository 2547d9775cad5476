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

/// Calls `change` with the numbers at each position of `vectors`, and the one of `given` there.
///
/// It copies some lanes out, changes them, and copies them back. A plain loop of a constant length
/// is unrolled first, and then stays scalar, since the compiler cannot rule out an overlap.
#[inline(always)]
pub fn change_each<const N: usize>(
    mut vectors: [&mut [Float]; N],
    given: &[Float],
    change: impl Fn(&mut [f32; N], f32) + Copy,
) {
    let mut at = 0;
    while at + 16 <= given.len() {
        at += change_lanes::<16, N>(&mut vectors, given, at, change);
    }
    if at + 8 <= given.len() {
        at += change_lanes::<8, N>(&mut vectors, given, at, change);
    }
    if at + 4 <= given.len() {
        at += change_lanes::<4, N>(&mut vectors, given, at, change);
    }
    while at < given.len() {
        at += change_lanes::<1, N>(&mut vectors, given, at, change);
    }
}

#[inline(always)]
fn change_lanes<const LANES: usize, const N: usize>(
    vectors: &mut [&mut [Float]; N],
    given: &[Float],
    at: usize,
    change: impl Fn(&mut [f32; N], f32),
) -> usize {
    let (mut copies, mut terms) = ([[Float([0; 4]); LANES]; N], [Float([0; 4]); LANES]);
    terms.copy_from_slice(&given[at..at + LANES]);
    for vector in 0..N {
        copies[vector].copy_from_slice(&vectors[vector][at..at + LANES]);
    }
    for lane in 0..LANES {
        let mut numbers = [0.0; N];
        for vector in 0..N {
            numbers[vector] = copies[vector][lane].get();
        }
        change(&mut numbers, terms[lane].get());
        for vector in 0..N {
            copies[vector][lane].set(numbers[vector]);
        }
    }
    for vector in 0..N {
        vectors[vector][at..at + LANES].copy_from_slice(&copies[vector]);
    }
    LANES
}

/// `sum += scale * terms`
#[inline(always)]
pub fn add_scaled(sum: &mut [f32], scale: f32, terms: &[Float]) {
    change_each(
        [bytemuck::cast_slice_mut(sum)],
        terms,
        #[inline(always)]
        |[sum], term| *sum += scale * term,
    );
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
