//! Loading keys that are nearly all distinct and new, into room that has been reserved.
//!
//! Every key is appended as a row without a lookup, since linking it shows whether it is new. The
//! few rows that turn out to be repeats are removed at the end.

use std::ops::Range;

use ndtable_tensors::{Buffer, Result, cut, threads};

use super::Engine;
use super::forms::KeyForm;
use super::misses::Misses;
use super::repeats::{Numbering, Repeat};
use crate::Row;
use crate::batch::keys::ProbeKeys;
use crate::store::NewRows;

/// A load stops once more than one key in this many has been a repeat.
const KEYS_PER_REPEAT: usize = 16;

impl Engine {
    /// Fills `rows` for the keys from the given block on, in blocks as long as it, and returns how
    /// many it has done. None may be null, and the table must have no holes.
    #[inline(never)]
    pub(super) fn bulk_load<F: KeyForm>(
        &mut self,
        form: F,
        probes: &ProbeKeys,
        Range { start: first, end }: Range<usize>,
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> Result<usize> {
        let (first_row, mut repeats) = (self.store.len(), Buffer::default());
        for (block, rows) in cut::parts(rows.len(), end - first, rows, 1) {
            if repeats.len() * KEYS_PER_REPEAT > block.start || !self.has_room_for(block.len()) {
                break;
            }
            let misses = self.assume_misses(form, probes, first + block.start, rows)?;
            // The bytes of a long string could not be taken back with its row.
            if misses.morsels().any(|morsel| !misses.spill(morsel).is_empty()) {
                break;
            }
            repeats.extend(&self.append_and_link(form, &misses, rows, new)?)?;
        }
        let loaded = self.store.len() - first_row;
        #[cfg(test)]
        super::PARALLEL_INSERTS.with_borrow_mut(|seen| {
            seen.guessed_right |= loaded > 0 && repeats.is_empty();
            seen.guessed_wrong |= !repeats.is_empty();
        });
        if !repeats.is_empty() {
            self.remove_repeats(first_row, &mut repeats, &mut rows[..loaded], new)?;
        }
        Ok(loaded)
    }

    /// Whether so many more `keys` fit without growing. A guess never costs memory.
    pub(super) fn has_room_for(&self, keys: usize) -> bool {
        self.store.len() + keys <= self.capacity().min(self.store.room())
    }

    /// Gives every key a row, and returns the rows that stay unlinked, as they repeat an earlier one.
    fn append_and_link<F: KeyForm>(
        &mut self,
        form: F,
        keys: &Misses,
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> Result<Buffer<Repeat>> {
        let first_row = self.store.len() as Row;
        let counts: Vec<_> = keys.morsels().map(|morsel| keys.room(morsel)).collect();
        let writers = self.store.append_keys(&counts, new)?;
        let morsels = writers.into_iter().zip(rows.chunks_mut(keys.morsel_len())).enumerate();
        threads::for_each(morsels, |(morsel, (mut writer, rows))| {
            let (cells, spill) = (keys.cells(morsel), keys.spill(morsel));
            for (row, cell) in rows.iter_mut().zip(cells.chunks_exact(form.cell_width())) {
                *row = writer.push(cell, spill);
            }
        });
        self.link_appended(keys, first_row)
    }

    #[inline(never)]
    fn link_appended(&mut self, keys: &Misses, first_row: Row) -> Result<Buffer<Repeat>> {
        let mut buckets = std::mem::take(&mut self.buckets);
        let partitions = (0..keys.partitions()).map(|at| (keys.least_hash(at), at));
        let repeats = self.link_distinct(&mut buckets, partitions, |at, region, link| {
            keys.runs(at).for_each(|run| link(region, &keys.links()[run], first_row));
        });
        self.buckets = buckets;
        repeats
    }

    /// Removes the `repeats` from among the `rows` from `first_row` on, and closes the gaps.
    #[inline(never)]
    fn remove_repeats(
        &mut self,
        first_row: usize,
        repeats: &mut [Repeat],
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> Result<()> {
        let numbering = Numbering::without(repeats, first_row, rows.len())?;
        let (start, len) = (first_row as Row, rows.len() as Row);
        let renumbered = |row: Row| match row.wrapping_sub(start) {
            entry if entry < len => numbering.row(entry),
            _ => row,
        };
        repeats.sort_unstable_by_key(|repeat| repeat.entry);
        repeats.iter().for_each(|repeat| rows[repeat.entry as usize - first_row] = repeat.first);
        let Self { store, buckets, .. } = self;
        threads::join(
            rows.len(),
            || {
                buckets.renumber(|row| numbering.prefetch(row.wrapping_sub(start)), renumbered);
                threads::for_each(threads::tasks(rows.len(), rows, 1), |(_, rows)| {
                    rows.iter_mut().for_each(|row| *row = renumbered(*row));
                });
            },
            || store.remove_appended(repeats.iter().map(|repeat| repeat.entry as usize), new),
        );
        Ok(())
    }
}
