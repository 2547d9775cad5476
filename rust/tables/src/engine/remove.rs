//! Removing keys. Nothing can fail once the first one has gone.

use arrayvec::ArrayVec;
use ndtable_tensors::{Result, cut};

use super::Engine;
use super::buckets::Slot;
use super::forms::{Chunk, KeyForm, with_form};
use super::lookahead::Lookahead;
use crate::keys::{Keys, Probes};
use crate::store::RowStore;
use crate::{CHUNK, MISSING, Row};

/// How many rows from the end the bucket of a row is fetched, before that row has to move.
const MOVES_AHEAD: usize = 16;

impl Engine {
    /// Removes the keys that are present, and returns how many entries went.
    pub fn remove(&mut self, keys: Keys) -> Result<usize> {
        let (probes, old_len) = (keys.probes(self.key_spec())?, self.store.len());
        self.store.prepare_to_free()?;
        with_form!(self.key_spec(), form => self.remove_each(form, &probes));
        self.wear.note_removal(old_len, self.store.len());
        Ok(old_len - self.store.len())
    }

    /// Removes the rows that `is_doomed` names. It asks about each once, from the last to the first.
    pub fn remove_where(&mut self, mut is_doomed: impl FnMut(&RowStore, usize) -> bool) {
        let mut doomed = ArrayVec::<Row, CHUNK>::new();
        for row in (0..self.store.row_count()).rev() {
            if is_doomed(&self.store, row) {
                doomed.push(row as Row);
            }
            if doomed.is_full() || row == 0 {
                self.remove_falling(&doomed);
                doomed.clear();
            }
        }
    }

    /// Removes `rows`, among which may be repeats and `MISSING`. It leaves them in another order.
    pub fn remove_rows(&mut self, rows: &mut [Row]) {
        rows.sort_unstable_by(|a, b| b.cmp(a));
        self.remove_falling(&rows[rows.partition_point(|&row| row == MISSING)..]);
    }

    /// Removes all but the first `len` rows.
    pub fn truncate(&mut self, len: usize) {
        (len..self.store.row_count()).rev().for_each(|row| self.remove_falling(&[row as Row]));
    }

    /// In this order, a row that moves into a gap is never one that has yet to go.
    fn remove_falling(&mut self, rows: &[Row]) {
        assert!(!self.store.schema().kind().leaves_holes(), "holes would need memory");
        let old_len = self.store.len();
        with_form!(self.key_spec(), form => for (at, &row) in rows.iter().enumerate() {
            if let Some(&later) = rows.get(at + MOVES_AHEAD).filter(|&&later| later < row) {
                self.buckets.prefetch(self.hash_of_row(form, later as usize), 0);
            }
            if rows.get(at + 1) != Some(&row) {
                let (hash, slot) = self.slot_of_row(form, row as usize);
                self.buckets.unlink(hash, slot);
                self.free(form, row);
            }
        });
        self.wear.note_removal(old_len, self.store.len());
    }

    #[inline(never)]
    fn remove_each<F: KeyForm>(&mut self, form: F, probes: &Probes) {
        let mut ahead = Lookahead::new();
        let mut room = Chunk::new();
        for chunk in cut::spans(0..probes.keys.len(), CHUNK) {
            let keys = form.chunk(probes.keys.elements(), chunk.clone(), &mut room);
            for step in Lookahead::steps(keys.len()) {
                let ready = ahead.advance(self, form, keys, step);
                for at in ready.filter(|at| !probes.nulls.at(chunk.start + at)) {
                    if let Some((slot, row)) = self.probe(form, keys[at], ahead.hashes[at]) {
                        // Another thread may have changed the key since it was hashed.
                        self.buckets.unlink(self.hash_of_row(form, row as usize), slot);
                        self.free(form, row);
                    }
                }
            }
        }
    }

    /// Frees `row`, whose key has left the buckets, and follows the key that moves into it.
    #[inline]
    fn free<F: KeyForm>(&mut self, form: F, row: Row) {
        if let Some(moved) = self.store.row_that_fills(row as usize) {
            self.buckets.prefetch(self.hash_of_row(form, moved.saturating_sub(MOVES_AHEAD)), 0);
            self.buckets.relink(self.slot_of_row(form, moved).1, row);
        }
        self.store.free(row as usize);
    }

    /// The hash of the key in `row`, and where that is linked. Only a mapped file could have lost
    /// a link, and that is never written.
    #[inline]
    pub(super) fn slot_of_row<F: KeyForm>(&self, form: F, row: usize) -> (u64, Slot) {
        let hash = self.hash_of_row(form, row);
        let found = self.buckets.probe(hash, |linked| linked as usize == row);
        (hash, found.expect("every key is linked").0)
    }
}
