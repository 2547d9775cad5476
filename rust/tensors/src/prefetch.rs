//! Hints that memory will soon be read.
#![allow(unsafe_code)]

/// The bytes in a cache line. Where lines are longer, some hints are merely spare.
pub const LINE: usize = 64;

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    hint::<true>(address.cast());
}

/// As [`prefetch`], but only as far as the second cache, which can await more lines at once.
#[inline(always)]
pub fn prefetch_in_bulk<T>(address: *const T) {
    hint::<false>(address.cast());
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
