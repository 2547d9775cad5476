//! Adding a large batch of integers to a small table, as in counting.
//!
//! Their order does not change the sum, so threads can divide the batch, not the table.

use bytemuck::{bytes_of, pod_read_unaligned};
use ndtable_tensors::{Buffer, LINE, Thresholds, cut, threads};

use super::arithmetic::Number;
use crate::store::ColumnMut;
use crate::{Operand, Row};

/// The keys that pay for clearing one subtotal and adding it to its row.
const KEYS_FOR_A_SUBTOTAL: usize = 8;

/// For each part of a batch, the sum that it brings to each row.
pub(super) struct Subtotals<T: Number> {
    sums: Buffer<T>,
    /// The sums of one part, in whole cache lines so that no two threads share one.
    part_len: usize,
}

impl<T: Number> Subtotals<T> {
    /// Sums `values` by their `rows`, unless that would not pay or there is no memory for it.
    pub fn of(rows: &[Row], values: Operand, row_count: usize) -> Option<Self> {
        let step = rows.len().div_ceil(threads::scan_threads(rows.len(), size_of::<T>()));
        let part_len = row_count.next_multiple_of(LINE / size_of::<T>());
        let is_cached = part_len * size_of::<T>() <= Thresholds::current().cached_bytes;
        if row_count == 0 || !is_cached || step < row_count * KEYS_FOR_A_SUBTOTAL {
            return None;
        }
        let parts = cut::spans(0..rows.len(), step);
        let mut sums = Buffer::<T>::scratch(parts.len() * part_len).ok()?;
        let bytes = values.elements().numbers();
        threads::for_each(parts.zip(sums.chunks_exact_mut(part_len)), |(span, sums)| {
            sums.fill(T::zeroed());
            let rows = &rows[span.clone()];
            if let Operand::Shared(_) = values {
                add_each(sums, rows, std::iter::repeat_n(pod_read_unaligned(bytes), rows.len()));
            } else {
                let own = bytes[span.start * size_of::<T>()..].chunks_exact(size_of::<T>());
                add_each(sums, rows, own.map(pod_read_unaligned));
            }
        });
        Some(Self { sums, part_len })
    }

    /// `column` must have all the rows of the table.
    pub fn add_to(&self, column: &mut ColumnMut) {
        for sums in self.sums.chunks_exact(self.part_len) {
            for (row, &sum) in sums[..column.row_count()].iter().enumerate() {
                let cell = column.cell(row);
                cell.copy_from_slice(bytes_of(&sum.plus(pod_read_unaligned(cell))));
            }
        }
    }
}

/// `MISSING` lies beyond `sums`, and so adds nothing.
#[inline]
fn add_each<T: Number>(sums: &mut [T], rows: &[Row], values: impl Iterator<Item = T>) {
    for (&row, value) in rows.iter().zip(values) {
        if let Some(sum) = sums.get_mut(row as usize) {
            *sum = sum.plus(value);
        }
    }
}
