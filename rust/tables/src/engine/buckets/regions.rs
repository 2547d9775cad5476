//! Ranges of empty buckets that threads fill in parallel.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::{Buffer, Result, cut, prefetch, threads};

use super::{Bucket, Buckets, home};
use crate::Row;

impl Buckets {
    /// Runs `fill` on `count` regions in parallel, and then links the rows that they deferred. It
    /// returns the duplicates that they found.
    pub fn fill_regions(
        &mut self,
        count: usize,
        fill: impl Fn(&mut Region) -> Result<()> + Sync,
    ) -> Result<Buffer<Duplicate>> {
        let total = self.count();
        let mut outcomes: Vec<Result<Outcome>> =
            (0..count).map(|_| Ok(Outcome::default())).collect();
        let parts = cut::parts(total, total.div_ceil(count).max(1), self.all_mut(), 1);
        threads::for_each(parts.zip(&mut outcomes), |((range, buckets), outcome)| {
            let mut region =
                Region { first: range.start, buckets, total, outcome: Outcome::default() };
            *outcome = fill(&mut region).map(|()| region.outcome);
        });
        let mut all_duplicates = Buffer::default();
        for outcome in outcomes {
            let Outcome { reach, deferred, duplicates } = outcome?;
            self.reach = self.reach.max(reach);
            all_duplicates.extend(&duplicates)?;
            deferred.into_iter().for_each(|(hash, row)| self.link(hash, row));
        }
        Ok(all_duplicates)
    }
}

/// A row with the same key as the earlier row `first`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Duplicate {
    pub row: Row,
    pub first: Row,
}

#[derive(Default)]
struct Outcome {
    duplicates: Buffer<Duplicate>,
    reach: usize,
    /// The few keys that overflowed past the end of the region.
    deferred: Vec<(u64, Row)>,
}

/// Consecutive buckets that one thread fills.
pub struct Region<'a> {
    first: usize,
    buckets: &'a mut [Bucket],
    total: usize,
    outcome: Outcome,
}

impl Region<'_> {
    #[inline]
    fn home(&self, hash: u64) -> usize {
        home(hash, self.total).wrapping_sub(self.first)
    }

    #[inline]
    pub fn owns(&self, hash: u64) -> bool {
        self.home(hash) < self.buckets.len()
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(self.buckets.as_ptr().wrapping_add(self.home(hash)));
    }

    /// The first row in the probe sequence of `hash`, within this region, that `is_wanted` accepts.
    #[inline(always)]
    pub fn find(&self, hash: u64, is_wanted: impl Fn(Row) -> bool) -> Option<Row> {
        for bucket in &self.buckets[self.home(hash)..] {
            if let Some(slot) = bucket.find(hash, &is_wanted) {
                return Some(bucket.row(slot));
            }
            if !bucket.has_overflowed(hash) {
                break;
            }
        }
        None
    }

    #[cold]
    pub fn note_duplicate(&mut self, duplicate: Duplicate) -> Result<()> {
        self.outcome.duplicates.push(duplicate)
    }

    /// Defers `row`, unless `is_equal` finds that it duplicates a deferred row.
    #[cold]
    fn defer(&mut self, hash: u64, row: Row, is_equal: impl Fn(Row) -> bool) -> Result<()> {
        match self.outcome.deferred.iter().find(|kept| kept.0 == hash && is_equal(kept.1)) {
            Some(&(_, first)) => return self.note_duplicate(Duplicate { row, first }),
            None => self.outcome.deferred.push((hash, row)),
        }
        Ok(())
    }

    /// Like [`Buckets::link`], for a hash that this region owns and a key that it did not find.
    #[inline(always)]
    pub fn link(&mut self, hash: u64, row: Row, is_equal: impl Fn(Row) -> bool) -> Result<()> {
        let home = self.home(hash);
        let path = &mut self.buckets[home..];
        match path.iter_mut().position(|bucket| bucket.take(hash, row)) {
            Some(0) => {}
            Some(distance) => {
                path[..distance].iter_mut().for_each(|bucket| bucket.count_overflow(hash, 1));
                self.outcome.reach = self.outcome.reach.max(distance);
            }
            None => return self.defer(hash, row, is_equal),
        }
        Ok(())
    }
}
