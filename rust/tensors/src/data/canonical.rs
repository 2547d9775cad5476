//! The canonical form of numeric keys, in which equal keys have equal bytes.
//!
//! `-0.0` becomes `0.0`, and any true bool becomes 1. NaN and `NaT` are null, and have no such
//! form. Single keys are given as [`DType::widen`] reads them.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use half::{bf16, f16};

use crate::DType::{self, *};
use crate::simd::vectorized;
use crate::{Buffer, Result, cut, threads};

/// NumPy's `NaT`.
pub const NOT_A_TIME: i64 = i64::MIN;

impl DType {
    /// Whether some bit patterns are not the canonical form of their key.
    #[inline]
    pub fn has_equal_patterns(self) -> bool {
        self == Bool || self.is_float()
    }

    /// Whether no table may hold some bit patterns as keys.
    #[inline]
    pub fn has_invalid_keys(self) -> bool {
        self.has_equal_patterns() || self.is_time()
    }

    #[inline(always)]
    pub fn is_null_key(self, bits: i64) -> bool {
        match self {
            Float16 => f16::from_bits(bits as u16).is_nan(),
            BFloat16 => bf16::from_bits(bits as u16).is_nan(),
            Float32 => f32::from_bits(bits as u32).is_nan(),
            Float64 => f64::from_bits(bits as u64).is_nan(),
            _ => bits == NOT_A_TIME && self.is_time(),
        }
    }

    /// A null stays as it is.
    #[inline(always)]
    pub fn canonical(self, bits: i64) -> i64 {
        match (self, bits) {
            (Bool, _) => (bits != 0).into(),
            (Float16 | BFloat16, 0x8000) | (Float32, 0x8000_0000) | (Float64, i64::MIN) => 0,
            _ => bits,
        }
    }

    /// Whether a table may hold this key.
    #[inline(always)]
    pub fn is_valid_key(self, bits: i64) -> bool {
        !self.is_null_key(bits) & (self.canonical(bits) == bits)
    }

    /// The value of a float, unless the dtype is no float's.
    #[inline]
    pub fn float_of(self, bits: i64) -> Option<f64> {
        Some(match self {
            Float16 => f16::from_bits(bits as u16).to_f64(),
            BFloat16 => bf16::from_bits(bits as u16).to_f64(),
            Float32 => f32::from_bits(bits as u32).into(),
            Float64 => f64::from_bits(bits as u64),
            _ => return None,
        })
    }

    /// Whether this float dtype holds `value` without rounding. Each holds NaN.
    #[inline]
    pub fn holds_exactly(self, value: f64) -> bool {
        let rounded = match self {
            Float16 => f16::from_f64(value).to_f64(),
            BFloat16 => bf16::from_f64(value).to_f64(),
            Float32 => (value as f32).into(),
            _ => value,
        };
        rounded == value || value.is_nan()
    }
}

