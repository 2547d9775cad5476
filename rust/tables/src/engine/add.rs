//! Writing a batch of keys: all of them or, on failure, none.
//!
//! A write places its keys, then makes room in the other columns, and then commits. Only the first
//! two steps can fail, and undoing them needs no memory.
//!
//! Another thread may write to the caller's arrays meanwhile. Keys are found where they lie, which
//! at worst gives the row of another key. But they are added only from a copy, and checked in
//! their rows.

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Error, Items, Result, Thresholds, threads};

use super::forms::with_form;
use super::probe::Kernel;
use super::shortcut::Shortcut;
use super::{Engine, build, find};
use crate::encoded::Encoded;
use crate::keys::{Keys, Probes};
use crate::schema::{ColumnId, ColumnSchema, MAX_COLUMNS};
use crate::store::{Content, Mark, NewRows};
use crate::{Operand, Row};

/// Where the keys of a write went.
pub struct Placement {
    pub(super) rows: Buffer<Row>,
    /// Each key's row is its position, and `rows` does not say so yet. Most builds never ask.
    pub(super) is_unlisted: bool,
    pub(super) new: NewRows,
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
        let check_input = || keys.check_storable(&schema[ColumnId::KEY]);
        if u32::try_from(keys.elements.byte_len()).is_err() {
            check_input()?; // a string may be too long to be worth copying, or to be framed
        }
        let probes = keys.probes(schema.key())?;
        let decoded = keys.codes.map(|codes| Buffer::scratch(codes.len())).transpose()?;
        let (rows, new) =
            (Buffer::scratch(probes.keys.len())?, self.store.begin(probes.keys.len())?);
        let mut placement = Placement { rows, is_unlisted: false, new };

        let (mark, bucket_count) = (self.store.mark(), self.buckets.count());
        let prepared = self.place(&probes, &mut placement).and_then(|()| {
            let new = &placement.new;
            if !self.store.has_valid_keys(new.iter()) {
                return check_input().and(Err(Error::changed_input()));
            }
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
        if self.buckets.count() != bucket_count {
            self.trim();
        }
        Ok(placement)
    }

    /// Gives every key a row, a block at a time. What each block finds decides how the next goes.
    fn place(&mut self, probes: &Probes, placement: &mut Placement) -> Result<()> {
        let (len, was_empty) = (probes.keys.len(), self.store.row_count() == 0);
        let (mut done, mut mostly_known, mut is_counted) = (0, !was_empty, false);
        let (mut shortcut, mut added_none) = (Shortcut::default(), false);
        while done < len {
            if !is_counted && self.should_count(len - done, was_empty) {
                is_counted = true;
                let expected = self.count_distinct(probes);
                if let Some(keys) = build::keys_for(probes).filter(|_| was_empty && expected == len)
                {
                    return self.build_rest(keys, done, placement);
                }
                self.presize(expected)?;
            }
            let (old_len, block_len) = (self.store.len(), self.block_len(done, len, added_none));
            let (rows, new) = (&mut placement.rows[done..][..block_len], &mut placement.new);
            if self.has_runs(probes, done..done + block_len) {
                with_form!(self.key_spec(), form => self.add_runs(form, probes, done, rows, new))?;
            } else if mostly_known || probes.nulls.may_hold_any() {
                let kernel = match Shortcut::suits_write(self, len) {
                    true => shortcut.catch_up(self, len).map(|()| Kernel::Guessing(&shortcut))?,
                    false => self.kernel(),
                };
                self.find_all(kernel, probes, done, rows);
                with_form!(self.key_spec(), form => self.add_missing(form, probes, done, rows, new))?;
            } else {
                with_form!(self.key_spec(), form => self.add_all(form, probes, done, rows, new))?;
            }
            let added = self.store.len() - old_len;
            (done, mostly_known, added_none) =
                (done + block_len, added * 2 < block_len, added == 0);
        }
        Ok(())
    }

    /// The first blocks are short, as a key that is new in a block is slow in all of it. They go on
    /// doubling for as long as the last one `added_none`.
    #[inline]
    fn block_len(&self, done: usize, len: usize, added_none: bool) -> usize {
        let Thresholds { first_block_keys, block_keys, .. } = Thresholds::current();
        let most = if added_none { usize::MAX } else { block_keys.max(len / 32) };
        done.max(self.store.len()).clamp(first_block_keys, most).min(len - done)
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
    let checked = |len, elements| Encoded::checked(column, Items { len, elements });
    match given {
        Some(Operand::PerKey(items)) => checked(len, items).map(Content::Given),
        Some(Operand::Shared(item)) => checked(1, item).map(Content::Shared),
        None => Encoded::new(&column.spec, Items { len: 1, elements: column.default() })
            .map(Content::Default),
    }
}
