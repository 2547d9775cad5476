//! Choosing the number of buckets.

use ndtable_tensors::{Result, Thresholds, bail, threads};

use super::{Buckets, Engine, Hasher};
use crate::MAX_ENTRIES;
use crate::store::RowStore;

/// The largest factor by which a small table grows, and the size that it may reach in one step.
const MAX_GROWTH_FACTOR: usize = 8;
const MAX_FIRST_GROWTH: usize = 1024;

impl Engine {
    /// An engine over the rows of `store`, or `None` if it has duplicate keys.
    pub fn over(store: RowStore) -> Result<Option<Self>> {
        let mut buckets = Buckets::new(Buckets::count_for(store.scan_cost()))?;
        let engine = Self::of_parts(Hasher::random(), Buckets::default(), store);
        Ok(engine.link_if_distinct(&mut buckets)?.then_some(Self { buckets, ..engine }))
    }

    /// The number of entries that fit without a rehash.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.buckets.capacity().min(MAX_ENTRIES)
    }

    /// Reserves capacity for `entries` in total.
    pub fn reserve(&mut self, entries: usize) -> Result<()> {
        let larger = self.buckets_for(entries)?;
        self.store.reserve(entries)?;
        larger.into_iter().for_each(|buckets| self.replace_buckets(buckets));
        Ok(())
    }

    /// Reserves buckets and key storage for the `expected` number of keys.
    pub(super) fn presize(&mut self, expected: usize) -> Result<()> {
        let larger = self.buckets_for(expected.min(MAX_ENTRIES))?;
        self.store.reserve_keys(expected.min(MAX_ENTRIES))?;
        if larger.is_some() && threads::count() > 1 {
            self.store.prefault_keys();
        }
        larger.into_iter().for_each(|buckets| self.replace_buckets(buckets));
        Ok(())
    }

    /// Grows for the key at `position` in a batch of `total`, which has `added` keys so far. A
    /// small table extrapolates from that rate.
    #[cold]
    pub(super) fn grow(&mut self, added: usize, position: usize, total: usize) -> Result<()> {
        let len = self.store.len();
        if len >= Thresholds::current().small_entries {
            return self.make_room(len + 1);
        }
        let expected = len + (total - position).saturating_mul(added + 1) / (position + 1);
        let most = (len * MAX_GROWTH_FACTOR).max(MAX_FIRST_GROWTH);
        let entries = Buckets::grown(len).max(expected.min(most));
        self.store.reserve_keys(entries.min(len + total - position))?;
        self.rehash(Buckets::count_for(entries))
    }

    /// Grows the buckets until they have room for `entries`. That takes time in proportion to the
    /// keys that are about to be added, however large the table is. It ends as adding them one by
    /// one would, so that memory does not depend on the blocks, and so on the number of threads.
    pub(super) fn make_room(&mut self, entries: usize) -> Result<()> {
        check_entries(entries)?;
        let mut count = self.buckets.count();
        while entries > Buckets::entries_when_moved(count) {
            count = Buckets::count_after(count);
        }
        if count > self.buckets.count() {
            self.rehash(count)?;
        }
        while entries > self.buckets.capacity() {
            let mut buckets = std::mem::take(&mut self.buckets);
            let moved = buckets.move_segment(|links| self.set_hashes(links));
            self.buckets = buckets;
            moved?;
            if !self.buckets.is_growing() {
                self.removals.note_rehash();
            }
        }
        Ok(())
    }

    /// Shrinks a table that grew much too far, unless the allocation fails.
    pub(super) fn trim(&mut self) {
        let planned = Buckets::count_for(self.store.scan_cost());
        if self.buckets.count() > 3 * planned && self.nbytes() > Thresholds::current().shrunk_bytes
        {
            let _ = self.rehash(planned);
            self.store.trim_keys();
        }
    }

    pub(super) fn rehash(&mut self, bucket_count: usize) -> Result<()> {
        Buckets::new(bucket_count).map(|buckets| self.replace_buckets(buckets))
    }

    /// Right-sized buckets for the current keys, if the engine has far too many or is growing.
    pub fn fitted_buckets(&self) -> Result<Option<Buckets>> {
        self.buckets_within(4)
    }

    /// Right-sized buckets, if the engine has more than `factor` times as many. A growing table
    /// gets them too, so that files and copies need no frontier.
    pub fn buckets_within(&self, factor: usize) -> Result<Option<Buckets>> {
        let planned = Buckets::count_for(self.store.scan_cost());
        if self.buckets.count() <= factor * planned && !self.buckets.is_growing() {
            return Ok(None);
        }
        let mut buckets = Buckets::new(planned)?;
        self.link_into(&mut buckets);
        Ok(Some(buckets))
    }

    /// Empty buckets for `entries`, if the current ones are too few.
    fn buckets_for(&self, entries: usize) -> Result<Option<Buckets>> {
        check_entries(entries)?;
        (entries > self.capacity()).then(|| Buckets::new(Buckets::count_for(entries))).transpose()
    }

    fn replace_buckets(&mut self, mut empty: Buckets) {
        // Free the old buckets before touching the new pages, to keep peak memory low.
        self.buckets = Buckets::default();
        self.link_into(&mut empty);
        self.buckets = empty;
        self.removals.note_rehash();
    }
}

pub fn check_entries(entries: usize) -> Result<()> {
    if entries > MAX_ENTRIES {
        bail!(ResourceExhausted, "{entries} entries pass the limit of {MAX_ENTRIES} for one table");
    }
    Ok(())
}
