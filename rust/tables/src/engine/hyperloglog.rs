//! Estimating the number of distinct keys in a batch with HyperLogLog.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use ndtable_tensors::{cut, threads};

use super::forms::{Chunk, KeyForm};
use super::hash::Hasher;
use crate::CHUNK;
use crate::batch::encoded::Encoded;

const REGISTER_BITS: u32 = 12;
const REGISTERS: usize = 1 << REGISTER_BITS;
/// Three times the standard error for this number of registers.
const MARGIN: f64 = 1.05;

/// The number of distinct `keys`. It is seldom too low, and never exceeds the number of keys.
#[inline(never)]
pub fn estimate<F: KeyForm>(form: F, keys: &Encoded) -> usize {
    // With a fixed seed, the same calls always lead to the same `nbytes`.
    let hasher = Hasher::new(0);
    let registers = [const { AtomicU8::new(0) }; REGISTERS];
    threads::for_each(cut::spans(0..keys.len(), threads::task_len(keys.len(), 0)), |span| {
        let mut scratch = Chunk::new();
        for chunk in cut::spans(span, CHUNK) {
            for &key in form.chunk(keys.elements(), chunk, &mut scratch) {
                let hash = form.hash(key, &hasher);
                let register = &registers[(hash >> (64 - REGISTER_BITS)) as usize];
                let rank = (hash | 1 << (64 - REGISTER_BITS)).trailing_zeros() as u8 + 1;
                if register.load(Relaxed) < rank {
                    register.fetch_max(rank, Relaxed);
                }
            }
        }
    });

    let ranks = registers.map(AtomicU8::into_inner);
    let count = REGISTERS as f64;
    let harmonic: f64 = ranks.iter().map(|&rank| 1.0 / (1u64 << rank) as f64).sum();
    let empty = ranks.iter().filter(|&&rank| rank == 0).count() as f64;
    let estimate = match 0.7213 * count * count / harmonic {
        // Linear counting is more accurate for few keys.
        raw if raw < 2.5 * count && empty > 0.0 => count * (count / empty).ln(),
        raw => raw,
    };
    keys.len().min((estimate * MARGIN) as usize)
}
