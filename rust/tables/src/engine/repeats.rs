//! Finding the [`Misses`] that repeat an earlier one, and numbering the others.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::{Buffer, Result, cut, prefetch, simd, threads};

use super::buckets::Link;
use super::forms::KeyForm;
use super::hash;
use super::misses::Misses;
use crate::batch::compress::{positions_where, set_bits};
use crate::store::{NewKeys, StringCell};
use crate::{CHUNK, Row};

/// The slots of a partition's own hash table, for each of its entries.
const SLOTS_PER_ENTRY: usize = 4;

/// An entry with the same key as the earlier entry `first`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Repeat {
    pub entry: Row,
    pub first: Row,
}

/// The repeats of each partition.
pub struct Repeats(Vec<PartitionRepeats>);

struct PartitionRepeats {
    /// In batch order.
    repeats: Buffer<Repeat>,
    /// Where each morsel starts among them, and then their number.
    starts: Vec<usize>,
    /// For each morsel, the bytes of the long strings among them.
    spilled_bytes: Vec<usize>,
}

impl Repeats {
    pub fn among<F: KeyForm>(form: F, misses: &Misses) -> Result<Self> {
        let partitions = 0..misses.partitions();
        let found = threads::map(misses.len(), partitions, |at| find_repeats(form, misses, at));
        found.into_iter().collect::<Result<_>>().map(Self)
    }

    pub fn in_morsel(&self, morsel: usize) -> impl Iterator<Item = &[Repeat]> {
        self.0.iter().map(move |own| &own.repeats[own.starts[morsel]..own.starts[morsel + 1]])
    }

    /// The room that the other misses of `morsel` need.
    #[inline(never)]
    pub fn new_keys(&self, misses: &Misses, morsel: usize) -> NewKeys {
        let repeats = self.in_morsel(morsel).map(<[Repeat]>::len).sum::<usize>();
        let repeated_bytes = self.0.iter().map(|own| own.spilled_bytes[morsel]).sum::<usize>();
        let all = misses.room(morsel);
        NewKeys {
            count: all.count - repeats,
            spilled_bytes: all.spilled_bytes - repeated_bytes,
            ..all
        }
    }
}

/// Puts the entries of `partition` through a hash table of their own, with linear probing.
#[inline(never)]
fn find_repeats<F: KeyForm>(
    form: F,
    misses: &Misses,
    partition: usize,
) -> Result<PartitionRepeats> {
    let (links, len) = (misses.links(), misses.runs(partition).map(|run| run.len()).sum::<usize>());
    let mut slots = Buffer::<u32>::zeroed((len.max(1) * SLOTS_PER_ENTRY).next_power_of_two())?;
    let (mut repeats, mut starts, mut spilled_bytes) =
        (Buffer::<Repeat>::default(), vec![0], Vec::new());
    let mut occupants = [0; CHUNK];
    for (morsel, run) in misses.runs(partition).enumerate() {
        for run in cut::spans(run, CHUNK) {
            let occupants = &mut occupants[..run.len()];
            claim_slots(&mut slots, &links[run.clone()], run.start, occupants);
            for index in
                positions_where(occupants, |occupant| occupant != 0).map(|at| run.start + at)
            {
                let Link { hash, row: entry } = links[index];
                let mut at = slot_of(hash, slots.len());
                loop {
                    let Some(other) = slots[at].checked_sub(1).map(|other| links[other as usize])
                    else {
                        break slots[at] = index as u32 + 1;
                    };
                    if other.hash == hash && misses.key(form, other.row) == misses.key(form, entry)
                    {
                        break repeats.push(Repeat { entry, first: other.row })?;
                    }
                    at = (at + 1) & (slots.len() - 1);
                }
            }
        }
        let own = if misses.spill(morsel).is_empty() { &[] } else { &repeats[starts[morsel]..] };
        let lengths = own.iter().map(|repeat| misses.string(morsel, repeat.entry).len());
        spilled_bytes.push(lengths.filter(|&len| StringCell::spills(len)).sum());
        starts.push(repeats.len());
    }
    Ok(PartitionRepeats { repeats, starts, spilled_bytes })
}

/// Gives each of `links` its first slot if that is empty, without a branch, and notes what was in
/// it. A slot holds 0, or one more than a link's index. These have the indices from `first` on.
#[inline(never)]
fn claim_slots(slots: &mut [u32], links: &[Link], first: usize, occupants: &mut [u32]) {
    for ((link, occupant), own) in links.iter().zip(occupants).zip(first as u32 + 1..) {
        let slot = &mut slots[slot_of(link.hash, slots.len())];
        *occupant = *slot;
        *slot = select_unpredictable(*slot == 0, own, *slot);
    }
}

