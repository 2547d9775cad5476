//! Summing the gradients of equal keys.
//!
//! Each key adds one term to a sum, and each sum is taken in batch order by one thread. Many terms
//! are sorted by row, so that threads can divide the rows. A few are added up as they come.

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Result, Thresholds, bail, threads};

use super::Bags;
use super::floats::{Float, add_scaled, floats, padded, prefetch, with_dim};
use crate::{MAX_ENTRIES, MISSING, Row};

/// The prefetch distance, in terms.
const TERMS_AHEAD: usize = 12;

/// What one key adds to the gradient of its row. It is small, since most of the work is sorting.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GradientTerm {
    row: Row,
    /// An index into the multiples or, if there are none, the offset of the caller's gradient.
    scaled: u32,
}

/// A multiple of one of the caller's gradients.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ScaledGradient {
    gradient: u32,
    scale: f32,
}

impl GradientTerm {
    #[inline(always)]
    fn scaled(self, multiples: &[ScaledGradient]) -> ScaledGradient {
        let whole = ScaledGradient { gradient: self.scaled, scale: 1.0 };
        multiples.get(self.scaled as usize).copied().unwrap_or(whole)
    }
}

/// Some keys of a table, and where their gradients lie. The offsets are in the unit that is given to
/// [`GradientTerms::of_parts`].
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub keys_len: usize,
    pub bags: Option<&'a Bags<'a>>,
    pub offset: usize,
    /// The distance from the gradient of one key, or bag, to that of the next.
    pub stride: usize,
}

impl<'a> Part<'a> {
    /// For gradients that lie end to end, with the length of one as the unit.
    pub fn packed(keys_len: usize, bags: Option<&'a Bags<'a>>) -> Self {
        Self { keys_len, bags, offset: 0, stride: 1 }
    }

    fn gradient_count(&self) -> usize {
        self.bags.map_or(self.keys_len, Bags::count)
    }

    fn multiple_count(&self) -> usize {
        self.bags.filter(|bags| bags.weights().is_none()).map_or(self.keys_len, Bags::count)
    }
}

pub struct GradientTerms {
    terms: Buffer<GradientTerm>,
    multiples: Buffer<ScaledGradient>,
    /// The floats in a unit of the gradients' offsets.
    unit: usize,
    is_sorted: bool,
}

/// Whether one thread should take all of `count` vectors of `dim` floats, in the order given.
pub fn are_few(count: usize, dim: usize) -> bool {
    count.saturating_mul(dim.max(16)) <= Thresholds::current().unsorted_floats
}

/// Receives the summed gradients of a range of rows, numbered from the start of the range.
pub trait GradientSink: Send {
    /// Splits off the first `count` rows, for another thread.
    fn split_front(&mut self, count: usize) -> Self;

    fn prefetch(&self, row: usize);

    fn accept(&mut self, row: usize, sum: &[f32]);
}

/// The scratch memory for summing sorted terms, so that summing cannot fail.
pub struct Summation {
    dim: usize,
    task_len: usize,
    /// A scratch vector for each task.
    sums: Buffer<f32>,
}

impl GradientTerms {
    /// Sorted terms, for a gradient of `dim` floats for each key or, with `bags`, for each bag.
    pub fn new(rows: &[Row], bags: Option<&Bags>, dim: usize) -> Result<Self> {
        Self::of_parts(rows, &[Part::packed(rows.len(), bags)], dim)?.sorted()
    }

