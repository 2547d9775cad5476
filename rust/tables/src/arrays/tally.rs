//! The first position and the number of the keys in each slot.

use std::hint::select_unpredictable;

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Result, cut, threads};

use super::slots::Slots;
use super::{LIGHT_TASK_SCALE, light_pass, light_task_len};
use crate::batch::compress::positions_where;
use crate::{CHUNK, Row};

/// The first position of a slot that has no keys.
pub const NOWHERE: i64 = i64::MAX;
/// A chunk is taken run by run if its first keys have runs of this mean length.
const MIN_RUN: usize = 4;
const TRIED_KEYS: usize = 33;
/// The flag of a run that also begins a line of an array.
const LINE_START: u8 = 2;

/// Each has an element for every slot and perhaps one for the nulls, or none if it was not wanted.
pub struct Tally {
    pub firsts: Buffer<i64>,
    pub counts: Buffer<i64>,
}

/// The position, in the transpose of an array of `shape`, of what stands at `position` in it.
pub fn transposed(mut position: usize, shape: impl DoubleEndedIterator<Item = usize>) -> usize {
    shape.rfold(0, |moved, dim| {
        let index = position % dim;
        position /= dim;
        moved * dim + index
    })
}

impl Tally {
    /// First positions are wanted if there is a `shape`, and are those in its transpose. That of a
    /// vector is itself.
    pub fn of(slots: &Slots, shape: Option<&[usize]>, with_counts: bool) -> Result<Self> {
        let step = slots.len.div_ceil(Self::parts(slots)).max(1);
        let tallies = threads::map(slots.len, cut::spans(0..slots.len.max(1), step), |span| {
            let filled = |is_wanted: bool, value| -> Result<_> {
                let mut buffer = Buffer::scratch(if is_wanted { slots.count + 1 } else { 0 })?;
                buffer.fill(value);
                Ok(buffer)
            };
            let mut tally =
                Self { firsts: filled(shape.is_some(), NOWHERE)?, counts: filled(with_counts, 0)? };
            let (end, mut starts) = (span.end.min(slots.len), [0; CHUNK]);
            // Backwards, the last position that is stored is the first.
            let chunks = (span.start..end).step_by(CHUNK).rev().map(|at| at..end.min(at + CHUNK));
            slots.for_chunks(chunks, &mut |chunk, slots| {
                let wants_runs = with_counts || shape.is_some_and(|shape| shape.len() > 1);
                let mut starts = if wants_runs { run_starts(slots, &mut starts) } else { None };
                let Self { firsts, counts } = &mut tally;
                match shape {
                    Some([_]) => store_firsts(firsts, chunk.start, slots),
                    Some(shape) => {
                        lower_firsts(firsts, chunk.start, slots, starts.as_deref_mut(), shape)
                    }
                    None => {}
                }
                if with_counts {
                    count(counts, slots, starts.as_deref());
                }
            });
            Ok(tally)
        });
        tallies.into_iter().reduce(|a: Result<_>, b| Ok(a?.merged(&b?))).expect("there is a part")
    }

    /// Each thread has a tally of its own, which must not outweigh its keys.
    fn parts(slots: &Slots) -> usize {
        let most = slots.len.div_ceil(slots.task_len()).min(slots.len / (4 * slots.count + 4));
        most.clamp(1, threads::count())
    }

    fn merged(mut self, other: &Self) -> Self {
        self.firsts.iter_mut().zip(&*other.firsts).for_each(|(own, other)| *own = *other.min(own));
        self.counts.iter_mut().zip(&*other.counts).for_each(|(own, other)| *own += other);
        self
    }

    /// As [`Self::of`], for `rows` that are numbered in order of first appearance.
    pub fn of_rows(slots: &Slots, rows: &[Row], with_counts: bool) -> Result<Self> {
        let firsts = || first_positions(rows, slots.count);
        if !with_counts {
            return Ok(Self { firsts: firsts()?, counts: Buffer::default() });
        }
        let counts = || {
            if slots.count < slots.len {
                return Self::of(slots, None, true).map(|tally| tally.counts);
            }
            let mut ones = Buffer::scratch(slots.len)?;
            light_pass(&mut ones, 1, |_, ones| ones.fill(1));
            Ok(ones)
        };
        // Many slots are counted by one thread, which leaves the others free.
        let (counts, firsts) = threads::join(slots.len / LIGHT_TASK_SCALE, counts, firsts);
        Ok(Self { firsts: firsts?, counts: counts? })
    }
}

/// A flag for each key that begins a run of equal ones, if there are few.
fn run_starts<'a>(slots: &[u32], flags: &'a mut [u8; CHUNK]) -> Option<&'a mut [u8]> {
    let tried = slots.first_chunk::<TRIED_KEYS>()?;
    let changes: u32 = tried.iter().zip(&tried[1..]).map(|(a, b)| u32::from(a != b)).sum();
    if changes as usize * MIN_RUN > TRIED_KEYS {
        return None;
    }
    flags[0] = 1;
    vectorized(
        #[inline(always)]
        || {
            for ((flag, before), slot) in flags[1..].iter_mut().zip(slots).zip(&slots[1..]) {
                *flag = u8::from(before != slot);
            }
        },
    );
    Some(&mut flags[..slots.len()])
}

#[inline(never)]
fn count(counts: &mut [i64], slots: &[u32], run_starts: Option<&[u8]>) {
    let Some(starts) = run_starts else {
        return slots.iter().for_each(|&slot| counts[slot as usize] += 1);
    };
    let mut start = 0;
    let mut end_run = |end: usize| {
        counts[slots[start] as usize] += (end - start) as i64;
        start = end;
    };
    positions_where(starts, |start| start != 0).for_each(&mut end_run);
    end_run(slots.len());
}

