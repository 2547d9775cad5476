//! The initial vector of a key. `docs/file-format.md` defines it, and it must never change.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2};

use ndtable_tensors::Spec;
use ndtable_tensors::simd::vectorized;

use super::{Init, Settings};
use crate::Keys;
use crate::batch::fingerprint::fingerprint;

/// No standard normal number of an initial vector is larger.
pub const MAX_NORMAL: f64 = 6.7;

/// The initial vector of one key, of any length.
#[derive(Clone, Copy)]
pub struct InitialVector {
    hash: u64,
    init: Init,
    scale: f32,
}

impl InitialVector {
    /// That of the key at `position`.
    #[inline(always)]
    pub fn of(settings: &Settings, spec: &Spec, keys: &Keys, position: usize) -> Self {
        let item = keys.codes.map_or(position, |codes| codes[position] as usize);
        let hash = fingerprint(settings.seed, spec, keys.elements, item);
        Self { hash, init: settings.init, scale: settings.init_scale as f32 }
    }

    /// Calls `write` with each of `outs` and its component.
    #[inline(always)]
    pub fn write<T>(self, outs: impl Iterator<Item = T>, write: impl Fn(T, f32)) {
        if self.init == Init::Normal {
            return self.write_normal(outs, write);
        }
        for (out, number) in outs.zip(1..) {
            write(out, self.scaled(uniform(split_mix(self.hash, number))));
        }
    }

    /// It is out of line, which keeps the kernels that may meet a new key small.
    #[inline(never)]
    fn write_normal<T>(self, outs: impl Iterator<Item = T>, write: impl Fn(T, f32)) {
        vectorized(
            #[inline(always)]
            || {
                for (out, number) in outs.zip(1..) {
                    write(out, self.scaled(normal(split_mix(self.hash, number))));
                }
            },
        );
    }

    #[inline(always)]
    fn scaled(self, standard: f32) -> f32 {
        // The addition turns -0 into 0.
        standard * self.scale + 0.0
    }
}

/// A number between -1 and 1, from the highest 23 `bits`.
#[inline(always)]
fn uniform(bits: u64) -> f32 {
    const HALF: i32 = 1 << 23;
    (2 * (bits >> 41) as i32 + 1 - HALF) as f32 / HALF as f32
}

/// The Box-Muller transform. The lowest 31 `bits` give the radius.
///
/// Its logarithm and sine are series, as those of the platform's library differ in the last bit.
#[inline(always)]
fn normal(bits: u64) -> f32 {
    let fraction = ((bits as i32 & i32::MAX) as f32 + 0.5) / (1u32 << 31) as f32;
    (-2.0 * logarithm(fraction)).sqrt() * sine(FRAC_PI_2 * uniform(bits))
}

#[inline(always)]
fn logarithm(number: f32) -> f32 {
    // The number is `mantissa * 2^exponent`, with a mantissa from √½ to √2.
    let bits = number.to_bits().cast_signed();
    let exponent = (bits - FRAC_1_SQRT_2.to_bits().cast_signed()) >> 23;
    let mantissa = f32::from_bits((bits - (exponent << 23)).cast_unsigned());
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series = odd_series(ratio, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    exponent as f32 * LN_2 + series
}

/// For an `angle` within ±π/2.
#[inline(always)]
fn sine(angle: f32) -> f32 {
    odd_series(
        angle,
        [-1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0],
    )
}

/// A polynomial of only odd powers, whose `coefficients` end with that of `x`.
#[inline(always)]
fn odd_series<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum * (x * x) + coefficient;
    }
    sum * x
}

/// The output of SplitMix64 that has this `number`, counted from 1.
#[inline(always)]
fn split_mix(seed: u64, number: u64) -> u64 {
    let state = seed.wrapping_add(number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_normal_number_is_that_of_the_exact_transform() {
        let radii = (0..31).map(|bit| 1 << bit).chain([0, (1 << 31) - 1]);
        let extremes = radii.flat_map(|low: u64| [low, low | u64::MAX << 41]);
        for bits in (1..200_000).map(|number| split_mix(0, number)).chain(extremes) {
            let fraction = ((bits & 0x7fff_ffff) as f32 + 0.5) / 2f32.powi(31);
            let angle = std::f64::consts::FRAC_PI_2 * f64::from(uniform(bits));
            let exact = (-2.0 * f64::from(fraction).ln()).sqrt() * angle.sin();
            let found = f64::from(normal(bits));
            assert!((found - exact).abs() <= 5e-7 * exact.abs(), "{found} is not {exact}");
            assert!(found.abs() < MAX_NORMAL);
        }
        assert!(normal(u64::MAX << 41) > 6.6);
    }
}
