//! Giving rows to a batch of keys: to all of them or, on failure, to none.

use std::ops::Range;

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Nulls, Result, threads};

use super::forms::{KeyForm, with_form};
use super::holes::{Holes, bit};
use super::lookahead::Lookahead;
use super::{Buckets, Engine, find};
use crate::cells::SpillMark;
use crate::keys::{Keys, Probes};
use crate::sieve::positions_where;
use crate::{CHUNK, MISSING, Row};

/// The fewest keys that threads look for together, before one adds those that are missing.
const MIN_BLOCK: usize = 1 << 16;

/// What [`Engine::add`] did.
pub struct Placement {
    rows: Buffer<Row>,
    /// Each key's row is its position, and `rows` does not say so yet. Most builds never ask.
    is_unlisted: bool,
    /// The holes that new keys took, in order.
    reused: Buffer<Row>,
    /// The rows that new keys took after those.
    pub appended: Range<usize>,
}

impl Placement {
    /// The row of each key, or `MISSING` for a null.
    pub fn rows(&mut self) -> &[Row] {
        if std::mem::take(&mut self.is_unlisted) {
            threads::for_each(
                threads::tasks(self.rows.len(), &mut self.rows, 1),
                |(span, rows)| {
                    rows.iter_mut().zip(span).for_each(|(row, position)| *row = position as Row);
                },
            );
        }
        &self.rows
    }

    fn new_rows(&self) -> impl Iterator<Item = usize> {
        self.reused.iter().map(|&row| row as usize).chain(self.appended.clone())
    }

    /// The position where each new key first occurs, and its row.
    pub fn first_occurrences(&mut self) -> impl Iterator<Item = (usize, usize)> {
        self.rows();
        let mut rows = self.rows.iter().enumerate();
        self.new_rows()
            .map_while(move |new| Some((rows.find(|&(_, &row)| row as usize == new)?.0, new)))
    }
}

/// The memory that an engine held before a write.
struct Footprint {
    buckets: usize,
    row_bytes: usize,
    spill: SpillMark,
}

impl Engine {
    /// Finds or adds each key. Then `finish` gets the number of rows, to make the caller's own
    /// room. If either step fails, the engine is left as it was.
    pub fn add(
        &mut self,
        keys: Keys,
        finish: impl FnOnce(usize) -> Result<()>,
    ) -> Result<Placement> {
        keys.check_storable(&self.spec)?;
        let probes = keys.probes(&self.spec)?;
        let decoded = keys.codes.map(|codes| Buffer::zeroed(codes.len())).transpose()?;
        let mut placement = Placement {
            rows: Buffer::zeroed(probes.items.len)?,
            is_unlisted: false,
            reused: Buffer::with_capacity(probes.items.len.min(self.rows.len() - self.len))?,
            appended: self.rows.len()..self.rows.len(),
        };
        let before = Footprint {
            buckets: self.buckets.count(),
            row_bytes: self.rows.bytes.capacity(),
            spill: self.rows.spill.mark(),
        };

        let (old_len, first_appended) = (self.len, placement.appended.start);
        let outcome =
            self.size_and_place(&probes, &mut placement).and_then(|()| finish(self.rows.len()));
        placement.appended.end = first_appended + (self.len - old_len - placement.reused.len());
        if let Err(error) = outcome {
            self.undo(&placement, before);
            return Err(error);
        }
        if let Some((codes, mut rows)) = keys.codes.zip(decoded) {
            find::decode(codes, placement.rows(), &mut rows);
            placement.rows = rows;
        }
        Ok(placement)
    }

    /// Fills an empty engine so that each of the `count` keys which `live` marks has its position
    /// as its row.
    pub fn restore(&mut self, keys: Keys, live: &[u8], count: usize) -> Result<()> {
        let mut is_hole = Buffer::zeroed(keys.len)?;
        is_hole.iter_mut().enumerate().for_each(|(row, hole)| *hole = u8::from(!bit(live, row)));
        let keys = Keys { nulls: Nulls(&is_hole), ..keys };
        keys.check_storable(&self.spec)?;
        // New keys take the lowest free rows, so for now just the wanted rows are free.
        // A rebuild would take the others for keys, so there must be room from the start.
        self.rebuild(Buckets::count_for(count))?;
        self.rows.grow(keys.len)?;
        self.holes = Holes::from_fn(keys.len, |row| bit(live, row))?;
        let (rows, reused) = (Buffer::zeroed(keys.len)?, Buffer::with_capacity(count)?);
        self.place(
            &keys.probes(&self.spec)?,
            &mut Placement { rows, is_unlisted: false, reused, appended: 0..0 },
        )?;
        self.holes = Holes::from_fn(keys.len, |row| !bit(live, row))?;
        Ok(())
    }

