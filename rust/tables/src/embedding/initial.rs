//! The initial vector of a key. `docs/file-format.md` defines it, and it must never change.

use ndtable_tensors::Spec;

use super::Settings;
use crate::Keys;
use crate::batch::fingerprint::fingerprint;

/// The components of the initial vector of the key at `position`, as an infinite iterator.
#[inline(always)]
pub fn vector(
    settings: &Settings,
    spec: &Spec,
    keys: &Keys,
    position: usize,
) -> impl Iterator<Item = f32> + use<> {
    const HALF: i32 = 1 << 23;
    let item = keys.codes.map_or(position, |codes| codes[position] as usize);
    let hash = fingerprint(settings.seed, spec, keys.elements, item);
    let scale = settings.init_scale as f32;
    (1u64..).map(move |number| {
        let odd = 2 * (split_mix(hash, number) >> 41) as i32 + 1 - HALF;
        // The addition turns -0 into 0.
        odd as f32 / HALF as f32 * scale + 0.0
    })
}

/// The output of SplitMix64 that has this `number`, counted from 1.
#[inline(always)]
fn split_mix(seed: u64, number: u64) -> u64 {
    let state = seed.wrapping_add(number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}
