//! Building a writable engine from the data of a file. Its index is never trusted for that.

use std::ops::Range;
use std::sync::Arc;

use ndtable_tensors::{Buffer, Elements, Result, Thresholds};

use super::items::{ItemBlock, ItemStream};
use super::reader::{Reader, Section, as_data_loss};
use super::{damaged, names};
use crate::embedding::stamps::{StampDictionary, StampEncoder, with_codes};
use crate::engine::Engine;
use crate::schema::{ColumnSchema, Schema};
use crate::store::{RowStore, StoreLoader};

impl<'a> Reader<'a> {
    /// An engine with all the file's rows, given its `schema`. The file is streamed, not held
    /// in memory.
    ///
    /// An `EmbeddingTable` that is to be written needs a dictionary for its `stamps`. Without one,
    /// the rows keep them as the file has them.
    pub fn rebuild(&self, schema: Schema, stamps: Option<&mut StampDictionary>) -> Result<Engine> {
        let section = self.own_section(schema);
        let live = self.read_live(&section.schema)?;
        let store = self.read_section(section, live, stamps)?;
        self.check_count(store.len())?;
        self.with_zones(linked(store)?)
    }

    pub(super) fn read_section(
        &self,
        section: Section,
        live: Option<Buffer<u8>>,
        stamps: Option<&mut StampDictionary>,
    ) -> Result<RowStore> {
        let columns = self.columns(&section)?;
        let schema = match stamps {
            Some(_) => with_codes(&section.schema)?.into(),
            None => section.schema.clone(),
        };
        let mut loader = StoreLoader::new(schema, section.row_count, live)?;
        let mut encoder = StampEncoder::new(&section.schema, stamps)?;
        let fill =
            |rows, block: &[Elements]| encoder.encode(block, |block| loader.fill(rows, block));
        self.for_each_block(columns, section.row_count, Thresholds::current().read_bytes, fill)?;
        loader.finish()
    }

    pub(super) fn own_section(&self, schema: Schema) -> Section {
        Section { prefix: "", schema: Arc::new(schema), row_count: self.row_count }
    }

    /// A stream for each column. Opening them verifies that the file holds all the rows.
    pub(super) fn columns(
        &self,
        Section { prefix, schema, row_count }: &Section,
    ) -> Result<Vec<ItemStream<'a>>> {
        let items = |column: &ColumnSchema| {
            self.items(&format!("{prefix}{}", names::items(&column.name)), &column.spec, *row_count)
        };
        schema.columns().map(|(_, column)| items(column)).collect()
    }

    /// Calls `visit` with each run of rows, and the elements that each of `columns` has in it.
    pub(super) fn for_each_block(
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
            let elements: Vec<_> = blocks.iter().map(ItemBlock::elements).collect();
            visit(unread.start..unread.start + len, &elements).map_err(as_data_loss)?;
            unread.start += len;
        }
        columns.into_iter().try_for_each(|column| self.finish_items(column))
    }
}

pub(super) fn linked(store: RowStore) -> Result<Engine> {
    Engine::over(store)?.ok_or_else(|| damaged("it holds duplicate keys"))
}
