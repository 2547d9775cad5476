//! Writing a batch of keys atomically.
//!
//! A write assigns rows to its keys, reserves space in the other columns, and then commits. Only
//! the first two steps can fail, and rolling them back allocates nothing.
//!
//! Another thread may modify the caller's arrays meanwhile. Keys are looked up in place, which at
//! worst returns another key's row. But they are inserted only from a copy, and validated once they
//! are stored.

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Error, Items, Result};

use super::forms::with_form;
use super::{Engine, find};
use crate::batch::encoded::Encoded;
use crate::batch::keys::Keys;
use crate::schema::{ColumnId, ColumnSchema, MAX_COLUMNS};
use crate::store::{Content, Mark, NewRows};
use crate::{Operand, Row};

/// The rows that a write assigned to its keys.
pub struct Placement {
    /// The row of each key, or `MISSING` for a null.
    pub rows: Buffer<Row>,
    pub(super) new: NewRows,
}

impl Placement {
    /// The position where each new key first occurs, and its row.
    pub fn first_occurrences(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut rows = self.rows.iter();
        let mut next = 0;
        self.new.iter().map(move |new| {
            next += 1 + rows.position(|&row| row as usize == new).expect("a new row has a key");
            (next - 1, new)
        })
    }
}

impl Engine {
    /// Finds or inserts each key, and writes the `given` columns. If a key repeats, its last item
    /// wins. In the other columns, new rows get the default.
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
        let mut placement = Placement { rows, new };

        let (mark, bucket_count) = (self.store.mark(), self.buckets.count());
        let prepared = self.assign_rows(&probes, &mut placement).and_then(|()| {
            let new = &placement.new;
            if !self.store.are_new_keys_valid(new) {
                return check_input().and(Err(Error::changed_input()));
            }
            contents
                .iter()
                .try_for_each(|(id, content)| self.store.make_room(*id, content, new, keys.len))
        });
        if let Err(error) = prepared {
            self.roll_back(placement.new, mark, bucket_count);
            return Err(error);
        }

        if let Some((codes, mut rows)) = keys.codes.zip(decoded) {
            find::decode(codes, &placement.rows, &mut rows);
            placement.rows = rows;
        }
        contents.iter().for_each(|(id, content)| self.commit(*id, content, &placement));
        if self.buckets.count() != bucket_count {
            self.trim();
            self.note_growth(placement.new.len());
        }
        Ok(placement)
    }

    #[inline]
    fn commit(&mut self, column: ColumnId, content: &Content, placement: &Placement) {
        let (elements, appended) = (content.elements(), placement.new.appended.clone());
        match content {
            Content::Default(_) => self.store.set_new(column, &placement.new, elements),
            Content::Given(items) if items.len() == appended.len() => {
                self.store.set_run(column, appended, elements);
            }
            Content::Given(_) => self.store.set_each(column, &placement.rows, elements),
            Content::Shared(_) => self.store.set_all(column, &placement.rows, elements),
        }
    }

    /// Removes the keys that a failed write inserted, and frees the memory that it allocated.
    #[cold]
    fn roll_back(&mut self, mut new: NewRows, mark: Mark, bucket_count: usize) {
        with_form!(self.key_spec(), form => for row in new.iter() {
            // A bulk load leaves its repeats unlinked.
            let hash = self.hash_of_row(form, row);
            let found = self.buckets.probe(hash, |linked| linked as usize == row);
            found.inspect(|&(slot, _)| self.buckets.unlink(hash, slot));
        });
        self.store.roll_back(&mut new);
        self.store.rewind(mark);
        if self.buckets.count() != bucket_count {
            let _ = self.rehash(bucket_count); // if refused, the larger number serves as well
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
