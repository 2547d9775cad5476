//! The one place that chooses an algorithm from the data. `docs/design.md` lists what each gains.
//!
//! A sample only chooses among algorithms that take at most n log n time and linear memory on any
//! input, so one that misleads costs a small factor.

use ndtable_tensors::{Buffer, DType};

use super::column::KeyColumn;
use super::sorting::Sorter;
use super::words::Words;

/// Up to this many values are compared with every key.
pub const MAX_COMPARED: usize = 12;
/// Direct addressing may always have two slots for each key, up to this many.
const FREE_SLOTS: usize = 1 << 16;
/// Beyond that, it may have one for this many bytes of keys, which bounds its memory.
const BYTES_PER_SLOT: usize = 8;
const MAX_SLOTS: usize = 1 << 31;
/// A slot of a bitmap is so much cheaper that it may have this many times as many.
const BITMAP_SCALE: usize = 32;
/// The keys that are tried for a wide range, before all are.
const RANGE_SAMPLE: usize = 16;
/// Up to this many keys, and a cache of their first positions, fit the CPU cache.
const MAX_CACHED_KEYS: usize = 1 << 18;
/// A sample of fewer would take much of the time that it could save.
const MIN_SAMPLED_KEYS: usize = 1 << 14;
/// A sample has this many times the root of the number of keys. If each key has one other copy,
/// the sample then holds half its square of equal pairs, whatever that number is.
const SAMPLE_SCALE: usize = 8;
const MAX_REPEATS_IF_DISTINCT: usize = SAMPLE_SCALE * SAMPLE_SCALE / 2;
/// The keys are few if less than one in this many of a sample stands in it once. That share is
/// Good and Turing's estimate of the chance that another key is new to the sample.
const FEW_RATIO: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// The distinct keys in order, and nothing else.
    SortedValues,
    /// The distinct keys in order, with positions or counts.
    SortedGroups,
    /// Whether each key is one of those of the column.
    Membership,
    /// Slots for the keys of the column and for those of another.
    Matching,
    /// Slots for the keys of the column alone.
    Numbering,
}

#[derive(Clone, Copy)]
pub enum Strategy<'a> {
    /// Compares each key with each of the column's.
    Compare,
    /// Sorts all of these.
    Sort(Words<'a>),
    Slots(Addressing),
}

#[derive(Clone, Copy)]
pub enum Addressing {
    /// A key's slot is its offset in this range of words.
    Direct { lowest: u64, count: usize },
    /// It is its rank by first appearance, found through a cache of first positions.
    Cached,
    /// It is its row in an engine.
    Hashed,
}

/// The fastest way to do `job` on `column`, whose rows are packed if they can be, in a call with
/// `total` keys in all.
pub fn choose<'a>(job: Job, column: KeyColumn<'a>, total: usize, sorter: Sorter) -> Strategy<'a> {
    let Some(words) = column.words() else { return Strategy::Slots(Addressing::Hashed) };
    if job == Job::Membership && words.len() <= MAX_COMPARED && words.dtype != DType::Bool {
        return Strategy::Compare;
    }
    let slots = (total * words.dtype.size() / BYTES_PER_SLOT).max((2 * total).min(FREE_SLOTS));
    let slots = if job == Job::Membership { BITMAP_SCALE * slots } else { slots };
    if let Some(direct) = direct(words, slots.min(MAX_SLOTS) as u64) {
        return Strategy::Slots(direct);
    }
    let (len, is_paired) = (words.len(), matches!(job, Job::Membership | Job::Matching));
    if is_paired || column.keys.nulls.may_hold_any() {
        return Strategy::Slots(Addressing::Hashed);
    }
    match (job, variety(words, sorter)) {
        (_, Some(Variety::Few)) => Strategy::Slots(Addressing::Hashed),
        (Job::SortedValues, _) | (Job::SortedGroups, None | Some(Variety::Distinct)) => {
            Strategy::Sort(words)
        }
        _ if len <= MAX_CACHED_KEYS => Strategy::Slots(Addressing::Cached),
        _ => Strategy::Slots(Addressing::Hashed),
    }
}

/// Direct addressing, if the words need at most `limit` slots.
fn direct(words: Words, limit: u64) -> Option<Addressing> {
    let mut sample = [0; RANGE_SAMPLE];
    let sample = &mut sample[..RANGE_SAMPLE.min(words.len())];
    draw(words, sample);
    if sample.iter().max()? - sample.iter().min()? >= limit {
        return None;
    }
    let (lowest, highest) = words.range().into_inner();
    let count = (highest - lowest < limit).then(|| (highest - lowest) as usize + 1)?;
    Some(Addressing::Direct { lowest, count })
}

#[derive(Clone, Copy)]
enum Variety {
    Few,
    Many,
    /// Most keys stand only once.
    Distinct,
}

/// What a sample suggests, if one is worth its time.
fn variety(words: Words, sorter: Sorter) -> Option<Variety> {
    let len = (words.len() >= MIN_SAMPLED_KEYS).then(|| SAMPLE_SCALE * words.len().isqrt())?;
    let mut sample = Buffer::zeroed(len).ok()?;
    draw(words, &mut sample);
    (sorter.wide)(&mut sample);
    let repeats = sample.windows(2).filter(|pair| pair[0] == pair[1]).count();
    let singles = sample.windows(3).filter(|own| (own[0] != own[1]) & (own[1] != own[2])).count();
    Some(match () {
        _ if repeats <= MAX_REPEATS_IF_DISTINCT => Variety::Distinct,
        _ if singles * FEW_RATIO < len => Variety::Few,
        _ => Variety::Many,
    })
}

/// Fills `sample` with a word from each of as many equal parts. The places within them vary, so
/// that keys with a period do not look alike.
fn draw(words: Words, sample: &mut [u64]) {
    let step = (words.len() / sample.len().max(1)) as u64;
    for (part, position) in (0u64..).zip(sample.iter_mut()) {
        let fraction = part.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        *position = part * step + ((u128::from(fraction) * u128::from(step)) >> 64) as u64;
    }
    words.pick(sample);
}
