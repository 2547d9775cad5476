//! Grouping a batch by key and summing its gradients, for callers that update later.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ndtable_tensors::{Buffer, DType, Out, OwnedItems, Result, Spec, cut};

use super::Bags;
use super::finite::magnitude;
use super::floats::prefetch;
use super::gradients::{GradientSink, GradientTerms};
use crate::batch::compress::positions_where;
use crate::engine::{Engine, check_entries};
use crate::schema::{ColumnId, Schema};
use crate::{Keys, MISSING, Row};

/// Maps each distinct key of a lookup to the outputs that it contributed to. It borrows nothing and
/// holds no row number, so the table may change meanwhile.
pub struct Grouping {
    terms: GradientTerms,
    key_count: usize,
}

impl Grouping {
    /// The grouping of keys that have these `rows` in `engine`, and the distinct keys.
    ///
    /// Those come in the order of their rows, in which an update of them will be fastest.
    pub(crate) fn new(
        engine: &Engine,
        keys: Keys,
        rows: &[Row],
        bags: Option<&Bags>,
    ) -> Result<(Self, OwnedItems)> {
        let (store, mut rows) = (engine.store(), Buffer::copy_of(rows)?);
        keys.check_storable(&store.schema()[ColumnId::KEY])?;
        let missing = MissingKeys::among(store.schema().key(), &keys, &rows)?;
        check_entries(store.len() + missing.keys.len)?;
        missing.assign(&mut rows, |index| (store.len() + index) as Row);
        let mut terms = GradientTerms::new(&rows, bags)?;
        let rows = terms.rows()?;
        terms.renumber();

        let known = &rows[..rows.len() - missing.keys.len];
        let mut distinct = store.column(ColumnId::KEY).take_scattered(known)?;
        distinct.elements.append(missing.keys.elements.view())?;
        distinct.len = rows.len();
        Ok((Self { terms, key_count: distinct.len }, distinct))
    }

    /// The grouping of keys given as indices, `inverse`, into `key_count` distinct keys.
    pub(crate) fn of_inverse(
        inverse: &[Row],
        key_count: usize,
        bags: Option<&Bags>,
    ) -> Result<Self> {
        Ok(Self { terms: GradientTerms::new(inverse, bags)?, key_count })
    }

    pub fn key_count(&self) -> usize {
        self.key_count
    }

    /// The number of keys in the lookup that are not null.
    pub fn term_count(&self) -> usize {
        self.terms.count()
    }

    /// Fills `out` with the gradient of each distinct key, given that of the lookup's result. Returns
    /// their [`magnitude`], which costs little while they are in the cache.
    pub fn sum(&self, gradients: &[u8], dim: usize, out: &mut [impl Out<u8>]) -> Result<f32> {
        let largest = AtomicU32::new(0);
        let sums = Sums { out, width: dim * size_of::<f32>(), largest: &largest };
        self.terms.summation(dim)?.run(gradients, sums);
        Ok(f32::from_bits(largest.into_inner()))
    }
}

/// The summed gradient of each row that has `terms`, in row order.
pub(crate) fn sums_by_row(
    mut terms: GradientTerms,
    row_count: usize,
    gradients: &[u8],
    dim: usize,
) -> Result<Buffer<f32>> {
    let mut sums = Buffer::scratch(row_count.saturating_mul(dim))?;
    terms.renumber();
    let out: &mut [u8] = bytemuck::cast_slice_mut(&mut sums);
    Grouping { terms, key_count: row_count }.sum(gradients, dim, out).map(|_| sums)
}

struct Sums<'a, O> {
    out: &'a mut [O],
    width: usize,
    largest: &'a AtomicU32,
}

impl<O: Out<u8>> GradientSink for Sums<'_, O> {
    fn split_front(&mut self, count: usize) -> Self {
        Self { out: cut::front(&mut self.out, count * self.width), ..*self }
    }

    #[inline(always)]
    fn prefetch(&self, row: usize) {
        prefetch(&self.out[row * self.width..][..self.width]);
    }

    #[inline(always)]
    fn accept(&mut self, row: usize, sum: &[f32]) {
        let bits = magnitude(bytemuck::cast_slice(sum)).to_bits();
        if bits > self.largest.load(Relaxed) {
            self.largest.fetch_max(bits, Relaxed);
        }
        let sum = bytemuck::cast_slice(sum);
        Out::set_all(&mut self.out[row * self.width..][..sum.len()], sum);
    }
}

/// The keys of a batch that have no row, and are not null.
pub struct MissingKeys {
    /// Each once, in order of first appearance.
    pub keys: OwnedItems,
    positions: Buffer<usize>,
    /// For each position, the index of its key in `keys`.
    inverse: Buffer<Row>,
}

impl MissingKeys {
    pub fn among(spec: &Spec, keys: &Keys, rows: &[Row]) -> Result<Self> {
        let missing = positions_where(rows, |row| row == MISSING);
        let positions = Buffer::collect(missing.filter(|&position| !keys.nulls.at(position)))?;
        let taken = keys.take(spec, &positions)?;
        let (keys, inverse) = match positions.len() {
            0 => (taken, Buffer::default()),
            _ => distinct(spec, Keys::plain(taken.view()))?,
        };
        Ok(Self { keys, positions, inverse })
    }

    /// Sets the row at each of their positions to `row_of` the key's index.
    pub fn assign(&self, rows: &mut [Row], row_of: impl Fn(usize) -> Row) {
        for (&position, &index) in self.positions.iter().zip(self.inverse.iter()) {
            rows[position] = row_of(index as usize);
        }
    }
}

/// The distinct `keys` in order of first appearance, and the index of each key among them.
pub fn distinct(spec: &Spec, keys: Keys) -> Result<(OwnedItems, Buffer<Row>)> {
    // As bytes, since text that is not UTF-8 is for the table to refuse.
    let dtype = if spec.dtype().is_string() { DType::Bytes } else { spec.dtype() };
    let mut seen = Engine::new(Schema::index(Spec::new(dtype, spec.shape().to_vec())?)?.into());
    let inverse = seen.write(keys, &[])?.rows;
    Ok((seen.store().column(ColumnId::KEY).take(seen.store().len(), |row| row)?, inverse))
}
