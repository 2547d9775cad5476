//! Summing the gradients of equal keys.
//!
//! Each key adds one term to a sum, and the terms are sorted by row. So threads can divide the
//! rows, and each sum is taken in batch order by one thread.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Result, bail, threads};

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
    /// An index into the multiples or, if there are none, into the caller's gradients.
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

pub struct GradientTerms {
    terms: Buffer<GradientTerm>,
    multiples: Buffer<ScaledGradient>,
}

/// Receives the summed gradients of a range of rows, numbered from the start of the range.
pub trait GradientSink: Send {
    /// Splits off the first `count` rows, for another thread.
    fn split_front(&mut self, count: usize) -> Self;

    fn prefetch(&self, row: usize);

    fn accept(&mut self, row: usize, sum: &[f32]);
}

/// Terms with their scratch memory already allocated, so that summing cannot fail.
pub struct Summation<'a> {
    terms: &'a [GradientTerm],
    multiples: &'a [ScaledGradient],
    dim: usize,
    task_len: usize,
    /// A scratch vector for each task.
    sums: Buffer<f32>,
}

impl GradientTerms {
    /// For a gradient of each key or, with `bags`, of each bag. `MISSING` rows are skipped.
    pub fn new(rows: &[Row], bags: Option<&Bags>) -> Result<Self> {
        if rows.len().max(bags.map_or(0, Bags::count)) > MAX_ENTRIES {
            bail!(ResourceExhausted, "An update passes the limit of {MAX_ENTRIES} keys or bags");
        }
        let (mut terms, mut multiples) = (Buffer::zeroed(rows.len())?, Buffer::default());
        let (room, mut len) = (&mut terms[..], 0);
        let mut add = |position: usize, scaled: usize| {
            room[len] = GradientTerm { row: rows[position], scaled: scaled as u32 };
            len += usize::from(rows[position] != MISSING);
        };
        match bags {
            None => (0..rows.len()).for_each(|position| add(position, position)),
            Some(bags) if bags.weights().is_some() => {
                multiples = Buffer::zeroed(rows.len())?;
                for bag in 0..bags.count() {
                    for position in bags.positions(bag) {
                        multiples[position] =
                            ScaledGradient { gradient: bag as u32, scale: bags.weight(position) };
                        add(position, position);
                    }
                }
            }
            Some(bags) => {
                multiples = Buffer::zeroed(bags.count())?;
                for bag in 0..bags.count() {
                    multiples[bag] =
                        ScaledGradient { gradient: bag as u32, scale: 1.0 / bags.divisor(bag) };
                    bags.positions(bag).for_each(|position| add(position, bag));
                }
            }
        }
        terms.truncate(len);
        Ok(Self { terms: sorted_by_row(terms)?, multiples })
    }

    pub fn count(&self) -> usize {
        self.terms.len()
    }

    /// The distinct rows, in ascending order.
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

    /// Numbers the distinct rows 0, 1, 2 and so on.
    pub fn renumber(&mut self) {
        let (mut last, mut count) = (MISSING, 0);
        for term in self.terms.iter_mut() {
            count += Row::from(std::mem::replace(&mut last, term.row) != term.row);
            term.row = count - 1;
        }
    }

    /// Gets ready to sum gradients of `dim` floats.
    pub fn summation(&self, dim: usize) -> Result<Summation<'_>> {
        let task_len = threads::task_len(self.terms.len(), dim * size_of::<f32>());
        let sums = Buffer::zeroed(self.terms.len().div_ceil(task_len) * padded(dim))?;
        Ok(Summation { terms: &self.terms, multiples: &self.multiples, dim, task_len, sums })
    }
}

impl Summation<'_> {
    /// Hands `sink` the sum of the `gradients` for each row that has any.
    pub fn run(self, gradients: &[u8], mut sink: impl GradientSink) {
        let Self { mut terms, multiples, dim, task_len, mut sums } = self;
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
                || with_dim!(dim => task.run(floats(gradients), multiples, dim)),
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
    fn run(self, gradients: &[Float], multiples: &[ScaledGradient], dim: usize) {
        let Self { terms, first, mut sink, sum } = self;
        let sum = &mut sum[..dim];
        let gradient = |scaled: ScaledGradient| &gradients[scaled.gradient as usize * dim..][..dim];
        for (at, term) in terms.iter().enumerate() {
            if let Some([before, later]) = terms.get(at + TERMS_AHEAD - 1..=at + TERMS_AHEAD) {
                prefetch(gradient(later.scaled(multiples)));
                if later.row != before.row {
                    sink.prefetch(later.row as usize - first);
                }
            }
            let scaled = term.scaled(multiples);
            add_scaled(sum, scaled.scale, gradient(scaled).iter().map(|grad| grad.get()));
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
