//! Copying the strings of chosen rows out of a column.

use std::ops::Range;

use ndtable_tensors::data::string_builder::{StringSource, StringWriter, build_strings};
use ndtable_tensors::{DType, PackedStrings, Result};

use super::{Column, StringCell};
use crate::Operand;

/// The prefetch distances, in rows, for a cell and for the long string that it points to.
const CELLS_AHEAD: usize = 32;
const STRINGS_AHEAD: usize = 16;

impl Column<'_> {
    /// The strings in `len` rows, which `row_at` numbers. Any that does not exist needs a
    /// `default`, whose text must have been checked.
    pub(super) fn take_strings(
        &self,
        len: usize,
        row_at: impl Fn(usize) -> usize + Sync,
        default: Option<Operand>,
    ) -> Result<PackedStrings> {
        let chosen = Chosen { column: *self, row_at, default };
        let mut strings = build_strings(len, self.spec.count(), &chosen)?;
        match self.spec.dtype() {
            DType::Text if self.spill.is_mapped() => strings.check_stored_text()?,
            DType::Text => strings.mark_utf8(),
            _ => {}
        }
        Ok(strings)
    }
}

struct Chosen<'a, F> {
    column: Column<'a>,
    row_at: F,
    default: Option<Operand<'a>>,
}

impl<F: Fn(usize) -> usize + Sync> StringSource for Chosen<'_, F> {
    fn write_to(&self, span: Range<usize>, writer: &mut impl StringWriter) {
        let Self { column, row_at, default } = self;
        let (count, spill) = (column.spec.count(), column.spill);
        let ahead =
            |at: usize| Some(row_at(at.min(span.end - 1))).filter(|&row| row < column.row_count);
        for at in span.clone() {
            ahead(at + CELLS_AHEAD).inspect(|&row| column.prefetch(row));
            if !spill.is_empty() {
                ahead(at + STRINGS_AHEAD)
                    .inspect(|&row| spill.prefetch(StringCell::read(column.cell(row))));
            }
            match (row_at(at), default) {
                (row, Some(default)) if row >= column.row_count => {
                    let (strings, first) =
                        (default.elements().strings(), at * default.stride(count));
                    (first..first + count).for_each(|part| writer.write_string(strings.get(part)));
                }
                (row, _) => column.parts(row).for_each(|part| writer.write_string(part)),
            }
        }
    }
}
