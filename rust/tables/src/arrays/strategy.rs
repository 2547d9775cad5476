//! The one place that chooses an algorithm from the data. `docs/design.md` lists what each gains.
//!
//! A sample only chooses among algorithms that take at most n log n time and linear memory on any
//! input, so one that misleads costs a small factor.

use super::column::KeyColumn;
use super::sorting::Sorter;
use super::words::Words;

/// Up to this many values are compared with every key.
pub const MAX_COMPARED: usize = 12;
/// Direct addressing may always have a slot for each key, up to this many.
const FREE_SLOTS: usize = 1 << 16;
/// Beyond that, it may have one for this many bytes of keys, which bounds its memory.
const BYTES_PER_SLOT: usize = 8;
const MAX_SLOTS: usize = 1 << 31;
/// A slot of a bitmap is so much cheaper that it may have this many times as many.
const BITMAP_SCALE: usize = 32;
/// The keys that are tried for a wide range, before all are.
const RANGE_SAMPLE: usize = 16;
/// Up to this many keys are sorted without a sample, if only their values are wanted.
const MAX_SORTED_AT_ONCE: usize = 1 << 13;
const MAX_SAMPLE: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// The distinct keys in order, and nothing else.
    SortedValues,
    /// The distinct keys in order, with positions or counts.
    SortedGroups,
    /// Whether each key is one of those of the column.
    Membership,
    /// Any other use of slots.
    Numbering,
}

#[derive(Clone, Copy)]
pub enum Strategy<'a> {
    /// Compares each key with each of these.
    Compare(Words<'a>),
    /// Sorts all of these.
    Sort(Words<'a>),
    Slots(Addressing),
}

#[derive(Clone, Copy)]
pub enum Addressing {
    /// A key's slot is its offset in this range of words.
    Direct { lowest: u64, count: usize },
    /// It is its row in an engine.
    Hashed,
}

/// The fastest way to do `job` on `column`, whose rows are packed if they can be, in a call with
/// `total` keys in all.
pub fn choose<'a>(job: Job, column: KeyColumn<'a>, total: usize, sorter: Sorter) -> Strategy<'a> {
    let Some(words) = column.words() else { return Strategy::Slots(Addressing::Hashed) };
    if job == Job::Membership && words.len() <= MAX_COMPARED {
        return Strategy::Compare(words);
    }
    let slots = (total * words.dtype.size() / BYTES_PER_SLOT).max(total.min(FREE_SLOTS));
    let slots = if job == Job::Membership { BITMAP_SCALE * slots } else { slots };
    if let Some(direct) = direct(words, slots.min(MAX_SLOTS) as u64) {
        return Strategy::Slots(direct);
    }
    let sorts = !column.keys.nulls.may_hold_any()
        && match job {
            Job::SortedValues => {
                words.len() <= MAX_SORTED_AT_ONCE || share_seen_once(words, sorter) > 0.3
            }
            Job::SortedGroups => share_seen_once(words, sorter) > 0.9,
            Job::Membership | Job::Numbering => false,
        };
    if sorts { Strategy::Sort(words) } else { Strategy::Slots(Addressing::Hashed) }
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

/// The share of a sample that stands in it only once. That is Good and Turing's estimate of the
/// chance that another key is new to the sample.
fn share_seen_once(words: Words, sorter: Sorter) -> f64 {
    let len = (words.len() / 16).max(2 * words.len().isqrt()).min(MAX_SAMPLE).min(words.len());
    let mut sample = vec![0; len];
    draw(words, &mut sample);
    (sorter.wide)(&mut sample);
    sample.chunk_by(|a, b| a == b).filter(|run| run.len() == 1).count() as f64 / len as f64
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
