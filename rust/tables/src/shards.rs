//! Dividing a batch of keys among the shards of a distributed table.
//!
//! Checkpoints depend on which shard a key belongs to, so that must never change.

use ndtable_tensors::{Buffer, Elements, Result, Spec, threads};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Keys;
use crate::column::with_width;

pub struct Split {
    /// The positions of the keys that are not null: by shard, and in batch order within each.
    pub positions: Buffer<i64>,
    /// Where each shard's positions end.
    pub ends: Buffer<i64>,
}

/// Divides `keys`, which have no codes, among `count` shards.
pub fn split(spec: &Spec, keys: Keys, count: u32) -> Result<Split> {
    let mut shards = Buffer::<u32>::zeroed(keys.len)?;
    threads::for_each(threads::tasks(keys.len, &mut shards, 1), |(span, shards)| {
        let shard_of = |hash: u64| ((u128::from(hash) * u128::from(count)) >> 64) as u32;
        match keys.elements {
            Elements::Numbers(bytes) => {
                let width = spec.width();
                with_width!(width => for (shard, key) in shards.iter_mut().zip(bytes[span.start * width..].chunks_exact(width)) {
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

    let routed = || shards.iter().enumerate().filter(|&(position, _)| !keys.nulls.at(position));
    let mut cursors = Buffer::<i64>::zeroed(count as usize)?;
    routed().for_each(|(_, &shard)| cursors[shard as usize] += 1);
    let total =
        cursors.iter_mut().fold(0, |start, cursor| start + std::mem::replace(cursor, start));
    let mut positions = Buffer::zeroed(total as usize)?;
    for (position, &shard) in routed() {
        let cursor = &mut cursors[shard as usize];
        positions[*cursor as usize] = position as i64;
        *cursor += 1;
    }
    Ok(Split { positions, ends: cursors })
}
