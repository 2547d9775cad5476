//! The gradient of a table: some distinct keys, and a sum for each.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ndtable_tensors::{Buffer, OwnedElements, OwnedItems, Result, bail, cut};

use super::finite::{magnitude, magnitude_of_all};
use super::floats::{add_scaled, prefetch};
use super::gradients::{GradientSink, GradientTerms};
use super::grouping::{distinct, distinct_before};
use crate::engine::Zones;
use crate::schema::Schema;
use crate::{Keys, Row};

/// Keys for a table of `schema`, none of which is null or stands twice.
pub struct DistinctKeys {
    pub(crate) schema: Arc<Schema>,
    pub(crate) items: OwnedItems,
    pub(crate) zones: Zones,
    /// The rows that the first keys had when they were looked up. They may have moved since.
    pub(crate) hints: Buffer<Row>,
    /// Where the new keys of each later feature or lookup begin, so that the ranks can put theirs
    /// in the order of one process. Eviction breaks ties by that order.
    pub(crate) starts: Buffer<Row>,
}

impl DistinctKeys {
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn view(&self) -> Keys<'_> {
        Keys { zones: self.zones.flags(), ..Keys::plain(self.items.view()) }
    }
}

pub struct SparseGradient {
    keys: Arc<DistinctKeys>,
    sums: Buffer<f32>,
    /// The [`magnitude`] of the sums.
    max_abs: f32,
}

impl SparseGradient {
    /// With a copy of `sums`, which has a vector for each key.
    pub fn new(keys: Arc<DistinctKeys>, sums: &[u8]) -> Result<Self> {
        let mut copy = Buffer::scratch(keys.items.len.saturating_mul(keys.schema.dim()))?;
        if size_of_val(&copy[..]) != sums.len() {
            bail!(InvalidArgument, "A gradient must have a vector for each of its keys");
        }
        bytemuck::cast_slice_mut(&mut copy).copy_from_slice(sums);
        Ok(Self::measured(keys, copy))
    }

    /// The sums of `terms`, whose rows number the `keys`.
    pub(super) fn of_terms(
        keys: Arc<DistinctKeys>,
        terms: &GradientTerms,
        gradients: &[u8],
    ) -> Result<Self> {
        let (count, dim) = (keys.items.len, keys.schema.dim());
        if terms.is_sorted() {
            let (sums, max_abs) = sums_by_row(terms, count, gradients, dim)?;
            return Ok(Self { keys, sums, max_abs });
        }
        let mut sums = Buffer::zeroed(count * dim)?;
        terms.add_to(gradients, dim, &mut sums);
        Ok(Self::measured(keys, sums))
    }

    pub(crate) fn measured(keys: Arc<DistinctKeys>, sums: Buffer<f32>) -> Self {
        let max_abs = magnitude_of_all(bytemuck::cast_slice(&sums), keys.schema.dim());
        Self { keys, sums, max_abs }
    }

    /// This gradient plus each of `others` in turn. The keys come in order of first appearance.
    pub fn plus(&self, others: &[&Self]) -> Result<Self> {
        let (schema, all) =
            (&self.keys.schema, || [self].into_iter().chain(others.iter().copied()));
        let (key, dim, mut zones) = (schema.key(), schema.dim(), Zones::default());
        let mut keys = OwnedItems { len: 0, elements: OwnedElements::empty(key.dtype())? };
        let mut starts = Buffer::<usize>::default();
        for gradient in all() {
            gradient.check_fits(schema)?;
            starts.push(keys.len)?;
            gradient.keys.starts.iter().try_for_each(|&at| starts.push(keys.len + at as usize))?;
            let own = gradient.keys.view();
            zones.check(key, own.zones).map(|()| zones.note(own.zones))?;
            keys.elements.append(own.elements)?;
            keys.len += own.len;
        }
        let (items, inverse) = distinct(key, Keys::plain(keys.view()))?;
        let mut sums = Buffer::zeroed(items.len.saturating_mul(dim))?;
        let terms = all().flat_map(|gradient| gradient.sums.chunks_exact(dim));
        for (term, &index) in terms.zip(inverse.iter()) {
            add_scaled(&mut sums[index as usize * dim..][..dim], 1.0, bytemuck::cast_slice(term));
        }
        let starts = distinct_before(&inverse, starts[1..].iter().copied())?;
        let keys =
            DistinctKeys { schema: schema.clone(), items, zones, hints: Buffer::default(), starts };
        Ok(Self::measured(Arc::new(keys), sums))
    }

    pub fn keys(&self) -> &Arc<DistinctKeys> {
        &self.keys
    }

    pub fn sums(&self) -> &[f32] {
        &self.sums
    }

    pub fn max_abs(&self) -> f32 {
        self.max_abs
    }

    pub(crate) fn check_fits(&self, table: &Schema) -> Result<()> {
        let own = &self.keys.schema;
        if (own.key(), own.dim()) != (table.key(), table.dim()) {
            bail!(FailedPrecondition, "The gradient is of a table of other keys or vectors");
        }
        Ok(())
    }
}

/// The sums of sorted `terms` whose rows are all those below `row_count`, and their [`magnitude`],
/// which costs little while they are in the cache.
pub(crate) fn sums_by_row(
    terms: &GradientTerms,
    row_count: usize,
    gradients: &[u8],
    dim: usize,
) -> Result<(Buffer<f32>, f32)> {
    let (mut sums, largest) = (Buffer::scratch(row_count.saturating_mul(dim))?, AtomicU32::new(0));
    terms.summation(dim)?.run(terms, gradients, Sums { out: &mut sums, dim, largest: &largest });
    Ok((sums, f32::from_bits(largest.into_inner())))
}

struct Sums<'a> {
    out: &'a mut [f32],
    dim: usize,
    largest: &'a AtomicU32,
}

impl GradientSink for Sums<'_> {
    fn split_front(&mut self, count: usize) -> Self {
        Self { out: cut::front(&mut self.out, count * self.dim), ..*self }
    }

    #[inline(always)]
    fn prefetch(&self, row: usize) {
        prefetch(&self.out[row * self.dim..][..self.dim]);
    }

    #[inline(always)]
    fn accept(&mut self, row: usize, sum: &[f32]) {
        let bits = magnitude(bytemuck::cast_slice(sum)).to_bits();
        if bits > self.largest.load(Relaxed) {
            self.largest.fetch_max(bits, Relaxed);
        }
        self.out[row * self.dim..][..sum.len()].copy_from_slice(sum);
    }
}
