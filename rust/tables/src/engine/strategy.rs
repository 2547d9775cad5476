//! Assigning rows to the keys of a write, one block at a time.
//!
//! Every strategy gives the same rows. [`Engine::choose_strategy`] picks one for each block, and
//! `docs/design.md` lists what each one gains.

use std::ops::Range;

use ndtable_tensors::{Result, Thresholds};

use super::direct_cache::DirectCache;
use super::forms::with_form;
use super::probe::Kernel;
use super::write::Placement;
use super::{Engine, bulk_build, hyperloglog};
use crate::batch::keys::ProbeKeys;

enum Strategy<'a> {
    /// Appends all the remaining keys, whose bytes these are, and fills the buckets in parallel.
    BulkBuild(&'a [u8]),
    /// Finds or inserts only the first key of each run of equal ones.
    Runs,
    /// Finds or inserts every key in turn.
    InsertAll,
    /// Looks the block up in a direct cache, and then finds or inserts the misses.
    CacheFirst,
    /// Looks the block up in parallel, and then inserts the keys that are missing.
    LookupFirst,
}

/// What a write has seen so far.
#[derive(Clone, Copy)]
struct Progress {
    /// The table had no rows before the write.
    was_empty: bool,
    /// The number of keys that have a row.
    done: usize,
    /// The length of the last block, and the number of keys that it inserted.
    last_block: Option<(usize, usize)>,
}

impl Engine {
    /// Fills `placement` with a row for every key.
    pub(super) fn assign_rows(
        &mut self,
        probes: &ProbeKeys,
        placement: &mut Placement,
    ) -> Result<()> {
        let (len, was_empty) = (probes.keys.len(), self.store.row_count() == 0);
        let mut progress = Progress { was_empty, done: 0, last_block: None };
        let mut cache = DirectCache::default();
        while progress.done < len {
            let distinct = self.estimate_distinct(probes, progress);
            let (block, old_len) = (self.next_block(progress.done, len), self.store.len());
            let strategy = self.choose_strategy(probes, block.clone(), progress, distinct);
            if let Some(distinct) = distinct.filter(|_| !matches!(strategy, Strategy::BulkBuild(_)))
            {
                self.presize(distinct)?;
            }
            let (at, rows, new) =
                (block.start, &mut placement.rows[block.clone()], &mut placement.new);
            match strategy {
                Strategy::BulkBuild(keys) => return self.bulk_build(keys, at, placement),
                Strategy::Runs => {
                    with_form!(self.key_spec(), form => self.insert_runs(form, probes, at, rows, new))
                }
                Strategy::InsertAll => {
                    with_form!(self.key_spec(), form => self.insert_all(form, probes, at, rows, new))
                }
                Strategy::CacheFirst => {
                    cache.fill(self, len)?;
                    self.find_all(Kernel::DirectCacheOnly(&cache), probes, at, rows);
                    with_form!(self.key_spec(), form => self.insert_missing(form, probes, at, rows, new))
                }
                Strategy::LookupFirst => {
                    self.find_all(self.kernel(), probes, at, rows);
                    with_form!(self.key_spec(), form => self.insert_missing(form, probes, at, rows, new))
                }
            }?;
            let last_block = Some((block.len(), self.store.len() - old_len));
            progress = Progress { was_empty, done: block.end, last_block };
        }
        Ok(())
    }

    /// The fastest way to write `block`. `distinct` is the batch's estimate, if one was just made.
    #[inline]
    fn choose_strategy<'a>(
        &self,
        probes: &'a ProbeKeys,
        block: Range<usize>,
        Progress { was_empty, last_block, .. }: Progress,
        distinct: Option<usize>,
    ) -> Strategy<'a> {
        let len = probes.keys.len();
        let is_mostly_new = last_block.map_or(was_empty, |(keys, inserted)| 2 * inserted >= keys);
        if was_empty
            && distinct == Some(len)
            && let Some(keys) = bulk_build::keys_for(probes)
        {
            Strategy::BulkBuild(keys)
        } else if self.has_runs(probes, block) {
            Strategy::Runs
        } else if is_mostly_new && !probes.nulls.may_hold_any() {
            Strategy::InsertAll
        } else if DirectCache::pays_in_write(self, len) {
            Strategy::CacheFirst
        } else {
            Strategy::LookupFirst
        }
    }

    /// Blocks start short and double up to a limit, as a key that is new in a block misses the
    /// lookup throughout that block.
    #[inline]
    fn next_block(&self, done: usize, len: usize) -> Range<usize> {
        let Thresholds { first_block_keys, block_keys, .. } = Thresholds::current();
        let block_len =
            done.max(self.store.len()).clamp(first_block_keys, block_keys.max(len / 32));
        done..len.min(done + block_len)
    }

    /// The number of distinct keys in a large batch, so that the table grows only once or is built
    /// in bulk. A write asks at most once: before its first block in a table that is not small.
    #[inline]
    fn estimate_distinct(&self, probes: &ProbeKeys, progress: Progress) -> Option<usize> {
        let Thresholds { small_entries, counted_keys, .. } = Thresholds::current();
        let (size, remaining) = (self.store.len(), probes.keys.len() - progress.done);
        let is_first = size >= small_entries
            && progress.last_block.is_none_or(|(_, inserted)| size - inserted < small_entries);
        // A bulk build also pays in a table whose capacity was reserved.
        let capacity = if progress.was_empty { self.capacity() / 8 } else { self.capacity() };
        (is_first && remaining > capacity.max(counted_keys))
            .then(|| with_form!(self.key_spec(), form => hyperloglog::estimate(form, &probes.keys)))
    }
}
