//! Removing keys. Nothing can fail once the first one has gone.

use ndtable_tensors::{Result, threads};

use super::Engine;
use super::forms::{KeyForm, with_form};
use super::lookahead::Lookahead;
use crate::cells::Cell;
use crate::column::ColumnMut;
use crate::keys::{Keys, Probes};
use crate::{CHUNK, Row};

/// How many rows from the end the bucket of a row is fetched, before that row has to move.
const MOVES_AHEAD: usize = 16;

impl Engine {
    /// Removes `keys`, and leaves every other key in its row.
    pub fn remove_leaving_holes(&mut self, keys: Keys) -> Result<()> {
        let probes = keys.probes(&self.spec)?;
        self.holes.cover(self.rows.len())?;
        with_form!(self.spec, form => self.unlink_each(form, &probes, Self::make_hole));
        Ok(())
    }

    /// Removes `keys`, and moves the last row into the place of each.
    /// `before_removal` is told each row that goes, and its payload.
    pub fn remove_keeping_dense(
        &mut self,
        keys: Keys,
        mut before_removal: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let probes = keys.probes(&self.spec)?;
        let payload = self.payload_layout();
        with_form!(self.spec, form => self.unlink_each(form, &probes, |engine, row| {
            before_removal(row, &engine.rows.from(row)[payload.offset..][..payload.width]);
            engine.fill_with_last(form, row);
        }));
        Ok(())
    }

    /// Takes each key out of the index, and has `free` deal with its row.
    #[inline(never)]
    fn unlink_each<F: KeyForm>(
        &mut self,
        form: F,
        probes: &Probes,
        mut free: impl FnMut(&mut Self, usize),
    ) {
        let mut ahead = Lookahead::new();
        for chunk in threads::spans(0..probes.items.len, CHUNK) {
            let keys = form.chunk(probes.items.elements(), chunk.clone());
            for step in Lookahead::steps(keys.len()) {
                let ready = ahead.advance(self, form, &keys, step);
                for index in ready.filter(|index| !probes.nulls.at(chunk.start + index)) {
                    if let Some(row) = self.unlink_key(form, keys[index], ahead.hashes[index]) {
                        free(self, row);
                    }
                }
            }
        }
        let (rows, layout) = (0..self.rows.len(), self.key_layout());
        self.rows.spill.tidy(ColumnMut { rows, layout, bytes: &mut self.rows.bytes }.cells());
    }

    #[inline]
    fn unlink_key<F: KeyForm>(&mut self, form: F, key: F::Key<'_>, hash: u64) -> Option<usize> {
        let (slot, row) = self.probe(form, key, hash)?;
        self.buckets.unlink(hash, slot);
        self.len -= 1;
        if !self.rows.spill.is_empty() {
            self.rows.spill.release(Cell::read(self.rows.from(row as usize)));
        }
        Some(row as usize)
    }

    /// Takes the key in `row` out of the index.
    pub(super) fn unlink_row<F: KeyForm>(&mut self, form: F, row: usize) {
        let hash = self.hash_of_row(form, row);
        if let Some((slot, _)) = self.buckets.probe(hash, |linked| linked as usize == row) {
            self.buckets.unlink(hash, slot);
            self.len -= 1;
        }
    }

    pub(super) fn make_hole(&mut self, row: usize) {
        self.rows.get_mut(row).fill(0);
        self.holes.insert(row);
    }

    #[inline]
    fn fill_with_last<F: KeyForm>(&mut self, form: F, row: usize) {
        let last = self.rows.len() - 1;
        self.buckets.prefetch(self.hash_of_row(form, last.saturating_sub(MOVES_AHEAD)), 0);
        if let Some((slot, _)) =
            self.buckets.probe(self.hash_of_row(form, last), |linked| linked as usize == last)
        {
            self.buckets.relink(slot, row as Row);
        }
        self.rows.swap_remove(row);
    }
}
