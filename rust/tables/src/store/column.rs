//! One column of a table, seen as a base and a stride.
//!
//! So interleaved rows in memory and separate tensors in a file share one code path.

use std::hint::select_unpredictable;
use std::ops::Range;

use arrayvec::ArrayVec;
use ndtable_tensors::{
    Buffer, Elements, Out, OwnedElements, OwnedItems, Result, Spec, Str, Thresholds,
};
use ndtable_tensors::{LINE, cut, is_worth_prefetching, lines, prefetch, prefetch_ahead, threads};

use super::Spill;
use crate::batch::compress::positions_where;
use crate::batch::encoded::{copy_strings, unframe};
use crate::{CHUNK, MISSING, Operand, Row};

/// The prefetch distance in rows, and the most bytes prefetched of each.
const ROWS_AHEAD: usize = 16;
const BYTES_AHEAD: usize = 8 * LINE;

/// Runs `$body` with `$width` as a constant if it is a common one, so that copies are inlined.
macro_rules! with_width {
    ($width:ident => $body:expr) => {
        $crate::store::with_width!($width => $body; 1, 2, 4, 8, 12, 16)
    };
    ($width:ident => $body:expr; $($common:literal),+) => {
        match $width {
            $($common => {
                // An item, unlike a variable, stays constant inside closures.
                #[allow(non_upper_case_globals)]
                const $width: usize = $common;
                $body
            })+
            _ => $body,
        }
    };
}
pub(crate) use with_width;

/// Where the cell of each row lies in a run of bytes.
#[derive(Clone, Copy)]
pub struct Layout {
    pub offset: usize,
    pub stride: usize,
    pub width: usize,
}

impl Layout {
    /// Cells that lie end to end.
    pub fn packed(width: usize) -> Self {
        Self { offset: 0, stride: width, width }
    }

    #[inline]
    fn start(self, row: usize) -> usize {
        self.offset + row * self.stride
    }

    #[inline]
    fn prefetch(self, bytes: &[u8], row: usize, width: usize) {
        let (cell, width) = (bytes.as_ptr().wrapping_add(self.start(row)), width.min(BYTES_AHEAD));
        lines(cell, width).for_each(prefetch);
        if !self.stride.is_power_of_two() {
            prefetch(cell.wrapping_add(width.saturating_sub(1)));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub spec: &'a Spec,
    pub row_count: usize,
    pub(super) layout: Layout,
    pub(super) bytes: &'a [u8],
    pub(super) spill: &'a Spill,
}

impl<'a> Column<'a> {
    #[inline]
    pub fn cell(&self, row: usize) -> &'a [u8] {
        &self.bytes[self.layout.start(row)..][..self.layout.width]
    }

    /// All the cells, if they lie end to end.
    pub fn packed(&self) -> Option<&'a [u8]> {
        let Layout { stride, width, .. } = self.layout;
        (stride == width || width == 0).then(|| &self.bytes[..self.row_count * width])
    }

