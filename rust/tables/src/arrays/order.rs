//! The stable order of keys of any form, found by sorting nothing but integers.
//!
//! A key is a sequence of words. An *entry* holds the leading bits of one above the key's position.
//! Entries are sorted, and each run that ties is sorted again by what follows those bits.

use std::ops::Range;

use ndtable_tensors::{Buffer, Elements, Result, Str, cut, threads};

use super::column::KeyColumn;
use super::light_pass;
use super::sorting::{Sorter, sort, sort_in_parts};
use super::words::Words;
use crate::batch::compress::positions_where;

/// Marks a key that equals the one before it.
pub const REPEAT: u64 = 1 << 63;
/// A word holds this many bytes of a string, and then how many were left, up to one more.
const STRING_BYTES: usize = 7;

/// The positions of the keys of `column` in rising order, with [`REPEAT`]s marked. It has no nulls
/// and no codes, and a key holds at most one string.
pub fn order(column: KeyColumn, sorter: Sorter) -> Result<Buffer<u64>> {
    let len = column.len();
    if len < 2 {
        return Buffer::zeroed(len);
    }
    let order = Order { column, sorter, position_bits: usize::BITS - (len - 1).leading_zeros() };
    let (mut entries, mut depth) = (Buffer::<u64>::scratch(len)?, 0);
    let range = loop {
        match column.words() {
            Some(words) => light_pass(&mut entries, 1, |span, out| words.read(span.start, out)),
            None => threads::for_each(threads::tasks(len, &mut entries, 1), |(span, out)| {
                out.iter_mut().zip(span).for_each(|(out, position)| *out = position as u64);
                order.pick(depth, out);
            }),
        }
        let (lowest, highest) = Words::of(&entries).range().into_inner();
        if lowest < highest || order.is_last(depth, lowest) {
            break (lowest, highest);
        }
        depth += 1;
    };
    let level = order.level(depth, range);
    light_pass(&mut entries, 1, |span, entries| {
        for (entry, position) in entries.iter_mut().zip(span) {
            *entry = level.entry(*entry, position as u64);
        }
    });
    let parts = sort_in_parts(&mut entries, order.position_bits, sorter, |part| {
        order.break_ties(part, level)
    });
    parts.into_iter().collect::<Result<()>>().map(|()| entries)
}

#[derive(Clone, Copy)]
struct Order<'a> {
    column: KeyColumn<'a>,
    sorter: Sorter,
    position_bits: u32,
}

/// How some entries were made from the words at one `depth`.
#[derive(Clone, Copy)]
struct Level {
    depth: usize,
    lowest: u64,
    dropped_bits: u32,
    position_bits: u32,
}

impl Level {
    #[inline(always)]
    fn entry(self, word: u64, position: u64) -> u64 {
        (word - self.lowest) >> self.dropped_bits << self.position_bits | position
    }
}

/// The start, the end and the depth of a run that is yet to be sorted.
type Tie = [usize; 3];

