//! Freeing rows, and giving back their memory.

use super::{RowStore, StringCell};
use ndtable_tensors::Result;

/// The rows that one word of the bitmap of holes covers.
const ROWS_IN_A_WORD: usize = 64;

impl RowStore {
    /// Takes all the memory that [`Self::free`] can need.
    pub fn prepare_to_free(&mut self) -> Result<()> {
        if self.schema.kind().leaves_holes() { self.holes.cover(self.row_count) } else { Ok(()) }
    }

    /// The row that [`Self::free`] will move into the place of `row`.
    #[inline]
    pub fn row_that_fills(&self, row: usize) -> Option<usize> {
        let last = self.row_count - 1;
        (!self.schema.kind().leaves_holes() && row != last).then_some(last)
    }

    /// Drops the key in `row`, and all that goes with it. Every removal ends here.
    #[inline]
    pub fn free(&mut self, row: usize) {
        for column in self.columns.iter_mut().filter(|column| !column.spill.is_empty()) {
            let (mut cells, spill) = column.lend(&mut self.keyed, self.row_count);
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

    /// Whether long strings that are no longer needed take more room than is worth leaving them.
    #[inline]
    pub fn has_garbage(&self) -> bool {
        self.columns.iter().any(|column| column.spill.is_wasteful(self.row_count))
    }

    pub fn collect_garbage(&mut self) {
        for column in
            self.columns.iter_mut().filter(|column| column.spill.is_wasteful(self.row_count))
        {
            let (mut cells, spill) = column.lend(&mut self.keyed, self.row_count);
            spill.compact(cells.cells());
        }
    }

    /// Gives back the memory of rows that are gone. With `keeps_room`, their addresses stay ours.
    pub fn shrink(&mut self, keeps_room: bool) {
        let holes = std::mem::take(&mut self.holes);
        for (bytes, stride) in self.buffers() {
            let room = bytes.capacity();
            bytes.shrink_to(0);
            if keeps_room {
                let _ = bytes.reserve_total(room);
            }
            holes.runs().for_each(|run| bytes.discard(run.start * stride..run.end * stride));
        }
        self.holes = holes;
    }
}
