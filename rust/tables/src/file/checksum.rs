//! The XXH3 of one long tensor, on every thread.
//!
//! XXH3 adds a sum of each 1 KiB block to eight accumulators, and scrambles those after each block.
//! The sums are nearly all the work, and do not depend on the accumulators. So threads make them,
//! and the caller folds them in. No library exposes those two steps; the names here are those of
//! the xxHash specification.

use std::array;

use ndtable_tensors::{Buffer, Result, Thresholds, simd, threads};
use xxhash_rust::const_xxh3::const_custom_default_secret;
use xxhash_rust::xxh3::xxh3_64;

const STRIPE: usize = 64;
const BLOCK: usize = 16 * STRIPE;
const SECRET: [u8; 192] = const_custom_default_secret(0);
const PRIME32: [u64; 3] = [0x9e37_79b1, 0x85eb_ca77, 0xc2b2_ae3d];
const PRIME64: [u64; 5] = [
    0x9e37_79b1_85eb_ca87,
    0xc2b2_ae3d_27d4_eb4f,
    0x1656_67b1_9e37_79f9,
    0x85eb_ca77_c2b2_ae63,
    0x27d4_eb2f_1656_67c5,
];
const PRIME_MX1: u64 = 0x1656_6791_9e37_79f9;
/// Enough to even out the threads between two folds. Their sums take a sixteenth of what they read.
const TASKS_PER_THREAD: usize = 4;

type Lanes = [u64; 8];

/// What [`xxh3_64`] gives.
pub fn of(bytes: &[u8]) -> Result<u64> {
    let task_blocks = Thresholds::current().task_bytes.div_ceil(BLOCK);
    if bytes.len() <= task_blocks * BLOCK {
        return Ok(xxh3_64(bytes));
    }
    // The last block is never scrambled, even if it is whole.
    let (blocks, rest) = bytes[..bytes.len() - 1].as_chunks::<BLOCK>();
    let round = (task_blocks * TASKS_PER_THREAD).saturating_mul(threads::count());
    let mut sums = Buffer::<Lanes>::zeroed(round.min(blocks.len()))?;
    let ([p1, p2, p3, p4, p5], [q1, q2, q3]) = (PRIME64, PRIME32);
    let mut accumulators = [q3, p1, p2, p3, p4, q2, p5, q1];
    for blocks in blocks.chunks(round) {
        let sums = &mut sums[..blocks.len()];
        let tasks = blocks.chunks(task_blocks).zip(sums.chunks_mut(task_blocks));
        threads::for_each(tasks, |(blocks, sums)| sum_blocks(blocks, sums));
        accumulators = sums.iter().fold(accumulators, |lanes, &sum| scramble(add(lanes, sum)));
    }
    let last = sum_stripe(&bytes[bytes.len() - STRIPE..], &SECRET[SECRET.len() - STRIPE - 7..]);
    Ok(merge(add(add(accumulators, sum_stripes(rest)), last), bytes.len()))
}

fn sum_blocks(blocks: &[[u8; BLOCK]], sums: &mut [Lanes]) {
    simd::vectorized(
        #[inline(always)]
        || {
            for (block, sum) in blocks.iter().zip(sums) {
                *sum = sum_stripes(block);
            }
        },
    );
}

/// The sum of the whole stripes of one block.
#[inline(always)]
fn sum_stripes(block: &[u8]) -> Lanes {
    let mut sum = [0; 8];
    for (number, stripe) in block.as_chunks::<STRIPE>().0.iter().enumerate() {
        sum = add(sum, sum_stripe(stripe, &SECRET[8 * number..]));
    }
    sum
}

#[inline(always)]
fn sum_stripe(stripe: &[u8], secret: &[u8]) -> Lanes {
    let (data, secret, mut sum) = (lanes(stripe), lanes(secret), [0; 8]);
    for lane in 0..8 {
        let keyed = data[lane] ^ secret[lane];
        sum[lane] = ((keyed & 0xffff_ffff) * (keyed >> 32)).wrapping_add(data[lane ^ 1]);
    }
    sum
}

fn scramble(accumulators: Lanes) -> Lanes {
    let secret = lanes(&SECRET[SECRET.len() - STRIPE..]);
    array::from_fn(|lane| {
        (accumulators[lane] ^ accumulators[lane] >> 47 ^ secret[lane]).wrapping_mul(PRIME32[0])
    })
}

fn merge(accumulators: Lanes, len: usize) -> u64 {
    let secret = lanes(&SECRET[11..]);
    let keyed = |lane: usize| u128::from(accumulators[lane] ^ secret[lane]);
    let hash = (0..4).fold((len as u64).wrapping_mul(PRIME64[0]), |hash, pair| {
        let product = keyed(2 * pair) * keyed(2 * pair + 1);
        hash.wrapping_add(product as u64 ^ (product >> 64) as u64)
    });
    let hash = (hash ^ hash >> 37).wrapping_mul(PRIME_MX1);
    hash ^ hash >> 32
}

#[inline(always)]
fn add(mut sum: Lanes, other: Lanes) -> Lanes {
    for lane in 0..8 {
        sum[lane] = sum[lane].wrapping_add(other[lane]);
    }
    sum
}

#[inline(always)]
fn lanes(bytes: &[u8]) -> Lanes {
    bytemuck::pod_read_unaligned(&bytes[..STRIPE])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_the_library_at_any_length_and_alignment() {
        let bytes: Vec<_> =
            (0..40_000u64).flat_map(|n| xxh3_64(&n.to_le_bytes()).to_le_bytes()).collect();
        for len in (0..7 * BLOCK).chain((0..bytes.len() - 8).step_by(4099)) {
            let part = &bytes[len % 8..][..len];
            assert_eq!(Thresholds::SHRUNK.apply(|| of(part)).unwrap(), xxh3_64(part), "{len}");
        }
    }
}
