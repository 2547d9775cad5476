//! Building a writable engine from the data of a file. Its index is never trusted for that.

use std::ops::Range;
use std::sync::Arc;

use ndtable_tensors::{Buffer, Elements, Items, OwnedElements, Result, Thresholds};

use super::items::{Block, ItemStream};
use super::reader::{Reader, Section, blame_file};
use super::{damaged, names};
use crate::engine::Engine;
use crate::schema::{ColumnId, ColumnSchema};
use crate::shards::Shard;
use crate::store::{Restoration, RowStore};
use crate::{Keys, Operand};

impl<'a> Reader<'a> {
    /// An engine with all the file's rows. The file is never in memory beside it.
    pub fn rebuild(&self) -> Result<Engine> {
        let section = self.own_section()?;
        let live = self.read_live(&section.schema)?;
        let store = self.read_section(section, live)?;
        self.check_count(store.len())?;
        linked(store)
    }

    pub(super) fn read_section(
        &self,
        section: Section,
        live: Option<Buffer<u8>>,
    ) -> Result<RowStore> {
        let columns = self.columns(&section)?;
        let mut restoration = Restoration::new(section.schema, section.row_count, live)?;
        let fill = |rows, block: &[Elements]| restoration.fill(rows, block);
        self.for_each_block(columns, section.row_count, Thresholds::current().read_bytes, fill)?;
        restoration.finish()
    }

    /// Writes into `engine` the rows whose keys belong to `shard`, about `budget` bytes of the
    /// file at a time. If it fails, some of them may have been written.
    pub fn copy_share(&self, shard: Shard, budget: usize, engine: &mut Engine) -> Result<()> {
        let section = self.own_section()?;
        let schema = &section.schema;
        if !schema.has_columns_of(engine.store().schema()) || schema.kind().leaves_holes() {
            return Err(damaged("it is not a shard of this table"));
        }
        self.for_each_block(self.columns(&section)?, section.row_count, budget, |rows, block| {
            let keys = Items { len: rows.len(), elements: block[ColumnId::KEY.position()] };
            let own = shard.positions_in(schema.key(), keys)?;
            let taken = schema.columns().zip(block).map(|((_, column), &elements)| {
                OwnedElements::take(
                    elements,
                    column.spec.dtype(),
                    column.spec.count(),
                    own.iter().copied(),
                )
            });
            let taken = taken.collect::<Result<Vec<_>>>()?;
            let keys = Items { len: own.len(), elements: taken[ColumnId::KEY.position()].view() };
            let given = schema
                .other_columns()
                .map(|(id, _)| (id, Operand::PerKey(taken[id.position()].view())));
            engine.write(Keys::plain(keys), &given.collect::<Vec<_>>()).map(drop)
        })
    }

    fn own_section(&self) -> Result<Section> {
        Ok(Section { prefix: "", schema: Arc::new(self.schema()?), row_count: self.row_count() })
    }

    /// A stream for each column. With these in hand, the file is known to hold all the rows.
    fn columns(
        &self,
        Section { prefix, schema, row_count }: &Section,
    ) -> Result<Vec<ItemStream<'a>>> {
        let items = |column: &ColumnSchema| {
            self.items(&format!("{prefix}{}", names::items(&column.name)), &column.spec, *row_count)
        };
        schema.columns().map(|(_, column)| items(column)).collect()
    }

    /// Calls `visit` with each run of rows, and the elements that each of `columns` has in it.
    fn for_each_block(
        &self,
        mut columns: Vec<ItemStream>,
        row_count: usize,
        budget: usize,
        mut visit: impl FnMut(Range<usize>, &[Elements]) -> Result<()>,
    ) -> Result<()> {
        let mut unread = 0..row_count;
        while !unread.is_empty() {
            let len =
                columns.iter().try_fold(unread.len(), |len, column| column.fit(len, budget))?;
            let blocks = columns.iter_mut().map(|column| column.read(len));
            let blocks = blocks.collect::<Result<Vec<_>>>()?;
            let elements: Vec<_> = blocks.iter().map(Block::elements).collect();
            visit(unread.start..unread.start + len, &elements).map_err(blame_file)?;
            unread.start += len;
        }
        columns.into_iter().try_for_each(|column| self.finish_items(column))
    }
}

pub(super) fn linked(store: RowStore) -> Result<Engine> {
    Engine::over(store)?.ok_or_else(|| damaged("it holds duplicate keys"))
}
