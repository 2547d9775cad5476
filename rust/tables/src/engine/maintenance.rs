//! Maintenance: compacting, shrinking and rehashing, which keep a table as small and fast as a new
//! one.
//!
//! Each takes linear time, amortized over the writes that made it due. It is separate from those
//! writes, so that a small call can release the GIL for it. If an allocation fails, the table stays
//! as it is.

use ndtable_tensors::{Thresholds, release_recycled};

use super::{Buckets, Engine};

/// A table shrinks when its size falls below its peak divided by this.
const SHRINK_RATIO: usize = 4;
/// The number of scan steps over holes that one removal amortizes.
const SCAN_STEPS_PER_REMOVAL: usize = 16;

/// A key that overflowed never moves back to its home bucket, so churn lengthens probes. That
/// hardly matters up to this many keys per bucket.
const MAX_LOAD_UNDER_CHURN: usize = 7;
const LOAD_AFTER_CHURN: usize = 6;
/// Probes start to slow down when one key in this many has been replaced.
const CHURN_RATIO: usize = 8;

/// A write that adds this many keys is seldom followed by one that could reuse its working memory.
const BULK_LOAD_KEYS: usize = 1 << 23;

/// The history of removals, which decides when maintenance is due.
#[derive(Clone, Copy, Default)]
pub struct RemovalStats {
    /// The largest size at any removal since the table last shrank.
    peak: usize,
    /// The scan steps that removals have amortized and shrinking has not yet used.
    scan_credit: usize,
    /// Since the last rehash: the keys removed, the size after the last removal, and the churn up
    /// to then.
    removed: usize,
    left: Option<usize>,
    replaced: usize,
}

impl RemovalStats {
    pub fn note_removal(&mut self, before: usize, after: usize) {
        self.peak = self.peak.max(before);
        self.scan_credit =
            self.scan_credit.saturating_add((before - after) * SCAN_STEPS_PER_REMOVAL);
        (self.replaced, self.left) = (self.churn(before), Some(after));
        self.removed += before - after;
    }

    pub fn note_rehash(&mut self) {
        (self.left, self.replaced, self.removed) = (None, 0, 0);
    }

    /// The number of keys that have been replaced by others, given the current `len`.
    #[inline]
    fn churn(&self, len: usize) -> usize {
        self.removed.min(self.replaced + self.left.map_or(0, |left| len.saturating_sub(left)))
    }
}

impl Engine {
    pub(super) fn note_growth(&mut self, added: usize) {
        self.was_bulk_loaded |= added >= BULK_LOAD_KEYS;
    }

    #[inline]
    pub fn needs_maintenance(&self) -> bool {
        self.should_shrink()
            || self.should_rehash()
            || self.store.has_garbage()
            || self.was_bulk_loaded
    }

    pub fn maintain(&mut self) {
        if std::mem::take(&mut self.was_bulk_loaded) {
            release_recycled();
        }
        self.store.collect_garbage();
        if self.should_shrink() {
            self.shrink();
        } else if self.should_rehash() {
            let _ = self.rehash(self.store.len().div_ceil(LOAD_AFTER_CHURN));
            self.removals.note_rehash();
        }
    }

    #[inline]
    fn should_shrink(&self) -> bool {
        let Self { store, removals, .. } = self;
        store.len() * SHRINK_RATIO < removals.peak
            && removals.scan_credit >= store.scan_cost()
            && removals.peak.max(store.row_count()) * store.row_width()
                >= Thresholds::current().shrunk_bytes
    }

    #[inline]
    fn should_rehash(&self) -> bool {
        let len = self.store.len();
        self.removals.churn(len) * CHURN_RATIO > len
            && len > self.buckets.effective_count() * MAX_LOAD_UNDER_CHURN
    }

    fn shrink(&mut self) {
        let (room, needed) = (self.store.room(), Buckets::count_for(self.store.scan_cost() * 2));
        // Keep capacity that the user reserved and the table has never come close to using.
        let is_reserved =
            self.removals.peak.max(self.store.row_count()) * SHRINK_RATIO < self.capacity();
        self.store.shrink();
        if is_reserved {
            let _ = self.store.reserve(room);
        } else if needed < self.buckets.count() {
            let _ = self.rehash(needed);
        }
        self.removals.peak = 0;
        self.removals.scan_credit -= self.store.scan_cost();
    }
}
