//! The seeded hash. A change to it needs a new `index_tag` in the file format.

use std::hash::{BuildHasher, RandomState};

use rapidhash::v3::{RapidSecrets, rapidhash_v3_seeded};

#[derive(Clone, Copy)]
pub struct Hasher {
    seed: u64,
    secrets: RapidSecrets,
    #[cfg(test)]
    mask: u64,
}

#[cfg(test)]
thread_local! {
    /// The bits of a hash that this thread's new tables keep. Tests narrow it to make keys collide.
    pub static HASH_MASK: std::cell::Cell<u64> = const { std::cell::Cell::new(u64::MAX) };
}

impl Hasher {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            secrets: RapidSecrets::seed(seed),
            #[cfg(test)]
            mask: HASH_MASK.get(),
        }
    }

    pub fn random() -> Self {
        // Tests use a fixed seed, so that failures are reproducible.
        Self::new(if cfg!(test) { 1 } else { RandomState::new().hash_one(()) })
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    #[inline]
    pub fn two_words(&self, a: u64, b: u64) -> u64 {
        let secrets = &self.secrets.secrets;
        self.finish(fold(a ^ secrets[0], b ^ secrets[1]))
    }

    #[inline]
    pub fn three_words(&self, [a, b, c]: [u64; 3]) -> u64 {
        let secrets = &self.secrets.secrets;
        self.finish(fold(a ^ secrets[0], b ^ secrets[1]) ^ fold(c ^ secrets[2], secrets[3]))
    }

    pub fn bytes(&self, bytes: &[u8]) -> u64 {
        self.finish(rapidhash_v3_seeded(bytes, &self.secrets))
    }

    /// With only one fold, sequential and grid keys cluster under some seeds.
    #[inline]
    fn finish(&self, state: u64) -> u64 {
        let hash = fold(state, 0x9e37_79b9_7f4a_7c15);
        #[cfg(test)]
        let hash = hash & self.mask;
        hash
    }
}

/// A multiplicative hash: only its high bits depend on the whole key. It is never stored.
#[inline]
pub fn multiplicative([a, b, c]: [u64; 3]) -> u64 {
    let terms =
        [(a, 0x9e37_79b9_7f4a_7c15), (b, 0xbf58_476d_1ce4_e5b9), (c, 0x94d0_49bb_1331_11eb)];
    terms.iter().fold(0, |sum, (word, factor)| sum.wrapping_add(word.wrapping_mul(*factor)))
}

#[inline]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}