/// Runs `$kernel`, vectorized, with `$dtype` as the constant `$constant`. All times are alike here.
macro_rules! specialized {
    ($dtype:expr, $constant:ident => $kernel:expr) => {
        specialized!($dtype, $constant => $kernel; Bool, Float16, BFloat16, Float32, Float64)
    };
    ($dtype:expr, $constant:ident => $kernel:expr; $($each:ident),+) => {
        match $dtype {
            $($each => specialized!(@ $constant = $each => $kernel),)+
            other if other.is_time() => specialized!(@ $constant = DatetimeNs => $kernel),
            _ => Default::default(),
        }
    };
    (@ $constant:ident = $each:ident => $kernel:expr) => {{
        const $constant: DType = $each;
        vectorized(#[inline(always)] || $kernel)
    }};
}

/// What some keys hold that no table does.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Findings(u8);

impl Findings {
    /// Scans `keys` of `dtype`, on several threads if that pays.
    #[inline]
    pub fn of(dtype: DType, keys: &[u8]) -> Self {
        let (size, found) = (dtype.size(), AtomicU8::new(0));
        // A key takes a fraction of the time of a probe, so tasks are larger.
        let step = 8 * threads::task_len(keys.len() / size / 8, size) * size;
        if keys.len() <= step {
            return Self::of_run(dtype, keys);
        }
        threads::for_each(keys.chunks(step), |run| {
            found.fetch_or(Self::of_run(dtype, run).0, Relaxed);
        });
        Self(found.into_inner())
    }

    pub fn has_null(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn has_other_form(self) -> bool {
        self.0 & 2 != 0
    }

    fn of_run(dtype: DType, keys: &[u8]) -> Self {
        specialized!(dtype, DTYPE => {
            let (mut has_null, mut has_other_form) = (false, false);
            for key in keys.as_chunks::<{ DTYPE.size() }>().0 {
                let bits = DTYPE.widen(key);
                has_null |= DTYPE.is_null_key(bits);
                has_other_form |= DTYPE.canonical(bits) != bits;
            }
            Self(u8::from(has_null) | u8::from(has_other_form) << 1)
        })
    }
}

/// The position and the bits of each of `keys` that no table may hold.
pub fn invalid_keys(dtype: DType, keys: &[u8]) -> impl Iterator<Item = (usize, i64)> {
    const RUN: usize = 1024;
    let runs = (0..).step_by(RUN).zip(keys.chunks(RUN * dtype.size()));
    // Nearly every run has none, which a loop with no branch finds out soonest.
    runs.filter(move |(_, run)| Findings::of_run(dtype, run) != Findings::default())
        .flat_map(move |(first, run)| (first..).zip(run.chunks_exact(dtype.size())))
        .map(move |(position, key)| (position, dtype.widen(key)))
        .filter(move |&(_, bits)| !dtype.is_valid_key(bits))
}

/// Whether a table may hold all of `keys`, which are of a dtype that has invalid ones.
#[inline]
pub fn are_valid<'a>(dtype: DType, mut keys: impl Iterator<Item = &'a [u8]>) -> bool {
    specialized!(dtype, DTYPE => keys.all(|key| {
        let elements = key.as_chunks::<{ DTYPE.size() }>().0;
        elements.iter().all(|element| DTYPE.is_valid_key(DTYPE.widen(element)))
    }))
}

/// A copy of float or bool `keys` in canonical form. Each is read once, as they may be changing.
pub fn copy_of(dtype: DType, keys: &[u8]) -> Result<Buffer<u8>> {
    assert!(dtype.has_equal_patterns(), "other keys are canonical as they are");
    let (size, mut copy) = (dtype.size(), Buffer::<u8>::scratch(keys.len())?);
    let len = keys.len() / size;
    let tasks = cut::parts(len, threads::task_len(len, size), &mut copy, size);
    threads::for_each(tasks, |(span, out)| {
        let keys = &keys[span.start * size..span.end * size];
        specialized!(dtype, DTYPE => {
            const SIZE: usize = DTYPE.size();
            for (out, key) in out.as_chunks_mut::<SIZE>().0.iter_mut().zip(keys.as_chunks::<SIZE>().0) {
                out.copy_from_slice(&DTYPE.canonical(DTYPE.widen(key)).to_le_bytes()[..SIZE]);
            }
        })
    });
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_of_16_bits_follows_its_value() {
        let all: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        for dtype in [Float16, BFloat16] {
            let value = |bytes: &[u8]| dtype.float_of(dtype.widen(bytes)).unwrap();
            let is_invalid = |x: f64| x.is_nan() || x == 0.0 && x.is_sign_negative();
            let expected = all.chunks(2).enumerate().filter(|(_, key)| is_invalid(value(key)));
            assert!(invalid_keys(dtype, &all).map(|(at, _)| at).eq(expected.map(|(at, _)| at)));

            let copy = copy_of(dtype, &all).unwrap();
            for (before, after) in all.chunks(2).zip(copy.chunks(2)) {
                assert!(before == after || value(before) == value(after));
                assert!(dtype.holds_exactly(value(before)));
            }
            let (before, after) = (Findings::of(dtype, &all), Findings::of(dtype, &copy));
            assert!(before.has_other_form() && !after.has_other_form() && after.has_null());
        }
    }
}
