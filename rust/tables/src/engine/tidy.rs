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
    /// The removals since the buckets were filled.
    pub removals: usize,
}

impl Wear {
    pub fn note_removal(&mut self, before: usize, after: usize) {
        self.peak = self.peak.max(before);
        self.removals += before - after;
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
            self.wear.removals = 0;
        }
    }

    #[inline]
    fn has_emptied(&self) -> bool {
        self.store.len() * SHRINK_RATIO < self.wear.peak
            && self.wear.peak * SCAN_STEPS_IN_A_REMOVAL >= self.store.scan_cost()
            && self.wear.peak.saturating_mul(self.store.row_width())
                >= Thresholds::current().shrunk_bytes
    }

    #[inline]
    fn has_churned(&self) -> bool {
        let len = self.store.len();
        self.wear.removals * CHURN_RATIO > len && len > self.buckets.count() * MAX_LOAD_UNDER_CHURN
    }

    fn shrink(&mut self) {
        // Room that was reserved and has never come close to being used is still awaited.
        let is_awaited = self.wear.peak * SHRINK_RATIO < self.capacity();
        self.store.shrink(is_awaited);
        let count = Buckets::count_for(self.store.scan_cost() * 2);
        if !is_awaited && count < self.buckets.count() {
            let _ = self.rebuild(count);
        }
        self.wear.peak = 0;
    }
}
