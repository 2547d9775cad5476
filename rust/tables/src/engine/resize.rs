//! Sizing the index, and building it anew from the rows.

use ndtable_tensors::{Result, bail, threads};

use super::buckets::{Buckets, Region};
use super::forms::{KeyForm, with_form};
use super::{Engine, distinct};
use crate::keys::Probes;
use crate::{CHUNK, MAX_ENTRIES, Row};

/// A batch of fewer keys is not worth counting before it is added.
const WORTH_COUNTING: usize = 2048;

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

    /// Makes room at once for a batch that outnumbers the table, by its distinct keys.
    pub(super) fn presize(&mut self, probes: &Probes) -> Result<()> {
        if probes.items.len <= self.capacity().max(WORTH_COUNTING) {
            return Ok(());
        }
        let entries = with_form!(self.spec, form => distinct::estimate(form, &probes.items));
        self.reserve(entries.min(MAX_ENTRIES), || Ok(()))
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
        Buckets::new(Buckets::count_for(self.len)).map(|buckets| self.link_all(buckets))
    }

    fn replace_buckets(&mut self, empty: Buckets) {
        // The old index goes before the pages of the new one are touched, so memory has no peak.
        self.buckets = Buckets::default();
        self.buckets = self.link_all(empty);
    }

    fn link_all(&self, mut buckets: Buckets) -> Buckets {
        // Each thread hashes every row, so many would gain nothing.
        let regions = (self.len / threads::task_len(0)).clamp(1, threads::count().min(8));
        buckets.fill_regions(
            regions,
            |region| with_form!(self.spec, form => self.link_own(form, region)),
        );
        buckets
    }

    #[inline(never)]
    fn link_own<F: KeyForm>(&self, form: F, region: &mut Region) {
        let has_holes = self.len < self.rows.len();
        let mut own = [(0, 0); CHUNK];
        for chunk in threads::spans(0..self.rows.len(), CHUNK) {
            let mut count = 0;
            for row in chunk {
                let hash = self.hash_of_row(form, row);
                own[count % CHUNK] = (hash, row as Row);
                count += usize::from(region.owns(hash) & !(has_holes && self.holes.contains(row)));
            }
            own[..count].iter().for_each(|&(hash, _)| region.prefetch(hash));
            own[..count].iter().for_each(|&(hash, row)| region.link(hash, row));
        }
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
