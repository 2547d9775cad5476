//! The rows of a table. [`RowStore`] owns every byte of them, and it alone grows, moves, frees and
//! rewinds rows, always by looping over the columns.

mod append;
mod check;
mod column;
mod free;
mod holes;
#[cfg(any(test, feature = "testing"))]
mod invariants;
mod journal;
mod restore;
pub mod row_set;
mod strings;
mod tail;
mod take;
mod write;

pub use append::{KeyWriter, NewKeys};
pub(crate) use column::with_width;
pub use column::{Column, ColumnMut};
pub use holes::bit;
pub use journal::{Changes, Journal, Version};
pub use restore::{MappedColumn, StoreLoader};
pub use strings::{Spill, StringCell};
pub use write::{Content, Mark, NewRows};

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use ndtable_tensors::{Buffer, Result, Spec, cut, prefetch};

use self::column::Layout;
use self::holes::{Holes, ROWS_IN_A_WORD};
use crate::Row;
use crate::schema::{ColumnId, Schema};

/// Cells up to this wide in all mostly share a cache line with their key.
const MAX_INLINE_WIDTH: usize = 32;

pub struct RowStore {
    schema: Arc<Schema>,
    /// For each row, its key followed by the cells of the inline columns.
    keyed: Buffer<u8>,
    /// The bytes that a row takes in `keyed`.
    stride: usize,
    /// In the order of the schema.
    columns: Vec<ColumnStore>,
    holes: Holes,
    journal: Journal,
    /// `row_count` includes holes, and `len` does not.
    row_count: usize,
    len: usize,
}

struct ColumnStore {
    /// The cells, unless they lie in [`RowStore::keyed`], where they cost no further cache miss.
    separate: Option<Buffer<u8>>,
    layout: Layout,
    spill: Spill,
}

/// The bytes that one item of `spec` takes in a row.
fn cell_width(spec: &Spec) -> usize {
    if spec.dtype().is_string() { StringCell::WIDTH } else { spec.width() }
}

impl RowStore {
    pub fn new(schema: Arc<Schema>) -> Self {
        let room = cell_width(schema.key()) + MAX_INLINE_WIDTH;
        let (mut columns, mut stride) = (Vec::with_capacity(schema.columns().len()), 0);
        for (id, column) in schema.columns() {
            let (width, offset) = (cell_width(&column.spec), stride);
            let (separate, layout) = if offset + width <= room && !schema.is_separate(id) {
                stride += width;
                (None, Layout { offset, stride: 0, width })
            } else {
                (Some(Buffer::default()), Layout::packed(width))
            };
            columns.push(ColumnStore { separate, layout, spill: Spill::default() });
        }
        for column in columns.iter_mut().filter(|column| column.separate.is_none()) {
            column.layout.stride = stride;
        }
        let (keyed, holes, journal) = Default::default();
        Self { schema, keyed, stride, columns, holes, journal, row_count: 0, len: 0 }
    }

    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self {
            schema: self.schema.clone(),
            keyed: Buffer::copy_of(&self.keyed)?,
            columns: self.columns.iter().map(ColumnStore::try_clone).collect::<Result<_>>()?,
            holes: self.holes.try_clone()?,
            journal: Journal::default(),
            ..*self
        };
        copy.discard_holes();
        Ok(copy)
    }

    #[inline]
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// The rows that hold a key.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The rows, holes included.
    #[inline]
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    #[inline]
    pub fn has_holes(&self) -> bool {
        self.len < self.row_count
    }

    #[inline]
    pub fn is_live(&self, row: usize) -> bool {
        row < self.row_count && !self.holes.contains(row)
    }

    pub fn live_rows(&self) -> impl Iterator<Item = usize> + Clone {
        let words = cut::spans(0..self.row_count, ROWS_IN_A_WORD)
            .filter(|rows| !self.are_holes(rows.clone()));
        words.flatten().filter(|&row| self.is_live(row))
    }

    /// Whether all of `rows` are holes. It may miss that unless they begin at a multiple of 64.
    #[inline]
    pub fn are_holes(&self, rows: Range<usize>) -> bool {
        self.has_holes() && self.holes.fill_words_of(rows)
    }

    /// The bytes of one row's cells.
    #[inline]
    pub fn row_width(&self) -> usize {
        self.columns.iter().map(|column| column.layout.width).sum()
    }

    /// About the most bytes that a row has, with its long strings.
    #[inline]
    pub fn largest_row_bytes(&self) -> usize {
        self.columns.iter().map(|column| column.layout.width + column.spill.longest()).sum()
    }

    pub fn nbytes(&self) -> usize {
        let columns: usize = self.columns.iter().map(ColumnStore::nbytes).sum();
        self.keyed.nbytes() + columns + self.holes.nbytes()
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Records that `rows` were written, and that those from `first_new` on were added.
    pub fn note_write(&mut self, rows: &[Row], first_new: usize) {
        self.journal.note_write(rows, first_new..self.len());
    }

    #[inline]
    pub fn column(&self, id: ColumnId) -> Column<'_> {
        let column = &self.columns[id.position()];
        let bytes = column.separate.as_ref().unwrap_or(&self.keyed);
        let (spec, row_count) = (&self.schema[id].spec, self.row_count);
        Column { spec, row_count, layout: column.layout, bytes, spill: &column.spill }
    }

    /// The cells of a numeric column other than the key, to change in place.
    pub fn numbers_mut(&mut self, id: ColumnId) -> ColumnMut<'_> {
        assert!(id != ColumnId::KEY && !self.schema[id].spec.dtype().is_string());
        self.columns[id.position()].cells_mut(&mut self.keyed, self.row_count).0
    }

    /// All the cells of some separate numeric columns.
    pub fn separate_mut<const N: usize>(&mut self, ids: [ColumnId; N]) -> [&mut [u8]; N] {
        let columns = self.columns.get_disjoint_mut(ids.map(ColumnId::position));
        let columns = columns.expect("the columns differ");
        columns.map(|column| column.separate.as_deref_mut().expect("the column is separate"))
    }

    /// Switches to `schema`, which differs only in the separate column `id`, whose `cells` are
    /// given.
    pub fn replace_column(&mut self, id: ColumnId, schema: Arc<Schema>, cells: Buffer<u8>) {
        let layout = Layout::packed(cell_width(&schema[id].spec));
        assert!(self.schema.is_separate(id) && cells.len() == self.row_count * layout.stride);
        self.columns[id.position()] =
            ColumnStore { separate: Some(cells), layout, spill: Spill::default() };
        self.schema = schema;
    }

    /// Each buffer that holds cells, and the bytes that a row takes in it.
    #[inline]
    fn buffers(&mut self) -> impl Iterator<Item = (&mut Buffer<u8>, usize)> {
        let separate = self
            .columns
            .iter_mut()
            .filter_map(|column| Some((column.separate.as_mut()?, column.layout.stride)));
        std::iter::once((&mut self.keyed, self.stride)).chain(separate)
    }
}

