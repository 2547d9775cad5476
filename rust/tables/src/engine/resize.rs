//! Choosing the number of buckets.

use ndtable_tensors::{Elements, Result, Thresholds, bail};

use super::forms::with_form;
use super::{Buckets, Engine, Hasher, distinct};
use crate::MAX_ENTRIES;
use crate::keys::Probes;
use crate::store::{NewRows, RowStore};

impl Engine {
    /// An engine over the rows of `store`, unless two of them hold one key.
    pub fn over(store: RowStore) -> Result<Option<Self>> {
        let buckets = Buckets::new(Buckets::count_for(store.scan_cost()))?;
        let mut engine = Self::of_parts(Hasher::random(), buckets, store);
        Ok(engine.link_if_distinct().then_some(engine))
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

    /// Makes room at once for the keys of a batch that outnumbers the table, and returns how many
    /// distinct ones it expects there. For any other batch it expects them all.
    pub(super) fn presize(&mut self, probes: &Probes) -> Result<usize> {
        if probes.keys.len() <= self.capacity().max(Thresholds::current().counted_keys) {
            return Ok(probes.keys.len());
        }
        let expected = with_form!(self.key_spec(), form => distinct::estimate(form, &probes.keys));
        let larger = self.buckets_for(expected.min(MAX_ENTRIES))?;
        self.store.reserve_keys(expected.min(MAX_ENTRIES))?;
        larger.into_iter().for_each(|buckets| self.replace_buckets(buckets));
        Ok(expected)
    }

    /// Builds an empty engine from integer keys on all threads, by betting that they all differ:
    /// then each key's row is its position. If the bet is lost, the engine is empty again.
    pub(super) fn build_if_distinct(&mut self, probes: &Probes, new: &mut NewRows) -> Result<bool> {
        let Elements::Numbers(keys) = probes.keys.elements() else { return Ok(false) };
        let (len, fewest) = (probes.keys.len(), Thresholds::current().counted_keys);
        let fills_the_buckets = (fewest.max(self.capacity() / 8)..=self.capacity()).contains(&len);
        if self.store.row_count() > 0 || probes.nulls.may_hold_any() || !fills_the_buckets {
            return Ok(false);
        }
        self.store.append_keys(keys, len, new)?;
        let are_distinct = self.link_if_distinct();
        if !are_distinct {
            self.buckets.clear();
            self.store.take_back(new);
        }
        Ok(are_distinct)
    }

    #[cold]
    pub(super) fn grow(&mut self) -> Result<()> {
        let len = self.store.len();
        check_entries(len + 1)?;
        self.rebuild(Buckets::count_for(len + len / 2 + 1))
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
    fn buckets_for(&self, entries: usize) -> Result<Option<Buckets>> {
        check_entries(entries)?;
        (entries > self.capacity()).then(|| Buckets::new(Buckets::count_for(entries))).transpose()
    }

    fn replace_buckets(&mut self, mut empty: Buckets) {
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
