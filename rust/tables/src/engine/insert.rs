//! Finding or inserting keys on one thread, so that new keys get rows in order of appearance.
//!
//! Each chunk is copied first, so that a key is hashed, compared and stored as the same bytes even
//! if another thread modifies the batch.

use std::hint::black_box;
use std::ops::Range;

use ndtable_tensors::{Buffer, Result, cut};

use super::Engine;
use super::forms::{Chunk, KeyForm};
use super::pipeline::Pipeline;
use crate::batch::compress::positions_where;
use crate::batch::keys::ProbeKeys;
use crate::store::NewRows;
use crate::{CHUNK, MISSING, Row};

impl Engine {
    /// Finds or inserts the keys from position `first` on whose `rows` are `MISSING`.
    #[inline(never)]
    pub(super) fn insert_missing<F: KeyForm>(
        &mut self,
        form: F,
        probes: &ProbeKeys,
        first: usize,
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> Result<()> {
        let mut pending = Chunk::new();
        let mut bytes = Buffer::default();
        let mut found = [MISSING; CHUNK];
        let mut pipeline = Pipeline::new();
        let batch = probes.keys.elements();
        for span in cut::spans(0..rows.len(), CHUNK / 2) {
            let (start, is_last) = (first + span.start, span.end == rows.len());
            positions_where(&rows[span], |row| row == MISSING)
                .for_each(|at| pending.push(start + at));
            if pending.remaining_capacity() >= CHUNK / 2 && !is_last {
                continue;
            }
            if probes.nulls.may_hold_any() {
                pending.retain(|position| !probes.nulls.at(*position));
            }
            let mut keys = Chunk::new();
            form.pick(batch, &pending, &mut keys);
            form.copy_borrowed(batch, &mut keys, &mut bytes)?;
            let found = &mut found[..pending.len()];
            let progress = |at: usize| (pending[at], probes.keys.len());
            self.find_or_insert_chunk(form, &keys, found, &mut pipeline, new, progress)?;
            pending.iter().zip(found).for_each(|(position, row)| rows[position - first] = *row);
            pending.clear();
        }
        Ok(())
    }

    /// Finds or inserts all the keys from position `first` on. None may be null.
    #[inline(never)]
    pub(super) fn insert_all<F: KeyForm>(
        &mut self,
        form: F,
        probes: &ProbeKeys,
        first: usize,
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> Result<()> {
        let mut pipeline = Pipeline::new();
        let (batch, mut bytes) = (probes.keys.elements(), Buffer::default());
        for (start, rows) in (first..).step_by(CHUNK).zip(rows.chunks_mut(CHUNK)) {
            let mut keys = Chunk::new();
            form.read(batch, start..start + rows.len(), &mut keys);
            form.copy_borrowed(batch, &mut keys, &mut bytes)?;
            let progress = |at| (start + at, probes.keys.len());
            self.find_or_insert_chunk(form, &keys, rows, &mut pipeline, new, progress)?;
        }
        Ok(())
    }

    /// Fills `rows` for one chunk. `progress` gives a key's position, and the size of its batch.
    #[inline(always)]
    fn find_or_insert_chunk<F: KeyForm>(
        &mut self,
        form: F,
        keys: &[F::Key<'_>],
        rows: &mut [Row],
        pipeline: &mut Pipeline,
        new: &mut NewRows,
        progress: impl Fn(usize) -> (usize, usize),
    ) -> Result<()> {
        // The compiler assumes that the batch is constant, and could read it instead of the copy.
        let (keys, fits_cpu_cache) = (black_box(keys), self.fits_cpu_cache());
        for step in if fits_cpu_cache { 0..1 } else { Pipeline::steps(keys.len()) } {
            let Range { start: mut at, end } = match fits_cpu_cache {
                true => {
                    pipeline.fetch_buckets(self, form, keys, 0..keys.len());
                    0..keys.len()
                }
                false => pipeline.advance(self, form, keys, step),
            };
            while at < end {
                let hashes = &pipeline.hashes[at..end];
                if !self.store.has_holes() && form.inline_cell(&keys[at]).is_some() {
                    at += self.find_or_insert_at_home(
                        form,
                        &keys[at..],
                        hashes,
                        &mut rows[at..],
                        new,
                    );
                }
                if at < end {
                    rows[at] = self.find_or_insert(
                        form,
                        keys[at],
                        pipeline.hashes[at],
                        new,
                        progress(at),
                    )?;
                    at += 1;
                }
            }
        }
        Ok(())
    }

    /// The fast path, which returns how many keys it handled. It stops at a key that needs more
    /// than its home bucket, or more memory, and handles none while the table grows. It does not
    /// branch on whether a key is new, as that is unpredictable.
    #[inline(never)]
    fn find_or_insert_at_home<F: KeyForm>(
        &mut self,
        form: F,
        keys: &[F::Key<'_>],
        hashes: &[u64],
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> usize {
        let most = self.capacity();
        let Some(mut homes) = self.buckets.homes() else { return 0 };
        self.store.append_in_place(most, new, |tail| {
            let mut find_or_insert = |key, hash| {
                let cell = form.inline_cell(key)?;
                homes.find_or_link(hash, tail.propose(cell)?, |row, is_next| {
                    tail.confirm(cell, row, is_next)
                })
            };
            let given = rows.iter_mut().zip(keys).zip(hashes);
            given
                .map_while(|((row, key), &hash)| {
                    find_or_insert(key, hash).map(|found| *row = found)
                })
                .count()
        })
    }

    /// The general path, for any one key.
    #[inline(always)]
    fn find_or_insert<F: KeyForm>(
        &mut self,
        form: F,
        key: F::Key<'_>,
        hash: u64,
        new: &mut NewRows,
        (position, total): (usize, usize),
    ) -> Result<Row> {
        if let Some((_, row)) = self.probe(form, key, hash) {
            return Ok(row);
        }
        if self.store.len() >= self.capacity() {
            self.grow(new.len(), position, total)?;
        }
        form.add(key, &mut self.store, new).inspect(|&row| self.buckets.link(hash, row))
    }
}
