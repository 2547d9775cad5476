//! Looking up vectors, and pooling them. It changes nothing.

use std::ops::Range;

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Result, Spec, cut, threads};

use super::floats::{Float, add_scaled, floats, prefetch};
use super::{Bags, Settings, initial};
use crate::store::Column;
use crate::{Keys, Row};

/// The vectors that are fetched ahead of the one in hand.
const VECTORS_AHEAD: usize = 24;

/// What a key without a row reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Unseen {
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
    /// One for each of the keys, which have these `rows`, or for each of the `bags`.
    pub fn read(self, keys: Keys, rows: &[Row], bags: Option<&Bags>) -> Result<Buffer<f32>> {
        let (vector, count) = (self.first.spec(), bags.map_or(keys.len, Bags::count));
        let dim = vector.count();
        let mut out = Buffer::zeroed(count.saturating_mul(dim))?;
        let reader = Reader { vectors: self, keys, rows };

        let keys_in_a_task = threads::task_len(keys.len, vector.width());
        let step = count.div_ceil(keys.len.div_ceil(keys_in_a_task).max(1)).max(1);
        threads::for_each(cut::parts(count, step, &mut out, dim), |(span, out)| {
            vectorized(
                #[inline(always)]
                || match bags {
                    Some(bags) => reader.pool(bags, span, out.chunks_exact_mut(dim)),
                    None => reader.copy(span, out.chunks_exact_mut(dim)),
                },
            );
        });
        Ok(out)
    }
}

struct Reader<'a> {
    vectors: Vectors<'a>,
    keys: Keys<'a>,
    rows: &'a [Row],
}

impl Reader<'_> {
    #[inline(always)]
    fn copy<'o>(&self, positions: Range<usize>, outs: impl Iterator<Item = &'o mut [f32]>) {
        for (position, out) in positions.zip(outs) {
            if let Some(vector) = self.fetch(position) {
                out.iter_mut().zip(vector).for_each(|(out, number)| *out = number.get());
            } else if let Some(vector) = self.initial(position) {
                out.iter_mut().zip(vector).for_each(|(out, number)| *out = number);
            }
        }
    }

    #[inline(always)]
    fn pool<'o>(&self, bags: &Bags, span: Range<usize>, outs: impl Iterator<Item = &'o mut [f32]>) {
        for (bag, out) in span.zip(outs) {
            for position in bags.positions(bag) {
                if let Some(vector) = self.fetch(position) {
                    add_scaled(
                        out,
                        bags.weight(position),
                        vector.iter().map(|number| number.get()),
                    );
                } else if let Some(vector) = self.initial(position) {
                    add_scaled(out, bags.weight(position), vector);
                }
            }
            let divisor = bags.divisor(bag);
            if divisor != 1.0 {
                out.iter_mut().for_each(|sum| *sum /= divisor);
            }
        }
    }

    /// The vector of the key at `position`, if it has a row. It starts loading a later one.
    #[inline(always)]
    fn fetch(&self, position: usize) -> Option<&[Float]> {
        if let Some(later) = self.stored(position + VECTORS_AHEAD) {
            prefetch(later);
        }
        self.stored(position)
    }

    #[inline(always)]
    fn stored(&self, position: usize) -> Option<&[Float]> {
        let (row, Vectors { first, more, .. }) =
            (*self.rows.get(position)? as usize, &self.vectors);
        let (column, row) = match row.checked_sub(first.row_count()) {
            None => (first, row),
            Some(row) => (more.as_ref().filter(|more| row < more.row_count())?, row),
        };
        Some(floats(column.cell(row)))
    }

    #[inline(always)]
    fn initial(&self, position: usize) -> Option<impl Iterator<Item = f32>> {
        let (settings, spec) = self.vectors.initial.filter(|_| !self.keys.nulls.at(position))?;
        Some(initial::vector(settings, spec, &self.keys, position))
    }
}