    /// The item in `row` of a string column, as one string.
    #[inline]
    pub fn string(&self, row: usize) -> Str<'a> {
        self.spill.string(&self.bytes[self.layout.start(row)..])
    }

    /// The strings of the item in `row`.
    #[inline]
    pub fn parts(&self, row: usize) -> impl Iterator<Item = Str<'a>> + use<'a> {
        unframe(self.string(row), self.spec.count())
    }

    /// The bytes of the item in `row`, of whatever dtype.
    #[inline]
    pub fn item(&self, row: usize) -> Str<'a> {
        if self.spec.dtype().is_string() { self.string(row) } else { self.cell(row).into() }
    }

    /// Starts loading the cell of `row`, which need not exist.
    #[inline]
    pub(super) fn prefetch(&self, row: usize) {
        self.layout.prefetch(self.bytes, row, self.layout.width);
    }

    /// Copies the cells of `rows` end to end into `out`.
    pub fn copy(&self, rows: impl Iterator<Item = usize>, out: &mut [u8]) {
        let (layout, width) = (self.layout, self.layout.width);
        with_width!(width => {
            for (row, out) in rows.zip(out.chunks_exact_mut(width.max(1))) {
                out.copy_from_slice(&self.bytes[layout.start(row)..][..width]);
            }
        });
    }

    /// The items in `len` rows, which `row_at` numbers.
    pub fn take(&self, len: usize, row_at: impl Fn(usize) -> usize + Sync) -> Result<OwnedItems> {
        if self.spec.dtype().is_string() {
            let elements = OwnedElements::Strings(self.take_strings(len, row_at, None)?);
            return Ok(OwnedItems { len, elements });
        }
        let width = self.layout.width;
        let mut taken = Buffer::scratch(len.saturating_mul(width))?;
        let tasks = threads::tasks(len, &mut taken, width);
        threads::for_each(tasks, |(span, out)| self.copy(span.map(&row_at), out));
        Ok(OwnedItems { len, elements: OwnedElements::Numbers(taken) })
    }

    /// As [`Self::take`], for scattered rows, which need software prefetching.
    pub fn take_scattered(&self, rows: &[Row]) -> Result<OwnedItems> {
        // So little is done with each row that fetching has to start further ahead than usual.
        const AHEAD: usize = 32;
        self.take(rows.len(), |at| {
            rows.get(at + AHEAD).inspect(|&&later| self.prefetch(later as usize));
            rows[at] as usize
        })
    }

    /// The items in `rows`, with `default` wherever there is no such row.
    pub fn take_or(&self, rows: &[Row], default: Operand) -> Result<OwnedItems> {
        let (len, width) = (rows.len(), self.layout.width);
        let copy = copy_strings(default.elements())?;
        let default = copy.as_deref().map_or(default, |copy| default.with(Elements::Strings(copy)));
        self.spec.check_storable("Default value", default.elements(), Some)?;
        if self.spec.dtype().is_string() {
            let strings = self.take_strings(len, |at| rows[at] as usize, Some(default))?;
            return Ok(OwnedItems { len, elements: OwnedElements::Strings(strings) });
        }
        let mut taken = Buffer::scratch(len.saturating_mul(width))?;
        threads::for_each(threads::tasks(len, &mut taken, width), |(span, out)| {
            self.gather(&rows[span.clone()], len, out, |at, out| {
                out.copy_from_slice(default.number_at(span.start + at, width));
            });
        });
        Ok(OwnedItems { len, elements: OwnedElements::Numbers(taken) })
    }

    /// Copies the cells of `rows`, which are some of a batch of `batch_len`, into `out`. For a row
    /// that does not exist, `otherwise` gets its position and must fill its part of `out`.
    #[inline(always)]
    pub fn gather<O: Out<u8>>(
        &self,
        rows: &[Row],
        batch_len: usize,
        out: &mut [O],
        otherwise: impl Fn(usize, &mut [O]),
    ) {
        let width = self.layout.width;
        // An inline cell was cached with its key. A separate one must be prefetched.
        match self.layout.offset {
            0 => with_width!(width => {
                self.gather_as::<true, O>(width, rows, batch_len, out, otherwise)
            }),
            _ => with_width!(width => {
                self.gather_as::<false, O>(width, rows, batch_len, out, otherwise)
            }),
        }
    }

    #[inline(always)]
    fn gather_as<const FETCH: bool, O: Out<u8>>(
        self,
        width: usize,
        rows: &[Row],
        batch_len: usize,
        out: &mut [O],
        otherwise: impl Fn(usize, &mut [O]),
    ) {
        let len = self.row_count as Row;
        if len > 0 {
            // A miss copies the first row for now, so that this loop need not branch.
            let or_first = |row: Row| select_unpredictable(row < len, row, 0) as usize;
            let fetch = |&row: &Row| self.layout.prefetch(self.bytes, or_first(row), width);
            let prefetches_ahead = FETCH && is_worth_prefetching(batch_len, width);
            if FETCH {
                rows.iter().take(ROWS_AHEAD).for_each(fetch);
            }
            for (at, (&row, out)) in rows.iter().zip(out.chunks_exact_mut(width.max(1))).enumerate()
            {
                if FETCH {
                    rows.get(at + ROWS_AHEAD).map(fetch);
                }
                if prefetches_ahead {
                    prefetch_ahead(out); // a store waits for its line too
                }
                let start = self.layout.start(or_first(row));
                Out::set_all(out, &self.bytes[start..start + width]);
            }
        }
        for at in positions_where(rows, |row| row >= len) {
            otherwise(at, &mut out[at * width..][..width]);
        }
    }
}

type UpdateChunk<'f> = dyn Fn(&mut ColumnMut, &[(usize, usize)]) + Sync + 'f;

/// The writable cells of some consecutive rows.
pub struct ColumnMut<'a> {
    rows: Range<usize>,
    layout: Layout,
    /// Begins with the first of `rows`.
    bytes: &'a mut [u8],
}

impl<'a> ColumnMut<'a> {
    #[inline]
    pub(super) fn new(row_count: usize, layout: Layout, bytes: &'a mut [u8]) -> Self {
        Self { rows: 0..row_count, layout, bytes }
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.layout.width
    }

    #[inline]
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub fn cell(&mut self, row: usize) -> &mut [u8] {
        &mut self.bytes[self.layout.start(row - self.rows.start)..][..self.layout.width]
    }

    /// Every cell in turn. They must not be of zero width.
    pub(super) fn cells(&mut self) -> impl ExactSizeIterator<Item = &mut [u8]> {
        let Layout { offset, stride, width } = self.layout;
        self.bytes.chunks_exact_mut(stride).map(move |row| &mut row[offset..][..width])
    }

