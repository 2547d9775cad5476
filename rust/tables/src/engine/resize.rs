//! Sizing the index, and building it anew from the rows.

use arrayvec::ArrayVec;
use ndtable_tensors::{Elements, Result, bail, threads};

use super::buckets::{Buckets, Region};
use super::forms::{KeyForm, with_form};
use super::{Engine, distinct};
use crate::column::ColumnMut;
use crate::keys::Probes;
use crate::sieve::positions_where;
use crate::{CHUNK, MAX_ENTRIES, Row};

/// A batch of fewer keys is not worth counting before it is added.
const WORTH_COUNTING: usize = 2048;
const LINKS_AHEAD: usize = 24;

impl Engine {
    /// The entries that fit before the index must grow.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.buckets.capacity().min(MAX_ENTRIES)
    }

    /// Makes room for `entries` in all, in the engine and through `finish` for its caller.
    pub fn reserve(&mut self, entries: usize, finish: impl FnOnce() -> Result<()>) -> Result<()> {
        check_entries(entries)?;
        let larger = (entries > self.capacity()).then(|| Buckets::new(Buckets::count_for(entries)));
        let (larger, row_bytes) = (larger.transpose()?, self.rows.bytes.capacity());
        self.rows.bytes.reserve_total(entries.saturating_mul(self.rows.stride))?;
        finish().inspect_err(|_| self.rows.bytes.shrink_to(row_bytes))?;
        if let Some(buckets) = larger {
            self.replace_buckets(buckets);
        }
        Ok(())
    }

    /// Makes room at once for a batch that outnumbers the table, and returns how many distinct
    /// keys it expects there. For any other batch it expects them all.
    pub(super) fn presize(&mut self, probes: &Probes) -> Result<usize> {
        if probes.items.len <= self.capacity().max(WORTH_COUNTING) {
            return Ok(probes.items.len);
        }
        let entries = with_form!(self.spec, form => distinct::estimate(form, &probes.items));
        self.reserve(entries.min(MAX_ENTRIES), || Ok(())).map(|()| entries)
    }

    /// Builds an empty engine from integer keys on all threads, by betting that they all differ:
    /// then each key's row is its position. If the bet is lost, the engine is empty again.
    pub(super) fn build_if_distinct(&mut self, probes: &Probes) -> Result<bool> {
        let Elements::Numbers(keys) = probes.items.elements() else { return Ok(false) };
        let len = probes.items.len;
        let fills_the_index =
            (WORTH_COUNTING.max(self.capacity() / 8)..=self.capacity()).contains(&len);
        if self.rows.len() > 0 || probes.nulls.may_hold_any() || !fills_the_index {
            return Ok(false);
        }
        self.rows.grow(len)?;
        let layout = self.key_layout();
        ColumnMut { rows: 0..len, layout, bytes: &mut self.rows.bytes }.fill(
            0..len,
            keys,
            layout.width,
        );
        self.len = len;
        let mut buckets = std::mem::take(&mut self.buckets);
        let are_distinct = self.link_all::<true>(&mut buckets);
        self.buckets = buckets;
        if !are_distinct {
            self.buckets.clear();
            self.rows.truncate(0);
            self.len = 0;
        }
        Ok(are_distinct)
    }

    #[cold]
    pub(super) fn grow(&mut self) -> Result<()> {
        check_entries(self.len + 1)?;
        self.rebuild(Buckets::count_for(self.len + self.len / 2 + 1))
    }

    pub(super) fn rebuild(&mut self, bucket_count: usize) -> Result<()> {
        Buckets::new(bucket_count).map(|buckets| self.replace_buckets(buckets))
    }

    /// An index of the planned size for the keys that there are now.
    pub fn fitted_buckets(&self) -> Result<Buckets> {
        let mut buckets = Buckets::new(Buckets::count_for(self.len))?;
        self.link_all::<false>(&mut buckets);
        Ok(buckets)
    }

    fn replace_buckets(&mut self, mut empty: Buckets) {
        // The old index goes before the pages of the new one are touched, so memory has no peak.
        self.buckets = Buckets::default();
        self.link_all::<false>(&mut empty);
        self.buckets = empty;
    }

    /// Enters every key in `buckets`. With `CHECK` it gives up at a duplicate, and returns false.
    fn link_all<const CHECK: bool>(&self, buckets: &mut Buckets) -> bool {
        let regions = threads::scanners(self.len, 0);
        let are_equal = |a: Row, b: Row| CHECK && self.have_equal_keys(a as usize, b as usize);
        let fill = |region: &mut Region| with_form!(self.spec, form => self.link_own::<_, CHECK>(form, region, are_equal));
        buckets.fill_regions(regions, fill, are_equal)
    }

    #[inline(never)]
    fn link_own<F: KeyForm, const CHECK: bool>(
        &self,
        form: F,
        region: &mut Region,
        are_equal: impl Fn(Row, Row) -> bool,
    ) -> bool {
        let (mut hashes, mut own) = ([0; CHUNK], ArrayVec::<(u64, Row), CHUNK>::new());
        for chunk in threads::spans(0..self.rows.len(), CHUNK) {
            let hashes = &mut hashes[..chunk.len()];
            hashes
                .iter_mut()
                .zip(chunk.clone())
                .for_each(|(hash, row)| *hash = self.hash_of_row(form, row));
            positions_where(hashes, |hash| region.owns(hash))
                .for_each(|index| own.push((hashes[index], (chunk.start + index) as Row)));
            if self.len < self.rows.len() {
                own.retain(|&mut (_, row)| !self.holes.contains(row as usize));
            }
            own.iter().take(LINKS_AHEAD).for_each(|&(hash, _)| region.prefetch(hash));
            for (index, &(hash, row)) in own.iter().enumerate() {
                own.get(index + LINKS_AHEAD).inspect(|&&(hash, _)| region.prefetch(hash));
                if CHECK && region.holds(hash, |other| are_equal(row, other)) {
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
        with_form!(self.spec, form => form.is_in(form.stored(&self.rows, a), &self.rows, b))
    }

    #[inline]
    pub(super) fn hash_of_row<F: KeyForm>(&self, form: F, row: usize) -> u64 {
        form.hash(form.stored(&self.rows, row), &self.hasher)
    }
}

fn check_entries(entries: usize) -> Result<()> {
    if entries > MAX_ENTRIES {
        bail!(ResourceExhausted, "{entries} entries pass the limit of {MAX_ENTRIES} for one table");
    }
    Ok(())
}