    fn size_and_place(&mut self, probes: &Probes, placement: &mut Placement) -> Result<()> {
        let may_all_differ = self.presize(probes)? == probes.items.len;
        placement.is_unlisted = may_all_differ && self.build_if_distinct(probes)?;
        if placement.is_unlisted { Ok(()) } else { self.place(probes, placement) }
    }

    fn place(&mut self, probes: &Probes, placement: &mut Placement) -> Result<()> {
        let (len, mut mostly_known) = (probes.items.len, true);
        for (block, rows) in threads::parts(len, MIN_BLOCK.max(len / 32), &mut placement.rows, 1) {
            if mostly_known {
                self.find_all(probes, block.start, rows);
            } else {
                rows.fill(MISSING);
            }
            let old_len = self.len;
            with_form!(self.spec, form => self.add_missing(form, probes, block.start, rows, &mut placement.reused))?;
            mostly_known = (self.len - old_len) * 2 < block.len();
        }
        Ok(())
    }

    /// Finds or adds, in order, the keys from position `first` on whose row is still missing.
    #[inline(never)]
    fn add_missing<F: KeyForm>(
        &mut self,
        form: F,
        probes: &Probes,
        first: usize,
        rows: &mut [Row],
        reused: &mut Buffer<Row>,
    ) -> Result<()> {
        let batch = probes.items.elements();
        let (mut ahead, mut open) = (Lookahead::new(), ArrayVec::<usize, CHUNK>::new());
        for span in threads::spans(0..rows.len(), CHUNK / 4) {
            let is_last = span.end == rows.len();
            positions_where(&rows[span.clone()], |row| row == MISSING)
                .for_each(|index| open.push(span.start + index));
            if open.remaining_capacity() >= CHUNK / 4 && !is_last {
                continue;
            }
            if probes.nulls.may_hold_any() {
                open.retain(|index| !probes.nulls.at(first + *index));
            }
            let keys: ArrayVec<_, CHUNK> =
                open.iter().map(|index| form.key_at(batch, first + index)).collect();
            for step in Lookahead::steps(keys.len()) {
                for index in ahead.advance(self, form, &keys, step) {
                    let (key, hash) = (keys[index], ahead.hashes[index]);
                    rows[open[index]] = match self.probe(form, key, hash) {
                        Some((_, row)) => row,
                        None => self.add_new(form, key, hash, reused)?,
                    };
                }
            }
            open.clear();
        }
        Ok(())
    }

    #[inline(always)]
    fn add_new<F: KeyForm>(
        &mut self,
        form: F,
        key: F::Key<'_>,
        hash: u64,
        reused: &mut Buffer<Row>,
    ) -> Result<Row> {
        if self.len >= self.capacity() {
            self.grow()?;
        }
        let end = self.rows.len();
        let row = if self.len < end { self.holes.lowest().unwrap_or(end) } else { end };
        if row == end {
            self.rows.grow(1)?;
        }
        form.store(key, &mut self.rows, row)?;
        if row < end {
            reused.push(row as Row)?; // never allocates
            self.holes.remove(row);
        }
        self.buckets.link(hash, row as Row);
        self.len += 1;
        Ok(row as Row)
    }

    /// Removes the keys that a failed call added, which needs no memory, and gives back the rest.
    #[cold]
    fn undo(&mut self, placement: &Placement, before: Footprint) {
        with_form!(self.spec, form => placement.new_rows().for_each(|row| self.unlink_row(form, row)));
        placement.reused.iter().for_each(|&row| self.make_hole(row as usize));
        self.rows.truncate(placement.appended.start);
        self.rows.bytes.shrink_to(before.row_bytes);
        self.rows.spill.rewind(before.spill);
        if self.buckets.count() != before.buckets {
            let _ = self.rebuild(before.buckets); // if refused, the larger index serves as well
        }
    }
}
