//! How many updates have held each key, for eviction by frequency.
//!
//! The counts are a count-min sketch, so they need no row. `docs/file-format.md` defines it, and it
//! must never change.

use std::ops::Range;

use ndtable_tensors::{Buffer, Elements, Items, Result, cut, threads};

use super::settings::{Evict, Settings};
use crate::batch::fingerprint::{fingerprint, fingerprint_of_record, fingerprint_of_strings};
use crate::engine::Engine;
use crate::schema::ColumnId;
use crate::store::Column;
use crate::{CHUNK, Row};

/// One cache line, which has a counter for each of its keys in each quarter.
pub type Block = [u8; 64];

/// Not 0, whose fingerprints are alike within a shard.
const SEED: u64 = 1;
const ROWS_PER_BLOCK: usize = 4;
const MIN_BLOCKS: usize = 64;
/// The counts are halved whenever this many keys have been counted for each row.
const KEYS_PER_HALVING: u64 = 20;

#[derive(Default)]
pub struct FrequencySketch {
    /// A power of two of them, or none before the first update.
    pub blocks: Buffer<Block>,
    /// The keys that have been counted since the last halving.
    pub counted: u64,
}

/// The memory that one write needs, taken before anything changes.
pub struct Workspace {
    /// Zeros that replace the blocks, if those are too few or too many.
    resized: Option<Buffer<Block>>,
    hashes: Buffer<u64>,
    /// For the keys of the update, and then for the rows, if some must be evicted.
    counts: Buffer<u8>,
}

