//! What must hold of a store between calls, unless it maps a damaged file.

use super::{RowStore, StringCell};

impl RowStore {
    pub fn check_invariants(&self) {
        assert_eq!(self.columns.len(), self.schema.columns().len());
        assert_eq!(self.keyed.len(), self.row_count * self.stride);
        assert_eq!((0..self.row_count).filter(|&row| self.is_live(row)).count(), self.len);
        assert!(self.schema.kind().leaves_holes() || !self.has_holes());
        self.holes.check_invariants(self.row_count);

        for ((id, schema), stored) in self.schema.columns().zip(&self.columns) {
            if let Some(cells) = stored.separate.as_ref() {
                assert_eq!(cells.len(), self.row_count * stored.layout.stride);
            }
            let column = self.column(id);
            for hole in (0..self.row_count).filter(|&row| !self.is_live(row)) {
                assert!(column.cell(hole).iter().all(|&byte| byte == 0), "a hole holds zeros");
            }
            if schema.spec.dtype().is_string() {
                let cells = (0..self.row_count).map(|row| StringCell::read(column.cell(row)));
                stored.spill.check_invariants(cells);
            } else {
                assert!(stored.spill.is_empty());
            }
        }
    }
}
