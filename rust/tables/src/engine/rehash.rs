//! Rehashing: filling empty buckets from the rows, in parallel.

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Result, cut, threads};

use super::Engine;
use super::buckets::{Buckets, Duplicate, Region};
use super::forms::{KeyForm, with_form};
use crate::batch::compress::positions_where;
use crate::{CHUNK, Row};

const PREFETCH_DISTANCE: usize = 24;

impl Engine {
    /// Links every row into `buckets`.
    pub(super) fn link_into(&self, buckets: &mut Buckets) {
        self.link_all::<false>(buckets).expect("only duplicates take memory");
    }

    /// Links the first row with each key into `buckets`, and returns the other rows.
    pub(super) fn link_distinct(&self, buckets: &mut Buckets) -> Result<Buffer<Duplicate>> {
        self.link_all::<true>(buckets)
    }

    fn link_all<const CHECK: bool>(&self, buckets: &mut Buckets) -> Result<Buffer<Duplicate>> {
        let regions = threads::scan_threads(self.store.len(), 0);
        let are_equal = |a, b| CHECK && self.have_equal_keys(a as usize, b as usize);
        let fill = |region: &mut Region| with_form!(self.key_spec(), form => self.link_own::<_, CHECK>(form, region, are_equal));
        buckets.fill_regions(regions, fill)
    }

    #[inline(never)]
    fn link_own<F: KeyForm, const CHECK: bool>(
        &self,
        form: F,
        region: &mut Region,
        are_equal: impl Fn(Row, Row) -> bool,
    ) -> Result<()> {
        let mut hashes = [0; CHUNK];
        let mut own = ArrayVec::<(u64, Row), CHUNK>::new();
        let chunks = cut::spans(0..self.store.row_count(), CHUNK);
        for chunk in chunks.filter(|chunk| !self.store.are_holes(chunk.clone())) {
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
            own.iter().take(PREFETCH_DISTANCE).for_each(|&(hash, _)| region.prefetch(hash));
            for (at, &(hash, row)) in own.iter().enumerate() {
                self.store.prefetch(row as usize + CHUNK); // for hashing the next chunk
                own.get(at + PREFETCH_DISTANCE).inspect(|&&(hash, _)| region.prefetch(hash));
                let is_equal = |other| are_equal(row, other);
                match CHECK.then(|| region.find(hash, is_equal)).flatten() {
                    Some(first) => region.note_duplicate(Duplicate { row, first })?,
                    None => region.link(hash, row, is_equal)?,
                }
            }
            own.clear();
        }
        Ok(())
    }

    #[inline(never)]
    fn have_equal_keys(&self, a: usize, b: usize) -> bool {
        with_form!(self.key_spec(), form => form.matches(form.key_in_row(self.store.keys(), a), self.store.keys(), b))
    }

    #[inline]
    pub(super) fn hash_of_row<F: KeyForm>(&self, form: F, row: usize) -> u64 {
        form.hash(form.key_in_row(self.store.keys(), row), &self.hasher)
    }
}
