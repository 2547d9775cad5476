//! `Replica`: a mapped full file, and in memory what its deltas have changed.

use std::cmp::Ordering;
use std::mem::MaybeUninit;
use std::sync::Arc;

use ndtable_tensors::{Buffer, DType, OwnedElements, Result, bail};

use super::core::Core;
use crate::engine::{Engine, check_entries};
use crate::file::{Delta, blame_file};
use crate::row_set::RowSet;
use crate::schema::{ColumnId, Schema};
use crate::sieve::positions_where;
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
        self.base.engine().store().len() - self.outdated.len() + self.newer.store().len()
    }

    /// See [`super::Table::row_cost`].
    pub fn row_cost(&self) -> usize {
        self.base.row_cost().max(self.newer.store().largest_row_bytes())
    }

    pub fn lookup(&self, keys: Keys, bags: Option<&Bags>) -> Result<Buffer<f32>> {
        let [first, more] =
            [self.base.engine(), &self.newer].map(|engine| engine.store().column(ColumnId::VALUE));
        Vectors { first, more: Some(more), initial: None }.read(keys, &self.rows_of(keys)?, bags)
    }

    pub fn contains(&self, keys: Keys, found: &mut [MaybeUninit<u8>]) -> Result<()> {
        for (found, &row) in found.iter_mut().zip(self.rows_of(keys)?.iter()) {
            found.write(u8::from(row != MISSING));
        }
        Ok(())
    }

    /// Only the keys that the base cannot answer are looked for a second time.
    fn rows_of(&self, keys: Keys) -> Result<Buffer<Row>> {
        let mut rows = self.base.engine_for(keys.len).rows_of(keys)?;
        if self.version.place == 0 {
            return Ok(rows);
        }
        let mut open = Buffer::default();
        positions_where(&rows, |row| row == MISSING || self.outdated.contains(row as usize))
            .filter(|&position| !keys.nulls.at(position))
            .try_for_each(|position| open.push(position))?;
        let taken = keys.take(self.schema().key(), &open)?;
        let first = self.base.engine().store().row_count() as Row;
        for (&position, row) in
            open.iter().zip(self.newer.rows_of(Keys::plain(taken.view()))?.iter())
        {
            rows[position] = row.saturating_add(first); // which leaves `MISSING` as it is
        }
        Ok(rows)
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
        let base_len = self.base.engine().store().row_count();
        check_entries(base_len + self.newer.store().len() + delta.keys.len)?;
        let outdated = || outdated.iter().flat_map(|rows| rows.iter().map(|&row| row as usize));
        let outdated = || outdated().filter(|&row| row < base_len);
        outdated().try_for_each(|row| self.outdated.make_room(row).map(drop))?;
        let mut removed = self.newer.rows_of(Keys::plain(delta.removed.view()))?;
        let vectors = [(ColumnId::VALUE, delta.vectors.elements.view())];
        self.newer.write(Keys::plain(delta.keys.view()), &vectors).map_err(blame_file)?;

        self.newer.remove_rows(&mut removed);
        outdated().for_each(|row| self.outdated.insert(row).expect("room was made"));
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
