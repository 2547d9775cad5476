//! Appending keys in a tight loop, which neither allocates nor branches on whether a key is new.

use super::{NewRows, RowStore};
use crate::Row;

/// The keys of all rows, and the room after them. Unlike a store, it fits in registers.
pub struct Tail<'a> {
    room: &'a mut [u8],
    stride: usize,
    len: usize,
}

impl Tail<'_> {
    /// Puts `cell` in the next row, if there is room, before anyone knows whether its key is new.
    /// Then the store has its address early, and the loads of later keys need not wait for it.
    #[inline(always)]
    pub fn propose(&mut self, cell: &[u8]) -> Option<Row> {
        let next = self.room.get_mut(self.len * self.stride..(self.len + 1) * self.stride)?;
        next[..cell.len()].copy_from_slice(cell);
        Some(self.len as Row)
    }

    /// Whether `cell` lies in `row`. If that `is_proposed`, the row stays.
    #[inline(always)]
    pub fn confirm(&mut self, cell: &[u8], row: Row, is_proposed: bool) -> bool {
        self.len += usize::from(is_proposed);
        self.room[row as usize * self.stride..][..cell.len()] == *cell
    }
}

impl RowStore {
    /// Lets `append` put keys after the last row, in memory that is already there and up to `most`
    /// rows in all. There must be no holes.
    #[inline(always)]
    pub fn append_in_place<R>(
        &mut self,
        most: usize,
        new: &mut NewRows,
        append: impl FnOnce(&mut Tail) -> R,
    ) -> R {
        let (stride, len) = (self.stride, self.row_count);
        let bytes = self.keyed.with_spare();
        let end = bytes.len().min(most.saturating_mul(stride));
        let mut tail = Tail { room: &mut bytes[..end], stride, len };
        let result = append(&mut tail);
        if let Some(proposed) = tail.room.get_mut(tail.len * stride..(tail.len + 1) * stride) {
            proposed.fill(0);
        }
        let added = tail.len - len;
        self.keyed.grow(added * stride).expect("the memory is there");
        (self.row_count, self.len, new.appended.end) = (len + added, len + added, len + added);
        result
    }
}
