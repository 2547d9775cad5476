//! Assigning rows to the keys of a write, one block at a time.
//!
//! Every strategy gives the same rows. [`Engine::choose_strategy`] picks one for each block, and
//! `docs/design.md` lists what each one gains.

use std::ops::Range;

use ndtable_tensors::{Result, Thresholds, threads};

use super::direct_cache::DirectCache;
use super::forms::with_form;
use super::probe::Kernel;
use super::write::Placement;
use super::{Engine, hyperloglog};
use crate::batch::keys::ProbeKeys;

/// A parallel insert copies the keys that it misses, so their mean size bounds its memory.
const MAX_PARALLEL_KEY_BYTES: usize = 256;
/// A parallel block may be this many times the size of the table, if most keys are new.
const PARALLEL_BLOCK_RATIO: usize = 8;
/// A parallel block grows with the number of threads, up to this many.
const MAX_BLOCK_THREADS: usize = 32;
/// A bulk load starts if the last block had fewer than one repeat in so many keys, and the batch
/// is large enough to amortize a pass over the buckets.
const KEYS_PER_REPEAT_IN_BULK: usize = 4096;
const MAX_CAPACITY_PER_BULK_KEY: usize = 16;
/// A write is taken to bring mostly new keys after so many that did. One would not do, as programs
/// often add keys and write to old ones in turns.
const MIN_FILLING_WRITES: u8 = 2;

enum Strategy {
    /// Finds or inserts only the first key of each run of equal ones.
    Runs,
    /// Looks the block up, and inserts the keys that are missing, all in parallel.
    Parallel,
    /// Appends and links this block and later ones in parallel, and then removes any repeats.
    BulkLoad,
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
    /// The number of keys that have a row.
    done: usize,
    /// The length of the last block, and the number of keys that it inserted.
    last_block: Option<(usize, usize)>,
    /// A write has one bulk load at most, as that may end with a pass over all the buckets.
    has_bulk_loaded: bool,
}

impl Engine {
    /// Fills `placement` with a row for every key.
    pub(super) fn assign_rows(
        &mut self,
        probes: &ProbeKeys,
        placement: &mut Placement,
    ) -> Result<()> {
        let (len, len_before) = (probes.keys.len(), self.store.len());
        let mut progress = Progress { done: 0, last_block: None, has_bulk_loaded: false };
        let mut cache = DirectCache::default();
        while progress.done < len {
            if let Some(distinct) = self.estimate_distinct(probes, progress) {
                self.presize(distinct)?;
            }
            let ((strategy, block), old_len) =
                (self.choose_strategy(probes, progress), self.store.len());
            let (at, rows, new) =
                (block.start, &mut placement.rows[block.clone()], &mut placement.new);
            match strategy {
                Strategy::Runs => self.insert_runs(probes, at, rows, new),
                Strategy::Parallel => {
                    with_form!(self.key_spec(), form => self.insert_in_parallel(form, probes, at, rows, new))
                }
                Strategy::BulkLoad => {
                    let rows = &mut placement.rows[at..];
                    progress.done += with_form!(self.key_spec(), form => self.bulk_load(form, probes, block, rows, new))?;
                    progress.has_bulk_loaded = true;
                    continue;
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
            let inserted = self.store.len() - old_len;
            (progress.done, progress.last_block) = (block.end, Some((block.len(), inserted)));
        }
        let has_filled = 2 * (self.store.len() - len_before) > len;
        self.filling_writes = if has_filled { self.filling_writes.saturating_add(1) } else { 0 };
        Ok(())
    }

    /// The next block, and the fastest way to write it.
    #[inline]
    fn choose_strategy(&self, probes: &ProbeKeys, progress: Progress) -> (Strategy, Range<usize>) {
        let (Progress { done, last_block, has_bulk_loaded }, len) = (progress, probes.keys.len());
        let is_filling = self.store.row_count() == 0 || self.filling_writes >= MIN_FILLING_WRITES;
        let is_mostly_new = last_block.map_or(is_filling, |(keys, inserted)| 2 * inserted >= keys);
        let block = self.next_block(done, len);
        let strategy = if self.has_runs(probes, block.clone()) {
            Strategy::Runs
        } else if let Some(block) = self.parallel_block(probes, progress) {
            let is_bulk = !has_bulk_loaded
                && last_block
                    .is_some_and(|(keys, new)| (keys - new) * KEYS_PER_REPEAT_IN_BULK < keys)
                && (len - done) * MAX_CAPACITY_PER_BULK_KEY >= self.capacity()
                && self.has_room_for(block.len())
                && !probes.nulls.may_hold_any();
            return (if is_bulk { Strategy::BulkLoad } else { Strategy::Parallel }, block);
        } else if is_mostly_new && !probes.nulls.may_hold_any() {
            Strategy::InsertAll
        } else if DirectCache::pays_in_write(self, len) {
            Strategy::CacheFirst
        } else {
            Strategy::LookupFirst
        };
        (strategy, block)
    }

    /// The next block, if it may have enough new keys to insert them in parallel. Holes are filled
    /// by one thread.
    #[inline]
    fn parallel_block(&self, probes: &ProbeKeys, progress: Progress) -> Option<Range<usize>> {
        let Thresholds { small_entries, parallel_keys, block_keys, .. } = Thresholds::current();
        let (size, remaining) = (self.store.len(), probes.keys.len() - progress.done);
        if remaining < parallel_keys || size < small_entries || self.store.has_holes() {
            return None;
        }
        let (keys, inserted) = progress.last_block.unwrap_or((1, 1));
        // Misses that repeat each other cost more than hits, and a longer block has more of them.
        let ratio = (keys / (keys - inserted + 1)).clamp(1, PARALLEL_BLOCK_RATIO);
        let most = (ratio * size).min(2 * block_keys * threads::count().min(MAX_BLOCK_THREADS));
        let len = remaining.div_ceil(remaining.div_ceil(most));
        let pays = threads::count() > 1
            && len * inserted / keys >= parallel_keys
            && probes.mean_bytes() <= MAX_PARALLEL_KEY_BYTES;
        pays.then_some(progress.done..progress.done + len)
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

    /// The number of distinct keys in a large batch, so that the table grows only once. A write
    /// asks at most once: before its first block in a table that is not small.
    #[inline]
    fn estimate_distinct(&self, probes: &ProbeKeys, progress: Progress) -> Option<usize> {
        let Thresholds { small_entries, counted_keys, .. } = Thresholds::current();
        let (size, remaining) = (self.store.len(), probes.keys.len() - progress.done);
        let is_first = size >= small_entries
            && progress.last_block.is_none_or(|(_, inserted)| size - inserted < small_entries);
        (is_first && remaining > self.capacity().max(counted_keys))
            .then(|| with_form!(self.key_spec(), form => hyperloglog::estimate(form, &probes.keys)))
    }
}