    /// Consecutive `parts` of the rows from `first` on, for threads to write at once.
    fn split(
        &mut self,
        first: usize,
        parts: impl ExactSizeIterator<Item = Range<usize>>,
    ) -> impl ExactSizeIterator<Item = ColumnMut<'_>> {
        let layout = self.layout;
        let mut rest = &mut self.bytes[(first - self.rows.start) * layout.stride..];
        parts.map(move |rows| {
            let bytes = cut::front(&mut rest, rows.len() * layout.stride);
            ColumnMut { rows, layout, bytes }
        })
    }

    /// Fills the cells of `rows` from `items`, which lie `item_stride` apart.
    pub(super) fn fill(&mut self, rows: Range<usize>, items: &[u8], item_stride: usize) {
        let (first, width) = (rows.start, self.layout.width);
        threads::for_each(
            self.split(first, cut::spans(rows.clone(), threads::task_len(rows.len(), width))),
            |mut part| {
                with_width!(width => {
                    for row in part.rows.clone() {
                        let value = &items[(row - first) * item_stride..][..width];
                        part.cell(row)[..width].copy_from_slice(value);
                    }
                });
            },
        );
    }

    /// Calls `update(cell, position)` for the row at each position of `rows`.
    ///
    /// Threads divide the table, not the batch, so each row sees its updates in batch order.
    pub fn scatter(&mut self, rows: &[Row], update: impl Fn(&mut [u8], usize) + Sync) {
        if self.layout.width <= LINE && self.bytes.len() <= Thresholds::current().cached_bytes {
            return self.update_cached(rows, update);
        }
        self.scatter_chunks(rows, &|part, own| {
            own.iter().for_each(|&(row, position)| update(part.cell(row), position));
        });
    }

    /// Calls `update` with a thread's part of the column, and some of its rows with their
    /// positions. It is not generic, as there is an `update` for every dtype and operation.
    #[inline(never)]
    fn scatter_chunks(&mut self, rows: &[Row], update: &UpdateChunk) {
        let threads = threads::scan_threads(rows.len(), self.layout.width);
        if threads == 1 {
            return self.update_own(rows, update);
        }
        let parts = self.balanced_parts(rows, threads);
        threads::for_each(self.split(self.rows.start, parts.into_iter()), |mut part| {
            part.update_own(rows, update)
        });
    }

    /// The column in `count` parts that get about as many of the updates of `rows`, going by a
    /// sample. Popular keys come early, so parts of one length would leave most to the first.
    fn balanced_parts(&self, rows: &[Row], count: usize) -> Vec<Range<usize>> {
        const SAMPLES_PER_PART: usize = 256;
        // An odd step does not keep to one column of a matrix whose width is a power of two.
        let step = (rows.len() / (count * SAMPLES_PER_PART)) | 1;
        let sampled = rows.iter().step_by(step).filter(|&&row| row != MISSING);
        let mut sample: Vec<_> = sampled.map(|&row| row as usize).collect();
        sample.sort_unstable();
        // Parts end with a cache line, since threads that shared a popular one would be slow.
        let aligned_rows = LINE >> self.layout.stride.trailing_zeros().min(LINE.ilog2());
        let Range { start, end } = self.rows;
        let edge = |part: usize| match sample.get(part * sample.len() / count) {
            _ if part == 0 => start,
            Some(row) => row.next_multiple_of(aligned_rows).clamp(start, end),
            None => end,
        };
        (0..count).map(|part| edge(part)..edge(part + 1)).collect()
    }

    /// For narrow cells in the cache, finding a thread's own rows takes longer than the updates.
    #[inline(never)]
    fn update_cached(&mut self, rows: &[Row], update: impl Fn(&mut [u8], usize)) {
        let (Layout { offset, stride, width }, bytes) = (self.layout, &mut *self.bytes);
        for (position, &row) in rows.iter().enumerate().filter(|(_, row)| **row != MISSING) {
            let start = offset + row as usize * stride;
            update(&mut bytes[start..start + width], position);
        }
    }

    fn update_own(&mut self, rows: &[Row], update: &UpdateChunk) {
        let (start, len) = (self.rows.start as Row, self.rows.len() as Row);
        let mut own = ArrayVec::<(usize, usize), CHUNK>::new();
        for (first, chunk) in (0..).step_by(CHUNK).zip(rows.chunks(CHUNK)) {
            positions_where(chunk, |row| row.wrapping_sub(start) < len).for_each(|at| {
                self.layout.prefetch(self.bytes, (chunk[at] - start) as usize, self.layout.width);
                own.push((chunk[at] as usize, first + at));
            });
            update(self, &own);
            own.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(width: usize, rows: &[Row]) -> Vec<Range<usize>> {
        let mut bytes = vec![0; 1000 * width];
        ColumnMut::new(1000, Layout::packed(width), &mut bytes).balanced_parts(rows, 2)
    }

    #[test]
    fn threads_get_equal_shares_of_the_updates() {
        let uniform: Vec<Row> = (0..1000).collect();
        assert_eq!(parts(LINE, &uniform[..200]), [0..100, 100..1000]);
        let skewed: Vec<Row> = (0..200).map(|at| if at < 120 { 3 } else { at }).collect();
        assert_eq!(parts(LINE / 8, &skewed), [0..8, 8..1000]);
        assert_eq!(parts(0, &skewed), [0..3, 3..1000]);
        assert_eq!(parts(LINE, &[MISSING; 200]), [0..1000, 1000..1000]);
    }
}
