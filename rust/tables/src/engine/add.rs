//! Writing a batch of keys: all of them or, on failure, none.
//!
//! A write places its keys, then makes room in the other columns, and then commits. Only the first
//! two steps can fail, and undoing them needs no memory.

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Items, Result, Thresholds, cut, threads};

use super::forms::{Chunk, KeyForm, refill, with_form};
use super::lookahead::Lookahead;
use super::{Engine, find};
use crate::encoded::Encoded;
use crate::keys::{Keys, Probes};
use crate::schema::{ColumnId, ColumnSchema, MAX_COLUMNS};
use crate::sieve::positions_where;
use crate::store::{Content, Mark, NewRows};
use crate::{CHUNK, MISSING, Operand, Row};

/// Where the keys of a write went.
pub struct Placement {
    rows: Buffer<Row>,
    /// Each key's row is its position, and `rows` does not say so yet. Most builds never ask.
    is_unlisted: bool,
    new: NewRows,
}

impl Placement {
    /// The row of each key, or `MISSING` for a null.
    pub fn rows(&mut self) -> &[Row] {
        if std::mem::take(&mut self.is_unlisted) {
            let tasks = threads::tasks(self.rows.len(), &mut self.rows, 1);
            threads::for_each(tasks, |(span, rows)| {
                rows.iter_mut().zip(span).for_each(|(row, position)| *row = position as Row);
            });
        }
        &self.rows
    }

    pub fn into_rows(mut self) -> Buffer<Row> {
        self.rows();
        self.rows
    }

    /// The position where each new key first occurs, and its row.
    pub fn first_occurrences(&mut self) -> impl Iterator<Item = (usize, usize)> {
        self.rows();
        let mut rows = self.rows.iter();
        let mut next = 0;
        self.new.iter().map(move |new| {
            next += 1 + rows.position(|&row| row as usize == new).expect("a new row has a key");
            (next - 1, new)
        })
    }
}

impl Engine {
    /// Finds or adds each key, and writes the columns that are `given` items. Of equal
    /// keys, the last one's item stays. In any other column, new rows get the default.
    pub fn write(&mut self, keys: Keys, given: &[(ColumnId, Operand)]) -> Result<Placement> {
        let schema = self.store.schema().clone();
        let mut contents = ArrayVec::<_, MAX_COLUMNS>::new();
        for (id, column) in schema.other_columns() {
            let items = given.iter().find(|given| given.0 == id).map(|given| given.1);
            contents.push((id, content_of(column, keys.len, items)?));
        }
        keys.check_storable(&schema[ColumnId::KEY])?;
        let probes = keys.probes(schema.key())?;
        let decoded = keys.codes.map(|codes| Buffer::zeroed(codes.len())).transpose()?;
        let (rows, new) =
            (Buffer::zeroed(probes.keys.len())?, self.store.begin(probes.keys.len())?);
        let mut placement = Placement { rows, is_unlisted: false, new };

        let (mark, bucket_count) = (self.store.mark(), self.buckets.count());
        let prepared = self.size_and_place(&probes, &mut placement).and_then(|()| {
            let new = &placement.new;
            contents
                .iter()
                .try_for_each(|(id, content)| self.store.make_room(*id, content, new, keys.len))
        });
        if let Err(error) = prepared {
            self.undo(placement.new, mark, bucket_count);
            return Err(error);
        }

        if let Some((codes, mut rows)) = keys.codes.zip(decoded) {
            find::decode(codes, placement.rows(), &mut rows);
            placement.rows = rows;
        }
        contents.iter().for_each(|(id, content)| self.commit(*id, content, &mut placement));
        Ok(placement)
    }

    fn size_and_place(&mut self, probes: &Probes, placement: &mut Placement) -> Result<()> {
        let may_all_differ = self.presize(probes)? == probes.keys.len();
        placement.is_unlisted =
            may_all_differ && self.build_if_distinct(probes, &mut placement.new)?;
        if placement.is_unlisted { Ok(()) } else { self.place(probes, placement) }
    }

