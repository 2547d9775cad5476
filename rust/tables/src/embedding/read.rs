//! Looking up the vectors of a table. It changes nothing.

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Out, Result, Spec, cut, threads};

use super::floats::{Float, floats, prefetch};
use super::pooling::{VectorSource, pool};
use super::{Bags, InitialVector, Settings};
use crate::batch::compress::positions_where;
use crate::store::Column;
use crate::{CHUNK, Keys, Row};

/// What a key without a row reads.
#[derive(Clone, Copy, PartialEq)]
pub enum OnMissing {
    Zeros,
    InitialVector,
}

/// Where the vectors of a lookup come from.
pub struct Vectors<'a> {
    pub keys: Keys<'a>,
    pub first: Column<'a>,
    /// Rows that are numbered after those of the first column.
    pub second: Option<Column<'a>>,
    /// The settings and the key's spec, if a key without a row is to read its initial vector.
    pub initial: Option<(&'a Settings, &'a Spec)>,
}

impl Vectors<'_> {
    /// Fills `out` with a vector per key, given the keys' `rows`, or with a pooled vector per bag.
    pub fn read(&self, rows: &[Row], bags: Option<&Bags>, out: &mut [impl Out<u8>]) -> Result<()> {
        let (dim, width) = (self.first.spec.count(), self.first.spec.width());
        let Some(bags) = bags else {
            threads::for_each(threads::tasks(rows.len(), out, width), |(span, out)| {
                for (chunk, out) in cut::spans(span, CHUNK).zip(out.chunks_mut(CHUNK * width)) {
                    self.copy_first(&rows[chunk.clone()], out);
                    self.copy_rest(chunk.start, &rows[chunk], out);
                }
            });
            return Ok(());
        };
        pool(self, rows, bags, dim, out)
    }

    /// Copies the vectors of those `rows` that are in the first column.
    pub fn copy_first(&self, rows: &[Row], out: &mut [impl Out<u8>]) {
        self.first.gather(rows, self.keys.len, out, |_, _| ());
    }

    /// Writes the vectors of the other `rows`, which are those of the keys from `start` on.
    pub fn copy_rest(&self, start: usize, rows: &[Row], out: &mut [impl Out<u8>]) {
        let width = self.first.spec.width();
        let rest = || positions_where(rows, |row| row >= self.first.row_count as Row);
        rest().filter_map(|at| self.stored(rows[at])).for_each(prefetch);
        for at in rest() {
            let out = &mut out[at * width..][..width];
            if let Some(vector) = self.stored(rows[at]) {
                Out::set_all(out, bytemuck::cast_slice(vector));
            } else if let Some(vector) = self.initial(start + at) {
                let outs = out.as_chunks_mut::<{ size_of::<f32>() }>().0.iter_mut();
                vectorized(
                    #[inline(always)]
                    || vector.write(outs, |out, number| Out::set_all(out, &number.to_le_bytes())),
                );
            } else {
                out.iter_mut().for_each(|byte| byte.set(0));
            }
        }
    }

    /// The bytes of `row`, if it is in either column.
    #[inline(always)]
    pub(super) fn cell(&self, row: Row) -> Option<&[u8]> {
        let (column, row) = match (row as usize).checked_sub(self.first.row_count) {
            None => (&self.first, row as usize),
            Some(row) => (self.second.as_ref().filter(|second| row < second.row_count)?, row),
        };
        Some(column.cell(row))
    }
}

impl VectorSource for Vectors<'_> {
    #[inline(always)]
    fn stored(&self, row: Row) -> Option<&[Float]> {
        Some(floats(self.cell(row)?))
    }

    #[inline(always)]
    fn initial(&self, position: usize) -> Option<InitialVector> {
        let (settings, spec) = self.initial.filter(|_| !self.keys.nulls.at(position))?;
        Some(InitialVector::of(settings, spec, &self.keys, position))
    }
}
