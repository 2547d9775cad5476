//! Fetching what a key will need while earlier keys are worked on.
//!
//! A key needs its bucket, then its row, and a long string then its bytes. Each is a cache miss
//! that depends on the last, so the keys of a chunk go through those stages in small groups, and
//! every stage works on another group. Many misses are in flight at once, under the arithmetic.

use std::ops::Range;

use super::Engine;
use super::forms::KeyForm;
use crate::cells::Cell;
use crate::{CHUNK, MISSING, Row};

const GROUP: usize = 16;

/// What the first two stages have found out about each key of a chunk.
pub struct Lookahead {
    pub hashes: [u64; CHUNK],
    /// See [`super::Buckets::first_candidate`].
    pub candidates: [Row; CHUNK],
}

impl Lookahead {
    #[inline]
    pub fn new() -> Self {
        Self { hashes: [0; CHUNK], candidates: [MISSING; CHUNK] }
    }

    /// The steps that take `len` keys through every stage.
    #[inline]
    pub fn steps(len: usize) -> Range<usize> {
        0..len.div_ceil(GROUP) + 4
    }

    /// Moves every group on by one step, and returns the keys that are now in the cache.
    #[inline(always)]
    pub fn advance<F: KeyForm>(
        &mut self,
        engine: &Engine,
        form: F,
        keys: &[F::Key<'_>],
        step: usize,
    ) -> Range<usize> {
        let Engine { hasher, buckets, rows, .. } = engine;
        let edge = |group: usize| (group * GROUP).min(keys.len()).min(CHUNK);
        let group = |lag| edge(step.saturating_sub(lag))..edge((step + 1).saturating_sub(lag));
        for (hash, &key) in self.hashes[group(0)].iter_mut().zip(&keys[group(0)]) {
            *hash = form.hash(key, hasher);
            buckets.prefetch(*hash, 0);
        }
        if engine.len > 0 {
            for (candidate, &hash) in
                self.candidates[group(2)].iter_mut().zip(&self.hashes[group(2)])
            {
                *candidate = buckets.first_candidate(hash);
                rows.prefetch(rows.or_first(*candidate));
            }
            if rows.can_straddle() {
                self.candidates[group(2)]
                    .iter()
                    .for_each(|&candidate| rows.prefetch_end(rows.or_first(candidate)));
            }
            if !rows.spill.is_empty() {
                for &candidate in &self.candidates[group(3)] {
                    rows.spill.prefetch(Cell::read(rows.from(rows.or_first(candidate))));
                }
            }
        }
        group(4)
    }
}
