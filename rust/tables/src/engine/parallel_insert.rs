//! Finding or inserting a block of keys on all threads, with the rows that one thread would give.
//!
//! 1. Threads look up morsels of the block, and partition the [`Misses`] by hash.
//! 2. They find the [`Repeats`] in each partition. A prefix sum then numbers the other misses.
//! 3. They append those by morsel, and link them by partition.
//!
//! The table grows before the last step, when the number of new keys is known, and nothing can fail
//! after that. A block is short enough for each step to find the data of the last in the cache.

use ndtable_tensors::{Result, threads};

use super::Engine;
use super::buckets::{Buckets, Link, Region};
use super::forms::KeyForm;
use super::misses::Misses;
use super::repeats::{Numbering, Repeat, Repeats};
use crate::batch::keys::ProbeKeys;
use crate::store::{KeyWriter, NewRows};
use crate::{CHUNK, Row};

#[cfg(test)]
#[derive(Clone, Copy, Default)]
pub struct ParallelInserts {
    pub looked_up: bool,
    pub guessed_right: bool,
    pub guessed_wrong: bool,
}

#[cfg(test)]
thread_local! {
    /// The ways in which this thread has inserted blocks, so that tests know that they get here.
    pub static PARALLEL_INSERTS: std::cell::RefCell<ParallelInserts> = Default::default();
}

impl Engine {
    /// Finds or inserts the keys from position `first` on. The table must have rows, and no holes.
    #[inline(never)]
    pub(super) fn insert_in_parallel<F: KeyForm>(
        &mut self,
        form: F,
        probes: &ProbeKeys,
        first: usize,
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> Result<()> {
        #[cfg(test)]
        PARALLEL_INSERTS.with_borrow_mut(|seen| seen.looked_up = true);
        let misses = self.find_misses(form, probes, first, rows)?;
        let repeats = Repeats::among(form, &misses)?;
        let counts: Vec<_> = misses.morsels().map(|at| repeats.new_keys(&misses, at)).collect();
        let old_len = self.store.len();
        self.make_room(old_len + counts.iter().map(|new| new.count).sum::<usize>())?;
        let numbering = Numbering::new(&misses, &repeats, &counts, old_len)?;
        let writers = self.store.append_keys(&counts, new)?;

        let morsels = writers.into_iter().zip(rows.chunks_mut(misses.morsel_len())).enumerate();
        let append = || {
            threads::for_each(morsels, |(morsel, (writer, rows))| {
                append_new(form, &misses, &numbering, morsel, writer, rows);
                let (offsets, start) = (misses.offsets(morsel), misses.entries(morsel).start);
                for &Repeat { entry, first } in repeats.in_morsel(morsel).flatten() {
                    rows[usize::from(offsets[entry as usize - start])] = numbering.row(first);
                }
            });
        };
        let link = || link_all_new(&mut self.buckets, &misses, &numbering);
        // Side by side, so that no thread waits while the system clears a new page of rows.
        threads::join(usize::MAX, link, append);
        Ok(())
    }
}

/// Appends the new keys of `morsel`, and sets their `rows`.
#[inline(never)]
fn append_new<F: KeyForm>(
    form: F,
    misses: &Misses,
    numbering: &Numbering,
    morsel: usize,
    mut writer: KeyWriter,
    rows: &mut [Row],
) {
    let (cells, offsets, spill) =
        (misses.cells(morsel), misses.offsets(morsel), misses.spill(morsel));
    numbering.firsts(misses.entries(morsel)).for_each(|at| {
        let cell = &cells[at * form.cell_width()..][..form.cell_width()];
        rows[usize::from(offsets[at])] = writer.push(cell, spill);
    });
}

#[inline(never)]
fn link_all_new(buckets: &mut Buckets, misses: &Misses, numbering: &Numbering) {
    let partitions = (0..misses.partitions()).map(|at| (misses.least_hash(at), at));
    buckets.fill_regions(partitions, |at, region| link_new(misses, numbering, at, region));
}

fn link_new(misses: &Misses, numbering: &Numbering, partition: usize, region: &mut Region) {
    let mut links = [Link::default(); CHUNK];
    for run in misses.runs(partition).flat_map(|run| misses.links()[run].chunks(CHUNK)) {
        let len = numbering.number(run, &mut links);
        region.link_all(&links[..len]);
    }
}