    fn place(&mut self, probes: &Probes, placement: &mut Placement) -> Result<()> {
        let (len, mut mostly_known) = (probes.keys.len(), true);
        let block_len = Thresholds::current().block_keys.max(len / 32);
        for (block, rows) in cut::parts(len, block_len, &mut placement.rows, 1) {
            if mostly_known {
                self.find_all(probes, block.start, rows);
            } else {
                rows.fill(MISSING);
            }
            let (old_len, new) = (self.store.len(), &mut placement.new);
            with_form!(self.key_spec(), form => self.add_missing(form, probes, block.start, rows, new))?;
            mostly_known = (self.store.len() - old_len) * 2 < block.len();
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
        new: &mut NewRows,
    ) -> Result<()> {
        let batch = probes.keys.elements();
        let (mut ahead, mut open) = (Lookahead::new(), ArrayVec::<usize, CHUNK>::new());
        let mut room = Chunk::new();
        for span in cut::spans(0..rows.len(), CHUNK / 4) {
            let is_last = span.end == rows.len();
            positions_where(&rows[span.clone()], |row| row == MISSING)
                .for_each(|at| open.push(span.start + at));
            if open.remaining_capacity() >= CHUNK / 4 && !is_last {
                continue;
            }
            if probes.nulls.may_hold_any() {
                open.retain(|at| !probes.nulls.at(first + *at));
            }
            let keys = refill(&mut room, open.iter().map(|at| form.key_at(batch, first + at)));
            for step in Lookahead::steps(keys.len()) {
                for at in ahead.advance(self, form, keys, step) {
                    let (key, hash) = (keys[at], ahead.hashes[at]);
                    rows[open[at]] = match self.probe(form, key, hash) {
                        Some((_, row)) => row,
                        None => self.add_new(form, key, hash, new)?,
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
        new: &mut NewRows,
    ) -> Result<Row> {
        if self.store.len() >= self.capacity() {
            self.grow()?;
        }
        let row = form.add(key, &mut self.store, new)?;
        self.buckets.link(hash, row);
        Ok(row)
    }

    #[inline]
    fn commit(&mut self, column: ColumnId, content: &Content, placement: &mut Placement) {
        let (elements, appended) = (content.elements(), placement.new.appended());
        match content {
            Content::Default(_) => self.store.set_new(column, &placement.new, elements),
            Content::Given(items) if items.len() == appended.len() => {
                self.store.set_run(column, appended, elements);
            }
            Content::Given(_) => self.store.set_each(column, placement.rows(), elements),
            Content::Shared(_) => self.store.set_all(column, placement.rows(), elements),
        }
    }

    /// Removes the keys that a failed write added, and gives back the memory that it took.
    #[cold]
    fn undo(&mut self, mut new: NewRows, mark: Mark, bucket_count: usize) {
        with_form!(self.key_spec(), form => for row in new.iter() {
            let (hash, slot) = self.slot_of_row(form, row);
            self.buckets.unlink(hash, slot);
        });
        self.store.take_back(&mut new);
        self.store.rewind(mark);
        if self.buckets.count() != bucket_count {
            let _ = self.rebuild(bucket_count); // if refused, the larger number serves as well
        }
    }
}

/// What a write of `len` keys puts in `column`.
#[inline]
fn content_of<'a>(
    column: &'a ColumnSchema,
    len: usize,
    given: Option<Operand<'a>>,
) -> Result<Content<'a>> {
    let encode = |len, elements| Encoded::new(&column.spec, Items { len, elements });
    let Some(given) = given else { return encode(1, column.default()).map(Content::Default) };
    column.check_storable(given.elements(), Some)?;
    match given {
        Operand::PerKey(items) => encode(len, items).map(Content::Given),
        Operand::Shared(item) => encode(1, item).map(Content::Shared),
    }
}
