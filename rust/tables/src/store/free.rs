//! Freeing rows, and giving back their memory.

use ndtable_tensors::{Result, release_recycled};

use super::holes::ROWS_IN_A_WORD;
use super::{Column, ColumnStore, RowStore, StringCell};
use crate::schema::ColumnId;

impl RowStore {
    /// Takes all the memory that [`Self::free`] can need.
    pub fn prepare_to_free(&mut self) -> Result<()> {
        if self.schema.kind().leaves_holes() { self.holes.cover(self.row_count) } else { Ok(()) }
    }

    /// The row that [`Self::free`] will move into `row`.
    #[inline]
    pub fn row_that_fills(&self, row: usize) -> Option<usize> {
        let last = self.row_count - 1;
        (!self.schema.kind().leaves_holes() && row != last).then_some(last)
    }

    /// Drops the key in `row`, and all that goes with it. Every removal ends here.
    #[inline]
    pub fn free(&mut self, row: usize) {
        self.journal.note_removal(row, || {
            let ColumnStore { layout, spill, .. } = &self.columns[ColumnId::KEY.position()];
            let (spec, row_count) = (self.schema.key(), self.row_count);
            Column { spec, row_count, layout: *layout, bytes: &self.keyed, spill }
        });
        for column in self.columns.iter_mut().filter(|column| !column.spill.is_empty()) {
            let (mut cells, spill) = column.cells_mut(&mut self.keyed, self.row_count);
            spill.release(StringCell::read(cells.cell(row)));
        }
        self.len -= 1;
        if self.schema.kind().leaves_holes() {
            return self.make_hole(row);
        }
        self.row_count -= 1;
        let last = self.row_count;
        self.buffers().for_each(|(bytes, stride)| {
            bytes.copy_within(last * stride.., row * stride);
            bytes.truncate(last * stride);
        });
    }

    pub(super) fn make_hole(&mut self, row: usize) {
        self.buffers().for_each(|(bytes, stride)| bytes[row * stride..][..stride].fill(0));
        self.holes.insert(row);
    }

    /// About how many steps it takes to visit every key, when holes are passed a word at a time.
    #[inline]
    pub fn scan_cost(&self) -> usize {
        self.len.max(self.row_count / ROWS_IN_A_WORD)
    }

    /// Whether the spill areas hold enough garbage to be worth compacting.
    #[inline]
    pub fn has_garbage(&self) -> bool {
        self.columns.iter().any(|column| column.spill.is_wasteful(self.row_count))
    }

    pub fn collect_garbage(&mut self) {
        for column in
            self.columns.iter_mut().filter(|column| column.spill.is_wasteful(self.row_count))
        {
            let (mut cells, spill) = column.cells_mut(&mut self.keyed, self.row_count);
            spill.compact(cells.cells());
        }
    }

    /// Gives back the memory of rows that are gone, and what was kept from the batches they came in.
    pub fn shrink(&mut self) {
        self.buffers().for_each(|(bytes, _)| bytes.shrink_to(0));
        self.discard_holes();
        release_recycled();
    }

    /// Gives back the pages that hold nothing but holes.
    pub(super) fn discard_holes(&mut self) {
        let holes = std::mem::take(&mut self.holes);
        for (bytes, stride) in self.buffers() {
            holes.runs().for_each(|run| bytes.discard(run.start * stride..run.end * stride));
        }
        self.holes = holes;
    }

    /// The rows that fit in the memory that there is.
    pub fn room(&self) -> usize {
        self.keyed.capacity() / self.stride
    }
}
