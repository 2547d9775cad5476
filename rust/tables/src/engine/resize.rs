//! Choosing the number of buckets.

use ndtable_tensors::{Result, Thresholds, bail};

use super::forms::with_form;
use super::{Buckets, Engine, Hasher, distinct};
use crate::MAX_ENTRIES;
use crate::keys::Probes;
use crate::store::RowStore;

/// The most by which a small table grows at once, as a factor and from nothing.
const LEAP: usize = 8;
const FIRST_LEAP: usize = 1024;

impl Engine {
    /// An engine over the rows of `store`, unless two of them hold one key.
    pub fn over(store: RowStore) -> Result<Option<Self>> {
        let mut buckets = Buckets::new(Buckets::count_for(store.scan_cost()))?;
        let engine = Self::of_parts(Hasher::random(), Buckets::default(), store);
        Ok(engine.link_distinct(&mut buckets)?.is_empty().then_some(Self { buckets, ..engine }))
    }

    /// The entries that fit before the buckets must be filled anew.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.buckets.capacity().min(MAX_ENTRIES)
    }

    /// Makes room for `entries` in all.
    pub fn reserve(&mut self, entries: usize) -> Result<()> {
        let larger = self.buckets_for(entries)?;
        self.store.reserve(entries)?;
        larger.into_iter().for_each(|buckets| self.replace_buckets(buckets));
        Ok(())
    }

    /// Whether the keys that a write has `left` are worth counting, so as to grow only once or, if
    /// the table `was_empty`, to build it on all threads.
    #[inline]
    pub(super) fn should_count(&self, left: usize, was_empty: bool) -> bool {
        let Thresholds { small_entries, counted_keys, .. } = Thresholds::current();
        let room = if was_empty { self.capacity() / 8 } else { self.capacity() };
        self.store.len() >= small_entries && left > room.max(counted_keys)
    }

    pub(super) fn count_distinct(&self, probes: &Probes) -> usize {
        with_form!(self.key_spec(), form => distinct::estimate(form, &probes.keys))
    }

    /// Makes room for the keys that are `expected`.
    pub(super) fn presize(&mut self, expected: usize) -> Result<()> {
        let larger = self.buckets_for(expected.min(MAX_ENTRIES))?;
        self.store.reserve_keys(expected.min(MAX_ENTRIES))?;
        larger.into_iter().for_each(|buckets| self.replace_buckets(buckets));
        Ok(())
    }

    /// Grows for the key at `position` of a batch of `total`, of which so many have been `added`.
    #[cold]
    pub(super) fn grow(&mut self, added: usize, position: usize, total: usize) -> Result<()> {
        let len = self.store.len();
        check_entries(len + 1)?;
        let mut entries = len + len / 2 + 1;
        if len < Thresholds::current().small_entries {
            let foreseen = len + (total - position).saturating_mul(added + 1) / (position + 1);
            entries = entries.max(foreseen.min((len * LEAP).max(FIRST_LEAP)));
            self.store.reserve_keys(entries.min(len + total - position))?;
        }
        self.rebuild(Buckets::count_for(entries))
    }

    /// Takes back a leap that went much too far, unless memory is refused.
    pub(super) fn trim(&mut self) {
        let planned = Buckets::count_for(self.store.scan_cost());
        if self.buckets.count() > 3 * planned && self.nbytes() > Thresholds::current().shrunk_bytes
        {
            let _ = self.rebuild(planned);
            self.store.trim_keys();
        }
    }

    pub(super) fn rebuild(&mut self, bucket_count: usize) -> Result<()> {
        Buckets::new(bucket_count).map(|buckets| self.replace_buckets(buckets))
    }

    /// Buckets of the planned number for the keys that there are now, if the engine has far more.
    pub fn fitted_buckets(&self) -> Result<Option<Buckets>> {
        let planned = Buckets::count_for(self.store.scan_cost());
        if self.buckets.count() <= 4 * planned {
            return Ok(None);
        }
        let mut buckets = Buckets::new(planned)?;
        self.link_into(&mut buckets);
        Ok(Some(buckets))
    }

    /// Empty buckets for `entries`, if the present ones are too few.
    pub(super) fn buckets_for(&self, entries: usize) -> Result<Option<Buckets>> {
        check_entries(entries)?;
        (entries > self.capacity()).then(|| Buckets::new(Buckets::count_for(entries))).transpose()
    }

    pub(super) fn replace_buckets(&mut self, mut empty: Buckets) {
        // The old ones go before the pages of the new ones are touched, so memory has no peak.
        self.buckets = Buckets::default();
        self.link_into(&mut empty);
        self.buckets = empty;
        self.wear.note_fresh_buckets();
    }
}

pub fn check_entries(entries: usize) -> Result<()> {
    if entries > MAX_ENTRIES {
        bail!(ResourceExhausted, "{entries} entries pass the limit of {MAX_ENTRIES} for one table");
    }
    Ok(())
}
