//! Stores whose rows come from a file: copied, or left where they lie.

use std::sync::Arc;

use ndtable_tensors::{Buffer, Elements, Items, Result};

use super::column::Layout;
use super::holes::Holes;
use super::{ColumnStore, Content, Place, RowStore, Spill, bit, cell_width};
use crate::encoded::Encoded;
use crate::schema::{ColumnId, Schema};

/// The parts of a mapped file that hold one column.
pub struct MappedColumn {
    pub cells: Buffer<u8>,
    pub spill: Spill,
}

impl RowStore {
    /// `row_count` rows, of which `live` has a bit for each that is no hole. `columns` has the
    /// items of each column of `schema`, one for every row.
    pub fn restore(
        schema: Arc<Schema>,
        row_count: usize,
        live: Option<&[u8]>,
        columns: &[Elements],
    ) -> Result<Self> {
        let is_live = |row| live.is_none_or(|live| bit(live, row));
        let mut store = Self::new(schema.clone());
        let new = store.begin(0)?;
        store.buffers().try_for_each(|(bytes, stride)| bytes.grow(row_count * stride).map(drop))?;
        (store.row_count, store.len) = (row_count, row_count);

        for (id, column) in schema.columns() {
            let items = Items { len: row_count, elements: columns[id.position()] };
            column.check_storable(items.elements, |row| is_live(row).then_some(row))?;
            let content = Content::Given(Encoded::new(&column.spec, items)?);
            store.make_room(id, &content, &new)?;
            store.set_run(id, 0..row_count, content.elements());
        }
        if live.is_some() {
            store.prepare_to_free()?;
            (0..row_count).filter(|&row| !is_live(row)).for_each(|row| store.free(row));
        }
        Ok(store)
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
        let columns = schema.columns().zip(columns).map(|((id, column), mapped)| ColumnStore {
            place: if id == ColumnId::KEY { Place::Beside } else { Place::Apart(mapped.cells) },
            layout: Layout::packed(cell_width(&column.spec)),
            spill: mapped.spill,
        });
        let (columns, holes) = (columns.collect(), live.map_or_else(Holes::default, Holes::mapped));
        Self { schema, row_count: keyed.len() / stride, keyed, stride, columns, holes, len }
    }
}
