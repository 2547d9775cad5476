//! Finding or adding keys one after another, so that new ones get their rows in order.
//!
//! Each chunk is copied first, so that a key is hashed, compared and stored as the same bytes
//! whatever another thread does to the batch.

use std::hint::black_box;
use std::ops::Range;

use ndtable_tensors::{Buffer, Result, cut, prefetch_onward};

use super::Engine;
use super::forms::{Chunk, KeyForm};
use super::lookahead::Lookahead;
use crate::keys::Probes;
use crate::sieve::positions_where;
use crate::store::NewRows;
use crate::{CHUNK, MISSING, Row};

impl Engine {
    /// Finds or adds, in order, the keys from position `first` on whose row is still missing.
    #[inline(never)]
    pub(super) fn add_missing<F: KeyForm>(
        &mut self,
        form: F,
        probes: &Probes,
        first: usize,
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> Result<()> {
        let mut open = Chunk::new();
        let mut bytes = Buffer::default();
        let mut found = [MISSING; CHUNK];
        let mut ahead = Lookahead::new();
        let batch = probes.keys.elements();
        for span in cut::spans(0..rows.len(), CHUNK / 2) {
            let (start, is_last) = (first + span.start, span.end == rows.len());
            prefetch_onward(&rows[span.clone()]);
            positions_where(&rows[span], |row| row == MISSING).for_each(|at| open.push(start + at));
            if open.remaining_capacity() >= CHUNK / 2 && !is_last {
                continue;
            }
            if probes.nulls.may_hold_any() {
                open.retain(|position| !probes.nulls.at(*position));
            }
            let mut keys = Chunk::new();
            form.pick(batch, &open, &mut keys);
            form.copy_borrowed(batch, &mut keys, &mut bytes)?;
            let found = &mut found[..open.len()];
            let progress = |at: usize| (open[at], probes.keys.len());
            self.find_or_add(form, &keys, found, &mut ahead, new, progress)?;
            open.iter().zip(found).for_each(|(position, row)| rows[position - first] = *row);
            open.clear();
        }
        Ok(())
    }

    /// Finds or adds, in order, all the keys from position `first` on, none of which is null.
    #[inline(never)]
    pub(super) fn add_all<F: KeyForm>(
        &mut self,
        form: F,
        probes: &Probes,
        first: usize,
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> Result<()> {
        let mut ahead = Lookahead::new();
        let (batch, mut bytes) = (probes.keys.elements(), Buffer::default());
        for (start, rows) in (first..).step_by(CHUNK).zip(rows.chunks_mut(CHUNK)) {
            let mut keys = Chunk::new();
            form.read(batch, start..start + rows.len(), &mut keys);
            form.copy_borrowed(batch, &mut keys, &mut bytes)?;
            let progress = |at| (start + at, probes.keys.len());
            self.find_or_add(form, &keys, rows, &mut ahead, new, progress)?;
        }
        Ok(())
    }

    /// Fills `rows` for one chunk. `progress` gives a key's position, and the size of its batch.
    #[inline(always)]
    fn find_or_add<F: KeyForm>(
        &mut self,
        form: F,
        keys: &[F::Key<'_>],
        rows: &mut [Row],
        ahead: &mut Lookahead,
        new: &mut NewRows,
        progress: impl Fn(usize) -> (usize, usize),
    ) -> Result<()> {
        // The compiler takes the batch to be constant, and could read that in place of the copy.
        let (keys, is_cached) = (black_box(keys), self.is_cached());
        for step in if is_cached { 0..1 } else { Lookahead::steps(keys.len()) } {
            let Range { start: mut at, end } = match is_cached {
                true => ahead.hash_all(self, form, keys),
                false => ahead.advance(self, form, keys, step),
            };
            while at < end {
                let hashes = &ahead.hashes[at..end];
                if !self.store.has_holes() && form.short_cell(&keys[at]).is_some() {
                    at += self.settle_at_home(form, &keys[at..], hashes, &mut rows[at..], new);
                }
                if at < end {
                    rows[at] = self.settle(form, keys[at], ahead.hashes[at], new, progress(at))?;
                    at += 1;
                }
            }
        }
        Ok(())
    }

    /// Finds or adds keys until one needs more than its home bucket and the memory that there is,
    /// and counts them. No predictor could guess which keys are new, so nothing branches on that.
    #[inline(never)]
    fn settle_at_home<F: KeyForm>(
        &mut self,
        form: F,
        keys: &[F::Key<'_>],
        hashes: &[u64],
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> usize {
        let (most, mut homes) = (self.capacity(), self.buckets.homes());
        self.store.append_in_place(most, new, |tail| {
            let mut settle = |key, hash| {
                let cell = form.short_cell(key)?;
                homes.find_or_link(hash, tail.propose(cell)?, |row, is_next| {
                    tail.confirm(cell, row, is_next)
                })
            };
            let given = rows.iter_mut().zip(keys).zip(hashes);
            given
                .map_while(|((row, key), &hash)| settle(key, hash).map(|found| *row = found))
                .count()
        })
    }

    /// Finds or adds any one key.
    #[inline(always)]
    fn settle<F: KeyForm>(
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
