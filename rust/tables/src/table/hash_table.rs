//! `HashTable`: keys to values.

use std::ops::Range;

use ndtable_tensors::{Elements, Out, OwnedItems, Result, cut, threads};

use super::storage::{HasStorage, TableStorage};
use super::{Op, Table, arithmetic, mark_found};
use crate::embedding::TrainingState;
use crate::engine::Engine;
use crate::schema::ColumnId;
use crate::store::Column;
use crate::{Keys, Operand};

pub struct HashTable(pub(super) TableStorage);

impl Table for HashTable {}

impl HasStorage for HashTable {
    fn storage(&self) -> &TableStorage {
        &self.0
    }

    fn parts_mut(&mut self) -> (&mut TableStorage, Option<&mut TrainingState>) {
        (&mut self.0, None)
    }
}

impl HashTable {
    /// Fills `out` with numeric values, and `found` with whether each key is present.
    #[inline]
    pub fn lookup_numbers<O: Out<u8>>(
        &self,
        keys: Keys,
        default: Option<Operand>,
        out: &mut [O],
        mut found: Option<&mut [O]>,
    ) -> Result<()> {
        let (finder, column) =
            (self.0.engine_for(keys.len).finder(keys)?, self.column(ColumnId::VALUE));
        let (default, width) = (default.unwrap_or_else(|| self.default()), column.spec.width());
        let (defaults, stride) = (default.elements().numbers(), default.stride(width));
        let tasks = threads::tasks(keys.len, out, width).map(|(span, out)| {
            (found.as_mut().map(|found| cut::front(found, span.len())), span, out)
        });
        threads::for_each(tasks, |(mut found, span, mut out)| {
            finder.for_each_chunk(span, |chunk, rows| {
                let out = cut::front(&mut out, rows.len() * width);
                column.gather(rows, keys.len, out, |at, out| {
                    Out::set_all(out, &defaults[(chunk.start + at) * stride..][..out.len()]);
                });
                if let Some(found) = &mut found {
                    mark_found(rows, cut::front(found, rows.len()));
                }
            });
        });
        Ok(())
    }

    /// As [`Self::lookup_numbers`], for string values.
    pub fn lookup_strings(
        &self,
        keys: Keys,
        default: Option<Operand>,
        found: Option<&mut [impl Out<u8>]>,
    ) -> Result<OwnedItems> {
        let rows = self.0.engine_for(keys.len).rows_of(keys)?;
        if let Some(found) = found {
            mark_found(&rows, found);
        }
        self.column(ColumnId::VALUE).take_or(&rows, default.unwrap_or_else(|| self.default()))
    }

    /// Inserts or overwrites. Of keys that are equal, the last one's value stays.
    pub fn insert(&mut self, keys: Keys, values: Operand) -> Result<()> {
        self.0.engine_mut()?.write(keys, &[(ColumnId::VALUE, values)]).map(drop)
    }

    /// Replaces the whole contents.
    pub fn import(&mut self, keys: Keys, values: Elements) -> Result<()> {
        let engine = self.0.engine_mut()?;
        let mut replacement = Engine::new(engine.store().schema().clone());
        replacement.write(keys, &[(ColumnId::VALUE, Operand::PerKey(values))])?;
        replacement.zones.note(keys.zones);
        replacement.zones.note(engine.zones.flags()); // an export has no zones
        *engine = replacement;
        Ok(())
    }

    /// Folds each value into that of its key, as if in batch order.
    pub fn accumulate(&mut self, keys: Keys, values: Operand, op: Op) -> Result<()> {
        let fold = arithmetic::fold_for(op, self.column(ColumnId::VALUE).spec.dtype())?;
        let engine = self.0.engine_mut()?;
        let placement = engine.write(keys, &[])?;
        let mut column = engine.numbers_mut(ColumnId::VALUE);
        if op != Op::Add {
            // These start from their first value. Folding it in once more will change nothing.
            let width = column.width();
            for (position, row) in placement.first_occurrences() {
                column.cell(row).copy_from_slice(values.number_at(position, width));
            }
        }
        fold(op, &mut column, &placement.rows, values);
        Ok(())
    }

    /// The keys and the values of some `entries`, which must exist.
    pub fn export(&self, entries: Range<usize>) -> Result<(OwnedItems, OwnedItems)> {
        self.0.keys_and_values(entries)
    }

    #[inline]
    fn column(&self, column: ColumnId) -> Column<'_> {
        self.0.engine().store().column(column)
    }

    #[inline]
    fn default(&self) -> Operand<'_> {
        Operand::Shared(self.schema()[ColumnId::VALUE].default())
    }
}
