//! Runs of empty buckets that threads fill side by side.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::{Buffer, Result, cut, prefetch, threads};

use super::{Bucket, Buckets, home};
use crate::Row;

impl Buckets {
    /// Lets `fill` work on each of `count` regions at once, then links what they left over.
    /// It returns the repeats that they noted.
    pub fn fill_regions(
        &mut self,
        count: usize,
        fill: impl Fn(&mut Region) -> Result<()> + Sync,
    ) -> Result<Buffer<Repeat>> {
        let total = self.count();
        let mut outcomes: Vec<Result<Outcome>> =
            (0..count).map(|_| Ok(Outcome::default())).collect();
        let parts = cut::parts(total, total.div_ceil(count).max(1), self.all_mut(), 1);
        threads::for_each(parts.zip(&mut outcomes), |((range, buckets), outcome)| {
            let mut region =
                Region { first: range.start, buckets, total, outcome: Outcome::default() };
            *outcome = fill(&mut region).map(|()| region.outcome);
        });
        let mut all_repeats = Buffer::default();
        for outcome in outcomes {
            let Outcome { reach, left_over, repeats } = outcome?;
            self.reach = self.reach.max(reach);
            all_repeats.extend(&repeats)?;
            left_over.into_iter().for_each(|(hash, row)| self.link(hash, row));
        }
        Ok(all_repeats)
    }
}

/// A row whose key an earlier one has too.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Repeat {
    pub row: Row,
    pub first: Row,
}

#[derive(Default)]
struct Outcome {
    repeats: Buffer<Repeat>,
    reach: usize,
    /// The few keys that passed the last bucket of their region.
    left_over: Vec<(u64, Row)>,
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

    /// The first row on the probe path of `hash`, within this region, that `is_wanted` accepts.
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
    pub fn note_repeat(&mut self, repeat: Repeat) -> Result<()> {
        self.outcome.repeats.push(repeat)
    }

    /// Keeps `row` for later, unless it repeats a kept one that `is_equal` accepts.
    #[cold]
    fn leave_over(&mut self, hash: u64, row: Row, is_equal: impl Fn(Row) -> bool) -> Result<()> {
        match self.outcome.left_over.iter().find(|kept| kept.0 == hash && is_equal(kept.1)) {
            Some(&(_, first)) => return self.note_repeat(Repeat { row, first }),
            None => self.outcome.left_over.push((hash, row)),
        }
        Ok(())
    }

    /// As [`Buckets::link`], for a hash that this region owns, and a key that it did not find.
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
            None => return self.leave_over(hash, row, is_equal),
        }
        Ok(())
    }
}
