//! The client side of a sharded lookup or update, which sends each distinct key once.

use std::num::NonZeroU32;
use std::sync::Arc;

use ndtable_tensors::{Buffer, Error, Out, OwnedItems, Result, bail, threads};

use super::{Split, split};
use crate::embedding::finite::{check_gradients, overflow};
use crate::embedding::floats::{Float, floats};
use crate::embedding::grouping::distinct;
use crate::embedding::pooling::{VectorSource, pool};
use crate::embedding::{Bags, DistinctKeys, Grouping};
use crate::engine::Zones;
use crate::schema::{ColumnId, Schema};
use crate::{Keys, MISSING, Row};

/// For each key of a batch, its index among the distinct keys, which are ordered by shard.
pub struct ShardedBatch {
    inverse: Buffer<Row>,
    keys: Arc<DistinctKeys>,
}

/// The distinct keys of a [`ShardedBatch`], and where those of each shard end.
pub struct ShardKeys {
    pub keys: OwnedItems,
    pub ends: Buffer<i64>,
}

impl ShardedBatch {
    /// With `to_store`, it refuses keys that a table of `schema` would not store.
    pub fn new(
        schema: &Arc<Schema>,
        keys: Keys,
        count: NonZeroU32,
        to_store: bool,
    ) -> Result<(Self, ShardKeys)> {
        if to_store {
            keys.check_storable(&schema[ColumnId::KEY])?;
        }
        let spec = schema.key();
        let (distinct, mut inverse) = distinct(spec, keys)?;
        let distinct = Keys::plain(distinct.view());
        let Split { positions, ends } = split(spec, distinct, count)?;
        let by_shard: &[usize] = bytemuck::cast_slice(&positions);
        let mut index_of = Buffer::zeroed(distinct.len)?;
        by_shard.iter().zip(0..).for_each(|(&at, index)| index_of[at] = index);
        for index in inverse.iter_mut() {
            *index = index_of.get(*index as usize).copied().unwrap_or(MISSING);
        }
        let keys = distinct.take(spec, by_shard)?;
        let (items, zones) = (OwnedItems::copy_of(keys.view())?, Zones::default());
        let own = Arc::new(DistinctKeys {
            schema: schema.clone(),
            items,
            zones,
            hints: Buffer::default(),
            starts: Buffer::default(),
        });
        Ok((Self { inverse, keys: own }, ShardKeys { keys, ends }))
    }

    /// The number of keys in the batch, including nulls.
    pub fn key_count(&self) -> usize {
        self.inverse.len()
    }

    /// Refuses the `gradients` of `dim` floats, and any weights, as a local table would.
    pub fn check_gradients(&self, gradients: &[u8], dim: usize, bags: Option<&Bags>) -> Result<()> {
        check_gradients(gradients, dim, self.inverse.len(), bags, |at| self.inverse[at] == MISSING)
            .map(drop)
    }

    /// The error for the distinct key at `index`, whose step would not be finite.
    pub fn overflow(&self, index: Row) -> Error {
        overflow(self.inverse.iter().take_while(|&&other| other != index).count())
    }

    pub fn grouping(&self, bags: Option<&Bags>) -> Result<Grouping> {
        Grouping::of_inverse(&self.inverse, self.keys.clone(), bags)
    }

    /// Fills `out` with a vector per key or per bag. `parts` are the shards' results, which
    /// together hold a vector per distinct key.
    pub fn read(
        &self,
        parts: &[&[u8]],
        dim: usize,
        bags: Option<&Bags>,
        out: &mut [impl Out<u8>],
    ) -> Result<()> {
        let results = ShardResults::new(parts, dim, self.keys.items.len)?;
        let width = results.width;
        if let Some(bags) = bags {
            return pool(&results, &self.inverse, bags, dim, out);
        }
        threads::for_each(threads::tasks(self.inverse.len(), out, width), |(span, out)| {
            for (&index, out) in self.inverse[span].iter().zip(out.chunks_exact_mut(width)) {
                match results.stored(index) {
                    Some(vector) => Out::set_all(out, bytemuck::cast_slice(vector)),
                    None => out.iter_mut().for_each(|byte| byte.set(0)),
                }
            }
        });
        Ok(())
    }
}

/// The vectors of the distinct keys, left in the parts in which they came.
struct ShardResults<'a> {
    parts: &'a [&'a [u8]],
    /// The index of each part's first vector.
    starts: Buffer<usize>,
    width: usize,
}

impl<'a> ShardResults<'a> {
    fn new(parts: &'a [&'a [u8]], dim: usize, count: usize) -> Result<Self> {
        let (mut starts, mut end, width) = (Buffer::default(), 0, dim * size_of::<Float>());
        for part in parts {
            starts.push(end)?;
            end += part.len() / width;
        }
        if end != count {
            bail!(InvalidArgument, "The shards gave {end} vectors for {count} keys");
        }
        Ok(Self { parts, starts, width })
    }
}

impl VectorSource for ShardResults<'_> {
    #[inline(always)]
    fn stored(&self, index: Row) -> Option<&[Float]> {
        let part = self.starts.partition_point(|&start| start <= index as usize).checked_sub(1)?;
        let start = (index as usize - self.starts[part]).checked_mul(self.width)?;
        self.parts[part].get(start..)?.get(..self.width).map(floats)
    }
}
