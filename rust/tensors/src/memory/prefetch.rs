//! Hints that memory will soon be read.
#![allow(unsafe_code)]

use crate::Thresholds;

/// The bytes in a cache line. Where lines are longer, some hints are redundant.
pub const LINE: usize = 64;
const PAGE: usize = 4096;

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    hint::<true>(address.cast());
}

/// As [`prefetch`], but only as far as the second cache, which can await more lines at once.
#[inline(always)]
pub fn prefetch_l2<T>(address: *const T) {
    hint::<false>(address.cast());
}

/// Starts loading what a loop will reach a page after `part`, which need not exist. The CPU
/// foresees a run only as far as the end of a page, and hardly at all among scattered reads.
#[inline(always)]
pub fn prefetch_ahead<T>(part: &[T]) {
    lines(part.as_ptr().wrapping_byte_add(PAGE), part.len()).for_each(prefetch_l2);
}

/// Whether copying among `count` items of `width` bytes gains from [`prefetch_ahead`] of each.
/// A short run is likely in the cache, and in items of a page or more the CPU does as well itself.
#[inline(always)]
pub fn is_worth_prefetching(count: usize, width: usize) -> bool {
    // This runs inside tasks, which cannot read the current thresholds.
    (LINE..PAGE).contains(&width) && count * width > Thresholds::TUNED.cached_bytes
}

/// An address in each cache line of the `count` elements from `first` on, which need not exist.
/// Unless they begin with a line, the last one may be left out.
#[inline(always)]
pub fn lines<T>(first: *const T, count: usize) -> impl Iterator<Item = *const T> {
    (0..count * size_of::<T>()).step_by(LINE).map(move |offset| first.wrapping_byte_add(offset))
}

#[inline(always)]
fn hint<const NEAREST: bool>(address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match NEAREST {
            true => _mm_prefetch::<_MM_HINT_T0>(address),
            false => _mm_prefetch::<_MM_HINT_T1>(address),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: PRFM is part of every aarch64 CPU, never faults and changes no register.
    unsafe {
        use std::arch::asm;
        match NEAREST {
            true => {
                asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
            }
            false => {
                asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
            }
        }
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}
