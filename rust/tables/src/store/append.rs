//! Appending keys on several threads, each of which writes its own rows.

use ndtable_tensors::memory::HUGE_PAGE;
use ndtable_tensors::{Buffer, Result, cut, threads};

use super::{NewRows, RowStore, Spill, StringCell};
use crate::Row;
use crate::schema::ColumnId;

/// The room that some new keys need.
pub struct NewKeys {
    pub count: usize,
    /// The bytes of the long strings among them, and a bound on the longest.
    pub spilled_bytes: usize,
    pub longest: usize,
}

/// Consecutive new rows, whose keys are written in order.
pub struct KeyWriter<'a> {
    next_row: Row,
    rows: &'a mut [u8],
    stride: usize,
    spill: &'a mut [u8],
    spill_start: usize,
}

impl KeyWriter<'_> {
    /// Gives the next row the key in `cell`, whose bytes are in `spill` if it is a long string.
    #[inline(always)]
    pub fn push(&mut self, cell: &[u8], spill: &Spill) -> Row {
        let own = &mut cut::front(&mut self.rows, self.stride)[..cell.len()];
        if cell.len() == StringCell::WIDTH
            && !spill.is_empty()
            && StringCell::read(cell).is_spilled()
        {
            let string = spill.string(cell);
            StringCell::new(string, self.spill_start).write(own);
            cut::front(&mut self.spill, string.len()).copy_from_slice(string.bytes());
            self.spill_start += string.len();
        } else {
            own.copy_from_slice(cell);
        }
        self.next_row += 1;
        self.next_row - 1
    }
}

impl RowStore {
    /// Has the system clear the pages of the room for keys, on all threads. Threads that append
    /// would otherwise wait for one page after another.
    pub fn prefault_keys(&mut self) {
        let len = self.keyed.len();
        let spare = &mut self.keyed.with_spare()[len..];
        threads::for_each(
            spare.chunks_mut(threads::task_len(spare.len(), 1).max(HUGE_PAGE)),
            |part| {
                part.iter_mut().step_by(HUGE_PAGE / 2).for_each(|byte| *byte = 0);
            },
        );
    }

    /// Drops some rising `rows` of those just appended, and closes the gaps. They must have no long
    /// strings.
    pub fn remove_appended(&mut self, rows: impl Iterator<Item = usize>, new: &mut NewRows) {
        let (stride, mut rows, mut dropped) = (self.stride, rows.peekable(), 0);
        while let Some(row) = rows.next() {
            let end = rows.peek().copied().unwrap_or(self.row_count);
            self.keyed.copy_within((row + 1) * stride..end * stride, (row - dropped) * stride);
            dropped += 1;
        }
        (self.row_count, self.len) = (self.row_count - dropped, self.len - dropped);
        self.keyed.truncate(self.row_count * stride);
        new.appended.end = self.row_count;
    }

    /// Appends rows for each of the `parts`. The caller must write every key, and there must be no
    /// holes.
    #[inline(never)]
    pub fn append_keys(
        &mut self,
        parts: &[NewKeys],
        new: &mut NewRows,
    ) -> Result<Vec<KeyWriter<'_>>> {
        let (stride, count) = (self.stride, parts.iter().map(|part| part.count).sum::<usize>());
        let bytes = parts.iter().map(|part| part.spilled_bytes).sum();
        let longest = parts.iter().map(|part| part.longest).max().unwrap_or(0);
        let spill = &mut self.columns[ColumnId::KEY.position()].spill;
        let (mut next_row, mut spill_start) = (self.row_count, spill.byte_len());
        reserve_in_steps(&mut self.keyed, count * stride)?;
        let mut spill = spill.grow(bytes, longest)?;
        let mut rows = self.keyed.grow(count * stride).expect("it was reserved");
        (self.row_count, self.len) = (self.row_count + count, self.len + count);
        new.appended.end = self.row_count;
        let writers = parts.iter().map(|part| {
            let rows = cut::front(&mut rows, part.count * stride);
            let spill = cut::front(&mut spill, part.spilled_bytes);
            let writer = KeyWriter { next_row: next_row as Row, rows, stride, spill, spill_start };
            (next_row, spill_start) = (next_row + part.count, spill_start + part.spilled_bytes);
            writer
        });
        Ok(writers.collect())
    }
}

/// Makes room for `extra` more bytes by the steps that adding them one by one would take. So memory
/// does not depend on how many keys are appended at once, and so on the number of threads.
#[inline]
pub(super) fn reserve_in_steps(bytes: &mut Buffer<u8>, extra: usize) -> Result<()> {
    while bytes.capacity() - bytes.len() < extra {
        bytes.reserve(bytes.capacity() - bytes.len() + 1)?;
    }
    Ok(())
}
