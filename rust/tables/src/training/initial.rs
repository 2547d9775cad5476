//! The initial vector of a key. `docs/file-format.md` defines it, and it must never change.

use ndtable_tensors::{Elements, Spec};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Settings;
use crate::Keys;

/// The endless components of the initial vector of the key at `position`.
#[inline(always)]
pub fn vector(
    settings: &Settings,
    spec: &Spec,
    keys: &Keys,
    position: usize,
) -> impl Iterator<Item = f32> + use<> {
    const HALF: i32 = 1 << 23;
    let (hash, scale) = (hash(settings.seed, spec, keys, position), settings.init_scale as f32);
    (1u64..).map(move |number| {
        let odd = 2 * (split_mix(hash, number) >> 41) as i32 + 1 - HALF;
        // The addition turns -0 into 0.
        odd as f32 / HALF as f32 * scale + 0.0
    })
}

#[inline(never)]
fn hash(seed: u64, spec: &Spec, keys: &Keys, position: usize) -> u64 {
    let item = keys.codes.map_or(position, |codes| codes[position] as usize);
    let (dtype, elements) = (spec.dtype(), item * spec.count()..(item + 1) * spec.count());
    let is_signed = dtype.integer_range().is_some_and(|range| range.start < 0);
    elements.fold(seed, |hash, element| match keys.elements {
        Elements::Strings(strings) => xxh3_64_with_seed(strings.get(element).bytes(), hash),
        Elements::Numbers(numbers) => {
            let integer = &numbers[element * dtype.size()..][..dtype.size()];
            let mut wide =
                [if is_signed && integer[dtype.size() - 1] >= 0x80 { 0xff } else { 0 }; 8];
            wide[..dtype.size()].copy_from_slice(integer);
            xxh3_64_with_seed(&wide, hash)
        }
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
