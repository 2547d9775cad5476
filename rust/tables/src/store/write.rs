//! Adding rows and filling them.
//!
//! A write adds its keys one by one, and only then gives the new rows their other cells, since by
//! then it knows how many there are. Until that has succeeded, it can be rewound.

use std::ops::Range;

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Elements, Result, Str};

use super::strings::SpillMark;
use super::{ColumnStore, RowStore, StringCell, with_width};
use crate::batch::encoded::Encoded;
use crate::schema::{ColumnId, MAX_COLUMNS};
use crate::{MISSING, Row};

/// The rows that one write has added.
pub struct NewRows {
    /// The holes that it filled, in order.
    reused: Buffer<Row>,
    /// The rows that it added after those.
    pub appended: Range<usize>,
}

impl NewRows {
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.reused().chain(self.appended.clone())
    }

    pub fn reused(&self) -> impl Iterator<Item = usize> + Clone {
        self.reused.iter().map(|&row| row as usize)
    }

    pub fn len(&self) -> usize {
        self.reused.len() + self.appended.len()
    }
}

/// What a write puts in one column.
pub enum Content<'a> {
    /// An item for each key.
    Given(Encoded<'a>),
    /// One item for all the keys.
    Shared(Encoded<'a>),
    /// One item, for the new rows alone.
    Default(Encoded<'a>),
}

impl Content<'_> {
    #[inline]
    pub fn elements(&self) -> Elements<'_> {
        let (Self::Given(items) | Self::Shared(items) | Self::Default(items)) = self;
        items.elements()
    }
}

/// The memory that a store held before a write.
pub struct Mark {
    keyed_capacity: usize,
    columns: ArrayVec<ColumnMark, MAX_COLUMNS>,
}

struct ColumnMark {
    separate_capacity: usize,
    spill: SpillMark,
}

/// Adding rows.
impl RowStore {
    #[inline]
    pub fn mark(&self) -> Mark {
        let mark = |column: &ColumnStore| ColumnMark {
            separate_capacity: column.separate.as_ref().map_or(0, Buffer::capacity),
            spill: column.spill.mark(),
        };
        Mark {
            keyed_capacity: self.keyed.capacity(),
            columns: self.columns.iter().map(mark).collect(),
        }
    }

    /// Gives back the memory taken since `mark`. The rows added since must have been taken back.
    pub fn rewind(&mut self, mark: Mark) {
        self.keyed.shrink_to(mark.keyed_capacity);
        for (column, mark) in self.columns.iter_mut().zip(mark.columns) {
            if let Some(cells) = &mut column.separate {
                cells.shrink_to(mark.separate_capacity);
            }
            column.spill.rewind(mark.spill);
        }
    }

    /// Makes room for `rows` in all, in every column or in none.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        let mark = self.mark();
        let reserved =
            self.buffers().try_for_each(|(bytes, stride)| bytes.reserve_total(rows * stride));
        reserved.inspect_err(|_| self.rewind(mark))
    }

    /// Makes room for the keys of `rows` in all.
    pub fn reserve_keys(&mut self, rows: usize) -> Result<()> {
        self.keyed.reserve_total(rows * self.stride)
    }

    /// Gives back the room for keys that no row has.
    pub fn trim_keys(&mut self) {
        self.keyed.shrink_to(0);
    }

    /// Starts a write that adds no more than `most` rows.
    #[inline]
    pub fn begin(&self, most: usize) -> Result<NewRows> {
        let reused = Buffer::with_capacity(most.min(self.row_count - self.len))?;
        Ok(NewRows { reused, appended: self.row_count..self.row_count })
    }

    /// Puts the cell `key` in the lowest free row.
    #[inline(always)]
    pub fn add_key(&mut self, key: &[u8], new: &mut NewRows) -> Result<Row> {
        let row = if self.has_holes() {
            let row = self.holes.lowest().expect("a store with holes has a lowest");
            new.reused.push(row as Row)?;
            self.holes.remove(row);
            row
        } else {
            self.keyed.grow(self.stride)?;
            self.row_count += 1;
            new.appended.end = self.row_count;
            self.row_count - 1
        };
        self.keyed[row * self.stride..][..key.len()].copy_from_slice(key);
        self.len += 1;
        Ok(row as Row)
    }

    /// The cell of a key that is too long for it, once the key lies in the spill area.
    pub fn spill_key(&mut self, key: Str) -> Result<StringCell> {
        self.columns[ColumnId::KEY.position()].spill.store(key)
    }

    /// Gives the `new` rows their cells in `column`, and makes room there for the `content` of so
    /// many `keys`.
    #[inline]
    pub fn make_room(
        &mut self,
        column: ColumnId,
        content: &Content,
        new: &NewRows,
        keys: usize,
    ) -> Result<()> {
        let ColumnStore { separate, layout, .. } = &mut self.columns[column.position()];
        if let Some(cells) = separate {
            cells.grow(self.row_count * layout.stride - cells.len())?;
        }
        let copies = match content {
            Content::Given(_) => 1,
            Content::Shared(_) => keys.min(self.len),
            Content::Default(_) => new.len(),
        };
        self.reserve_spill(column, content.elements(), copies)
    }

    /// Makes room in `column` for some `copies` of the long strings among `items`.
    #[inline]
    pub(super) fn reserve_spill(
        &mut self,
        column: ColumnId,
        items: Elements,
        copies: usize,
    ) -> Result<()> {
        let Elements::Strings(strings) = items else { return Ok(()) };
        let lengths = strings.iter().map(Str::len).filter(|&len| StringCell::spills(len));
        let bytes = lengths.fold(0, usize::saturating_add).saturating_mul(copies);
        self.columns[column.position()].spill.reserve(bytes)
    }

    /// Undoes the adding of the `new` rows, which needs no memory.
    pub fn roll_back(&mut self, new: &mut NewRows) {
        new.reused.iter().for_each(|&row| self.make_hole(row as usize));
        self.buffers().for_each(|(bytes, stride)| bytes.truncate(new.appended.start * stride));
        self.row_count = new.appended.start;
        self.len -= new.len();
        new.reused.truncate(0);
        new.appended.end = new.appended.start;
    }
}

