//! A software pipeline that prefetches for later keys while earlier ones are compared.
//!
//! A key needs its bucket, then its row and, if it is a long string, then its bytes. Each is a
//! cache miss that depends on the one before. So a chunk moves through these stages in small
//! groups, with each stage on a different group, and many misses are in flight at once.

use std::ops::Range;

use super::Engine;
use super::forms::KeyForm;
use crate::store::StringCell;
use crate::{CHUNK, MISSING, Row};

const GROUP: usize = 16;

/// The stages, each with the number of steps by which it trails the first.
#[derive(Clone, Copy)]
enum Stage {
    FetchBucket = 0,
    FetchRow = 2,
    FetchLongString = 3,
    Ready = 4,
}

/// The results of the stages for each key of a chunk.
pub struct Pipeline {
    pub hashes: [u64; CHUNK],
    /// See [`super::Buckets::first_candidate`].
    pub candidates: [Row; CHUNK],
}

impl Pipeline {
    #[inline]
    pub fn new() -> Self {
        Self { hashes: [0; CHUNK], candidates: [MISSING; CHUNK] }
    }

    /// The steps that take `len` keys through every stage.
    #[inline]
    pub fn steps(len: usize) -> Range<usize> {
        0..len.div_ceil(GROUP) + Stage::Ready as usize
    }

    /// Advances every group by one step, and returns the keys whose data is now in the CPU cache.
    #[inline(always)]
    pub fn advance<F: KeyForm>(
        &mut self,
        engine: &Engine,
        form: F,
        keys: &[F::Key<'_>],
        step: usize,
    ) -> Range<usize> {
        let edge = |group: usize| (group * GROUP).min(keys.len()).min(CHUNK);
        let group_at = |stage: Stage| {
            let lag = stage as usize;
            edge(step.saturating_sub(lag))..edge((step + 1).saturating_sub(lag))
        };
        self.fetch_buckets(engine, form, keys, group_at(Stage::FetchBucket));
        if engine.store.len() > 0 {
            self.fetch_rows(engine, group_at(Stage::FetchRow));
            self.fetch_long_strings(engine, group_at(Stage::FetchLongString));
        }
        group_at(Stage::Ready)
    }

    /// Hashes all the keys at once, for a table that already fits in the CPU cache.
    #[inline(always)]
    pub fn hash_all<F: KeyForm>(
        &mut self,
        engine: &Engine,
        form: F,
        keys: &[F::Key<'_>],
    ) -> Range<usize> {
        self.fetch_buckets(engine, form, keys, 0..keys.len());
        0..keys.len()
    }

    #[inline(always)]
    fn fetch_buckets<F: KeyForm>(
        &mut self,
        engine: &Engine,
        form: F,
        keys: &[F::Key<'_>],
        group: Range<usize>,
    ) {
        for (hash, &key) in self.hashes[group.clone()].iter_mut().zip(&keys[group]) {
            *hash = form.hash(key, &engine.hasher);
            engine.buckets.prefetch(*hash, 0);
        }
    }

    #[inline(always)]
    fn fetch_rows(&mut self, Engine { buckets, store, .. }: &Engine, group: Range<usize>) {
        let candidates = &mut self.candidates[group.clone()];
        for (candidate, &hash) in candidates.iter_mut().zip(&self.hashes[group]) {
            *candidate = buckets.first_candidate(hash);
            store.prefetch(store.or_first(*candidate));
        }
        if store.can_straddle() {
            candidates.iter().for_each(|&candidate| store.prefetch_end(store.or_first(candidate)));
        }
    }

    #[inline(always)]
    fn fetch_long_strings(&self, Engine { store, .. }: &Engine, group: Range<usize>) {
        let (stored, spill) = (store.keys(), store.keys().spill());
        if !spill.is_empty() {
            for &candidate in &self.candidates[group] {
                spill.prefetch(StringCell::read(stored.onward(store.or_first(candidate))));
            }
        }
    }
}
