//! Finding the rows of a batch of keys.

use std::hint::select_unpredictable;
use std::ops::Range;

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Out, Result, Thresholds, cut, threads};

use super::Engine;
use super::buckets::{OPEN, Slot};
use super::forms::{Chunk, KeyForm, refill, with_form};
use super::lookahead::Lookahead;
use crate::keys::{Keys, Probes};
use crate::sieve::positions_where;
use crate::{CHUNK, MISSING, Row};

#[derive(Clone, Copy)]
enum Kernel {
    /// Rows that are in the cache anyway are not worth the instructions of looking ahead.
    Cached,
    LookingAhead,
}

/// Gives the rows of any part of one batch, on any thread.
pub struct Finder<'a> {
    engine: &'a Engine,
    kernel: Kernel,
    probes: Probes<'a>,
    /// The codes of a dictionary column, and the row of each entry.
    dictionary: Option<(&'a [u32], Box<Buffer<Row>>)>,
}

impl Finder<'_> {
    /// Fills `rows` for one `chunk` of keys.
    #[inline]
    pub fn find(&self, chunk: Range<usize>, rows: &mut [Row]) {
        match &self.dictionary {
            Some((codes, entry_rows)) => decode(&codes[chunk], entry_rows, rows),
            None => self.engine.find_chunk(self.kernel, &self.probes, chunk, rows),
        }
    }

    /// Calls `visit` with each chunk of `positions`, and the rows of its keys.
    #[inline]
    pub fn for_each_chunk(
        &self,
        positions: Range<usize>,
        mut visit: impl FnMut(Range<usize>, &mut [Row]),
    ) {
        let mut rows = [MISSING; CHUNK];
        for chunk in cut::spans(positions, CHUNK) {
            let rows = &mut rows[..chunk.len()];
            self.find(chunk.clone(), rows);
            visit(chunk, rows);
        }
    }

    /// Looks for those keys of `chunk` whose `rows` are `MISSING`, and for no others. This
    /// engine's rows count from `first_row`.
    pub fn fill_missing(&self, chunk: Range<usize>, rows: &mut [Row], first_row: Row) {
        let Self { engine, probes, .. } = self;
        let mut open = ArrayVec::<u16, CHUNK>::new();
        positions_where(rows, |row| row == MISSING).for_each(|at| open.push(at as u16));
        let positions = open.iter().map(|&at| chunk.start + usize::from(at));
        let mut found = ArrayVec::<Row, CHUNK>::from_iter(open.iter().map(|_| MISSING));
        if let Some((codes, entry_rows)) = &self.dictionary {
            let mut picked = Chunk::new();
            decode(refill(&mut picked, positions.map(|at| codes[at])), entry_rows, &mut found);
        } else if engine.store.len() > 0 {
            with_form!(engine.key_spec(), form => {
                let (batch, mut room) = (probes.keys.elements(), Chunk::new());
                let keys = refill(&mut room, positions.clone().map(|at| form.key_at(batch, at)));
                engine.find_keys(self.kernel, form, keys, &mut found);
            });
            strike_nulls(probes, positions, &mut found);
        }
        // The addition leaves `MISSING` as it is.
        open.iter().zip(found).for_each(|(&at, row)| {
            rows[usize::from(at)] = row.saturating_add(first_row);
        });
    }

    /// Sets each element of `out` to `convert` of the row of its key.
    #[inline]
    pub fn map_into<T: Copy>(&self, out: &mut [impl Out<T>], convert: impl Fn(Row) -> T + Sync) {
        threads::for_each(threads::tasks(out.len(), out, 1), |(span, mut out)| {
            self.for_each_chunk(span, |_, rows| {
                let out = cut::front(&mut out, rows.len());
                out.iter_mut().zip(rows).for_each(|(out, row)| out.set(convert(*row)));
            });
        });
    }
}

pub(super) fn decode(codes: &[u32], entry_rows: &[Row], rows: &mut [Row]) {
    for (row, &code) in rows.iter_mut().zip(codes) {
        *row = entry_rows.get(code as usize).copied().unwrap_or(MISSING);
    }
}

#[inline]
fn strike_nulls(probes: &Probes, positions: impl Iterator<Item = usize>, rows: &mut [Row]) {
    if probes.nulls.may_hold_any() {
        for (row, position) in rows.iter_mut().zip(positions) {
            *row = select_unpredictable(probes.nulls.at(position), MISSING, *row);
        }
    }
}

impl Engine {
    #[inline]
    pub fn finder<'a>(&'a self, keys: Keys<'a>) -> Result<Finder<'a>> {
        let (probes, mut dictionary) = (keys.probes(self.key_spec())?, None);
        if let Some(codes) = keys.codes {
            let mut entry_rows = Buffer::zeroed(probes.keys.len())?;
            self.find_all(&probes, 0, &mut entry_rows);
            dictionary = Some((codes, Box::new(entry_rows)));
        }
        Ok(Finder { engine: self, kernel: self.kernel(), probes, dictionary })
    }

