//! Dividing a batch of keys among the shards of a distributed table.
//!
//! Checkpoints depend on which shard a key belongs to, so that must never change.

mod batch;

pub use batch::{ShardKeys, ShardedBatch};

use std::num::NonZeroU32;

use ndtable_tensors::{Buffer, Elements, Items, Result, Spec, threads};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Keys;
use crate::batch::compress::positions_where;
use crate::batch::fingerprint::fingerprint;
use crate::store::with_width;

pub struct Split {
    /// The positions of the keys that are not null: by shard, and in batch order within each.
    pub positions: Buffer<i64>,
    /// Where each shard's positions end.
    pub ends: Buffer<i64>,
}

/// One of `count` shards.
#[derive(Clone, Copy)]
pub struct ShardId {
    pub number: u32,
    pub count: NonZeroU32,
}

impl ShardId {
    /// The positions of those `keys` that belong to this shard.
    pub(crate) fn positions_in(self, spec: &Spec, keys: Items) -> Result<Buffer<usize>> {
        let shards = shards_of(spec, keys, self.count)?;
        Buffer::collect(positions_where(&shards, |shard| shard == self.number))
    }
}

fn shards_of(spec: &Spec, keys: Items, count: NonZeroU32) -> Result<Buffer<u32>> {
    let mut shards = Buffer::scratch(keys.len)?;
    threads::for_each(threads::tasks(keys.len, &mut shards, 1), |(span, shards)| {
        let shard_of = |hash: u64| ((u128::from(hash) * u128::from(count.get())) >> 64) as u32;
        match keys.elements {
            _ if spec.record().is_some() => {
                for (shard, position) in shards.iter_mut().zip(span) {
                    *shard = shard_of(fingerprint(0, spec, keys.elements, position));
                }
            }
            Elements::Numbers(bytes) => {
                let width = spec.width();
                let keys = &bytes[span.start * width..];
                with_width!(width => for (shard, key) in shards.iter_mut().zip(keys.chunks_exact(width)) {
                    *shard = shard_of(xxh3_64(key));
                });
            }
            Elements::Strings(strings) => {
                let mut parts = strings.range(span.start * spec.count()..span.end * spec.count());
                for shard in shards {
                    let key = parts.by_ref().take(spec.count());
                    *shard =
                        shard_of(key.fold(0, |seed, part| xxh3_64_with_seed(part.bytes(), seed)));
                }
            }
        }
    });
    Ok(shards)
}

/// Divides `keys`, which have no codes, among `count` shards.
pub fn split(spec: &Spec, keys: Keys, count: NonZeroU32) -> Result<Split> {
    assert!(keys.codes.is_none(), "the keys to split are decoded");
    let shards = shards_of(spec, Items { len: keys.len, elements: keys.elements }, count)?;
    let routed = || shards.iter().enumerate().filter(|&(position, _)| !keys.nulls.at(position));
    let mut cursors = Buffer::<i64>::zeroed(count.get() as usize)?;
    routed().for_each(|(_, &shard)| cursors[shard as usize] += 1);
    let total =
        cursors.iter_mut().fold(0, |start, cursor| start + std::mem::replace(cursor, start));
    let mut positions = Buffer::scratch(total as usize)?;
    for (position, &shard) in routed() {
        let cursor = &mut cursors[shard as usize];
        positions[*cursor as usize] = position as i64;
        *cursor += 1;
    }
    Ok(Split { positions, ends: cursors })
}
