//! TensorFlow's hash buckets.

use std::num::NonZeroU64;

use farmhash2::fingerprint64;

use crate::data::columns::{InputColumn, RUN};
use crate::{DType, Out, Str, cut, threads};

/// The bucket of each string or integer. Integers are hashed as their decimal text.
pub fn buckets(column: &InputColumn, count: NonZeroU64, out: &mut [impl Out<i64>]) {
    let is_unsigned = column.dtype() == DType::UInt64;
    let of_integer = |integer: i64| {
        let mut text = itoa::Buffer::new();
        let text = if is_unsigned { text.format(integer as u64) } else { text.format(integer) };
        fingerprint64(text.as_bytes())
    };
    fill(count, out, |start, hashes| read_hashes(column, start, hashes, of_integer));
}

/// The bucket of each row of `columns`, as in a hashed cross that starts from `key`.
pub fn crosses(columns: &[InputColumn], key: u64, count: NonZeroU64, out: &mut [impl Out<i64>]) {
    fill(count, out, |start, hashes| {
        hashes.fill(key);
        let own = &mut [0; RUN][..hashes.len()];
        for column in columns {
            read_hashes(column, start, own, |integer| integer as u64);
            hashes.iter_mut().zip(&*own).for_each(|(hash, &own)| *hash = concatenate(*hash, own));
        }
    });
}

/// Sets `out` to buckets of the hashes that `hash_run` gives for the rows from some start on.
fn fill(count: NonZeroU64, out: &mut [impl Out<i64>], hash_run: impl Fn(usize, &mut [u64]) + Sync) {
    threads::for_each(threads::tasks(out.len(), out, 1), |(span, out)| {
        let mut hashes = [0; RUN];
        for (rows, out) in cut::parts(span.len(), RUN, out, 1) {
            hash_run(span.start + rows.start, &mut hashes[..rows.len()]);
            out.iter_mut().zip(&hashes).for_each(|(out, &hash)| out.set((hash % count) as i64));
        }
    });
}

fn read_hashes(
    column: &InputColumn,
    start: usize,
    hashes: &mut [u64],
    of_integer: impl Fn(i64) -> u64,
) {
    if column.dtype().is_string() {
        let strings = &mut [Str::default(); RUN][..hashes.len()];
        column.read_strings(start, strings);
        for (hash, string) in hashes.iter_mut().zip(strings) {
            *hash = fingerprint64(string.bytes());
        }
    } else {
        column.read_integers(start, bytemuck::cast_slice_mut(hashes));
        hashes.iter_mut().for_each(|hash| *hash = of_integer(*hash as i64));
    }
}

/// One fingerprint of two, in which their order matters.
fn concatenate(first: u64, second: u64) -> u64 {
    const ODD: u64 = 0xc6a4_a793_5bd1_e995;
    let stir = |hash: u64| {
        let product = hash.wrapping_mul(ODD);
        product ^ product >> 47
    };
    stir(stir(first ^ ODD ^ stir(second).wrapping_mul(ODD)))
}

#[cfg(test)]
mod tests {
    /// The `farmhash` crate, unlike `farmhash2`, is wrong at multiples of 64 bytes from 128 on.
    #[test]
    fn fingerprints_equal_the_reference() {
        let known = [
            (0, 0x9ae16a3b2f90404f),
            (40, 0x1e17b601e177e8ef),
            (128, 0xbe1d09846d3143f6),
            (200, 0xcc4cacf059734921),
        ];
        for (len, fingerprint) in known {
            assert_eq!(farmhash2::fingerprint64(&b"a".repeat(len)), fingerprint);
        }
    }
}
