//! Finding the rows of a batch of keys.

use std::hint::select_unpredictable;
use std::ops::Range;

use ndtable_tensors::{Buffer, Result, threads};

use super::Engine;
use super::buckets::Slot;
use super::forms::{KeyForm, with_form};
use crate::cells::Cell;
use crate::keys::{Keys, Probes};
use crate::{CHUNK, MISSING, Row};

/// Gives the rows of any part of one batch, on any thread.
pub struct Finder<'a> {
    engine: &'a Engine,
    probes: Probes<'a>,
    /// The codes of a dictionary column, and the row of each entry.
    dictionary: Option<(&'a [u32], Buffer<Row>)>,
}

impl Finder<'_> {
    /// Calls `visit` with each chunk of `positions`, and the rows of its keys.
    #[inline]
    pub fn for_each_chunk(
        &self,
        positions: Range<usize>,
        mut visit: impl FnMut(Range<usize>, &[Row]),
    ) {
        let mut rows = [MISSING; CHUNK];
        for chunk in threads::spans(positions, CHUNK) {
            let rows = &mut rows[..chunk.len()];
            match &self.dictionary {
                Some((codes, entry_rows)) => decode(&codes[chunk.clone()], entry_rows, rows),
                None => self.engine.find_chunk(&self.probes, chunk.clone(), rows),
            }
            visit(chunk, rows);
        }
    }

    /// Sets each element of `out` to `convert` of the row of its key.
    #[inline]
    pub fn map_into<T: Send>(&self, out: &mut [T], convert: impl Fn(Row) -> T + Sync) {
        threads::for_each(
            threads::tasks(out.len(), threads::task_len(0), out, 1),
            |(span, mut out)| {
                self.for_each_chunk(span, |_, rows| {
                    let out = threads::split_off(&mut out, rows.len());
                    out.iter_mut().zip(rows).for_each(|(out, &row)| *out = convert(row));
                });
            },
        );
    }
}

pub(super) fn decode(codes: &[u32], entry_rows: &[Row], rows: &mut [Row]) {
    for (row, &code) in rows.iter_mut().zip(codes) {
        *row = entry_rows.get(code as usize).copied().unwrap_or(MISSING);
    }
}

impl Engine {
    #[inline]
    pub fn finder<'a>(&'a self, keys: Keys<'a>) -> Result<Finder<'a>> {
        let mut finder =
            Finder { engine: self, probes: keys.probes(&self.spec)?, dictionary: None };
        if let Some(codes) = keys.codes {
            let mut entry_rows = Buffer::zeroed(finder.probes.items.len)?;
            self.find_all(&finder.probes, 0, &mut entry_rows);
            finder.dictionary = Some((codes, entry_rows));
        }
        Ok(finder)
    }

    /// Fills `rows` for the keys from position `first` on, on all threads.
    pub(super) fn find_all(&self, probes: &Probes, first: usize, rows: &mut [Row]) {
        threads::for_each(
            threads::tasks(rows.len(), threads::task_len(0), rows, 1),
            |(span, rows)| {
                for (chunk, rows) in threads::spans(first + span.start..first + span.end, CHUNK)
                    .zip(rows.chunks_mut(CHUNK))
                {
                    self.find_chunk(probes, chunk, rows);
                }
            },
        );
    }

    fn find_chunk(&self, probes: &Probes, chunk: Range<usize>, rows: &mut [Row]) {
        if self.len == 0 {
            return rows.fill(MISSING);
        }
        let batch = probes.items.elements();
        with_form!(self.spec, form => self.find_keys(form, &form.chunk(batch, chunk.clone()), rows));
        if probes.nulls.may_hold_any() {
            for (row, position) in rows.iter_mut().zip(chunk) {
                *row = select_unpredictable(probes.nulls.at(position), MISSING, *row);
            }
        }
    }

    /// Each pass starts the loads that the next one needs, so that many are in flight at once.
    /// No pass branches on its data but the last, which takes the few keys that are still open.
    #[inline(never)]
    fn find_keys<F: KeyForm>(&self, form: F, keys: &[F::Key<'_>], rows: &mut [Row]) {
        let mut hashes = [0; CHUNK];
        self.warm_up(form, keys, &mut hashes, rows);

        let (mut open, mut open_count) = ([0u16; CHUNK], 0);
        for (index, (&key, row)) in keys.iter().zip(&mut *rows).enumerate() {
            let nearest = self.rows.clamp(*row);
            let is_hit = form.is_in(key, &self.rows, nearest) & (nearest == *row as usize);
            open[open_count % CHUNK] = index as u16;
            open_count += usize::from(!is_hit & (*row != MISSING));
        }

        let open = || open[..open_count].iter().map(|&index| usize::from(index));
        open().for_each(|index| self.buckets.prefetch(hashes[index], 1));
        open().for_each(|index| self.prefetch_candidates(hashes[index]));
        for index in open() {
            rows[index] =
                self.probe(form, keys[index], hashes[index]).map_or(MISSING, |(_, row)| row);
        }
    }

    /// Hashes `keys`, and brings the home bucket and the likeliest row of each into the cache.
    #[inline]
    pub(super) fn warm_up<F: KeyForm>(
        &self,
        form: F,
        keys: &[F::Key<'_>],
        hashes: &mut [u64],
        candidates: &mut [Row],
    ) {
        for (hash, &key) in hashes.iter_mut().zip(keys) {
            *hash = form.hash(key, &self.hasher);
            self.buckets.prefetch(*hash, 0);
        }
        if self.len == 0 {
            return;
        }
        let candidates = &mut candidates[..keys.len()];
        for (candidate, &hash) in candidates.iter_mut().zip(&*hashes) {
            *candidate = self.buckets.first_candidate(hash);
            self.rows.prefetch(self.rows.clamp(*candidate));
        }
        if !self.rows.spill.is_empty() {
            for &candidate in &*candidates {
                self.rows.spill.prefetch(Cell::read(self.rows.from(self.rows.clamp(candidate))));
            }
        }
    }

    #[inline]
    fn prefetch_candidates(&self, hash: u64) {
        self.buckets.probe(hash, |row| {
            self.rows.prefetch(row as usize);
            false
        });
    }

    /// Where `key` is. The row number is checked, as it may come from a damaged file.
    #[inline]
    pub(super) fn probe<F: KeyForm>(
        &self,
        form: F,
        key: F::Key<'_>,
        hash: u64,
    ) -> Option<(Slot, Row)> {
        self.buckets.probe(hash, |row| {
            (row as usize) < self.rows.len() && form.is_in(key, &self.rows, row as usize)
        })
    }
}