    /// The row of each key, or `MISSING`.
    pub fn rows_of(&self, keys: Keys) -> Result<Buffer<Row>> {
        let mut rows = Buffer::<Row>::zeroed(keys.len)?;
        self.finder(keys)?.map_into(&mut rows, |row| row);
        Ok(rows)
    }

    #[inline]
    fn kernel(&self) -> Kernel {
        let is_cached = self.store.probed_bytes() <= Thresholds::current().cached_bytes;
        if is_cached { Kernel::Cached } else { Kernel::LookingAhead }
    }

    /// Fills `rows` for the keys from position `first` on, on all threads.
    pub(super) fn find_all(&self, probes: &Probes, first: usize, rows: &mut [Row]) {
        let kernel = self.kernel();
        threads::for_each(threads::tasks(rows.len(), rows, 1), |(span, rows)| {
            for (chunk, rows) in
                cut::spans(first + span.start..first + span.end, CHUNK).zip(rows.chunks_mut(CHUNK))
            {
                self.find_chunk(kernel, probes, chunk, rows);
            }
        });
    }

    fn find_chunk(&self, kernel: Kernel, probes: &Probes, chunk: Range<usize>, rows: &mut [Row]) {
        if self.store.len() == 0 {
            return rows.fill(MISSING);
        }
        let batch = probes.keys.elements();
        with_form!(self.key_spec(), form => {
            let mut room = Chunk::new();
            self.find_keys(kernel, form, form.chunk(batch, chunk.clone(), &mut room), rows);
        });
        strike_nulls(probes, chunk, rows);
    }

    #[inline(always)]
    fn find_keys<F: KeyForm>(
        &self,
        kernel: Kernel,
        form: F,
        keys: &[F::Key<'_>],
        rows: &mut [Row],
    ) {
        match kernel {
            Kernel::Cached => self.find_cached(form, keys, rows),
            Kernel::LookingAhead => self.find_looking_ahead(form, keys, rows),
        }
    }

    #[inline(never)]
    fn find_cached<F: KeyForm>(&self, form: F, keys: &[F::Key<'_>], rows: &mut [Row]) {
        let mut hashes = [0; 32];
        for (keys, rows) in keys.chunks(hashes.len()).zip(rows.chunks_mut(hashes.len())) {
            for (hash, &key) in hashes.iter_mut().zip(keys) {
                *hash = form.hash(key, &self.hasher);
                self.buckets.prefetch(*hash, 0);
            }
            for ((row, &key), &hash) in rows.iter_mut().zip(keys).zip(&hashes) {
                *row = self.probe(form, key, hash).map_or(MISSING, |(_, row)| row);
            }
        }
    }

    /// Most keys are settled by their first candidate, with no branch. The few that are still
    /// open, for a false tag or an overflow, are put off and then fetched together too.
    #[inline(never)]
    fn find_looking_ahead<F: KeyForm>(&self, form: F, keys: &[F::Key<'_>], rows: &mut [Row]) {
        let mut ahead = Lookahead::new();
        for step in Lookahead::steps(keys.len()) {
            let ready = ahead.advance(self, form, keys, step);
            let candidates = keys[ready.clone()].iter().zip(&ahead.candidates[ready.clone()]);
            for (row, (&key, &candidate)) in rows[ready].iter_mut().zip(candidates) {
                let checked = self.store.or_first(candidate);
                let is_hit =
                    form.is_in(key, &self.store, checked) & (checked == candidate as usize);
                *row = select_unpredictable(is_hit, candidate, candidate.max(OPEN));
            }
        }

        let mut open = ArrayVec::<u16, CHUNK>::new();
        positions_where(rows, |row| row == OPEN).for_each(|at| open.push(at as u16));
        let open = || open.iter().map(|&at| (usize::from(at), ahead.hashes[usize::from(at)]));
        open().for_each(|(_, hash)| self.buckets.prefetch(hash, 1));
        open().for_each(|(_, hash)| self.prefetch_candidates(hash));
        for (at, hash) in open() {
            rows[at] = self.probe(form, keys[at], hash).map_or(MISSING, |(_, row)| row);
        }
    }

    #[inline]
    fn prefetch_candidates(&self, hash: u64) {
        self.buckets.probe(hash, |row| {
            self.store.prefetch(row as usize);
            false
        });
    }

    /// Where `key` is. The row number is checked, as it may come from a damaged file.
    #[inline(always)]
    pub(super) fn probe<F: KeyForm>(
        &self,
        form: F,
        key: F::Key<'_>,
        hash: u64,
    ) -> Option<(Slot, Row)> {
        self.buckets.probe(hash, |row| {
            (row as usize) < self.store.row_count() && form.is_in(key, &self.store, row as usize)
        })
    }
}