/// The keys of a store, in a form that a loop can keep in registers.
#[derive(Clone, Copy)]
pub struct KeyRows<'a> {
    bytes: &'a [u8],
    stride: usize,
    columns: &'a [ColumnStore],
}

impl<'a> KeyRows<'a> {
    /// The key in `row`, and all that follows it.
    #[inline]
    pub fn onward(self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.stride..]
    }

    #[inline]
    pub fn spill(self) -> &'a Spill {
        &self.columns[ColumnId::KEY.position()].spill
    }
}

/// What the probing kernels see: the keys.
impl RowStore {
    #[inline]
    pub fn keys(&self) -> KeyRows<'_> {
        KeyRows { bytes: &self.keyed, stride: self.stride, columns: &self.columns }
    }

    /// The memory that probes range over.
    #[inline]
    pub fn probed_bytes(&self) -> usize {
        self.keyed.len() + self.keys().spill().byte_len()
    }

    /// `row` if it exists, or else the first, so that a pass need not branch.
    #[inline]
    pub fn or_first(&self, row: Row) -> usize {
        select_unpredictable((row as usize) < self.row_count, row as usize, 0)
    }

    #[inline]
    pub fn prefetch(&self, row: usize) {
        prefetch(self.keyed.as_ptr().wrapping_add(row * self.stride));
    }

    /// Whether a key, with its inline cells, can straddle two cache lines.
    #[inline]
    pub fn can_straddle(&self) -> bool {
        !self.stride.is_power_of_two()
    }

    #[inline]
    pub fn prefetch_end(&self, row: usize) {
        prefetch(self.keyed.as_ptr().wrapping_add((row + 1) * self.stride - 1));
    }
}

impl ColumnStore {
    fn try_clone(&self) -> Result<Self> {
        let separate = self.separate.as_deref().map(Buffer::copy_of).transpose()?;
        Ok(Self { separate, layout: self.layout, spill: self.spill.try_clone()? })
    }

    fn nbytes(&self) -> usize {
        self.separate.as_ref().map_or(0, Buffer::nbytes) + self.spill.nbytes()
    }

    /// The cells of the first `rows` rows, and their spill area.
    #[inline]
    fn cells_mut<'a>(
        &'a mut self,
        keyed: &'a mut [u8],
        rows: usize,
    ) -> (ColumnMut<'a>, &'a mut Spill) {
        let bytes = self.separate.as_deref_mut().unwrap_or(keyed);
        (ColumnMut::new(rows, self.layout, bytes), &mut self.spill)
    }
}
