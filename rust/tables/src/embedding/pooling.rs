//! Pooling the vectors of each bag into one.

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Out, Result, cut, threads};

use super::floats::{Float, padded, with_dim};
use super::precision::Element;
use super::{Bags, InitialVector};
use crate::Row;

/// The prefetch distance, in vectors.
pub(super) const VECTORS_AHEAD: usize = 12;

/// The vectors of a batch of keys. A key that has none adds nothing to its bag.
pub trait VectorSource<E = Float>: Sync {
    fn stored(&self, row: Row) -> Option<&[E]>;

    /// The initial vector of the key at `position`, which has no stored one.
    fn initial(&self, _position: usize) -> Option<InitialVector> {
        None
    }
}

/// Fills `out` with `dim` floats for each of the `bags`, whose keys have these `rows`.
pub fn pool(
    source: &impl VectorSource,
    rows: &[Row],
    bags: &Bags,
    dim: usize,
    out: &mut [impl Out<u8>],
) -> Result<()> {
    let width = dim * size_of::<f32>();
    let task_count = rows.len().div_ceil(threads::task_len(rows.len(), width)).max(1);
    let tasks = cut::parts(bags.count(), bags.count().div_ceil(task_count).max(1), out, width);
    // The output is write-only, so each task sums in a scratch buffer.
    let mut sums = Buffer::zeroed(tasks.len() * padded(dim))?;
    threads::for_each(tasks.zip(sums.chunks_exact_mut(padded(dim))), |((span, out), sum)| {
        let outs = span.zip(out.chunks_exact_mut(width));
        vectorized(
            #[inline(always)]
            || with_dim!(dim => pool_each(source, rows, bags, &mut sum[..dim], outs)),
        );
    });
    Ok(())
}

/// Writes each bag of `outs`, which follow each other.
#[inline(always)]
pub(super) fn pool_each<'o, E: Element, O: Out<u8> + 'o>(
    source: &impl VectorSource<E>,
    rows: &[Row],
    bags: &Bags,
    sum: &mut [f32],
    outs: impl Iterator<Item = (usize, &'o mut [O])>,
) {
    let (len, mut fetched) = (E::row_len(sum.len()), 0);
    let stored = |row: Row| source.stored(row).map(|vector| &vector[..len]);
    for (bag, out) in outs {
        sum.fill(0.0);
        for position in bags.positions(bag) {
            let ahead = (position + E::ROWS_AHEAD).min(rows.len());
            let later = &rows[fetched.max(position)..ahead];
            for &row in later {
                stored(row).map(E::prefetch);
            }
            fetched = ahead;

            let weight = bags.weight(position);
            if let Some(vector) = stored(rows[position]) {
                E::add(vector, weight, sum);
            } else if let Some(vector) = source.initial(position) {
                vector.write(sum.iter_mut(), |sum, number| *sum += weight * number);
            }
        }
        let divisor = bags.divisor(bag);
        if divisor != 1.0 {
            sum.iter_mut().for_each(|sum| *sum /= divisor);
        }
        Out::set_all(out, bytemuck::cast_slice(sum));
    }
}
