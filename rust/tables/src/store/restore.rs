//! Stores whose rows come from a file: copied, or left where they lie.

use std::ops::Range;
use std::sync::Arc;

use ndtable_tensors::{Buffer, Elements, Items, Result};

use super::column::Layout;
use super::holes::Holes;
use super::{ColumnStore, Journal, Location, RowStore, Spill, bit, cell_width};
use crate::encoded::Encoded;
use crate::schema::{ColumnId, Schema};

/// A store whose rows are being filled in, each at the place that it had.
pub struct Restoration {
    store: RowStore,
    /// A bit for each row that is no hole, if there can be holes.
    live: Option<Buffer<u8>>,
}

impl Restoration {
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
    /// A store that may only be read. It takes `len` on trust, so as not to read `live`.
    pub fn mapped(
        schema: Arc<Schema>,
        len: usize,
        live: Option<Buffer<u8>>,
        mut columns: Vec<MappedColumn>,
    ) -> Self {
        let keyed = std::mem::take(&mut columns[ColumnId::KEY.position()].cells);
        let stride = cell_width(schema.key());
        let columns = schema.columns().zip(columns).map(|((id, column), mapped)| ColumnStore {
            location: if id == ColumnId::KEY {
                Location::Beside
            } else {
                Location::Apart(mapped.cells)
            },
            layout: Layout::packed(cell_width(&column.spec)),
            spill: mapped.spill,
        });
        let (columns, holes) = (columns.collect(), live.map_or_else(Holes::default, Holes::mapped));
        let (row_count, journal) = (keyed.len() / stride, Journal::default());
        Self { schema, row_count, keyed, stride, columns, holes, journal, len }
    }
}