/// The hashes of a partition share their highest bits, so this mixes in the others.
#[inline(always)]
fn slot_of(hash: u64, count: usize) -> usize {
    (hash::multiplicative([hash, 0, 0]) >> 32) as usize & (count - 1)
}

/// The rows of the entries that are not repeats, as a bitmap with ranks. It is small enough for
/// every core to cache.
pub struct Numbering(Buffer<Word>);

/// For 32 entries, a bit for each repeat, and the row of the first that is none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Word {
    repeats: u32,
    first_row: Row,
}

impl Word {
    #[inline(always)]
    fn row(self, entry: Row) -> Row {
        self.first_row + (!self.repeats & !(u32::MAX << (entry % 32))).count_ones()
    }
}

/// Marks the `repeats` in `words`, and numbers the other entries from `row` on.
fn number_words(words: &mut [Word], repeats: impl Iterator<Item = usize>, mut row: Row) {
    repeats.for_each(|entry| words[entry / 32].repeats |= 1 << (entry % 32));
    for word in words {
        word.first_row = row;
        row = row.wrapping_add(word.repeats.count_zeros());
    }
}

impl Numbering {
    /// Numbers the `new` keys of each morsel in batch order, from `first_row` on.
    #[inline(never)]
    pub fn new(
        misses: &Misses,
        repeats: &Repeats,
        new: &[NewKeys],
        first_row: usize,
    ) -> Result<Self> {
        let step = misses.morsel_len() / 32;
        let mut words = Buffer::<Word>::zeroed(new.len() * step)?;
        let mut end = first_row;
        let morsels = words.chunks_mut(step).enumerate().map(|(morsel, words)| {
            end += new[morsel].count;
            (morsel, words, (end - new[morsel].count) as Row)
        });
        let count = repeats.0.iter().map(|own| own.repeats.len()).sum::<usize>();
        threads::map(count / 4, morsels, |(morsel, words, row)| {
            let entries = misses.entries(morsel);
            let own = repeats.in_morsel(morsel).flatten();
            let offsets = own.map(|repeat| repeat.entry as usize - entries.start);
            number_words(&mut words[..entries.len().div_ceil(32)], offsets, row);
        });
        Ok(Self(words))
    }

    /// Numbers `len` rows from `first_row` on, but for the `repeats`, whose entries are rows.
    pub fn without(repeats: &[Repeat], first_row: usize, len: usize) -> Result<Self> {
        let mut words = Buffer::<Word>::zeroed(len.div_ceil(32))?;
        let entries = repeats.iter().map(|repeat| repeat.entry as usize - first_row);
        number_words(&mut words, entries, first_row as Row);
        Ok(Self(words))
    }

    #[inline]
    pub fn prefetch(&self, entry: Row) {
        prefetch(self.0.as_ptr().wrapping_add(entry as usize / 32));
    }

    /// Copies the `links` that are not repeats, with rows for their entries, and returns how many.
    pub fn number(&self, links: &[Link], numbered: &mut [Link; CHUNK]) -> usize {
        let words = &self.0[..];
        // For the instruction that counts bits.
        simd::vectorized(
            #[inline(always)]
            || {
                links.iter().fold(0, |len, &Link { hash, row: entry }| {
                    let word = words[entry as usize / 32];
                    numbered[len % CHUNK] = Link { hash, row: word.row(entry) };
                    len + (!word.repeats >> (entry % 32) & 1) as usize
                })
            },
        )
    }

    /// The row of `entry`, unless it is a repeat.
    #[inline(always)]
    pub fn row(&self, entry: Row) -> Row {
        self.0[entry as usize / 32].row(entry)
    }

    /// The offsets in `entries`, which begin a morsel, of those that are not repeats.
    #[inline(always)]
    pub fn firsts(&self, entries: Range<usize>) -> impl Iterator<Item = usize> {
        let words = &self.0[entries.start / 32..entries.end.div_ceil(32)];
        words.iter().zip((0..).step_by(32)).flat_map(move |(word, start)| {
            let used = !(u64::MAX << (entries.len() - start).min(32));
            set_bits(u64::from(!word.repeats) & used).map(move |bit| start + bit)
        })
    }
}
