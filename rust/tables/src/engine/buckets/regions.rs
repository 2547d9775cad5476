//! Ranges of buckets that threads fill in parallel.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::{cut, prefetch, threads};

use super::{Bucket, Buckets, Homes, tag};
use crate::Row;

const PREFETCH_DISTANCE: usize = 24;

/// A row, and the hash of its key.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Link {
    pub hash: u64,
    pub row: Row,
}

impl Buckets {
    /// Runs `fill` on each of the `jobs` in parallel, and then links the rows that they deferred.
    pub fn fill_regions<T: Send>(
        &mut self,
        jobs: impl Iterator<Item = (u64, T)>,
        fill: impl Fn(T, &mut Region) + Sync,
    ) {
        let deferred = self.fill_regions_deferring(jobs, fill);
        deferred.into_iter().for_each(|Link { hash, row }| self.link(hash, row));
    }

    /// Runs `fill` on each of the `jobs` in parallel, and returns the few links that fell outside
    /// their regions. A job comes with a hash, at whose home its region starts.
    pub fn fill_regions_deferring<T: Send>(
        &mut self,
        jobs: impl Iterator<Item = (u64, T)>,
        fill: impl Fn(T, &mut Region) + Sync,
    ) -> Vec<Link> {
        let (homes, mut rest) = (self.homes, self.all_mut());
        let (mut jobs, mut first) = (jobs.peekable(), 0);
        let mut regions = Vec::new();
        while let Some((_, job)) = jobs.next() {
            let end = jobs.peek().map_or(homes.count, |(hash, _)| homes.of(*hash).max(first));
            let buckets = cut::front(&mut rest, end - first);
            regions.push((job, Region { homes, first, buckets, reach: 0, deferred: Vec::new() }));
            first = end;
        }
        let outcomes = threads::map(usize::MAX, regions.into_iter(), |(job, mut region)| {
            fill(job, &mut region);
            (region.reach, region.deferred)
        });
        self.reach = outcomes.iter().fold(self.reach, |reach, outcome| reach.max(outcome.0));
        outcomes.into_iter().flat_map(|outcome| outcome.1).collect()
    }
}

/// Consecutive buckets that one thread fills.
pub struct Region<'a> {
    homes: Homes,
    first: usize,
    buckets: &'a mut [Bucket],
    reach: usize,
    deferred: Vec<Link>,
}

impl Region<'_> {
    #[inline]
    fn home(&self, hash: u64) -> usize {
        self.homes.of(hash).wrapping_sub(self.first)
    }

    #[inline]
    pub fn owns(&self, hash: u64) -> bool {
        self.home(hash) < self.buckets.len()
    }

    #[inline]
    fn prefetch(&self, hash: u64) {
        prefetch(self.buckets.as_ptr().wrapping_add(self.home(hash)));
    }

    /// Links rows whose keys are all distinct, and new to the table.
    pub fn link_all(&mut self, links: &[Link]) {
        self.for_each_prefetched(links, |region, link| region.link(link));
    }

    /// Calls `visit` on each of `links`, once its home bucket has been prefetched.
    #[inline(always)]
    pub fn for_each_prefetched(&mut self, links: &[Link], mut visit: impl FnMut(&mut Self, Link)) {
        links.iter().take(PREFETCH_DISTANCE).for_each(|link| self.prefetch(link.hash));
        for (at, &link) in links.iter().enumerate() {
            links.get(at + PREFETCH_DISTANCE).inspect(|later| self.prefetch(later.hash));
            visit(self, link);
        }
    }

    /// Like [`Self::link`], but returns any row in the probe sequence that `is_equal` accepts. If
    /// that sequence leaves the region, the link is deferred, and the caller must probe for it.
    #[inline(always)]
    pub fn link_new(
        &mut self,
        link @ Link { hash, row }: Link,
        is_equal: impl Fn(Row) -> bool,
    ) -> Option<Row> {
        let home = self.home(hash);
        let is_plain = |bucket: &&mut Bucket| {
            (bucket.slots_with(tag(hash)) == 0) & !bucket.has_overflowed(hash)
        };
        if self.buckets.get_mut(home).filter(is_plain).is_some_and(|bucket| bucket.take(hash, row))
        {
            return None;
        }
        for bucket in self.buckets.get(home..).unwrap_or_default() {
            if let Some(slot) = bucket.find(hash, &is_equal) {
                return Some(bucket.row(slot));
            }
            if !bucket.has_overflowed(hash) {
                self.link_anywhere(link);
                return None;
            }
        }
        // A removal may have freed a slot here, though an equal key lies beyond the region.
        self.deferred.push(link);
        None
    }

    /// Like [`Buckets::link`], but defers a link that has no place in this region.
    #[inline(always)]
    fn link(&mut self, link: Link) {
        let home = self.home(link.hash);
        if !self.buckets.get_mut(home).is_some_and(|bucket| bucket.take(link.hash, link.row)) {
            self.link_anywhere(link);
        }
    }

    #[inline(never)]
    fn link_anywhere(&mut self, link @ Link { hash, row }: Link) {
        let home = self.home(hash);
        let path = self.buckets.get_mut(home..).unwrap_or_default();
        let Some(distance) = path.iter_mut().position(|bucket| bucket.take(hash, row)) else {
            return self.deferred.push(link);
        };
        path[..distance].iter_mut().for_each(|bucket| bucket.count_overflow(hash, 1));
        self.reach = self.reach.max(distance);
    }
}

#[cfg(test)]
mod tests {
    use super::super::SLOTS;
    use super::*;

    #[test]
    fn a_key_that_overflowed_its_region_is_not_linked_twice() {
        // From the first bucket into the second, and from the second round to the first.
        for hash in [1, u64::MAX] {
            let (mut buckets, overflowed) = (Buckets::new(2).unwrap(), SLOTS as Row);
            (0..=overflowed).for_each(|row| buckets.link(hash, row));
            buckets.unlink(hash, buckets.probe(hash, |row| row == 0).unwrap().0);

            let jobs = [(0, ()), (1 << 63, ())].into_iter();
            let deferred = buckets.fill_regions_deferring(jobs, |(), region| {
                if region.owns(hash) {
                    region.link_new(Link { hash, row: 99 }, |row| row == overflowed);
                }
            });
            assert_eq!(deferred.len(), 1);
            assert!(buckets.probe(hash, |row| row == 99).is_none());
        }
    }
}
