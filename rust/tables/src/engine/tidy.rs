//! Chores that keep a table as small and as fast as a fresh one, whatever its history.
//!
//! Each takes time in proportion to the table, and comes due only after as much other work. They
//! are apart from the writes, so that a caller can tell a long pause from a small call. None can
//! fail: if memory is refused, the table stays as it is.

use ndtable_tensors::Thresholds;

use super::{Buckets, Engine};

/// A table shrinks once it has lost all but this part of its entries.
const SHRINK_RATIO: usize = 4;
/// A removal takes longer than so many steps over holes, and so pays for them.
const SCAN_STEPS_IN_A_REMOVAL: usize = 16;

/// A key that had to pass full buckets stays where it is when they empty, so under churn ever more
/// keys lie away from home. That hardly matters up to this many keys a bucket.
const MAX_LOAD_UNDER_CHURN: usize = 7;
const LOAD_AFTER_CHURN: usize = 6;
/// It begins to show once this part of the keys has been replaced.
const CHURN_RATIO: usize = 8;

/// What removals have done to a table.
#[derive(Clone, Copy, Default)]
pub struct Wear {
    /// The most entries that there have been at a removal, since the table last shrank.
    peak: usize,
    /// The steps over holes that removals have paid for, and that shrinking has not yet taken.
    scan_credit: usize,
    /// Since the buckets were filled: the removals, the entries that the last one left, and the
    /// churn up to then.
    removed: usize,
    left: Option<usize>,
    replaced: usize,
}

impl Wear {
    pub fn note_removal(&mut self, before: usize, after: usize) {
        self.peak = self.peak.max(before);
        self.scan_credit =
            self.scan_credit.saturating_add((before - after) * SCAN_STEPS_IN_A_REMOVAL);
        (self.replaced, self.left) = (self.churn(before), Some(after));
        self.removed += before - after;
    }

    pub fn note_fresh_buckets(&mut self) {
        (self.left, self.replaced, self.removed) = (None, 0, 0);
    }

    /// How many keys have been replaced by others, in a table that now has `len`.
    #[inline]
    fn churn(&self, len: usize) -> usize {
        self.removed.min(self.replaced + self.left.map_or(0, |left| len.saturating_sub(left)))
    }
}

impl Engine {
    #[inline]
    pub fn is_untidy(&self) -> bool {
        self.has_emptied() || self.has_churned() || self.store.has_garbage()
    }

    pub fn tidy(&mut self) {
        self.store.collect_garbage();
        if self.has_emptied() {
            self.shrink();
        } else if self.has_churned() {
            let _ = self.rebuild(self.store.len().div_ceil(LOAD_AFTER_CHURN));
            self.wear.note_fresh_buckets();
        }
    }

    #[inline]
    fn has_emptied(&self) -> bool {
        let Self { store, wear, .. } = self;
        store.len() * SHRINK_RATIO < wear.peak
            && wear.scan_credit >= store.scan_cost()
            && wear.peak.max(store.row_count()) * store.row_width()
                >= Thresholds::current().shrunk_bytes
    }

    #[inline]
    fn has_churned(&self) -> bool {
        let len = self.store.len();
        self.wear.churn(len) * CHURN_RATIO > len
            && len > self.buckets.count() * MAX_LOAD_UNDER_CHURN
    }

    fn shrink(&mut self) {
        let (room, needed) = (self.store.room(), Buckets::count_for(self.store.scan_cost() * 2));
        // Room that was reserved and has never come close to being used is still awaited.
        let is_awaited =
            self.wear.peak.max(self.store.row_count()) * SHRINK_RATIO < self.capacity();
        self.store.shrink();
        if is_awaited {
            let _ = self.store.reserve(room);
        } else if needed < self.buckets.count() {
            let _ = self.rebuild(needed);
        }
        self.wear.peak = 0;
        self.wear.scan_credit -= self.store.scan_cost();
    }
}
