//! The buckets, which map a hash to the few rows that may hold its key. A *link* is a slot that
//! holds a row number, and a key's *home* is the bucket where its probe sequence starts.

mod growth;
mod regions;

pub use regions::{Link, Region};

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::{Buffer, Result, prefetch, threads};
use wide::u8x16;

use crate::batch::compress::set_bits;
use crate::{MISSING, Row, SPARE_ROW};

const SLOTS: usize = 12;
/// The average number of entries per bucket: after sizing for a known count, and at most.
const PLANNED_LOAD: usize = 8;
const MAX_LOAD: usize = 10;

/// Marks a key that needs a full probe.
pub const UNRESOLVED: Row = SPARE_ROW;

/// One cache line. It is made of bytes, so that it can be read from a file at any alignment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Bucket {
    /// Eight bits of each key's hash, or 0 for a free slot.
    tags: [u8; SLOTS],
    /// The number of keys that overflowed past this bucket, in four classes by hash. A probe ends
    /// at a zero, so removal needs no tombstones. A count saturates at 255.
    overflows: [u8; 4],
    rows: [[u8; 4]; SLOTS],
}

impl Bucket {
    /// A bit for each slot that holds `tag`.
    #[inline]
    fn slots_with(&self, tag: u8) -> u32 {
        let head: u8x16 = bytemuck::pod_read_unaligned(&bytemuck::bytes_of(self)[..16]);
        head.simd_eq(u8x16::splat(tag)).to_bitmask() & ((1 << SLOTS) - 1)
    }

    #[inline]
    fn row(&self, slot: usize) -> Row {
        Row::from_le_bytes(self.rows[slot])
    }

    /// The first slot with the tag of `hash` whose row `is_wanted` accepts.
    #[inline(always)]
    #[expect(clippy::manual_find, reason = "`find` is not always inlined")]
    fn find(&self, hash: u64, mut is_wanted: impl FnMut(Row) -> bool) -> Option<usize> {
        for slot in set_bits(self.slots_with(tag(hash)).into()) {
            if is_wanted(self.row(slot)) {
                return Some(slot);
            }
        }
        None
    }

    #[inline]
    fn has_overflowed(&self, hash: u64) -> bool {
        self.overflows[class(hash)] != 0
    }

    fn count_overflow(&mut self, hash: u64, change: i8) {
        let count = &mut self.overflows[class(hash)];
        if *count != u8::MAX {
            *count = count.wrapping_add_signed(change);
        }
    }

    /// Puts `row` in a free slot, if there is one.
    #[inline]
    fn take(&mut self, hash: u64, row: Row) -> bool {
        let slot = self.slots_with(0).trailing_zeros() as usize;
        if slot < SLOTS {
            (self.tags[slot], self.rows[slot]) = (tag(hash), row.to_le_bytes());
        }
        slot < SLOTS
    }
}

#[inline]
fn tag(hash: u64) -> u8 {
    (hash as u8).max(1)
}

#[inline]
fn class(hash: u64) -> usize {
    (hash >> 8) as usize % 4
}

/// The mapping from hashes to home buckets. A larger hash never has an earlier home.
#[derive(Clone, Copy, Default)]
struct Homes {
    /// The number of buckets, which need not be a power of two.
    count: usize,
    /// While the table grows, hashes below `frontier` are still spread over `old_count` buckets.
    frontier: u64,
    old_count: usize,
}

impl Homes {
    #[inline]
    fn of(self, hash: u64) -> usize {
        // A table is seldom growing, and a branch on that costs a probe less than the selection.
        home_among(if self.frontier == 0 { self.count } else { self.count_if_growing(hash) }, hash)
    }

    #[cold]
    #[inline]
    fn count_if_growing(self, hash: u64) -> usize {
        select_unpredictable(hash < self.frontier, self.old_count, self.count)
    }
}

#[inline]
fn home_among(count: usize, hash: u64) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}