/// Filling rows. Room has been made, so nothing can fail.
impl RowStore {
    /// Puts each of `items` in the row at its position, unless that is `MISSING`.
    pub fn set_each(&mut self, column: ColumnId, rows: &[Row], items: Elements) {
        match items {
            Elements::Numbers(numbers) => {
                let column = &mut self.columns[column.position()];
                let mut cells = column.cells_mut(&mut self.keyed, self.row_count).0;
                let width = cells.width();
                with_width!(width => cells.scatter(rows, |cell, position| {
                    cell[..width].copy_from_slice(&numbers[position * width..][..width]);
                }));
            }
            Elements::Strings(strings) => {
                let placed = rows.iter().zip(strings.iter()).filter(|(row, _)| **row != MISSING);
                self.set_strings(column, placed.map(|(&row, string)| (row as usize, string)));
            }
        }
    }

    /// Puts one `item` in all of `rows` but those that are `MISSING`.
    pub fn set_all(&mut self, column: ColumnId, rows: &[Row], item: Elements) {
        let Elements::Strings(strings) = item else {
            let (mut cells, width) = (self.numbers_mut(column), item.numbers().len());
            return with_width!(width => cells.scatter(rows, |cell, _| {
                cell[..width].copy_from_slice(&item.numbers()[..width]);
            }));
        };
        let string = strings.get(0);
        for row in rows.iter().filter(|&&row| row != MISSING).map(|&row| row as usize) {
            // There is room for only one copy a row, however often a key is repeated.
            if self.column(column).string(row).bytes() != string.bytes() {
                self.set_strings(column, std::iter::once((row, string)));
            }
        }
    }

    /// Puts `items` in the consecutive `rows`.
    pub fn set_run(&mut self, column: ColumnId, rows: Range<usize>, items: Elements) {
        match items {
            Elements::Numbers(numbers) => {
                let column = &mut self.columns[column.position()];
                let width = column.layout.width;
                column.cells_mut(&mut self.keyed, self.row_count).0.fill(rows, numbers, width);
            }
            Elements::Strings(strings) => self.set_strings(column, rows.zip(strings.iter())),
        }
    }

    /// Puts one `item` in all the `new` rows.
    pub fn set_new(&mut self, column: ColumnId, new: &NewRows, item: Elements) {
        match item {
            Elements::Numbers(numbers) => {
                let mut cells = self.numbers_mut(column);
                new.reused
                    .iter()
                    .for_each(|&row| cells.cell(row as usize).copy_from_slice(numbers));
                // Appended rows are zeros already.
                if numbers.iter().any(|&byte| byte != 0) {
                    cells.fill(new.appended.clone(), numbers, 0);
                }
            }
            Elements::Strings(strings) => {
                let string = strings.get(0);
                self.set_strings(column, new.iter().map(|row| (row, string)));
            }
        }
    }

    fn set_strings<'a>(
        &mut self,
        column: ColumnId,
        placed: impl Iterator<Item = (usize, Str<'a>)>,
    ) {
        let column = &mut self.columns[column.position()];
        let (mut cells, spill) = column.cells_mut(&mut self.keyed, self.row_count);
        for (row, string) in placed {
            let cell = cells.cell(row);
            spill.release(StringCell::read(cell));
            spill.store(string).expect("room was made for every string").write(cell);
        }
    }
}