    /// The terms of all `parts` in batch order. `rows` has those of each in turn, and `MISSING`
    /// ones are skipped.
    pub fn of_parts(mut rows: &[Row], parts: &[Part], unit: usize) -> Result<Self> {
        let is_scaled = parts.iter().any(|part| part.bags.is_some());
        let multiple_count = parts.iter().filter(|_| is_scaled).map(Part::multiple_count).sum();
        let ends = parts.iter().map(|part| part.gradient_count().saturating_mul(part.stride));
        if ends.chain([rows.len(), multiple_count]).any(|count| count > MAX_ENTRIES) {
            bail!(ResourceExhausted, "An update passes the limit of {MAX_ENTRIES} keys or bags");
        }
        let (mut terms, mut multiples) =
            (Buffer::zeroed(rows.len())?, Buffer::zeroed(multiple_count)?);
        let (room, mut len, mut next) = (&mut terms[..], 0, 0);
        for part in parts {
            let own;
            (own, rows) = rows.split_at(part.keys_len);
            let mut add = |position: usize, scaled: u32| {
                room[len] = GradientTerm { row: own[position], scaled };
                len += usize::from(own[position] != MISSING);
            };
            let gradient = |at: usize| (part.offset + at * part.stride) as u32;
            let mut scaled = |at: usize, scale: f32| {
                multiples[next] = ScaledGradient { gradient: gradient(at), scale };
                next += 1;
                next as u32 - 1
            };
            match part.bags {
                None if !is_scaled => (0..own.len()).for_each(|at| add(at, gradient(at))),
                None => (0..own.len()).for_each(|at| add(at, scaled(at, 1.0))),
                Some(bags) if bags.weights().is_some() => {
                    for bag in 0..bags.count() {
                        bags.positions(bag).for_each(|at| add(at, scaled(bag, bags.weight(at))));
                    }
                }
                Some(bags) => {
                    for bag in 0..bags.count() {
                        let multiple = scaled(bag, 1.0 / bags.divisor(bag));
                        bags.positions(bag).for_each(|at| add(at, multiple));
                    }
                }
            }
        }
        terms.truncate(len);
        Ok(Self { terms, multiples, unit, is_sorted: false })
    }

    pub fn sorted(self) -> Result<Self> {
        Ok(Self { terms: sorted_by_row(self.terms)?, is_sorted: true, ..self })
    }

    pub fn is_sorted(&self) -> bool {
        self.is_sorted
    }

    pub fn count(&self) -> usize {
        self.terms.len()
    }

    /// The distinct rows of sorted terms, in ascending order.
    pub fn rows(&self) -> Result<Buffer<Row>> {
        let mut rows = Buffer::zeroed(self.terms.len())?;
        let (room, mut len, mut last) = (&mut rows[..], 0, MISSING);
        for term in self.terms.iter() {
            room[len] = term.row;
            len += usize::from(std::mem::replace(&mut last, term.row) != term.row);
        }
        rows.truncate(len);
        Ok(rows)
    }

    /// Numbers the distinct rows of sorted terms 0, 1, 2 and so on.
    pub fn renumber(&mut self) {
        let (mut last, mut count) = (MISSING, 0);
        for term in self.terms.iter_mut() {
            count += Row::from(std::mem::replace(&mut last, term.row) != term.row);
            term.row = count - 1;
        }
    }

    /// Numbers the distinct rows below `bound` in order of first appearance, and returns them. The
    /// rows from `bound` on follow those, in their own order.
    pub fn renumber_by_hash(&mut self, bound: Row) -> Result<Buffer<Row>> {
        const GOLDEN_RATIO: u32 = 0x9e37_79b1;
        let most = self.terms.len().min(bound as usize);
        let bits = (most * 2).next_power_of_two().max(2).ilog2();
        // A slot holds a row plus one, or zero if it is empty, and the row's number.
        let (mut slots, mut rows) =
            (Buffer::<[Row; 2]>::zeroed(1 << bits)?, Buffer::zeroed(most + 1)?);
        let (slots, room, mut count, mut has_others) = (&mut slots[..], &mut rows[..], 0, false);
        for GradientTerm { row, .. } in self.terms.iter_mut() {
            if *row >= bound {
                has_others = true;
                continue;
            }
            let (tag, mut at) =
                (*row + 1, (row.wrapping_mul(GOLDEN_RATIO) >> (32 - bits)) as usize);
            // One comparison, since a branch on whether the row is new cannot be predicted.
            while slots[at][0].min(slots[at][0] ^ tag) != 0 {
                at = (at + 1) & (slots.len() - 1);
            }
            let is_new = slots[at][0] == 0;
            room[count as usize] = *row;
            *row = select_unpredictable(is_new, count, slots[at][1]);
            (slots[at], count) = ([tag, *row], count + Row::from(is_new));
        }
        if has_others {
            for GradientTerm { row, .. } in self.terms.iter_mut() {
                *row -= select_unpredictable(*row >= bound, bound - count, 0);
            }
        }
        rows.truncate(count as usize);
        Ok(rows)
    }

