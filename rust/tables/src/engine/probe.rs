//! The kernels that find the rows of one chunk of keys.

use std::hint::select_unpredictable;

use arrayvec::ArrayVec;
use ndtable_tensors::Elements;

use super::Engine;
use super::buckets::{Slot, UNRESOLVED};
use super::direct_cache::DirectCache;
use super::forms::{KeyForm, with_form};
use super::pipeline::Pipeline;
use crate::batch::compress::positions_where;
use crate::{CHUNK, MISSING, Row};

#[derive(Clone, Copy)]
pub(super) enum Kernel<'a> {
    /// Consults only the direct cache, and leaves its misses `MISSING` for a write to probe.
    DirectCacheOnly(&'a DirectCache),
    DirectCache(&'a DirectCache),
    /// Probes without a pipeline, for a table that fits in the CPU cache.
    Simple,
    Pipelined,
}

impl Engine {
    /// The row of one of `keys`, which are as rows hold them. It needs none of a kernel's set-up.
    #[inline]
    pub fn row_of(&self, keys: Elements, position: usize) -> Option<usize> {
        if self.store.len() == 0 {
            return None;
        }
        with_form!(self.key_spec(), form => {
            let key = form.key_at(keys, position);
            self.probe(form, key, form.hash(key, &self.hasher)).map(|(_, row)| row as usize)
        })
    }

    #[inline(always)]
    pub(super) fn find_keys<F: KeyForm>(
        &self,
        kernel: Kernel,
        form: F,
        keys: &[F::Key<'_>],
        rows: &mut [Row],
    ) {
        match kernel {
            Kernel::DirectCacheOnly(cache) => cache.get(self, form, keys, rows),
            Kernel::DirectCache(cache) => self.find_with_cache(cache, form, keys, rows),
            Kernel::Simple => self.find_simple(form, keys, rows),
            Kernel::Pipelined => self.find_pipelined(form, keys, rows, &mut Pipeline::new()),
        }
    }

    #[inline(never)]
    fn find_with_cache<F: KeyForm>(
        &self,
        cache: &DirectCache,
        form: F,
        keys: &[F::Key<'_>],
        rows: &mut [Row],
    ) {
        cache.get(self, form, keys, rows);
        let mut pending = [0; CHUNK];
        let (mut len, mut misses) = (0, 0);
        positions_where(rows, |row| row == MISSING).for_each(|at| {
            pending[len] = at as u16;
            len += usize::from(cache.may_contain(self, form, keys[at]));
            misses += 1;
        });
        cache.note_outcome(misses, keys.len());
        let pending = || {
            pending[..len]
                .iter()
                .map(|&at| (usize::from(at), form.hash(keys[usize::from(at)], &self.hasher)))
        };
        pending().for_each(|(_, hash)| self.buckets.prefetch(hash, 0));
        for (at, hash) in pending() {
            rows[at] = self.probe(form, keys[at], hash).map_or(MISSING, |(_, row)| row);
        }
    }

    #[inline(never)]
    fn find_simple<F: KeyForm>(&self, form: F, keys: &[F::Key<'_>], rows: &mut [Row]) {
        let mut hashes = [0; 32];
        for (keys, rows) in keys.chunks(hashes.len()).zip(rows.chunks_mut(hashes.len())) {
            for (hash, &key) in hashes.iter_mut().zip(keys) {
                *hash = form.hash(key, &self.hasher);
                self.buckets.prefetch(*hash, 0);
            }
            for ((row, &key), &hash) in rows.iter_mut().zip(keys).zip(&hashes) {
                *row = self.probe(form, key, hash).map_or(MISSING, |(_, row)| row);
            }
        }
    }

    /// The first tag match resolves most keys without a branch. The few with a tag collision or an
    /// overflow are prefetched together and probed in a second pass.
    #[inline(never)]
    pub(super) fn find_pipelined<F: KeyForm>(
        &self,
        form: F,
        keys: &[F::Key<'_>],
        rows: &mut [Row],
        pipeline: &mut Pipeline,
    ) {
        let stored = self.store.keys();
        for step in Pipeline::steps(keys.len()) {
            let ready = pipeline.advance(self, form, keys, step);
            let tag_matches = keys[ready.clone()].iter().zip(&pipeline.tag_matches[ready.clone()]);
            for (row, (&key, &tag_match)) in rows[ready].iter_mut().zip(tag_matches) {
                let checked = self.store.or_first(tag_match);
                let is_hit = form.matches(key, stored, checked) & (checked == tag_match as usize);
                *row = select_unpredictable(is_hit, tag_match, tag_match.max(UNRESOLVED));
            }
        }

        let mut pending = ArrayVec::<u16, CHUNK>::new();
        positions_where(rows, |row| row == UNRESOLVED).for_each(|at| pending.push(at as u16));
        let pending =
            || pending.iter().map(|&at| (usize::from(at), pipeline.hashes[usize::from(at)]));
        pending().for_each(|(_, hash)| self.buckets.prefetch(hash, 1));
        pending().for_each(|(_, hash)| self.prefetch_tag_matches(hash));
        for (at, hash) in pending() {
            rows[at] = self.probe(form, keys[at], hash).map_or(MISSING, |(_, row)| row);
        }
    }

    #[inline]
    fn prefetch_tag_matches(&self, hash: u64) {
        self.buckets.probe(hash, |row| {
            self.store.prefetch(row as usize);
            false
        });
    }

    /// The slot and row of `key`. The row number is bounds-checked, as the file may be damaged.
    #[inline(always)]
    pub(super) fn probe<F: KeyForm>(
        &self,
        form: F,
        key: F::Key<'_>,
        hash: u64,
    ) -> Option<(Slot, Row)> {
        let (stored, row_count) = (self.store.keys(), self.store.row_count());
        self.buckets.probe(hash, |row| {
            (row as usize) < row_count && form.matches(key, stored, row as usize)
        })
    }
}