#[inline(never)]
fn store_firsts(firsts: &mut [i64], start: usize, slots: &[u32]) {
    for (at, &slot) in slots.iter().enumerate().rev() {
        firsts[slot as usize] = (start + at) as i64;
    }
}

/// Along the last axis, positions in the transpose rise by a fixed step. So only the start of a
/// run matters, once the runs are cut where each line begins.
#[inline(never)]
fn lower_firsts(
    firsts: &mut [i64],
    start: usize,
    slots: &[u32],
    mut run_starts: Option<&mut [u8]>,
    shape: &[usize],
) {
    let [outer @ .., lines, line] = shape else { unreachable!("a vector is its own transpose") };
    let line_step = outer.iter().product::<usize>();
    let step = line_step * lines;
    let (mut plane, mut number, mut offset) =
        (start / line / lines, start / line % lines, start % line);
    let mut plane_base = transposed(plane, outer.iter().copied());
    // At the start of each line: the position that its keys would have at the start of the chunk.
    let (mut bases, mut done) = ([0; CHUNK], 0);
    while done < slots.len() {
        let base = plane_base + number * line_step + offset * step;
        bases[done] = base.wrapping_sub(done * step);
        if let Some(starts) = &mut run_starts {
            starts[done] = LINE_START;
        } else {
            for (at, &slot) in slots[done..].iter().take(line - offset).enumerate() {
                let first = &mut firsts[slot as usize];
                *first = ((base + at * step) as i64).min(*first);
            }
        }
        (done, offset, number) = (done + line - offset, 0, number + 1);
        if number == *lines {
            (plane, number) = (plane + 1, 0);
            plane_base = transposed(plane, outer.iter().copied());
        }
    }
    let (Some(starts), mut base) = (run_starts, 0) else { return };
    positions_where(starts, |start| start != 0).for_each(|at| {
        base = select_unpredictable(starts[at] == LINE_START, bases[at], base);
        let first = &mut firsts[slots[at] as usize];
        *first = (base.wrapping_add(at * step) as i64).min(*first);
    });
}

/// The first position of each of `count` rows. Those of a part of the keys are a range of rows.
fn first_positions(rows: &[Row], count: usize) -> Result<Buffer<i64>> {
    // Both passes take these spans, since the number of threads may change between them.
    let spans = cut::spans(0..rows.len(), light_task_len(rows.len()));
    // `MISSING` wraps around to zero.
    let ends = threads::map(rows.len(), spans.clone(), |span| {
        vectorized(
            #[inline(always)]
            || rows[span].iter().fold(0, |end, row| row.wrapping_add(1).max(end)) as usize,
        )
    });
    let mut firsts = Buffer::scratch(count)?;
    let (mut unclaimed, mut claimed) = (&mut firsts[..], 0);
    let tasks = spans.zip(ends).map(|(span, end)| {
        let start = claimed;
        claimed = end.max(start);
        (span, start, cut::front(&mut unclaimed, claimed - start))
    });
    threads::for_each(tasks, |(span, start, firsts)| {
        let (Some(last), rows) = (firsts.len().checked_sub(1), &rows[span.clone()]) else { return };
        // The rows of other parts are stored as the last, which spares a branch.
        for (at, &row) in rows.iter().enumerate().rev() {
            let own = (row as usize).wrapping_sub(start);
            firsts[select_unpredictable(own < last, own, last)] = (span.start + at) as i64;
        }
        let after = last.checked_sub(1).map_or(0, |own| firsts[own] as usize - span.start);
        let at = rows[after..].iter().take_while(|&&row| row as usize != start + last).count();
        firsts[last] = (span.start + after + at) as i64;
    });
    Ok(firsts)
}

/// The slots that have keys, of which `firsts` are those of all.
pub fn used_slots(firsts: &[i64]) -> Result<Buffer<i64>> {
    let mut used = Buffer::scratch(vectorized(
        #[inline(always)]
        || firsts.iter().filter(|&&first| first != NOWHERE).count(),
    ))?;
    let mut places = used.iter_mut();
    positions_where(firsts, |first| first != NOWHERE).for_each(|slot| {
        *places.next().expect("they were counted") = slot as i64;
    });
    Ok(used)
}

/// The `used` slots in the order of their `firsts`, which lie below `len`. A first position's rank
/// is the number of bits before it in a bitmap of them all.
pub fn by_first_appearance(used: &[i64], firsts: &[i64], len: usize) -> Result<Buffer<i64>> {
    let mut all_blocks = Buffer::<[u64; 2]>::zeroed(len / 64 + 1)?;
    let mut all_ordered = Buffer::scratch(used.len())?;
    let (blocks, ordered) = (&mut all_blocks[..], &mut all_ordered[..]);
    let place = |slot: i64| (firsts[slot as usize] as usize / 64, firsts[slot as usize] & 63);
    used.iter().map(|&slot| place(slot)).for_each(|(block, bit)| blocks[block][0] |= 1 << bit);
    let mut before = 0;
    for [bits, rank] in blocks.iter_mut() {
        *rank = before;
        before += u64::from(bits.count_ones());
    }
    for &slot in used {
        let (block, bit) = place(slot);
        let [bits, rank] = blocks[block];
        ordered[rank as usize + (bits & !(u64::MAX << bit)).count_ones() as usize] = slot;
    }
    Ok(all_ordered)
}
