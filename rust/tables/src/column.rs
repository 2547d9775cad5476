//! The keys or the values of a table, seen as a base and a stride.
//!
//! That makes one code path of keys beside values in memory and separate tensors in a file.

use std::hint::select_unpredictable;
use std::ops::Range;

use arrayvec::ArrayVec;
use ndtable_tensors::{
    Buffer, DType, OwnedElements, PackedStrings, Result, Spec, Str, Strings, bail, prefetch,
    threads,
};

use crate::cells::{Spill, unframe};
use crate::sieve::positions_where;
use crate::{CHUNK, Row};

const LINE: usize = 64;
/// The rows that are fetched ahead of the one in hand, and how much of each.
const ROWS_AHEAD: usize = 16;
const BYTES_AHEAD: usize = 8 * LINE;

/// Runs `$body` with `$width` as a constant if it is a common one, so that copies are inlined.
macro_rules! with_width {
    ($width:ident => $body:expr) => {
        $crate::column::with_width!($width => $body; 1, 2, 4, 8, 12, 16)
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
    #[inline]
    fn start(self, row: usize) -> usize {
        self.offset + row * self.stride
    }

    #[inline]
    fn prefetch(self, bytes: &[u8], row: usize, width: usize) {
        let (cell, width) = (bytes.as_ptr().wrapping_add(self.start(row)), width.min(BYTES_AHEAD));
        (0..width).step_by(LINE).for_each(|offset| prefetch(cell.wrapping_add(offset)));
        if !self.stride.is_power_of_two() {
            prefetch(cell.wrapping_add(width.saturating_sub(1)));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub spec: &'a Spec,
    pub len: usize,
    pub layout: Layout,
    pub bytes: &'a [u8],
    pub spill: &'a Spill,
}

impl<'a> Column<'a> {
    pub fn string(&self, row: usize) -> Str<'a> {
        self.spill.string(&self.bytes[self.layout.start(row)..])
    }

    /// The strings of the key or value in `row`.
    pub fn parts(&self, row: usize) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        unframe(self.string(row).bytes(), self.spec.count())
    }

    /// Packs the `parts` of `len` keys or values. Only a mapped file can have spoiled their text.
    pub fn pack<'p, I>(&self, len: usize, parts: impl Fn() -> I) -> Result<PackedStrings>
    where
        I: Iterator<Item = &'p [u8]>,
    {
        let packed = PackedStrings::collect(len.saturating_mul(self.spec.count()), parts)?;
        if self.spec.dtype() == DType::Text && !packed.is_surely_text() {
            bail!(DataLoss, "The table file is damaged: its text is not valid UTF-8");
        }
        Ok(packed)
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

    /// The keys or values in `len` rows, which `row_at` numbers.
    pub fn take(
        &self,
        len: usize,
        row_at: impl Fn(usize) -> usize + Sync,
    ) -> Result<OwnedElements> {
        if self.spec.dtype().is_string() {
            let parts = || (0..len).flat_map(|index| self.parts(row_at(index)));
            return self.pack(len, parts).map(OwnedElements::Strings);
        }
        let width = self.layout.width;
        let mut taken = Buffer::zeroed(len.saturating_mul(width))?;
        let tasks = threads::tasks(len, &mut taken, width);
        threads::for_each(tasks, |(span, out)| self.copy(span.map(&row_at), out));
        Ok(OwnedElements::Numbers(taken))
    }

    /// Copies the cells of `rows` into `out`. For a row that does not exist it copies from
    /// `defaults`, whose cells lie `default_stride` apart.
    #[inline]
    pub fn gather(&self, rows: &[Row], defaults: &[u8], default_stride: usize, out: &mut [u8]) {
        let width = self.layout.width;
        // A cell beside its key came into the cache with it. One apart must be fetched.
        match self.layout.offset {
            0 => {
                with_width!(width => self.gather_as::<true>(width, rows, defaults, default_stride, out))
            }
            _ => {
                with_width!(width => self.gather_as::<false>(width, rows, defaults, default_stride, out))
            }
        }
    }

    #[inline(always)]
    fn gather_as<const FETCH: bool>(
        self,
        width: usize,
        rows: &[Row],
        defaults: &[u8],
        default_stride: usize,
        out: &mut [u8],
    ) {
        let len = self.len as Row;
        if len > 0 {
            // A miss copies the first row for now, so that this loop need not branch.
            let or_first = |row: Row| select_unpredictable(row < len, row, 0) as usize;
            let fetch = |&row: &Row| self.layout.prefetch(self.bytes, or_first(row), width);
            if FETCH {
                rows.iter().take(ROWS_AHEAD).for_each(fetch);
            }
            for (index, (&row, out)) in
                rows.iter().zip(out.chunks_exact_mut(width.max(1))).enumerate()
            {
                if FETCH {
                    rows.get(index + ROWS_AHEAD).map(fetch);
                }
                let start = self.layout.start(or_first(row));
                out.copy_from_slice(&self.bytes[start..start + width]);
            }
        }
        positions_where(rows, |row| row >= len).for_each(|index| {
            out[index * width..][..width]
                .copy_from_slice(&defaults[index * default_stride..][..width]);
        });
    }
}

/// The writable cells of some consecutive rows.
pub struct ColumnMut<'a> {
    pub rows: Range<usize>,
    pub layout: Layout,
    /// Begins with the first of `rows`.
    pub bytes: &'a mut [u8],
}

impl ColumnMut<'_> {
    #[inline]
    pub fn cell(&mut self, row: usize) -> &mut [u8] {
        &mut self.bytes[self.layout.start(row - self.rows.start)..][..self.layout.width]
    }

    /// Every cell in turn. They must not be of zero width.
    pub fn cells(&mut self) -> impl ExactSizeIterator<Item = &mut [u8]> {
        let Layout { offset, stride, width } = self.layout;
        self.bytes.chunks_exact_mut(stride).map(move |row| &mut row[offset..][..width])
    }

    /// `rows` in parts of `step` rows, for threads to write at once.
    fn split(
        &mut self,
        rows: Range<usize>,
        step: usize,
    ) -> impl ExactSizeIterator<Item = ColumnMut<'_>> {
        let layout = self.layout;
        let mut rest = &mut self.bytes[(rows.start - self.rows.start) * layout.stride..];
        threads::spans(rows, step).map(move |rows| {
            let bytes = threads::split_off(&mut rest, rows.len() * layout.stride);
            ColumnMut { rows, layout, bytes }
        })
    }

    /// Fills the cells of `rows` from `source`, whose cells lie `source_stride` apart.
    pub fn fill(&mut self, rows: Range<usize>, source: &[u8], source_stride: usize) {
        let (first, width) = (rows.start, self.layout.width);
        threads::for_each(
            self.split(rows.clone(), threads::task_len(rows.len(), width)),
            |mut part| {
                with_width!(width => {
                    for row in part.rows.clone() {
                        let value = &source[(row - first) * source_stride..][..width];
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
        let threads = threads::scanners(rows.len(), self.layout.width);
        let step = self.rows.len().div_ceil(threads).max(1);
        threads::for_each(self.split(self.rows.clone(), step), |mut part| {
            part.update_own(rows, &update)
        });
    }

    fn update_own(&mut self, rows: &[Row], update: impl Fn(&mut [u8], usize)) {
        let (start, len) = (self.rows.start as Row, self.rows.len() as Row);
        let mut own = ArrayVec::<(usize, usize), CHUNK>::new();
        for (first, chunk) in (0..).step_by(CHUNK).zip(rows.chunks(CHUNK)) {
            positions_where(chunk, |row| row.wrapping_sub(start) < len).for_each(|index| {
                self.layout.prefetch(
                    self.bytes,
                    (chunk[index] - start) as usize,
                    self.layout.width,
                );
                own.push((chunk[index] as usize, first + index));
            });
            own.iter().for_each(|&(row, position)| update(self.cell(row), position));
            own.clear();
        }
    }
}
