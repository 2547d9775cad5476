//! The caller's half of a lookup or an update in shards, to which each distinct key goes once.

use std::num::NonZeroU32;

use ndtable_tensors::{Buffer, Error, Out, OwnedItems, Result, Spec, bail, threads};

use super::{Split, split};
use crate::embedding::finite::{check_gradients, overflow};
use crate::embedding::floats::{Float, floats};
use crate::embedding::grouping::distinct;
use crate::embedding::pooling::{Source, pool};
use crate::embedding::{Bags, Grouping};
use crate::schema::{ColumnId, Schema};
use crate::{Keys, MISSING, Row};

/// Where each key of a batch stands among its distinct keys, which are ordered by shard.
pub struct Spread {
    places: Buffer<Row>,
    distinct_count: usize,
}

/// The distinct keys of a [`Spread`], and where those of each shard end.
pub struct ShardKeys {
    pub keys: OwnedItems,
    pub ends: Buffer<i64>,
}

impl Spread {
    pub fn new(spec: &Spec, keys: Keys, count: NonZeroU32) -> Result<(Self, ShardKeys)> {
        let (distinct, mut places) = distinct(spec, keys)?;
        let distinct = Keys::plain(distinct.view());
        let Split { positions, ends } = split(spec, distinct, count)?;
        let ranks: &[usize] = bytemuck::cast_slice(&positions);
        let mut place_of = Buffer::zeroed(distinct.len)?;
        ranks.iter().zip(0..).for_each(|(&rank, place)| place_of[rank] = place);
        for place in places.iter_mut() {
            *place = place_of.get(*place as usize).copied().unwrap_or(MISSING);
        }
        let keys = distinct.take(spec, ranks)?;
        Ok((Self { places, distinct_count: keys.len }, ShardKeys { keys, ends }))
    }

    /// Refuses `keys` that a table of `schema` would not store.
    pub fn check_storable(schema: &Schema, keys: Keys) -> Result<()> {
        keys.check_storable(&schema[ColumnId::KEY])
    }

    /// The keys of the batch, nulls too.
    pub fn key_count(&self) -> usize {
        self.places.len()
    }

    /// Refuses the `given` gradients of `dim` floats, and any weights, as a local table would.
    pub fn check_gradients(&self, given: &[u8], dim: usize, bags: Option<&Bags>) -> Result<()> {
        check_gradients(given, dim, self.places.len(), bags, |at| self.places[at] == MISSING)
            .map(drop)
    }

    /// The error for the distinct key at `place`, whose step would not be finite.
    pub fn overflow(&self, place: Row) -> Error {
        overflow(self.places.iter().take_while(|&&other| other != place).count())
    }

    pub fn grouping(&self, bags: Option<&Bags>) -> Result<Grouping> {
        Grouping::of_places(&self.places, self.distinct_count, bags)
    }

    /// Fills `out` with a vector for each key or each of the `bags`. The `parts` that the shards
    /// answered hold one for each distinct key.
    pub fn read(
        &self,
        parts: &[&[u8]],
        dim: usize,
        bags: Option<&Bags>,
        out: &mut [impl Out<u8>],
    ) -> Result<()> {
        let answers = Answers::new(parts, dim, self.distinct_count)?;
        let width = answers.width;
        if let Some(bags) = bags {
            return pool(&answers, &self.places, bags, dim, out);
        }
        threads::for_each(threads::tasks(self.places.len(), out, width), |(span, out)| {
            for (&place, out) in self.places[span].iter().zip(out.chunks_exact_mut(width)) {
                match answers.stored(place) {
                    Some(vector) => Out::set_all(out, bytemuck::cast_slice(vector)),
                    None => out.iter_mut().for_each(|byte| byte.set(0)),
                }
            }
        });
        Ok(())
    }
}

/// The vectors of the distinct keys, left in the parts in which they came.
struct Answers<'a> {
    parts: &'a [&'a [u8]],
    /// The place of each part's first vector.
    starts: Buffer<usize>,
    width: usize,
}

impl<'a> Answers<'a> {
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

impl Source for Answers<'_> {
    #[inline(always)]
    fn stored(&self, place: Row) -> Option<&[Float]> {
        let part = self.starts.partition_point(|&start| start <= place as usize).checked_sub(1)?;
        let start = (place as usize - self.starts[part]).checked_mul(self.width)?;
        self.parts[part].get(start..)?.get(..self.width).map(floats)
    }
}
