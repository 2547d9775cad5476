//! The first position and the number of the keys in each slot.

use std::ops::Range;

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Result, cut, threads};

use super::slots::Slots;
use super::{light_map, light_task_len};
use crate::batch::compress::positions_where;
use crate::{CHUNK, Row};

/// The first position of a slot that has no keys.
pub const NOWHERE: i64 = i64::MAX;
/// A chunk is taken run by run if its runs of equal keys are this long on average.
const MIN_RUN: usize = 4;

/// Each has an element for every slot and one for the nulls, or none if it was not wanted.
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
        // Each thread has a tally of its own, which must not outweigh its keys.
        let parts = slots.len.div_ceil(slots.task_len()).min(slots.len / (2 * slots.count + 2));
        let step = slots.len.div_ceil(parts.clamp(1, threads::count())).max(1);
        let spans = cut::spans(0..slots.len.max(1), step);
        let tallies = threads::map(slots.len, spans, |span| {
            let filled = |is_wanted: bool, value| -> Result<_> {
                let mut buffer = Buffer::scratch(if is_wanted { slots.count + 1 } else { 0 })?;
                buffer.fill(value);
                Ok(buffer)
            };
            let mut tally =
                Self { firsts: filled(shape.is_some(), NOWHERE)?, counts: filled(with_counts, 0)? };
            slots.for_each_chunk(span.start..span.end.min(slots.len), &mut |chunk, slots| {
                tally.add(chunk, slots, shape);
            });
            Ok(tally)
        });
        tallies.into_iter().reduce(|a: Result<_>, b| Ok(a?.merged(&b?))).expect("there is a part")
    }

    fn merged(mut self, other: &Self) -> Self {
        self.firsts.iter_mut().zip(&*other.firsts).for_each(|(own, other)| *own = *other.min(own));
        self.counts.iter_mut().zip(&*other.counts).for_each(|(own, other)| *own += other);
        self
    }

    fn add(&mut self, chunk: Range<usize>, slots: &[u32], shape: Option<&[usize]>) {
        let (mut starts, mut runs) = ([0; CHUNK], 1);
        starts[0] = 1u8;
        vectorized(
            #[inline(always)]
            || {
                let mut changes = 0u32;
                for ((start, before), slot) in starts[1..].iter_mut().zip(slots).zip(&slots[1..]) {
                    *start = u8::from(before != slot);
                    changes += u32::from(before != slot);
                }
                runs += changes as usize;
            },
        );
        let starts = (runs * MIN_RUN <= slots.len()).then(|| &mut starts[..slots.len()]);
        if !self.counts.is_empty() {
            count(&mut self.counts, slots, starts.as_deref());
        }
        let Some(shape) = shape else { return };
        // Along the last axis, positions in the transpose rise by a fixed step.
        let (&line, others) = shape.split_last().expect("a shape has an axis");
        let (step, firsts) = (others.iter().product::<usize>(), &mut self.firsts[..]);
        let mut done = 0;
        while done < slots.len() {
            let start = chunk.start + done;
            let part = done..slots.len().min(done + line - start % line);
            let (base, slots) = (transposed(start, shape.iter().copied()), &slots[part.clone()]);
            let mut note = |at: usize| {
                let first = &mut firsts[slots[at] as usize];
                *first = ((base + at * step) as i64).min(*first);
            };
            match &starts {
                Some(starts) => {
                    note(0);
                    positions_where(&starts[part.clone()], |start| start != 0).for_each(note);
                }
                None => (0..slots.len()).for_each(note),
            }
            done = part.end;
        }
    }
}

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

/// The first position of each of `count` rows, which are numbered in order of first appearance.
pub fn first_positions(rows: &[Row], count: usize) -> Result<Buffer<i64>> {
    // `MISSING` wraps around to zero.
    let ends = light_map(rows.len(), |span| {
        vectorized(
            #[inline(always)]
            || rows[span].iter().fold(0, |end, row| row.wrapping_add(1).max(end)) as usize,
        )
    });
    let mut firsts = Buffer::scratch(count)?;
    let (mut unclaimed, mut claimed) = (&mut firsts[..], 0);
    let tasks =
        cut::spans(0..rows.len(), light_task_len(rows.len())).zip(ends).map(|(span, end)| {
            let start = claimed;
            claimed = end.max(start);
            (span, start, cut::front(&mut unclaimed, claimed - start))
        });
    threads::for_each(tasks, |(span, start, firsts)| {
        let mut found = 0;
        for (position, &row) in span.clone().zip(&rows[span]) {
            let Some(first) = firsts.get_mut(found) else { break };
            *first = position as i64;
            found += usize::from(row as usize == start + found);
        }
    });
    Ok(firsts)
}
