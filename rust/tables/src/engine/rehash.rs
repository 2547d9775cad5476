//! Rehashing: filling empty buckets from the rows, in parallel.

use std::sync::{Mutex, PoisonError};

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Result, cut, threads};

use super::Engine;
use super::buckets::{Buckets, Link, Region};
use super::forms::{KeyForm, with_form};
use super::repeats::Repeat;
use crate::batch::compress::positions_where;
use crate::store::StringCell;
use crate::{CHUNK, Row};

impl Engine {
    /// Links every row into `buckets`.
    pub(super) fn link_into(&self, buckets: &mut Buckets) {
        buckets.fill_regions(self.regions(), |(), region| {
            self.for_own_links(region, &|region, links| region.link_all(links));
        });
    }

    /// Like [`Self::link_into`], but returns false if two rows have the same key.
    pub(super) fn link_if_distinct(&self, buckets: &mut Buckets) -> Result<bool> {
        let repeats = self.link_distinct(buckets, self.regions(), |(), region, link| {
            self.for_own_links(region, &|region, links| link(region, links, 0));
        });
        Ok(repeats?.is_empty())
    }

    /// Fills a region for each of `jobs`, and returns the rows whose keys were linked already, in
    /// no order. `fill` passes on links by rising row, and a number to add to their rows.
    pub(super) fn link_distinct<T: Send>(
        &self,
        buckets: &mut Buckets,
        jobs: impl Iterator<Item = (u64, T)>,
        fill: impl Fn(T, &mut Region, &dyn Fn(&mut Region, &[Link], Row)) + Sync,
    ) -> Result<Buffer<Repeat>> {
        let repeats = Mutex::new(Ok(Buffer::default()));
        let note = |entry, first| {
            let mut repeats = repeats.lock().unwrap_or_else(PoisonError::into_inner);
            if let Ok(Err(error)) = repeats.as_mut().map(|all| all.push(Repeat { entry, first })) {
                *repeats = Err(error);
            }
        };
        let link_all = |region: &mut Region, links: &[Link], first_row: Row| {
            region.for_each_prefetched(links, |region, Link { hash, row }| {
                let row = first_row + row;
                let is_equal = |other| self.have_equal_keys(row, other);
                region.link_new(Link { hash, row }, is_equal).inspect(|&first| note(row, first));
            });
        };
        for Link { hash, row } in
            buckets.fill_regions_deferring(jobs, |job, region| fill(job, region, &link_all))
        {
            match buckets.probe(hash, |other| self.have_equal_keys(row, other)) {
                Some((_, first)) => note(row, first),
                None => buckets.link(hash, row),
            }
        }
        repeats.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// A region for each thread, as every region scans all the rows.
    fn regions(&self) -> impl Iterator<Item = (u64, ())> {
        let count = threads::scan_threads(self.store.len(), 0) as u64;
        (0..count).map(move |region| (region * (u64::MAX / count), ()))
    }

    /// Calls `visit` on the links that belong in `region`, a chunk of rows at a time.
    fn for_own_links(&self, region: &mut Region, visit: &dyn Fn(&mut Region, &[Link])) {
        let mut hashes = [0; CHUNK];
        let mut own = ArrayVec::<Link, CHUNK>::new();
        let chunks = cut::spans(0..self.store.row_count(), CHUNK);
        for chunk in chunks.filter(|chunk| !self.store.are_holes(chunk.clone())) {
            let hashes = &mut hashes[..chunk.len()];
            with_form!(self.key_spec(), form => for (hash, row) in hashes.iter_mut().zip(chunk.clone()) {
                self.store.prefetch(row + CHUNK);
                *hash = self.hash_of_row(form, row);
            });
            positions_where(hashes, |hash| region.owns(hash))
                .for_each(|at| own.push(Link { hash: hashes[at], row: (chunk.start + at) as Row }));
            if self.store.has_holes() {
                own.retain(|link| self.store.is_live(link.row as usize));
            }
            visit(region, &own);
            own.clear();
        }
    }

    /// Fills in the hash of each link from the key in its row.
    pub(super) fn set_hashes(&self, links: &mut [Link]) {
        const ROWS_AHEAD: usize = 48;
        const LONG_STRINGS_AHEAD: usize = 16;
        let (stored, spill) = (self.store.keys(), self.store.keys().spill());
        with_form!(self.key_spec(), form => for at in 0..links.len() {
            links.get(at + ROWS_AHEAD).inspect(|later| self.store.prefetch(later.row as usize));
            if !spill.is_empty() && let Some(later) = links.get(at + LONG_STRINGS_AHEAD) {
                spill.prefetch(StringCell::read(stored.onward(later.row as usize)));
            }
            links[at].hash = self.hash_of_row(form, links[at].row as usize);
        });
    }

    #[inline(never)]
    fn have_equal_keys(&self, a: Row, b: Row) -> bool {
        let stored = self.store.keys();
        with_form!(self.key_spec(), form => form.matches(form.key_in_row(stored, a as usize), stored, b as usize))
    }

    #[inline]
    pub(super) fn hash_of_row<F: KeyForm>(&self, form: F, row: usize) -> u64 {
        form.hash(form.key_in_row(self.store.keys(), row), &self.hasher)
    }
}
