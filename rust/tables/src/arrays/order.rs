//! The stable order of keys of any form, found by sorting nothing but integers.
//!
//! A key is a sequence of words. An *entry* holds the leading bits of one above the key's position.
//! Entries are sorted, and each run that ties is sorted again by what follows those bits.

use std::ops::Range;

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Elements, Result, Str, cut, threads};

use super::column::KeyColumn;
use super::light_pass;
use super::sorting::{Sorter, sort, sort_in_parts};
use super::words::Words;
use crate::CHUNK;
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
        self.mark_ties(entries);
        let is_one_word = self.column.words().is_some();
        if is_one_word && level.dropped_bits == 0 {
            return Ok(());
        }
        let mut done = 0;
        for block in cut::spans(0..entries.len(), CHUNK) {
            let block = done.max(block.start)..block.end;
            if block.is_empty() {
                continue;
            }
            let mut suspects = [0; CHUNK];
            let count = self.suspects(entries, block, is_one_word, &mut suspects);
            for &at in &suspects[..count] {
                if at >= done {
                    let run = run_around(entries, at);
                    done = run.end;
                    ties.push([run.start, run.end, level.depth])?;
                    self.sort_ties(entries, &mut ties, &mut words)?;
                }
            }
        }
        Ok(())
    }

    /// Reduces sorted `entries` to positions, and marks each that tied with the one before.
    fn mark_ties(self, entries: &mut [u64]) {
        let mask = (1 << self.position_bits) - 1;
        let Some(mut before) = entries.first().map(|first| !first) else { return };
        vectorized(
            #[inline(always)]
            move || {
                for entry in entries {
                    let mark = u64::from(*entry ^ before <= mask) << REPEAT.trailing_zeros();
                    (before, *entry) = (*entry, *entry & mask | mark);
                }
            },
        );
    }

    /// Lists the marked entries of `block` that may not be repeats. Most ties of keys of one word
    /// are, and reading all their words at once overlaps the cache misses.
    fn suspects(
        self,
        entries: &[u64],
        block: Range<usize>,
        is_one_word: bool,
        out: &mut [usize; CHUNK],
    ) -> usize {
        let mut count = 0;
        positions_where(&entries[block.clone()], |entry| entry & REPEAT != 0).for_each(|at| {
            out[count] = block.start + at;
            count += 1;
        });
        if !is_one_word || count == 0 {
            return count;
        }
        let mut pairs = [[0; 2]; CHUNK];
        for (pair, &at) in pairs.iter_mut().zip(&out[..count]) {
            *pair = [entries[at - 1] & !REPEAT, entries[at] & !REPEAT];
        }
        self.pick(0, pairs[..count].as_flattened_mut());
        let mut kept = 0;
        for (at, [before, word]) in pairs[..count].iter().enumerate() {
            out[kept] = out[at];
            kept += usize::from(before != word);
        }
        kept
    }

    /// Sorts each of `ties` by its next words, and then the ties that this leaves.
    fn sort_ties(
        self,
        entries: &mut [u64],
        ties: &mut Buffer<Tie>,
        words: &mut Buffer<u64>,
    ) -> Result<()> {
        while let Some(&[start, end, depth]) = ties.last() {
            ties.truncate(ties.len() - 1);
            let run = &mut entries[start..end];
            words.grow(run.len().saturating_sub(words.len()))?;
            let words = &mut words[..run.len()];
            words.iter_mut().zip(&*run).for_each(|(word, entry)| *word = entry & !REPEAT);
            self.pick(depth, words);
            let range = words
                .iter()
                .fold((u64::MAX, 0), |ends, &word| (word.min(ends.0), word.max(ends.1)));
            if range.0 == range.1 {
                if !self.is_last(depth, range.0) {
                    ties.push([start, end, depth + 1])?;
                }
                continue;
            }
            let level = self.level(depth, range);
            for (entry, word) in run.iter_mut().zip(words) {
                *entry = level.entry(*word, *entry & !REPEAT);
            }
            sort(run, self.sorter);
            self.mark_ties(run);
            let mut at = start;
            for tie in run.chunk_by(|_, next| next & REPEAT != 0) {
                if tie.len() > 1 {
                    ties.push([at, at + tie.len(), depth])?;
                }
                at += tie.len();
            }
        }
        Ok(())
    }
}

/// The run of ties that holds the marked entry `at`.
fn run_around(entries: &[u64], at: usize) -> Range<usize> {
    let is_marked = |entry: &&u64| **entry & REPEAT != 0;
    let before = entries[..at].iter().rev().take_while(is_marked).count();
    at - 1 - before..at + entries[at..].iter().take_while(is_marked).count()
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