#[derive(Default)]
pub struct Buckets {
    bytes: Buffer<u8>,
    homes: Homes,
    capacity: usize,
    /// The largest distance of any key from its home bucket, which bounds every probe.
    reach: usize,
}

#[derive(Clone, Copy)]
pub struct Slot {
    bucket: usize,
    slot: usize,
}

impl Buckets {
    pub fn count_for(entries: usize) -> usize {
        entries.div_ceil(PLANNED_LOAD)
    }

    pub fn new(count: usize) -> Result<Self> {
        Ok(Self::over(Buffer::zeroed(count * size_of::<Bucket>())?, 0))
    }

    pub fn over(bytes: Buffer<u8>, reach: usize) -> Self {
        let count = bytes.len() / size_of::<Bucket>();
        Self {
            bytes,
            homes: Homes { count, ..Homes::default() },
            capacity: count * MAX_LOAD,
            reach,
        }
    }

    pub fn bytes(&self) -> &Buffer<u8> {
        &self.bytes
    }

    pub fn reach(&self) -> usize {
        self.reach
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.homes.count
    }

    /// The number of entries that fit before the table grows, or moves its next segment.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    fn all(&self) -> &[Bucket] {
        bytemuck::cast_slice(self.bytes.as_chunks::<{ size_of::<Bucket>() }>().0)
    }

    #[inline]
    fn all_mut(&mut self) -> &mut [Bucket] {
        bytemuck::cast_slice_mut(self.bytes.as_chunks_mut::<{ size_of::<Bucket>() }>().0)
    }

    #[inline]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.count() { 0 } else { bucket + 1 }
    }

    /// Prefetches the bucket `distance` past the home of `hash`.
    #[inline]
    pub fn prefetch(&self, hash: u64, distance: usize) {
        prefetch(self.all().as_ptr().wrapping_add(self.homes.of(hash) + distance));
    }

    /// The most likely row for `hash`, chosen without a branch. It is `MISSING` only if the key is
    /// certainly absent. There must be at least one bucket.
    #[inline]
    pub fn first_tag_match(&self, hash: u64) -> Row {
        let bucket = &self.all()[self.homes.of(hash)];
        let slots = bucket.slots_with(tag(hash));
        let row = bucket.row((slots | 1 << (SLOTS - 1)).trailing_zeros() as usize);
        let otherwise = select_unpredictable(bucket.has_overflowed(hash), UNRESOLVED, MISSING);
        select_unpredictable(slots != 0, row, otherwise)
    }

    /// The first slot in the probe sequence of `hash` whose row `is_wanted` accepts.
    #[inline(always)]
    pub fn probe(&self, hash: u64, mut is_wanted: impl FnMut(Row) -> bool) -> Option<(Slot, Row)> {
        let mut at = self.homes.of(hash);
        for _ in 0..=self.reach {
            let bucket = self.all().get(at)?;
            if let Some(slot) = bucket.find(hash, &mut is_wanted) {
                return Some((Slot { bucket: at, slot }, bucket.row(slot)));
            }
            if !bucket.has_overflowed(hash) {
                break;
            }
            at = self.after(at);
        }
        None
    }

    /// A view for the branchless find-or-insert loop, unless the table is growing.
    #[inline(always)]
    pub fn homes(&mut self) -> Option<HomeBuckets<'_>> {
        (!self.is_growing()).then(|| HomeBuckets(self.all_mut()))
    }

    /// Links `row` under `hash`. There must be a free slot.
    #[inline(always)]
    pub fn link(&mut self, hash: u64, row: Row) {
        let (mut at, mut distance) = (self.homes.of(hash), 0);
        while !self.all_mut()[at].take(hash, row) {
            self.all_mut()[at].count_overflow(hash, 1);
            (at, distance) = (self.after(at), distance + 1);
            self.reach = self.reach.max(distance);
        }
    }

    /// Frees `slot`, which a probe for `hash` found.
    #[inline]
    pub fn unlink(&mut self, hash: u64, slot: Slot) {
        let mut at = self.homes.of(hash);
        while at != slot.bucket {
            self.all_mut()[at].count_overflow(hash, -1);
            at = self.after(at);
        }
        self.all_mut()[at].tags[slot.slot] = 0;
    }

    #[inline]
    pub fn relink(&mut self, slot: Slot, row: Row) {
        self.all_mut()[slot.bucket].rows[slot.slot] = row.to_le_bytes();
    }

    /// Maps the row of every link through `renumbered`, in parallel. `prefetch_row` is called on
    /// most rows a little earlier.
    pub fn renumber(
        &mut self,
        prefetch_row: impl Fn(Row) + Sync,
        renumbered: impl Fn(Row) -> Row + Sync,
    ) {
        const BUCKETS_AHEAD: usize = 2;
        threads::for_each(threads::tasks(self.count(), self.all_mut(), 1), |(_, buckets)| {
            // The rows in free slots are garbage, and harmless to map.
            for at in 0..buckets.len() {
                if let Some(later) = buckets.get(at + BUCKETS_AHEAD) {
                    later.rows.iter().for_each(|&row| prefetch_row(Row::from_le_bytes(row)));
                }
                for row in &mut buckets[at].rows {
                    *row = renumbered(Row::from_le_bytes(*row)).to_le_bytes();
                }
            }
        });
    }

    /// Panics unless there are `len` links, whose positions agree with the reach and the overflow
    /// counts.
    #[cfg(any(test, feature = "testing"))]
    pub fn check_invariants(&self, len: usize, hash_of: impl Fn(Row) -> u64) {
        let (mut links, mut overflows) = (0, vec![[0usize; 4]; self.count()]);
        for (at, bucket) in self.all().iter().enumerate() {
            for slot in (0..SLOTS).filter(|&slot| bucket.tags[slot] != 0) {
                let hash = hash_of(bucket.row(slot));
                let path = std::iter::successors(Some(self.homes.of(hash)), |&passed| {
                    Some(self.after(passed))
                });
                let path = path.take_while(|&passed| passed != at);
                assert!(
                    path.inspect(|&passed| overflows[passed][class(hash)] += 1).count()
                        <= self.reach
                );
                assert_eq!(bucket.tags[slot], tag(hash));
                links += 1;
            }
        }
        assert!(links == len && len <= self.capacity());
        let stored = self.all().iter().flat_map(|bucket| bucket.overflows);
        for (stored, &counted) in stored.zip(overflows.as_flattened()) {
            assert!(usize::from(stored) == counted || stored == u8::MAX);
        }
    }
}

/// The buckets, for keys that can be resolved in their home bucket alone.
pub struct HomeBuckets<'a>(&'a mut [Bucket]);

impl HomeBuckets<'_> {
    /// The first row with the tag of `hash` or, if the key is certainly absent, `next_row`, which
    /// it links. `confirm` gets that row and whether it is `next_row`, and may reject it.
    #[inline(always)]
    pub fn find_or_link(
        &mut self,
        hash: u64,
        next_row: Row,
        confirm: impl FnOnce(Row, bool) -> bool,
    ) -> Option<Row> {
        let bucket = self.0.get_mut(home_among(self.0.len(), hash))?;
        let tagged = bucket.slots_with(tag(hash));
        let free = select_unpredictable(bucket.has_overflowed(hash), 0, bucket.slots_with(0));
        let slot = select_unpredictable(tagged == 0, free, tagged).trailing_zeros() as usize;
        let link = bucket.rows.get_mut(slot)?;
        let row = select_unpredictable(tagged == 0, next_row, Row::from_le_bytes(*link));
        confirm(row, tagged == 0).then(|| {
            (bucket.tags[slot], *link) = (tag(hash), row.to_le_bytes());
            row
        })
    }
}
