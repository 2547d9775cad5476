//! Stores whose row numbers are given: by the caller, by a loaded file, or by a mapped one.

use std::ops::Range;
use std::sync::Arc;

use ndtable_tensors::{Buffer, Elements, Error, Items, Result, bail};

use super::column::Layout;
use super::holes::Holes;
use super::{ColumnStore, Journal, RowStore, Spill, bit, cell_width};
use crate::Row;
use crate::batch::encoded::Encoded;
use crate::schema::{ColumnId, Schema};

/// A store that is being filled from a file, with each row keeping its number.
pub struct StoreLoader {
    store: RowStore,
    /// A bit for each row that is no hole, if there can be holes.
    live: Option<Buffer<u8>>,
}

impl StoreLoader {
    pub fn new(schema: Arc<Schema>, row_count: usize, live: Option<Buffer<u8>>) -> Result<Self> {
        let mut store = RowStore::new(schema);
        store.buffers().try_for_each(|(bytes, stride)| bytes.grow(row_count * stride).map(drop))?;
        (store.row_count, store.len) = (row_count, row_count);
        Ok(Self { store, live })
    }

    /// Fills `rows` from the elements that each column of the schema has for them.
    pub fn fill(&mut self, rows: Range<usize>, columns: &[Elements]) -> Result<()> {
        let schema = self.store.schema.clone();
        for ((id, column), &elements) in schema.columns().zip(columns) {
            let row_of = |at| Some(rows.start + at).filter(|&row| self.is_live(row));
            column.check_storable(elements, row_of)?;
            let items = Encoded::new(&column.spec, Items { len: rows.len(), elements })?;
            self.store.reserve_spill(id, items.elements(), 1)?;
            self.store.set_run(id, rows.clone(), items.elements());
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<RowStore> {
        self.store.prepare_to_free()?;
        for row in 0..self.store.row_count {
            if !self.is_live(row) {
                self.store.free(row);
            }
        }
        self.store.discard_holes();
        Ok(self.store)
    }

    fn is_live(&self, row: usize) -> bool {
        self.live.as_ref().is_none_or(|live| bit(live, row))
    }
}

/// The parts of a mapped file that hold one column.
pub struct MappedColumn {
    pub cells: Buffer<u8>,
    pub spill: Spill,
}

impl RowStore {
    /// The store of an `Index` that has each of `keys` in one of `rows`, and holes in between.
    pub fn with_keys_in(schema: Arc<Schema>, keys: Items, rows: &[Row]) -> Result<Self> {
        let keys = Encoded::checked(&schema[ColumnId::KEY], keys)?;
        let mut store = Self::new(schema);
        store.row_count = rows.iter().max().map_or(0, |&last| last as usize + 1);
        store.keyed.grow(store.row_count * store.stride)?;
        store.holes = Holes::all(store.row_count)?;
        for (second, &row) in rows.iter().enumerate() {
            if !store.is_live(row as usize) {
                store.holes.remove(row as usize);
                continue;
            }
            let first = rows.iter().take_while(|&&other| other != row).count();
            bail!(InvalidArgument, "Id {row} stands at both positions {first} and {second}");
        }
        store.len = rows.len();
        store.reserve_spill(ColumnId::KEY, keys.elements(), 1)?;
        store.set_each(ColumnId::KEY, rows, keys.elements());
        store.has_valid_keys(store.live_rows()).then_some(store).ok_or_else(Error::changed_input)
    }

    /// A store that may only be read. It takes `len` on trust, so as not to read `live`.
    pub fn mapped(
        schema: Arc<Schema>,
        len: usize,
        live: Option<Buffer<u8>>,
        mut columns: Vec<MappedColumn>,
    ) -> Self {
        let keyed = std::mem::take(&mut columns[ColumnId::KEY.position()].cells);
        let stride = cell_width(schema.key());
        let columns = schema.columns().zip(columns).map(|((id, column), mapped)| {
            let MappedColumn { cells, spill } = mapped;
            let separate = (id != ColumnId::KEY).then_some(cells);
            ColumnStore { separate, layout: Layout::packed(cell_width(&column.spec)), spill }
        });
        let (columns, holes) = (columns.collect(), live.map_or_else(Holes::default, Holes::mapped));
        let (row_count, journal) = (keyed.len() / stride, Journal::default());
        Self { schema, row_count, keyed, stride, columns, holes, journal, len }
    }
}
