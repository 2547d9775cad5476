//! Removing keys. Nothing can fail after the first key is removed.

use ndtable_tensors::{Result, cut};

use super::Engine;
use super::buckets::Slot;
use super::forms::{Chunk, KeyForm, with_form};
use super::pipeline::Pipeline;
use crate::batch::keys::{Keys, ProbeKeys};
use crate::schema::ColumnId;
use crate::store::Column;
use crate::{CHUNK, MISSING, Row};

/// The prefetch distance, in rows, for the buckets of rows that are about to be removed or moved.
const PREFETCH_DISTANCE: usize = 16;

impl Engine {
    /// Removes the keys that are present, and returns how many it removed.
    pub fn remove(&mut self, keys: Keys) -> Result<usize> {
        let (probes, old_len) = (keys.probes(self.key_spec())?, self.store.len());
        self.store.prepare_to_free()?;
        with_form!(self.key_spec(), form => self.remove_each(form, &probes));
        self.removals.note_removal(old_len, self.store.len());
        Ok(old_len - self.store.len())
    }

    /// Removes the rows for which `should_remove` is true, given their `column`. It visits each
    /// once, from last to first.
    pub fn remove_where(
        &mut self,
        column: ColumnId,
        mut should_remove: impl FnMut(&Column, usize) -> bool,
    ) {
        let (mut selected, mut rows) = ([0; CHUNK], (0..self.store.row_count()).rev());
        while rows.len() > 0 {
            let (cells, mut len) = (self.store.column(column), 0);
            while len < CHUNK
                && let Some(row) = rows.next()
            {
                selected[len] = row as Row;
                len += usize::from(should_remove(&cells, row));
            }
            self.remove_descending(&selected[..len]);
        }
    }

    /// Removes `rows`, which may include duplicates and `MISSING`. It reorders the slice.
    pub fn remove_rows(&mut self, rows: &mut [Row]) {
        rows.sort_unstable_by(|a, b| b.cmp(a));
        self.remove_descending(&rows[rows.partition_point(|&row| row == MISSING)..]);
    }

    /// Removes all but the first `len` rows.
    pub fn truncate(&mut self, len: usize) {
        (len..self.store.row_count()).rev().for_each(|row| self.remove_descending(&[row as Row]));
    }

    /// In descending order, the row that moves into a gap is never one that is still to be removed.
    fn remove_descending(&mut self, rows: &[Row]) {
        assert!(!self.store.schema().kind().leaves_holes(), "holes would need memory");
        let old_len = self.store.len();
        with_form!(self.key_spec(), form => for (at, &row) in rows.iter().enumerate() {
            if let Some(&later) = rows.get(at + PREFETCH_DISTANCE).filter(|&&later| later < row) {
                self.buckets.prefetch(self.hash_of_row(form, later as usize), 0);
            }
            if rows.get(at + 1) != Some(&row) {
                let (hash, slot) = self.slot_of_row(form, row as usize);
                self.buckets.unlink(hash, slot);
                self.free(form, row);
            }
        });
        self.removals.note_removal(old_len, self.store.len());
    }

    #[inline(never)]
    fn remove_each<F: KeyForm>(&mut self, form: F, probes: &ProbeKeys) {
        let mut pipeline = Pipeline::new();
        let mut scratch = Chunk::new();
        for chunk in cut::spans(0..probes.keys.len(), CHUNK) {
            let keys = form.chunk(probes.keys.elements(), chunk.clone(), &mut scratch);
            for step in Pipeline::steps(keys.len()) {
                let ready = pipeline.advance(self, form, keys, step);
                for at in ready.filter(|at| !probes.nulls.at(chunk.start + at)) {
                    if let Some((slot, row)) = self.probe(form, keys[at], pipeline.hashes[at]) {
                        // Another thread may have changed the key since it was hashed.
                        self.buckets.unlink(self.hash_of_row(form, row as usize), slot);
                        self.free(form, row);
                    }
                }
            }
        }
    }

    /// Frees an unlinked `row`, and relinks the row that moves into its place.
    #[inline]
    fn free<F: KeyForm>(&mut self, form: F, row: Row) {
        if let Some(moved) = self.store.row_that_fills(row as usize) {
            self.buckets
                .prefetch(self.hash_of_row(form, moved.saturating_sub(PREFETCH_DISTANCE)), 0);
            self.buckets.relink(self.slot_of_row(form, moved).1, row);
        }
        self.store.free(row as usize);
    }

    /// The hash and the slot of the key in `row`. Only a damaged file could lack the link, and
    /// mapped tables are never written.
    #[inline]
    fn slot_of_row<F: KeyForm>(&self, form: F, row: usize) -> (u64, Slot) {
        let hash = self.hash_of_row(form, row);
        let found = self.buckets.probe(hash, |linked| linked as usize == row);
        (hash, found.expect("every key is linked").0)
    }
}
