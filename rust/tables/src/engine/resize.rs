//! Sizing the buckets, and filling them anew from the rows.

use arrayvec::ArrayVec;
use ndtable_tensors::{Elements, Result, Thresholds, bail, cut, threads};

use super::buckets::{Buckets, Region};
use super::forms::{KeyForm, with_form};
use super::{Engine, Hasher, distinct};
use crate::keys::Probes;
use crate::sieve::positions_where;
use crate::store::{NewRows, RowStore};
use crate::{CHUNK, MAX_ENTRIES, Row};

const LINKS_AHEAD: usize = 24;

/// What linking may assume of the keys. A type, so that the check costs nothing where it is off.
trait Trust {
    const ARE_DISTINCT: bool;
}

struct Distinct;
struct MayRepeat;

impl Trust for Distinct {
    const ARE_DISTINCT: bool = true;
}

impl Trust for MayRepeat {
    const ARE_DISTINCT: bool = false;
}

impl Engine {
    /// An engine over the rows of `store`, unless two of them hold one key.
    pub fn over(store: RowStore) -> Result<Option<Self>> {
        let buckets = Buckets::new(Buckets::count_for(store.len()))?;
        let mut engine = Self { hasher: Hasher::random(), buckets, store };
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

    /// Buckets of the planned number for the keys that there are now.
    pub fn fitted_buckets(&self) -> Result<Buckets> {
        let mut buckets = Buckets::new(Buckets::count_for(self.store.len()))?;
        self.link_all::<Distinct>(&mut buckets);
        Ok(buckets)
    }

    /// Empty buckets for `entries`, if the present ones are too few.
    fn buckets_for(&self, entries: usize) -> Result<Option<Buckets>> {
        check_entries(entries)?;
        (entries > self.capacity()).then(|| Buckets::new(Buckets::count_for(entries))).transpose()
    }

    fn replace_buckets(&mut self, mut empty: Buckets) {
        // The old ones go before the pages of the new ones are touched, so memory has no peak.
        self.buckets = Buckets::default();
        self.link_all::<Distinct>(&mut empty);
        self.buckets = empty;
    }

    /// Enters every key in the engine's own buckets, which are empty, or gives up at a duplicate.
    fn link_if_distinct(&mut self) -> bool {
        let mut buckets = std::mem::take(&mut self.buckets);
        let are_distinct = self.link_all::<MayRepeat>(&mut buckets);
        self.buckets = buckets;
        are_distinct
    }

    /// Enters every key in `buckets`, or gives up at a duplicate and returns false.
    fn link_all<T: Trust>(&self, buckets: &mut Buckets) -> bool {
        let regions = threads::scanners(self.store.len(), 0);
        let are_equal = |a, b| !T::ARE_DISTINCT && self.have_equal_keys(a as usize, b as usize);
        let fill = |region: &mut Region| with_form!(self.key_spec(), form => self.link_own::<_, T>(form, region, are_equal));
        buckets.fill_regions(regions, fill, are_equal)
    }

    #[inline(never)]
    fn link_own<F: KeyForm, T: Trust>(
        &self,
        form: F,
        region: &mut Region,
        are_equal: impl Fn(Row, Row) -> bool,
    ) -> bool {
        let (mut hashes, mut own) = ([0; CHUNK], ArrayVec::<(u64, Row), CHUNK>::new());
        for chunk in cut::spans(0..self.store.row_count(), CHUNK) {
            let hashes = &mut hashes[..chunk.len()];
            hashes
                .iter_mut()
                .zip(chunk.clone())
                .for_each(|(hash, row)| *hash = self.hash_of_row(form, row));
            positions_where(hashes, |hash| region.owns(hash))
                .for_each(|at| own.push((hashes[at], (chunk.start + at) as Row)));
            if self.store.has_holes() {
                own.retain(|&mut (_, row)| self.store.is_live(row as usize));
            }
            own.iter().take(LINKS_AHEAD).for_each(|&(hash, _)| region.prefetch(hash));
            for (at, &(hash, row)) in own.iter().enumerate() {
                own.get(at + LINKS_AHEAD).inspect(|&&(hash, _)| region.prefetch(hash));
                if !T::ARE_DISTINCT && region.holds(hash, |other| are_equal(row, other)) {
                    return false;
                }
                region.link(hash, row);
            }
            own.clear();
        }
        true
    }

    #[inline(never)]
    fn have_equal_keys(&self, a: usize, b: usize) -> bool {
        with_form!(self.key_spec(), form => form.is_in(form.stored(&self.store, a), &self.store, b))
    }

    #[inline]
    pub(super) fn hash_of_row<F: KeyForm>(&self, form: F, row: usize) -> u64 {
        form.hash(form.stored(&self.store, row), &self.hasher)
    }
}

fn check_entries(entries: usize) -> Result<()> {
    if entries > MAX_ENTRIES {
        bail!(ResourceExhausted, "{entries} entries pass the limit of {MAX_ENTRIES} for one table");
    }
    Ok(())
}