impl Order<'_> {
    fn level(self, depth: usize, (lowest, highest): (u64, u64)) -> Level {
        let Self { position_bits, .. } = self;
        let dropped_bits = position_bits.saturating_sub((highest - lowest).leading_zeros());
        Level { depth, lowest, dropped_bits, position_bits }
    }

    /// Replaces each of `positions` by its key's word at `depth`.
    fn pick(self, depth: usize, positions: &mut [u64]) {
        const RUN: usize = 16;
        let Elements::Strings(strings) = self.column.keys.elements else {
            let count = self.column.count as u64;
            positions.iter_mut().for_each(|position| *position = *position * count + depth as u64);
            return self.column.elements().expect("they are numbers").pick(positions);
        };
        let (mut places, mut run) = ([0; RUN], [Str::default(); RUN]);
        for positions in positions.chunks_mut(RUN) {
            places.iter_mut().zip(&*positions).for_each(|(place, &at)| *place = at as usize);
            strings.pick(&places[..positions.len()], &mut run[..positions.len()]);
            positions.iter_mut().zip(run).for_each(|(word, string)| *word = word_of(string, depth));
        }
    }

    /// Whether a key ends with its `word` at `depth`.
    fn is_last(self, depth: usize, word: u64) -> bool {
        match self.column.keys.elements {
            Elements::Numbers(_) => depth + 1 == self.column.count,
            Elements::Strings(_) => usize::from(word as u8) <= STRING_BYTES,
        }
    }

    /// Puts sorted `entries` in their final order. Each step reads its words once, and either
    /// splits a run or goes a word deeper, so it ends even if the keys change.
    fn break_ties(self, entries: &mut [u64], level: Level) -> Result<()> {
        let (mut ties, mut words) = (Buffer::<Tie>::default(), Buffer::<u64>::default());
        self.find_ties(entries, 0..entries.len(), level, &mut ties)?;
        while let Some(&[start, end, depth]) = ties.last() {
            ties.truncate(ties.len() - 1);
            let run = &mut entries[start..end];
            words.grow(run.len().saturating_sub(words.len()))?;
            let words = &mut words[..run.len()];
            words.copy_from_slice(run);
            self.pick(depth, words);
            let range = words
                .iter()
                .fold((u64::MAX, 0), |ends, &word| (word.min(ends.0), word.max(ends.1)));
            let level = self.level(depth, range);
            run.iter_mut().zip(words).for_each(|(entry, word)| *entry = level.entry(*word, *entry));
            if range.0 < range.1 {
                sort(run, self.sorter);
            }
            self.find_ties(entries, start..end, level, &mut ties)?;
        }
        Ok(())
    }

    /// Reduces the sorted entries of `span` to positions. A run that ties is marked as repeats if
    /// its keys have nothing more to compare, and otherwise added to `ties`.
    fn find_ties(
        self,
        entries: &mut [u64],
        span: Range<usize>,
        level: Level,
        ties: &mut Buffer<Tie>,
    ) -> Result<()> {
        const BLOCK: usize = 64;
        let (bits, mask) = (self.position_bits, (1 << self.position_bits) - 1);
        let mut done = span.start;
        for block in cut::spans(span.start..span.end.saturating_sub(1), BLOCK) {
            let mut is_tied = [false; BLOCK];
            let pairs = entries[block.start..=block.end].windows(2);
            is_tied
                .iter_mut()
                .zip(pairs)
                .for_each(|(tied, pair)| *tied = pair[0] ^ pair[1] <= mask);
            for start in positions_where(&is_tied, |tied| tied).map(|at| block.start + at) {
                if start < done {
                    continue;
                }
                let prefix = entries[start] >> bits;
                let rest = entries[start..span.end].iter();
                let end = start + rest.take_while(|&&entry| entry >> bits == prefix).count();
                entries[done..end].iter_mut().for_each(|entry| *entry &= mask);
                done = end;
                if level.dropped_bits > 0 {
                    ties.push([start, end, level.depth])?;
                } else if self.is_last(level.depth, level.lowest + prefix) {
                    entries[start + 1..end].iter_mut().for_each(|entry| *entry |= REPEAT);
                } else {
                    ties.push([start, end, level.depth + 1])?;
                }
            }
        }
        entries[done..span.end].iter_mut().for_each(|entry| *entry &= mask);
        Ok(())
    }
}

#[inline]
fn word_of(mut string: Str, depth: usize) -> u64 {
    string.split_off_front(depth * STRING_BYTES);
    let left = string.len().min(STRING_BYTES + 1);
    let front = string.split_off_front(STRING_BYTES);
    let bytes = front.block::<8>().copied().unwrap_or_else(|| {
        let mut bytes = [0; 8];
        bytes[..front.len()].copy_from_slice(front.bytes());
        bytes
    });
    u64::from_be_bytes(bytes) & !(u64::MAX >> (8 * front.len())) | left as u64
}
