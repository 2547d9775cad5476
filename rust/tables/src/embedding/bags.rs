//! Runs of keys whose vectors are pooled into one.

use std::ops::Range;

use ndtable_tensors::{Buffer, Nulls, Result, bail};

use super::floats::{Float, floats};

#[derive(Clone, Copy)]
pub enum Pooling<'a> {
    Sum,
    /// With a float32 for each key.
    WeightedSum(&'a [u8]),
    /// With the keys that the mean leaves out: nulls, but not other keys without a row.
    Mean(Nulls<'a>),
}

pub struct Bags<'a> {
    /// A copy, so that it stays as it was checked.
    offsets: Buffer<usize>,
    pooling: Pooling<'a>,
}

impl<'a> Bags<'a> {
    /// The bags into which `offsets` cut `key_count` keys.
    pub fn new(offsets: &[i64], key_count: usize, pooling: Pooling<'a>) -> Result<Self> {
        let offsets = Buffer::<usize>::copy_of(bytemuck::cast_slice(offsets))?;
        check_offsets(bytemuck::cast_slice(&offsets), key_count)?;
        if let Pooling::WeightedSum(weights) = pooling
            && weights.len() != key_count * size_of::<Float>()
        {
            bail!(InvalidArgument, "There must be a weight for each of the {key_count} keys");
        }
        Ok(Self { offsets, pooling })
    }

    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline(always)]
    pub(super) fn positions(&self, bag: usize) -> Range<usize> {
        self.offsets[bag]..self.offsets[bag + 1]
    }

    pub(super) fn weights(&self) -> Option<&'a [u8]> {
        if let Pooling::WeightedSum(weights) = self.pooling { Some(weights) } else { None }
    }

    #[inline(always)]
    pub(super) fn weight(&self, position: usize) -> f32 {
        if let Pooling::WeightedSum(weights) = self.pooling {
            floats(weights)[position].get()
        } else {
            1.0
        }
    }

    /// What the sum of `bag` is divided by.
    #[inline(always)]
    pub(super) fn divisor(&self, bag: usize) -> f32 {
        let count = match self.pooling {
            Pooling::Mean(uncounted) if uncounted.may_hold_any() => {
                self.positions(bag).filter(|&position| !uncounted.at(position)).count()
            }
            Pooling::Mean(_) => self.positions(bag).len(),
            Pooling::Sum | Pooling::WeightedSum(_) => 1,
        };
        count.max(1) as f32
    }
}

/// Refuses `offsets` that do not cut `count` values into runs.
pub fn check_offsets(offsets: &[i64], count: usize) -> Result<()> {
    let (Some(&first), Some(&last)) = (offsets.first(), offsets.last()) else {
        bail!(InvalidArgument, "offsets must start at 0, but there are none");
    };
    if first != 0 {
        bail!(InvalidArgument, "offsets must start at 0, not at {first}");
    }
    if let Some(at) = offsets.iter().position(|&offset| offset > count as i64) {
        let offset = offsets[at];
        bail!(
            InvalidArgument,
            "offsets must end at {count}, the number of values, but reach {offset}"
        );
    }
    if let Some(at) = offsets.windows(2).position(|pair| pair[1] < pair[0]) {
        bail!(InvalidArgument, "offsets must never fall, but do at position {}", at + 1);
    }
    if last != count as i64 {
        bail!(InvalidArgument, "offsets must end at {count}, the number of values, not at {last}");
    }
    Ok(())
}
