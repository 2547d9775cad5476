//! The kernels that find the rows of one chunk of keys.

use std::hint::select_unpredictable;

use arrayvec::ArrayVec;

use super::Engine;
use super::buckets::{OPEN, Slot};
use super::forms::KeyForm;
use super::lookahead::Lookahead;
use super::shortcut::Shortcut;
use crate::sieve::positions_where;
use crate::{CHUNK, MISSING, Row};

#[derive(Clone, Copy)]
pub(super) enum Kernel<'a> {
    /// Only guesses, and leaves the rest `MISSING`. A write has to probe for those anyway.
    Guessing(&'a Shortcut),
    GuessingFirst(&'a Shortcut),
    /// Rows that are in the cache anyway are not worth the instructions of looking ahead.
    Cached,
    LookingAhead,
}

impl Engine {
    #[inline(always)]
    pub(super) fn find_keys<F: KeyForm>(
        &self,
        kernel: Kernel,
        form: F,
        keys: &[F::Key<'_>],
        rows: &mut [Row],
    ) {
        match kernel {
            Kernel::Guessing(shortcut) => shortcut.guess(self, form, keys, rows),
            Kernel::GuessingFirst(shortcut) => self.find_guessing_first(shortcut, form, keys, rows),
            Kernel::Cached => self.find_cached(form, keys, rows),
            Kernel::LookingAhead => self.find_looking_ahead(form, keys, rows),
        }
    }

    #[inline(never)]
    fn find_guessing_first<F: KeyForm>(
        &self,
        shortcut: &Shortcut,
        form: F,
        keys: &[F::Key<'_>],
        rows: &mut [Row],
    ) {
        shortcut.guess(self, form, keys, rows);
        let mut open = [0; CHUNK];
        let (mut len, mut wrong) = (0, 0);
        positions_where(rows, |row| row == MISSING).for_each(|at| {
            open[len] = at as u16;
            len += usize::from(shortcut.may_hold(self, form, keys[at]));
            wrong += 1;
        });
        shortcut.note_outcome(wrong, keys.len());
        let open = || {
            open[..len]
                .iter()
                .map(|&at| (usize::from(at), form.hash(keys[usize::from(at)], &self.hasher)))
        };
        open().for_each(|(_, hash)| self.buckets.prefetch(hash, 0));
        for (at, hash) in open() {
            rows[at] = self.probe(form, keys[at], hash).map_or(MISSING, |(_, row)| row);
        }
    }

    #[inline(never)]
    fn find_cached<F: KeyForm>(&self, form: F, keys: &[F::Key<'_>], rows: &mut [Row]) {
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

    /// Most keys are settled by their first candidate, with no branch. The few that are still
    /// open, for a false tag or an overflow, are put off and then fetched together too.
    #[inline(never)]
    fn find_looking_ahead<F: KeyForm>(&self, form: F, keys: &[F::Key<'_>], rows: &mut [Row]) {
        let mut ahead = Lookahead::new();
        let stored = self.store.keys();
        for step in Lookahead::steps(keys.len()) {
            let ready = ahead.advance(self, form, keys, step);
            let candidates = keys[ready.clone()].iter().zip(&ahead.candidates[ready.clone()]);
            for (row, (&key, &candidate)) in rows[ready].iter_mut().zip(candidates) {
                let checked = self.store.or_first(candidate);
                let is_hit = form.is_in(key, stored, checked) & (checked == candidate as usize);
                *row = select_unpredictable(is_hit, candidate, candidate.max(OPEN));
            }
        }

        let mut open = ArrayVec::<u16, CHUNK>::new();
        positions_where(rows, |row| row == OPEN).for_each(|at| open.push(at as u16));
        let open = || open.iter().map(|&at| (usize::from(at), ahead.hashes[usize::from(at)]));
        open().for_each(|(_, hash)| self.buckets.prefetch(hash, 1));
        open().for_each(|(_, hash)| self.prefetch_candidates(hash));
        for (at, hash) in open() {
            rows[at] = self.probe(form, keys[at], hash).map_or(MISSING, |(_, row)| row);
        }
    }

    #[inline]
    fn prefetch_candidates(&self, hash: u64) {
        self.buckets.probe(hash, |row| {
            self.store.prefetch(row as usize);
            false
        });
    }

    /// Where `key` is. The row number is checked, as it may come from a damaged file.
    #[inline(always)]
    pub(super) fn probe<F: KeyForm>(
        &self,
        form: F,
        key: F::Key<'_>,
        hash: u64,
    ) -> Option<(Slot, Row)> {
        let (stored, row_count) = (self.store.keys(), self.store.row_count());
        self.buckets
            .probe(hash, |row| (row as usize) < row_count && form.is_in(key, stored, row as usize))
    }
}
