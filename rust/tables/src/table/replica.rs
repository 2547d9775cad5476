//! `Replica`: a mapped full file, and in memory what its deltas have changed.

use std::cmp::Ordering;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use ndtable_tensors::{Buffer, DType, Out, OwnedElements, Result, bail, cut, threads};

use super::core::Core;
use crate::engine::{Engine, Finder, check_entries};
use crate::file::{Delta, blame_file};
use crate::row_set::RowSet;
use crate::schema::{ColumnId, Schema};
use crate::store::Version;
use crate::training::{Bags, Vectors};
use crate::{Keys, MISSING, Row};

pub struct Replica {
    base: Core,
    /// The rows of the base that deltas have removed or written anew.
    outdated: RowSet,
    /// The rows that deltas have written. They are numbered after those of the base.
    newer: Engine,
    version: Version,
}

/// The rows of a replica's base that a delta makes outdated.
pub struct Outdated([Buffer<Row>; 2]);

struct Finders<'a> {
    base: Finder<'a>,
    newer: Option<Finder<'a>>,
}

impl Replica {
    pub(super) fn over(base: Core, version: Version) -> Result<Self> {
        let schema = base.engine().store().schema();
        let Some(value) = schema.value().filter(|value| {
            value.spec.dtype() == DType::Float32
                && matches!(value.spec.shape(), &[dim] if dim > 0)
                && value.default().numbers().iter().all(|&byte| byte == 0)
        }) else {
            bail!(DType, "A replica needs a table of float32 vectors whose default is zeros");
        };
        let zeros = OwnedElements::copy_of(value.default())?;
        let schema = Schema::hash_table(schema.key().clone(), value.spec.clone(), zeros)?;
        Ok(Self { base, outdated: RowSet::default(), newer: Engine::new(schema.into()), version })
    }

    pub fn schema(&self) -> &Arc<Schema> {
        self.newer.store().schema()
    }

    pub fn place(&self) -> u64 {
        self.version.place
    }

    pub fn entries(&self) -> usize {
        self.base_len() - self.outdated.len() + self.newer.store().len()
    }

    /// See [`super::Table::row_cost`].
    pub fn row_cost(&self) -> usize {
        self.base.row_cost().max(self.newer.store().largest_row_bytes())
    }

    pub fn lookup(&self, keys: Keys, bags: Option<&Bags>, out: &mut [impl Out<u8>]) -> Result<()> {
        let [first, more] =
            [self.base.engine(), &self.newer].map(|engine| engine.store().column(ColumnId::VALUE));
        let vectors = Vectors { first, more: Some(more), initial: None };
        if bags.is_some() {
            return vectors.read(keys, &self.rows_of(keys)?, bags, out);
        }
        let (finders, width) = (self.finders(keys)?, first.spec().width());
        threads::for_each(threads::tasks(keys.len, out, width), |(span, mut out)| {
            finders.base.for_each_chunk(span, |chunk, rows| {
                let out = cut::front(&mut out, rows.len() * width);
                // Most rows are current, so copy them all while the bits that say so are fetched.
                self.outdated.prefetch(rows);
                vectors.copy_first(rows, out);
                self.bring_up_to_date(&finders, chunk.clone(), rows);
                vectors.copy_rest(&keys, chunk.start, rows, out);
            });
        });
        Ok(())
    }

    pub fn contains(&self, keys: Keys, found: &mut [MaybeUninit<u8>]) -> Result<()> {
        for (found, &row) in found.iter_mut().zip(self.rows_of(keys)?.iter()) {
            found.write(u8::from(row != MISSING));
        }
        Ok(())
    }

    fn rows_of(&self, keys: Keys) -> Result<Buffer<Row>> {
        let (finders, mut all) = (self.finders(keys)?, Buffer::zeroed(keys.len)?);
        threads::for_each(threads::tasks(keys.len, &mut all, 1), |(span, mut all)| {
            finders.base.for_each_chunk(span, |chunk, rows| {
                self.outdated.prefetch(rows);
                self.bring_up_to_date(&finders, chunk, rows);
                cut::front(&mut all, rows.len()).copy_from_slice(rows);
            });
        });
        Ok(all)
    }

    fn finders<'a>(&'a self, keys: Keys<'a>) -> Result<Finders<'a>> {
        let newer = (self.version.place > 0).then(|| self.newer.finder(keys)).transpose()?;
        Ok(Finders { base: self.base.engine_for(keys.len).finder(keys)?, newer })
    }

    /// Replaces the base's `rows` for a `chunk` of keys, where deltas have.
    fn bring_up_to_date(&self, finders: &Finders, chunk: Range<usize>, rows: &mut [Row]) {
        if let Some(newer) = &finders.newer {
            self.outdated.strike_from(rows);
            newer.fill_missing(chunk, rows, self.base_len() as Row);
        }
    }

    fn base_len(&self) -> usize {
        self.base.engine().store().len()
    }

    /// The part of applying `delta` that may wait for the disk. It only reads.
    pub fn prepare(&self, delta: &Delta) -> Result<Outdated> {
        self.check_follows(delta)?;
        let [written, removed] = [&delta.keys, &delta.removed]
            .map(|keys| self.base.engine_for(keys.len).rows_of(Keys::plain(keys.view())));
        Ok(Outdated([written?, removed?]))
    }

    /// Takes all of `delta` or, if it fails, none. `outdated` is what [`Self::prepare`] gave.
    pub fn apply(&mut self, delta: &Delta, Outdated(outdated): &Outdated) -> Result<()> {
        self.check_follows(delta)?;
        let base_len = self.base_len();
        check_entries(base_len + self.newer.store().len() + delta.keys.len)?;
        let outdated = outdated.iter().flat_map(|rows| rows.iter().map(|&row| row as usize));
        let outdated = outdated.filter(|&row| row < base_len);
        self.outdated.make_room(outdated.clone())?;
        let mut removed = self.newer.rows_of(Keys::plain(delta.removed.view()))?;
        let vectors = [(ColumnId::VALUE, delta.vectors.elements.view())];
        self.newer.write(Keys::plain(delta.keys.view()), &vectors).map_err(blame_file)?;

        self.newer.remove_rows(&mut removed);
        self.outdated.insert_with_room(outdated);
        self.version = delta.version.clone();
        if self.newer.is_untidy() {
            self.newer.tidy();
        }
        Ok(())
    }

    fn check_follows(&self, delta: &Delta) -> Result<()> {
        let (own, schema) = (&self.version, self.schema());
        let is_akin = delta.version.chain == own.chain
            && (&delta.key, &delta.vector) == (schema.key(), &schema[ColumnId::VALUE].spec);
        let cause = match (delta.version.place - 1).cmp(&own.place) {
            Ordering::Less if is_akin => "it is repeated",
            Ordering::Greater if is_akin => "it is early, as a delta between them is missing",
            Ordering::Equal if is_akin && delta.follows == own.checksum => return Ok(()),
            _ => "it is of another chain, whose full file must come first",
        };
        let places = (delta.version.place, own.place);
        bail!(FailedPrecondition, "Delta {} cannot follow version {}: {cause}", places.0, places.1)
    }
}
