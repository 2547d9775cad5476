//! Incremental rehashing: growing in place, one segment of the buckets at a time.
//!
//! The array is extended, and segments move to their new homes from the highest hashes down. A new
//! home is never below the old one, so a segment lands in buckets that are new or have been
//! emptied. Lookups still probe one array, and choose the home by comparing with the frontier.

use std::ops::Range;

use ndtable_tensors::{Buffer, Result, Thresholds, cut, threads};

use super::{Bucket, Buckets, Homes, Link, MAX_LOAD, SLOTS};

/// The links that move for each key that is added. So the last segment waits until the table is
/// 3% over its maximum load.
const MOVES_PER_INSERTION: usize = 32;
const MIN_SEGMENTS: usize = 4;
/// Links are taken from so many buckets in turns, so that neighbours have different homes. Linking
/// two into one bucket back to back would read its tags just after writing one, which stalls.
const INTERLEAVED_BUCKETS: usize = 32;

/// The entries that fit once `moved` of the `old_count` buckets have moved.
fn capacity_after_moving(moved: usize, old_count: usize) -> usize {
    old_count * MAX_LOAD + moved * MAX_LOAD / MOVES_PER_INSERTION
}

impl Buckets {
    #[inline]
    pub fn is_growing(&self) -> bool {
        self.homes.frontier > 0
    }

    /// The count that sets the load of the fullest buckets.
    #[inline]
    pub fn effective_count(&self) -> usize {
        if self.is_growing() { self.homes.old_count } else { self.count() }
    }

    /// The number of buckets that a full table of `count` grows to.
    pub fn count_after(count: usize) -> usize {
        Self::count_for(Self::grown(count * MAX_LOAD))
    }

    /// The entries that a full table of `len` is next sized for.
    pub fn grown(len: usize) -> usize {
        len + len / 2 + 1
    }

    /// The entries by which a table of `count` buckets has moved its last segment. A small table
    /// has no segments, and is rehashed as soon as it is full.
    pub fn entries_when_moved(count: usize) -> usize {
        let has_segments = count >= MIN_SEGMENTS * Thresholds::current().segment_buckets;
        capacity_after_moving(if has_segments { count } else { 0 }, count)
    }

    /// Moves the next segment, or the first if the table is not growing yet. `set_hashes` fills in
    /// the hash of each link that it is given.
    pub fn move_segment(&mut self, set_hashes: impl Fn(&mut [Link]) + Sync) -> Result<()> {
        let old_count = self.effective_count();
        let (end, count) = match self.is_growing() {
            true => (self.homes.of(self.homes.frontier - 1) + 1, self.count()),
            false => (old_count, Self::count_after(old_count)),
        };
        let start = end.saturating_sub(Thresholds::current().segment_buckets);
        let ranges = self.whole_clusters(start..end);
        let mut links = Buffer::scratch(ranges.iter().map(Range::len).sum::<usize>() * SLOTS)?;
        self.bytes.reserve_total(count * size_of::<Bucket>())?;

        let parts = self.take_links(ranges, &mut links, set_hashes);
        self.bytes.grow((count - self.count()) * size_of::<Bucket>()).expect("it was reserved");
        let frontier = ((start as u128) << 64).div_ceil(old_count as u128) as u64;
        self.homes = Homes { count, frontier, old_count };
        self.capacity = match start {
            0 => count * MAX_LOAD,
            _ => capacity_after_moving(old_count - start, old_count),
        };
        let jobs = parts.into_iter().filter_map(|links| Some((links.first()?.hash, links)));
        self.fill_regions(jobs, |links, region| region.link_all(links));
        Ok(())
    }

    /// `range`, widened until no probe sequence crosses either end. As that may wrap around, it
    /// comes in two parts, in rising order.
    fn whole_clusters(&self, range: Range<usize>) -> [Range<usize>; 2] {
        let count = self.count();
        let is_crossed = |after: usize| self.all()[after % count].overflows != [0; 4];
        let spare = count - range.len();
        let before = (1..=spare).take_while(|back| is_crossed(count + range.start - back)).count();
        let after = (0..spare - before).take_while(|on| is_crossed(range.end - 1 + on)).count();
        let start = (count + range.start - before) % count;
        let end = start + before + range.len() + after;
        [0..end.saturating_sub(count), start..end.min(count)]
    }

    /// Empties the buckets in `ranges`, in parallel, and returns their links in several parts.
    fn take_links<'a>(
        &mut self,
        [low, high]: [Range<usize>; 2],
        mut room: &'a mut [Link],
        set_hashes: impl Fn(&mut [Link]) + Sync,
    ) -> Vec<&'a [Link]> {
        let step = threads::task_len(room.len(), 1).div_ceil(SLOTS);
        let [low, high] = self.all_mut().get_disjoint_mut([low, high]).expect("they are apart");
        let tasks: Vec<_> = (low.chunks_mut(step).chain(high.chunks_mut(step)))
            .map(|buckets| (cut::front(&mut room, buckets.len() * SLOTS), buckets))
            .collect();
        threads::map(usize::MAX, tasks.into_iter(), |(links, buckets)| {
            let mut len = 0;
            for group in buckets.chunks_mut(INTERLEAVED_BUCKETS) {
                for slot in 0..SLOTS {
                    for bucket in &*group {
                        links[len].row = bucket.row(slot);
                        len += usize::from(bucket.tags[slot] != 0);
                    }
                }
                bytemuck::fill_zeroes(group);
            }
            set_hashes(&mut links[..len]);
            &links[..len]
        })
    }
}
