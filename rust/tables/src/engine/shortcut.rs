//! Guessing rows in a table that is small beside its batch.
//!
//! A rough hash leads straight to one row, which is then compared: a third of the work of a probe.
//! A wrong guess costs only that probe, so a shortcut needs no upkeep, and lasts for one call.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndtable_tensors::{Buffer, Result, Thresholds, threads};

use super::Engine;
use super::forms::{KeyForm, with_form};
use crate::store::{KeyRows, RowStore};
use crate::{MISSING, Row};

const MAX_ROWS_IN_A_LOOKUP: usize = 1 << 17;
/// A write probes for its wrong guesses on one thread, and so gains only in a smaller table.
const MAX_ROWS_IN_A_WRITE: usize = 1 << 15;
/// Guesses do not look ahead, so what they check must be in the cache. The CPU overlaps the checks
/// of narrow keys by itself, but those of wide ones and of strings wait for each other.
const MAX_BYTES_IF_NARROW: usize = Thresholds::TUNED.cached_bytes;
const MAX_BYTES_IF_WIDE: usize = 384 << 10;
const NARROW_BYTES: usize = 16;
/// A large batch pays for so many slots even in a tiny table, in which hardly a guess then fails.
const SPARE_SLOTS: usize = 1 << 14;
/// More lie too far from the core for one loop, as each check would have to wait for its guess.
const MAX_NEAR_SLOTS: usize = 1 << 17;
/// The keys that pay for entering one row.
const KEYS_FOR_A_WRITTEN_ROW: usize = 2;
const KEYS_FOR_A_READ_ROW: usize = 4;
/// Each helper adds so many to that, as it is idle meanwhile and then has to fetch the slots.
const KEYS_FOR_A_HELPER: usize = 12;

#[derive(Default)]
pub struct Shortcut {
    /// A row for each value of the highest bits of a hash, or 0 if no key has that.
    slots: Buffer<Row>,
    /// The one slot in which 0 is a row.
    first_slot: usize,
    /// The rows that have been entered.
    len: usize,
    is_futile: AtomicBool,
}

impl Shortcut {
    /// Whether it is worth having for a lookup of so many `keys`, which gains less than a write.
    #[inline]
    pub fn suits_lookup(Engine { store, .. }: &Engine, keys: usize) -> bool {
        let keys_for_a_row = || KEYS_FOR_A_READ_ROW + KEYS_FOR_A_HELPER * threads::helpers(keys);
        keys >= 2 * Thresholds::current().guessed_keys
            && Self::fits(store, MAX_ROWS_IN_A_LOOKUP.min(keys / keys_for_a_row()))
    }

    /// Whether it is worth having for a write of so many `keys`.
    #[inline]
    pub fn suits_write(Engine { store, .. }: &Engine, keys: usize) -> bool {
        keys >= Thresholds::current().guessed_keys
            && Self::fits(store, MAX_ROWS_IN_A_WRITE.min(keys / KEYS_FOR_A_WRITTEN_ROW))
    }

    /// Whether `store` has keys, but not too many, and no hole that could pass for a key of zeros.
    fn fits(store: &RowStore, max_rows: usize) -> bool {
        let key = store.schema().key();
        let is_narrow = !key.dtype().is_string() && key.width() <= NARROW_BYTES;
        let max_bytes = if is_narrow { MAX_BYTES_IF_NARROW } else { MAX_BYTES_IF_WIDE };
        (1..=max_rows).contains(&store.len())
            && store.probed_bytes() <= max_bytes
            && !store.has_holes()
    }

    /// Enters the rows that it lacks, for a batch of so many `keys`. The earlier of two rows keeps
    /// a slot, as it is the likelier to be a frequent key's.
    pub fn catch_up(&mut self, engine: &Engine, keys: usize) -> Result<()> {
        let Engine { store, hasher, .. } = engine;
        if self.slots.len() < 4 * store.len() {
            let count = (6 * store.len()).max((keys / 4).min(SPARE_SLOTS)).next_power_of_two();
            (self.slots, self.len) = (Buffer::scratch(count)?, 0);
            self.slots.fill(0);
        }
        let slots = &mut self.slots[..];
        let count = slots.len();
        with_form!(engine.key_spec(), form => {
            let place = |row| slot_of(form.rough_hash(form.key_in_row(store.keys(), row), hasher), count);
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

    /// Fills `rows`, with `MISSING` wherever the guess is wrong.
    #[inline(never)]
    pub fn guess<F: KeyForm>(
        &self,
        engine: &Engine,
        form: F,
        keys: &[F::Key<'_>],
        rows: &mut [Row],
    ) {
        let (slots, stored) = (&self.slots[..], engine.store.keys());
        let guess = |key| slots[slot_of(form.rough_hash(key, &engine.hasher), slots.len())];
        if slots.len() <= MAX_NEAR_SLOTS {
            for (row, &key) in rows.iter_mut().zip(keys) {
                *row = checked(form, key, stored, guess(key));
            }
        } else {
            rows.iter_mut().zip(keys).for_each(|(row, &key)| *row = guess(key));
            for (row, &key) in rows.iter_mut().zip(keys) {
                *row = checked(form, key, stored, *row);
            }
        }
    }

    /// False only if `key` is absent, which most absent keys show by an empty slot.
    #[inline(always)]
    pub fn may_hold<F: KeyForm>(&self, engine: &Engine, form: F, key: F::Key<'_>) -> bool {
        let slot = slot_of(form.rough_hash(key, &engine.hasher), self.slots.len());
        (self.slots[slot] != 0) | (slot == self.first_slot)
    }

    /// Whether guessing has been given up, as when most keys are absent.
    #[inline]
    pub fn is_futile(&self) -> bool {
        self.is_futile.load(Relaxed)
    }

    #[inline]
    pub fn note_outcome(&self, wrong: usize, guesses: usize) {
        if 2 * wrong > guesses {
            self.is_futile.store(true, Relaxed);
        }
    }
}

/// `guess` if it is right. As a closure, this would not be inlined for strings.
#[inline(always)]
fn checked<F: KeyForm>(form: F, key: F::Key<'_>, stored: KeyRows, guess: Row) -> Row {
    select_unpredictable(form.is_in(key, stored, guess as usize), guess, MISSING)
}

/// The highest bits of `hash`, for a `count` of slots that is a power of two.
#[inline(always)]
fn slot_of(hash: u64, count: usize) -> usize {
    (hash >> (count.leading_zeros() + 1)) as usize
}
