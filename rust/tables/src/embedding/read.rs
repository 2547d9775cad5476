//! Looking up the vectors of a table. It changes nothing.

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Out, Result, Spec, cut, threads};

use super::floats::{Float, floats, prefetch};
use super::pooling::{VectorSource, pool};
use super::{Bags, Settings, initial};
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
    pub first: Column<'a>,
    /// Rows that are numbered after those of the first column.
    pub more: Option<Column<'a>>,
    /// The settings and the key's spec, if a key without a row is to read its initial vector.
    pub initial: Option<(&'a Settings, &'a Spec)>,
}

impl Vectors<'_> {
    /// Fills `out` with a vector per key, given their `rows`, or with a pooled vector per bag.
    pub fn read(
        &self,
        keys: Keys,
        rows: &[Row],
        bags: Option<&Bags>,
        out: &mut [impl Out<u8>],
    ) -> Result<()> {
        let (dim, width) = (self.first.spec().count(), self.first.spec().width());
        let Some(bags) = bags else {
            threads::for_each(threads::tasks(keys.len, out, width), |(span, out)| {
                for (chunk, out) in cut::spans(span, CHUNK).zip(out.chunks_mut(CHUNK * width)) {
                    self.copy_first(&rows[chunk.clone()], keys.len, out);
                    self.copy_rest(&keys, chunk.start, &rows[chunk], out);
                }
            });
            return Ok(());
        };
        pool(&VectorsOf(self, keys), rows, bags, dim, out)
    }

    /// Copies the vectors of those `rows`, of a batch of `batch_len`, that are in the first column.
    pub fn copy_first(&self, rows: &[Row], batch_len: usize, out: &mut [impl Out<u8>]) {
        self.first.gather(rows, batch_len, out, |_, _| ());
    }

    /// Writes the vectors of the other `rows`, which are those of the keys from `start` on.
    pub fn copy_rest(&self, keys: &Keys, start: usize, rows: &[Row], out: &mut [impl Out<u8>]) {
        let width = self.first.spec().width();
        let rest = || positions_where(rows, |row| row >= self.first.row_count() as Row);
        rest().filter_map(|at| self.stored(rows[at])).for_each(prefetch);
        for at in rest() {
            let out = &mut out[at * width..][..width];
            if let Some(vector) = self.stored(rows[at]) {
                Out::set_all(out, bytemuck::cast_slice(vector));
            } else if let Some(vector) = self.initial(keys, start + at) {
                let numbers = out.chunks_exact_mut(size_of::<f32>()).zip(vector);
                vectorized(
                    #[inline(always)]
                    || numbers.for_each(|(out, number)| Out::set_all(out, &number.to_le_bytes())),
                );
            } else {
                out.iter_mut().for_each(|byte| byte.set(0));
            }
        }
    }

    #[inline(always)]
    fn stored(&self, row: Row) -> Option<&[Float]> {
        let (column, row) = match (row as usize).checked_sub(self.first.row_count()) {
            None => (&self.first, row as usize),
            Some(row) => (self.more.as_ref().filter(|more| row < more.row_count())?, row),
        };
        Some(floats(column.cell(row)))
    }

    #[inline(always)]
    fn initial(&self, keys: &Keys, position: usize) -> Option<impl Iterator<Item = f32>> {
        let (settings, spec) = self.initial.filter(|_| !keys.nulls.at(position))?;
        Some(initial::vector(settings, spec, keys, position))
    }
}

struct VectorsOf<'a>(&'a Vectors<'a>, Keys<'a>);

impl VectorSource for VectorsOf<'_> {
    #[inline(always)]
    fn stored(&self, row: Row) -> Option<&[Float]> {
        self.0.stored(row)
    }

    #[inline(always)]
    fn initial(&self, position: usize) -> Option<impl Iterator<Item = f32>> {
        self.0.initial(&self.1, position)
    }
}
