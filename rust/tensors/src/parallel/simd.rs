//! The one place that chooses vector instructions at run time.
//!
//! Kernels are plain loops, compiled once for each level. Rust never fuses or reorders float
//! arithmetic, so every level gives the same bits.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// SSE2 or NEON, which every supported CPU has.
    Baseline,
    Avx2,
    Avx512,
}

static LIMIT: AtomicU8 = AtomicU8::new(Level::Avx512 as u8);

impl Level {
    pub const ALL: [Self; 3] = [Self::Baseline, Self::Avx2, Self::Avx512];

    /// Keeps every thread at or below this level. It is for tests.
    pub fn set_as_limit(self) {
        LIMIT.store(self as u8, Relaxed);
    }

    #[inline]
    pub fn current() -> Self {
        Self::supported().min(Self::ALL[usize::from(LIMIT.load(Relaxed))])
    }

    #[inline]
    fn supported() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("popcnt")
            && is_x86_feature_detected!("bmi2")
        {
            let has_avx512 = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("fma")
                && is_x86_feature_detected!("f16c");
            return if has_avx512 { Self::Avx512 } else { Self::Avx2 };
        }
        Self::Baseline
    }
}

/// Runs `kernel` as compiled for the best level. That reaches only what is inlined into it, so
/// mark it and all that it calls `#[inline(always)]`.
#[inline]
pub fn vectorized<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,lzcnt,popcnt,bmi2")]
        fn avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }

        #[target_feature(enable = "avx512f,lzcnt,popcnt,bmi2")]
        fn avx512<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }

        match Level::current() {
            // SAFETY: the CPU has these features, and those that they imply.
            Level::Avx512 => return unsafe { avx512(kernel) },
            // SAFETY: as above.
            Level::Avx2 => return unsafe { avx2(kernel) },
            Level::Baseline => {}
        }
    }
    kernel()
}