impl FrequencySketch {
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { blocks: Buffer::copy_of(&self.blocks)?, ..*self })
    }

    /// The memory for a write that counts `keys`, and leaves up to `rows` and `candidates` before
    /// it evicts. There is none unless the `settings` evict by frequency.
    #[inline]
    pub fn reserve(
        &self,
        settings: &Settings,
        keys: usize,
        rows: usize,
        candidates: usize,
    ) -> Result<Option<Box<Workspace>>> {
        if settings.evict == Evict::LeastRecent {
            return Ok(None);
        }
        let evicts = settings.max_rows.is_some_and(|max_rows| rows > max_rows);
        let size = self.size_for(settings, rows + candidates);
        let is_resized = keys > 0 && size != self.blocks.len();
        Ok(Some(Box::new(Workspace {
            resized: is_resized.then(|| Buffer::zeroed(size)).transpose()?,
            hashes: Buffer::scratch(keys)?,
            counts: Buffer::scratch(if evicts { rows.max(keys) } else { keys })?,
        })))
    }

    /// The number of blocks grows with the keys that are `held`, up to that for `max_rows`.
    fn size_for(&self, settings: &Settings, held: usize) -> usize {
        let size = |rows: usize| rows.div_ceil(ROWS_PER_BLOCK).next_power_of_two().max(MIN_BLOCKS);
        size(held).max(self.blocks.len()).min(settings.max_rows.map_or(usize::MAX, size))
    }

    /// Counts an update of the `written` rows and the `deferred` keys. `holders` are the table's
    /// rows and its candidates.
    pub fn count(
        &mut self,
        workspace: &mut Workspace,
        holders: [&Engine; 2],
        written: &[Row],
        deferred: Option<Items>,
    ) {
        if let Some(larger) = workspace.resized.take_if(|new| new.len() > self.blocks.len()) {
            self.resize(larger, holders);
        }
        let (keys, len) = (keys_of(holders[0]), workspace.hashes.len());
        let hash_at = |at: usize| match deferred.filter(|_| at >= written.len()) {
            Some(deferred) => fingerprint(SEED, keys.spec, deferred.elements, at - written.len()),
            None => hash_of(&keys, written[at] as usize),
        };
        let (hashes, counts) = (&mut workspace.hashes[..], &mut workspace.counts[..len]);
        threads::for_each(threads::tasks(len, hashes, 1), |(span, hashes)| {
            hashes.iter_mut().zip(span).for_each(|(hash, at)| *hash = hash_at(at));
        });
        // All are read before any is raised, so the order of the keys makes no difference.
        self.read(len, |at| hashes[at], counts);
        hashes
            .iter()
            .zip(counts)
            .for_each(|(&hash, count)| self.raise(hash, count.saturating_add(1)));
        self.counted = self.counted.saturating_add(len as u64);
    }

    /// The count of each row of `engine`, which has more than `max_rows`.
    pub fn of_rows<'w>(&self, workspace: &'w mut Workspace, engine: &Engine) -> &'w [u8] {
        let keys = keys_of(engine);
        let counts = &mut workspace.counts[..keys.row_count];
        self.read(keys.row_count, |row| hash_of(&keys, row), counts);
        counts
    }

    /// Ends a write. The blocks shrink only now, so that eviction has had the finer counts.
    pub fn finish(&mut self, workspace: Workspace, settings: &Settings, holders: [&Engine; 2]) {
        if let Some(smaller) = workspace.resized {
            self.resize(smaller, holders);
        }
        let rows =
            (self.blocks.len() * ROWS_PER_BLOCK).min(settings.max_rows.unwrap_or(usize::MAX));
        if self.counted >= KEYS_PER_HALVING * rows as u64 {
            self.blocks.as_flattened_mut().iter_mut().for_each(|counter| *counter /= 2);
            self.counted = 0;
        }
    }

    /// Takes the counts that the rows of `holders` from `starts` on had in a `saved` sketch, whose
    /// table had `saved_keys` rows and candidates.
    pub fn import(
        &mut self,
        (saved, saved_keys): (&Self, usize),
        settings: &Settings,
        holders: [&Engine; 2],
        starts: [usize; 2],
    ) -> Result<()> {
        let held = holders.iter().map(|engine| engine.store().len()).sum();
        let size = self.size_for(settings, held);
        if size != self.blocks.len() {
            self.resize(Buffer::zeroed(size)?, holders);
        }
        for (keys, start) in holders.map(keys_of).into_iter().zip(starts) {
            self.take_from(saved, &keys, start..keys.row_count);
        }
        let taken = held - starts.iter().sum::<usize>();
        let share = u128::from(saved.counted) * taken as u128 / saved_keys.max(1) as u128;
        self.counted = self.counted.saturating_add(share as u64);
        Ok(())
    }

    /// Only the keys of `holders` keep their counts. Copying whole counters would give every
    /// new key the errors of all the smaller sketches.
    fn resize(&mut self, zeros: Buffer<Block>, holders: [&Engine; 2]) {
        let old = Self { blocks: std::mem::replace(&mut self.blocks, zeros), counted: 0 };
        for keys in holders.map(keys_of) {
            self.take_from(&old, &keys, 0..keys.row_count);
        }
    }

    fn take_from(&mut self, other: &Self, keys: &Column, rows: Range<usize>) {
        let mut hashes = [0; CHUNK];
        for chunk in cut::spans(rows, CHUNK) {
            let hashes = &mut hashes[..chunk.len()];
            hashes.iter_mut().zip(chunk).for_each(|(hash, row)| *hash = hash_of(keys, row));
            hashes.iter().for_each(|&hash| self.raise(hash, other.get(hash)));
        }
    }

    /// Fills `counts` for `len` keys. Hashing a chunk first lets its cache misses overlap.
    fn read(&self, len: usize, hash_at: impl Fn(usize) -> u64 + Sync, counts: &mut [u8]) {
        threads::for_each(threads::tasks(len, counts, 1), |(span, counts)| {
            let mut hashes = [0; CHUNK];
            for (chunk, counts) in cut::spans(span, CHUNK).zip(counts.chunks_mut(CHUNK)) {
                hashes.iter_mut().zip(chunk).for_each(|(hash, at)| *hash = hash_at(at));
                counts.iter_mut().zip(&hashes).for_each(|(count, &hash)| *count = self.get(hash));
            }
        });
    }

    #[inline]
    fn get(&self, hash: u64) -> u8 {
        let least = |block: &Block| counters(hash).map(|at| block[at]).min();
        self.blocks.get(self.block_of(hash)).and_then(least).unwrap_or(0)
    }

    /// The conservative update: it raises no counter that is at `count` already.
    #[inline]
    fn raise(&mut self, hash: u64, count: u8) {
        let block = self.block_of(hash);
        let block = &mut self.blocks[block];
        counters(hash).for_each(|at| block[at] = block[at].max(count));
    }

    #[inline]
    fn block_of(&self, hash: u64) -> usize {
        (hash >> 16) as usize & self.blocks.len().wrapping_sub(1)
    }
}

/// Where a key's counters lie in its block.
#[inline]
fn counters(hash: u64) -> impl Iterator<Item = usize> {
    (0..4).map(move |quarter| 16 * quarter + (hash >> (4 * quarter)) as usize % 16)
}

fn keys_of(engine: &Engine) -> Column<'_> {
    engine.store().column(ColumnId::KEY)
}

/// The fingerprint of the key in `row`.
#[inline]
fn hash_of(keys: &Column, row: usize) -> u64 {
    match keys.spec.record() {
        Some(record) => fingerprint_of_record(SEED, record, keys.item(row)),
        None if keys.spec.dtype().is_string() => fingerprint_of_strings(SEED, keys.parts(row)),
        None => fingerprint(SEED, keys.spec, Elements::Numbers(keys.cell(row)), 0),
    }
}
