//! Reading the vectors of many features into the columns of one matrix.

use std::ops::Range;

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Out, Result, cut, lines, prefetch_l2, threads};

use super::Bags;
use super::floats::{padded, with_dim};
use super::pooling::{VECTORS_AHEAD, VectorSource, pool_each};
use super::precision::Element;
use crate::Row;

/// The features take turns on about this many bytes of the matrix, which so stay in the cache.
const BLOCK_BYTES: usize = 128 << 10;

/// The vectors of one feature: one for each of its keys, which have these `rows`, or for each bag.
pub struct FeatureVectors<'a, S> {
    pub source: S,
    pub rows: &'a [Row],
    pub bags: Option<&'a Bags<'a>>,
    /// Its columns of the matrix.
    pub columns: Range<usize>,
}

/// Fills `out`, a matrix with `width` floats in a row. Each feature has a vector for each row.
///
/// Threads divide the rows of the matrix, so that no two write to one cache line.
pub fn read_matrix<E: Element>(
    features: &[FeatureVectors<impl VectorSource<E>>],
    width: usize,
    out: &mut [impl Out<u8>],
) -> Result<()> {
    let row_bytes = width * size_of::<f32>();
    let (len, keys) = (out.len() / row_bytes, features.iter().map(|own| own.rows.len()).sum());
    let widest = features.iter().map(|own| own.columns.len()).max().unwrap_or(1);
    let task_count = usize::div_ceil(keys, threads::task_len(keys, widest * size_of::<f32>()));
    let tasks = cut::parts(len, len.div_ceil(task_count.max(1)).max(1), out, row_bytes);
    let block_len = (BLOCK_BYTES / row_bytes).max(2 * VECTORS_AHEAD);
    let mut sums = Buffer::zeroed(tasks.len() * padded(widest))?;
    threads::for_each(tasks.zip(sums.chunks_exact_mut(padded(widest))), |((span, out), sum)| {
        for (block, out) in cut::spans(span, block_len).zip(out.chunks_mut(block_len * row_bytes)) {
            for feature in features {
                let dim = feature.columns.len();
                vectorized(
                    #[inline(always)]
                    || with_dim!(dim => feature.read::<E>(block.clone(), &mut sum[..dim], row_bytes, out)),
                );
            }
        }
    });
    Ok(())
}

impl<S> FeatureVectors<'_, S> {
    /// Writes its columns of `out`, which is the rows `block` of the matrix. `sum` is a scratch vector.
    #[inline(always)]
    fn read<E: Element>(
        &self,
        block: Range<usize>,
        sum: &mut [f32],
        row_bytes: usize,
        out: &mut [impl Out<u8>],
    ) where
        S: VectorSource<E>,
    {
        let (Self { source, rows, .. }, len) = (self, E::row_len(sum.len()));
        let (start, bytes) = (self.columns.start * size_of::<f32>(), size_of_val(sum));
        if let Some(bags) = self.bags {
            let outs = out.chunks_exact_mut(row_bytes).map(|row| &mut row[start..][..bytes]);
            return pool_each(source, rows, bags, sum, block.zip(outs));
        }
        let block_bytes = out.len();
        for position in block.clone() {
            if let Some(&later) = rows.get(position + 2 * VECTORS_AHEAD)
                && let Some(vector) = source.stored(later)
            {
                E::prefetch(&vector[..len]);
            }
            let out = &mut out[(position - block.start) * row_bytes + start..][..bytes];
            // The CPU does not foresee these stores, so fetch the same place in the next block.
            lines(out.as_ptr().wrapping_add(block_bytes), bytes).for_each(prefetch_l2);
            if let Some(vector) = source.stored(rows[position]) {
                E::write(&vector[..len], out);
                continue;
            }
            match source.initial(position) {
                Some(vector) => vector.write(sum.iter_mut(), |sum, number| *sum = number),
                None => sum.fill(0.0),
            }
            Out::set_all(out, bytemuck::cast_slice(sum));
        }
    }
}
