//! The first half of an update, which needs no table: the distinct keys, and their gradients.

use ndtable_tensors::{Buffer, DType, Out, OwnedItems, Result, Spec, cut};

use super::Bags;
use super::terms::{Sink, Terms};
use crate::engine::Engine;
use crate::schema::{ColumnId, Schema};
use crate::{Keys, Row};

/// Which of a lookup's results each distinct key went into. It borrows nothing from the lookup.
pub struct Grouping {
    terms: Terms,
    key_count: usize,
}

impl Grouping {
    /// The grouping of a lookup in a table of `schema`, and its distinct keys.
    pub fn new(schema: &Schema, keys: Keys, bags: Option<&Bags>) -> Result<(Self, OwnedItems)> {
        keys.check_storable(&schema[ColumnId::KEY])?;
        let (distinct, ranks) = distinct(schema.key(), keys)?;
        Ok((Self { terms: Terms::new(&keys, &ranks, bags)?, key_count: distinct.len }, distinct))
    }

    pub fn key_count(&self) -> usize {
        self.key_count
    }

    /// The keys of the lookup that are not null.
    pub fn term_count(&self) -> usize {
        self.terms.count()
    }

    /// Fills `out` with the gradient of each distinct key, given that of the lookup's result.
    pub fn sum(&self, given: &[u8], dim: usize, out: &mut [impl Out<u8>]) -> Result<()> {
        let sums = Sums { out, width: dim * size_of::<f32>() };
        self.terms.summation(dim).map(|summation| summation.run(given, sums))
    }
}

struct Sums<'a, O> {
    out: &'a mut [O],
    width: usize,
}

impl<O: Out<u8>> Sink for Sums<'_, O> {
    fn front(&mut self, count: usize) -> Self {
        Self { out: cut::front(&mut self.out, count * self.width), ..*self }
    }

    #[inline(always)]
    fn take(&mut self, row: usize, sum: &[f32]) {
        Out::set_all(&mut self.out[row * self.width..][..self.width], bytemuck::cast_slice(sum));
    }
}

/// Each of `keys` once, in order of first appearance, and the rank among those of every key.
pub fn distinct(spec: &Spec, keys: Keys) -> Result<(OwnedItems, Buffer<Row>)> {
    // As bytes, since text that is not UTF-8 is for the table to refuse.
    let dtype = if spec.dtype().is_string() { DType::Bytes } else { spec.dtype() };
    let mut seen = Engine::new(Schema::index(Spec::new(dtype, spec.shape().to_vec())?)?.into());
    let ranks = seen.write(keys, &[])?.into_rows();
    Ok((seen.store().column(ColumnId::KEY).take(seen.store().len(), |row| row)?, ranks))
}
