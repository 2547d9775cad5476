//! Finding the rows of a batch of keys.

use std::hint::select_unpredictable;
use std::ops::Range;

use ndtable_tensors::{Buffer, Elements, Out, Result, Thresholds, cut, threads};

use super::Engine;
use super::direct_cache::DirectCache;
use super::forms::{Chunk, KeyForm, with_form};
use super::probe::Kernel;
use crate::batch::compress::positions_where;
use crate::batch::keys::{Keys, ProbeKeys};
use crate::{CHUNK, MISSING, Row};

/// Integers are so quick to find in a direct cache that a thread needs this many times as many to
/// pay off: between the blocks of a write it must be woken, and load the new slots and rows.
const CACHED_TASK_SCALE: usize = 4;

/// A prepared lookup of one batch. Any thread can ask it for the rows of any range of keys.
pub struct Finder<'a> {
    engine: &'a Engine,
    kernel: Kernel<'static>,
    cache: Option<Box<DirectCache>>,
    probes: ProbeKeys<'a>,
    /// The codes of a dictionary column, and the row of each entry.
    dictionary: Option<(&'a [u32], Box<Buffer<Row>>)>,
}

impl Finder<'_> {
    /// Fills `rows` for one `chunk` of keys.
    #[inline]
    pub fn find(&self, chunk: Range<usize>, rows: &mut [Row]) {
        match &self.dictionary {
            Some((codes, entry_rows)) => decode(&codes[chunk], entry_rows, rows),
            None => self.engine.find_chunk(self.kernel(), &self.probes, chunk, rows),
        }
    }

    #[inline]
    fn kernel(&self) -> Kernel<'_> {
        let cache = self.cache.as_deref().filter(|cache| !cache.is_disabled());
        cache.map_or(self.kernel, Kernel::DirectCache)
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

    /// Looks up only the keys of `chunk` whose `rows` are `MISSING`, and adds `first_row` to the
    /// rows that it finds.
    pub fn fill_missing(&self, chunk: Range<usize>, rows: &mut [Row], first_row: Row) {
        let Self { engine, probes, .. } = self;
        let mut pending = Chunk::new();
        positions_where(rows, |row| row == MISSING).for_each(|at| pending.push(chunk.start + at));
        let mut found = Chunk::new();
        found.extend(pending.iter().map(|_| MISSING));
        if let Some((codes, entry_rows)) = &self.dictionary {
            let mut pending_codes = Chunk::new();
            pending_codes.extend(pending.iter().map(|&at| codes[at]));
            decode(&pending_codes, entry_rows, &mut found);
        } else if engine.store.len() > 0 {
            with_form!(engine.key_spec(), form => {
                let mut scratch = Chunk::new();
                let keys = form.pick(probes.keys.elements(), &pending, &mut scratch);
                engine.find_keys(self.kernel(), form, keys, &mut found);
            });
            mask_nulls(probes, pending.iter().copied(), &mut found);
        }
        // The addition leaves `MISSING` as it is.
        pending.iter().zip(&found).for_each(|(&at, row)| {
            rows[at - chunk.start] = row.saturating_add(first_row);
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
pub(super) fn mask_nulls(
    probes: &ProbeKeys,
    positions: impl Iterator<Item = usize>,
    rows: &mut [Row],
) {
    if probes.nulls.may_hold_any() {
        for (row, position) in rows.iter_mut().zip(positions) {
            *row = select_unpredictable(probes.nulls.at(position), MISSING, *row);
        }
    }
}

impl Engine {
    #[inline]
    pub fn finder<'a>(&'a self, keys: Keys<'a>) -> Result<Finder<'a>> {
        let probes = keys.probes(self.key_spec())?;
        let (kernel, mut cache, mut dictionary) = (self.kernel(), None, None);
        if let Some(codes) = keys.codes {
            let mut entry_rows = Buffer::scratch(probes.keys.len())?;
            self.find_all(kernel, &probes, 0, &mut entry_rows);
            dictionary = Some((codes, Box::new(entry_rows)));
        } else if DirectCache::pays_in_lookup(self, keys.len) {
            cache.insert(Box::<DirectCache>::default()).fill(self, keys.len)?;
        }
        Ok(Finder { engine: self, kernel, cache, probes, dictionary })
    }

    /// The row of each key, or `MISSING`.
    pub fn rows_of(&self, keys: Keys) -> Result<Buffer<Row>> {
        let mut rows = Buffer::<Row>::scratch(keys.len)?;
        self.finder(keys)?.map_into(&mut rows, |row| row);
        Ok(rows)
    }

    /// As [`Self::rows_of`], for keys with no nulls or codes, given the rows that the first of them
    /// had not long ago. A key that is still in its row needs no probe.
    pub fn rows_given_hints(&self, keys: Keys, hints: &[Row]) -> Result<Buffer<Row>> {
        const ROWS_AHEAD: usize = 24;
        if hints.is_empty() || self.store.len() == 0 || self.store.has_holes() {
            return self.rows_of(keys);
        }
        let (mut all, finder) = (Buffer::<Row>::scratch(keys.len)?, self.finder_of_cold(keys)?);
        let (store, stored) = (&self.store, self.store.keys());
        let hint = |at: usize| store.or_first(hints.get(at).copied().unwrap_or(0));
        (0..ROWS_AHEAD).for_each(|at| store.prefetch(hint(at)));
        for (chunk, rows) in cut::spans(0..keys.len, CHUNK).zip(all.chunks_mut(CHUNK)) {
            with_form!(self.key_spec(), form => {
                let mut scratch = Chunk::new();
                let keys = form.chunk(finder.probes.keys.elements(), chunk.clone(), &mut scratch);
                for (at, &key) in keys.iter().enumerate() {
                    store.prefetch(hint(chunk.start + at + ROWS_AHEAD));
                    let row = hint(chunk.start + at);
                    rows[at] = select_unpredictable(form.matches(key, stored, row), row as Row, MISSING);
                }
            });
            if rows.contains(&MISSING) {
                finder.fill_missing(chunk, rows, 0);
            }
        }
        Ok(all)
    }

    /// As [`Self::finder`], for a table that others push out of the CPU cache, however small it is.
    pub fn finder_of_cold<'a>(&'a self, keys: Keys<'a>) -> Result<Finder<'a>> {
        self.finder(keys).map(|finder| Finder { kernel: Kernel::Pipelined, ..finder })
    }

    #[inline]
    pub(super) fn kernel(&self) -> Kernel<'static> {
        if self.fits_cpu_cache() { Kernel::Simple } else { Kernel::Pipelined }
    }

    #[inline]
    pub(super) fn fits_cpu_cache(&self) -> bool {
        self.store.probed_bytes() <= Thresholds::current().cached_bytes
    }

    /// Fills `rows` for the keys from position `first` on, on all threads.
    pub(super) fn find_all(
        &self,
        kernel: Kernel,
        probes: &ProbeKeys,
        first: usize,
        rows: &mut [Row],
    ) {
        let scale = match (kernel, probes.keys.elements()) {
            (Kernel::DirectCacheOnly(_), Elements::Numbers(_)) => CACHED_TASK_SCALE,
            _ => 1,
        };
        let task_len = scale * threads::task_len(rows.len(), 1);
        threads::for_each(cut::parts(rows.len(), task_len, rows, 1), |(span, rows)| {
            for (chunk, rows) in
                cut::spans(first + span.start..first + span.end, CHUNK).zip(rows.chunks_mut(CHUNK))
            {
                self.find_chunk(kernel, probes, chunk, rows);
            }
        });
    }

    fn find_chunk(
        &self,
        kernel: Kernel,
        probes: &ProbeKeys,
        chunk: Range<usize>,
        rows: &mut [Row],
    ) {
        if self.store.len() == 0 {
            return rows.fill(MISSING);
        }
        with_form!(self.key_spec(), form => {
            let mut scratch = Chunk::new();
            let keys = form.chunk(probes.keys.elements(), chunk.clone(), &mut scratch);
            self.find_keys(kernel, form, keys, rows);
        });
        mask_nulls(probes, chunk, rows);
    }
}
