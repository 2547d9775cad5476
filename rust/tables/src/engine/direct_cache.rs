//! A direct-mapped cache from keys to rows, for a table that is small relative to the batch.
//!
//! A cheap hash selects one row, whose key is then compared. That is a third of the work of a
//! probe, and a miss falls back on the buckets. The cache lasts for one call, so it is never
//! invalidated.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndtable_tensors::{Buffer, Result, Thresholds, threads};

use super::Engine;
use super::forms::{KeyForm, with_form};
use crate::store::RowStore;
use crate::{MISSING, Row};

const MAX_ROWS_IN_A_LOOKUP: usize = 1 << 17;
/// A write probes for its misses on one thread, so it gains only in a smaller table.
const MAX_ROWS_IN_A_WRITE: usize = 1 << 15;
/// Nothing is prefetched, so the rows must fit in the CPU cache. The CPU overlaps the comparisons
/// of narrow keys, but not those of wide keys and strings.
const MAX_BYTES_IF_NARROW: usize = Thresholds::TUNED.cached_bytes;
const MAX_BYTES_IF_WIDE: usize = 384 << 10;
const NARROW_BYTES: usize = 16;
/// A large batch gets this many slots even for a tiny table, so that collisions are rare.
const PREFERRED_SLOTS: usize = 1 << 14;
/// The number of keys that a batch needs per row to amortize filling the cache.
const KEYS_PER_ROW_IN_A_WRITE: usize = 2;
const KEYS_PER_ROW_IN_A_LOOKUP: usize = 4;
/// Each extra thread adds this many, as it idles during the fill and then has to load the slots.
const KEYS_PER_ROW_PER_HELPER: usize = 12;
/// Even a few hits pay, as a probe that may hit or miss mispredicts its branches.
const MAX_LOOKUPS_PER_HIT: usize = 8;

#[derive(Default)]
pub struct DirectCache {
    /// A row for each value of the top bits of the hash, or 0 if the slot is empty.
    slots: Buffer<Row>,
    /// The slot of row 0, which looks empty but is not.
    first_slot: usize,
    /// The number of rows that have been cached.
    len: usize,
    is_disabled: AtomicBool,
}

impl DirectCache {
    /// Whether the cache pays off in a lookup of this many `keys`. It gains less than in a write.
    #[inline]
    pub fn pays_in_lookup(Engine { store, .. }: &Engine, keys: usize) -> bool {
        let keys_per_row =
            || KEYS_PER_ROW_IN_A_LOOKUP + KEYS_PER_ROW_PER_HELPER * threads::helper_count(keys);
        keys >= 2 * Thresholds::current().direct_cache_keys
            && Self::fits(store, MAX_ROWS_IN_A_LOOKUP.min(keys / keys_per_row()))
    }

    /// Whether the cache pays off in a write of this many `keys`.
    #[inline]
    pub fn pays_in_write(Engine { store, .. }: &Engine, keys: usize) -> bool {
        keys >= Thresholds::current().direct_cache_keys
            && Self::fits(store, MAX_ROWS_IN_A_WRITE.min(keys / KEYS_PER_ROW_IN_A_WRITE))
    }

    /// Whether `store` is small but not empty, and has no hole, which would match a key of zeros.
    fn fits(store: &RowStore, max_rows: usize) -> bool {
        let key = store.schema().key();
        let is_narrow = !key.dtype().is_string() && key.width() <= NARROW_BYTES;
        let max_bytes = if is_narrow { MAX_BYTES_IF_NARROW } else { MAX_BYTES_IF_WIDE };
        (1..=max_rows).contains(&store.len())
            && store.probed_bytes() <= max_bytes
            && !store.has_holes()
    }

    /// Caches the rows added since the last call, for a batch of this many `keys`. In a collision
    /// the earlier row wins, as its key is likely to be more frequent.
    pub fn fill(&mut self, engine: &Engine, keys: usize) -> Result<()> {
        let Engine { store, hasher, .. } = engine;
        if self.slots.len() < 4 * store.len() {
            let count = (6 * store.len()).max((keys / 4).min(PREFERRED_SLOTS)).next_power_of_two();
            (self.slots, self.len) = (Buffer::scratch(count)?, 0);
            self.slots.fill(0);
        }
        let slots = &mut self.slots[..];
        let count = slots.len();
        with_form!(engine.key_spec(), form => {
            let place = |row| slot_of(form.cheap_hash(form.key_in_row(store.keys(), row), hasher), count);
            for row in self.len..store.len() {
                let slot = &mut slots[place(row)];
                *slot = select_unpredictable(*slot == 0, row as Row, *slot);
            }
            self.first_slot = place(0);
            slots[self.first_slot] = 0;
        });
        self.len = store.len();
        Ok(())
    }

    /// Fills `rows`, with `MISSING` for each cache miss.
    #[inline(never)]
    pub fn get<F: KeyForm>(&self, engine: &Engine, form: F, keys: &[F::Key<'_>], rows: &mut [Row]) {
        let (slots, stored) = (&self.slots[..], engine.store.keys());
        for (row, &key) in rows.iter_mut().zip(keys) {
            let cached = slots[slot_of(form.cheap_hash(key, &engine.hasher), slots.len())];
            let is_hit = form.matches(key, stored, cached as usize);
            *row = select_unpredictable(is_hit, cached, MISSING);
        }
    }

    /// False only if `key` is absent. Most absent keys map to an empty slot.
    #[inline(always)]
    pub fn may_contain<F: KeyForm>(&self, engine: &Engine, form: F, key: F::Key<'_>) -> bool {
        let slot = slot_of(form.cheap_hash(key, &engine.hasher), self.slots.len());
        (self.slots[slot] != 0) | (slot == self.first_slot)
    }

    /// Whether the cache has been disabled for missing too often, as when few keys are present.
    #[inline]
    pub fn is_disabled(&self) -> bool {
        self.is_disabled.load(Relaxed)
    }

    #[inline]
    pub fn note_outcome(&self, misses: usize, lookups: usize) {
        if MAX_LOOKUPS_PER_HIT * (lookups - misses) < lookups {
            self.is_disabled.store(true, Relaxed);
        }
    }
}

/// The highest bits of `hash`, for a `count` of slots that is a power of two.
#[inline(always)]
fn slot_of(hash: u64, count: usize) -> usize {
    (hash >> (count.leading_zeros() + 1)) as usize
}