    /// Adds each term to its row of `sums`, in batch order.
    pub fn add_to(&self, gradients: &[u8], dim: usize, sums: &mut [f32]) {
        let (terms, multiples, gradients) =
            (&self.terms[..], &self.multiples[..], floats(gradients));
        vectorized(
            #[inline(always)]
            || {
                with_dim!(dim => for (at, term) in terms.iter().enumerate() {
                    let start = |term: &GradientTerm| term.scaled(multiples).gradient as usize * self.unit;
                    if let Some(later) = terms.get(at + 2 * TERMS_AHEAD) {
                        prefetch(&gradients[start(later)..][..dim]);
                    }
                    let gradient = &gradients[start(term)..][..dim];
                    let sum = &mut sums[term.row as usize * dim..][..dim];
                    add_scaled(sum, term.scaled(multiples).scale, gradient);
                })
            },
        );
    }

    /// Gets ready to sum gradients of `dim` floats.
    pub fn summation(&self, dim: usize) -> Result<Summation> {
        let task_len = threads::task_len(self.terms.len(), dim * size_of::<f32>());
        let sums = Buffer::zeroed(self.terms.len().div_ceil(task_len) * padded(dim))?;
        Ok(Summation { dim, task_len, sums })
    }
}

impl Summation {
    /// Hands `sink` the sum of the `gradients` for each row that has any of the sorted `terms`.
    pub fn run(self, terms: &GradientTerms, gradients: &[u8], mut sink: impl GradientSink) {
        let Self { dim, task_len, mut sums } = self;
        let (multiples, unit, mut terms) = (&terms.multiples[..], terms.unit, &terms.terms[..]);
        let mut first = 0;
        let tasks = sums.chunks_exact_mut(padded(dim)).map(|sum| {
            // A task takes its part of the terms, extended to the end of the last row.
            let portion = &terms[..terms.len().min(task_len)];
            let end = portion.last().map_or(first, |term| term.row as usize + 1);
            let own;
            (own, terms) = terms.split_at(terms.partition_point(|term| (term.row as usize) < end));
            let task = Task { terms: own, first, sink: sink.split_front(end - first), sum };
            first = end;
            task
        });
        threads::for_each(tasks, |task| {
            vectorized(
                #[inline(always)]
                || with_dim!(dim => task.run(floats(gradients), multiples, unit, dim)),
            )
        });
    }
}

/// The terms of some consecutive rows.
struct Task<'a, S> {
    terms: &'a [GradientTerm],
    first: usize,
    sink: S,
    sum: &'a mut [f32],
}

impl<S: GradientSink> Task<'_, S> {
    #[inline(always)]
    fn run(self, gradients: &[Float], multiples: &[ScaledGradient], unit: usize, dim: usize) {
        let Self { terms, first, mut sink, sum } = self;
        let sum = &mut sum[..dim];
        let gradient =
            |scaled: ScaledGradient| &gradients[scaled.gradient as usize * unit..][..dim];
        for (at, term) in terms.iter().enumerate() {
            if let Some([before, later]) = terms.get(at + TERMS_AHEAD - 1..=at + TERMS_AHEAD) {
                prefetch(gradient(later.scaled(multiples)));
                if later.row != before.row {
                    sink.prefetch(later.row as usize - first);
                }
            }
            let scaled = term.scaled(multiples);
            add_scaled(sum, scaled.scale, gradient(scaled));
            if terms.get(at + 1).is_none_or(|next| next.row != term.row) {
                sink.accept(term.row as usize - first, sum);
                sum.fill(0.0);
            }
        }
    }
}

/// A stable radix sort, with only as many passes as the highest row needs.
fn sorted_by_row(mut terms: Buffer<GradientTerm>) -> Result<Buffer<GradientTerm>> {
    const MAX_DIGIT_BITS: u32 = 11;
    if terms.is_sorted_by_key(|term| term.row) {
        return Ok(terms);
    }
    let bits = Row::BITS - terms.iter().fold(0, |all, term| all | term.row).leading_zeros();
    let passes = bits.div_ceil(MAX_DIGIT_BITS.min(terms.len().max(2).ilog2()));
    let digit_bits = bits.div_ceil(passes.max(1));
    let (mut sorted, mut starts) =
        (Buffer::zeroed(terms.len())?, Buffer::<u32>::zeroed(1 << digit_bits)?);
    for pass in 0..passes {
        let digit = |term: &GradientTerm| {
            (term.row >> (pass * digit_bits)) as usize & ((1 << digit_bits) - 1)
        };
        starts.fill(0);
        terms.iter().for_each(|term| starts[digit(term)] += 1);
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for term in terms.iter() {
            let start = &mut starts[digit(term)];
            sorted[*start as usize] = *term;
            *start += 1;
        }
        std::mem::swap(&mut terms, &mut sorted);
    }
    Ok(terms)
}
