//! TensorFlow's hash buckets.

use std::num::NonZeroU64;

use crate::{Elements, Out, threads};

fn bucket(bytes: &[u8], buckets: NonZeroU64) -> i64 {
    (farmhash2::fingerprint64(bytes) % buckets) as i64
}

/// The bucket of each string or int64. Integers are hashed as their decimal text.
pub fn buckets(elements: Elements, count: NonZeroU64, out: &mut [impl Out<i64>]) {
    threads::for_each(threads::tasks(out.len(), out, 1), |(span, out)| match elements {
        Elements::Strings(strings) => {
            for (out, string) in out.iter_mut().zip(strings.range(span)) {
                out.set(bucket(string.bytes(), count));
            }
        }
        Elements::Numbers(integers) => {
            let mut text = itoa::Buffer::new();
            for (out, &integer) in out.iter_mut().zip(&integers.as_chunks().0[span]) {
                out.set(bucket(text.format(i64::from_le_bytes(integer)).as_bytes(), count));
            }
        }
    });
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
