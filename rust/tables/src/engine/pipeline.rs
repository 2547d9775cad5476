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
    /// See [`super::Buckets::first_tag_match`].
    pub tag_matches: [Row; CHUNK],
}

impl Pipeline {
    #[inline]
    pub fn new() -> Self {
        Self { hashes: [0; CHUNK], tag_matches: [MISSING; CHUNK] }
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

    /// Hashes the keys of `group`. A table that fits in the CPU cache needs no other stage.
    #[inline(always)]
    pub fn fetch_buckets<F: KeyForm>(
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
        let tag_matches = &mut self.tag_matches[group.clone()];
        for (tag_match, &hash) in tag_matches.iter_mut().zip(&self.hashes[group]) {
            *tag_match = buckets.first_tag_match(hash);
            store.prefetch(store.or_first(*tag_match));
        }
        if store.can_straddle() {
            tag_matches.iter().for_each(|&tag_match| store.prefetch_end(store.or_first(tag_match)));
        }
    }

    #[inline(always)]
    fn fetch_long_strings(&self, Engine { store, .. }: &Engine, group: Range<usize>) {
        let (stored, spill) = (store.keys(), store.keys().spill());
        if !spill.is_empty() {
            for &tag_match in &self.tag_matches[group] {
                spill.prefetch(StringCell::read(stored.onward(store.or_first(tag_match))));
            }
        }
    }
}
