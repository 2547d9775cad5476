//! Summing the gradients of equal keys.
//!
//! The terms of the sums are sorted by row. So each sum is taken in batch order by one thread, and
//! threads can divide the rows between them.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Result, bail, threads};

use super::Bags;
use super::floats::{Float, add_scaled, floats, padded, prefetch, with_dim};
use crate::{MAX_ENTRIES, MISSING, Row};

/// The terms for which memory is fetched ahead of the one in hand.
const TERMS_AHEAD: usize = 12;

/// What one key adds to the gradient of its row. It is small, since most of the work is sorting.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Term {
    row: Row,
    /// The number of its `Share` or, if there are none, of the caller's gradient itself.
    share: u32,
}

/// A multiple of one of the caller's gradients.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Share {
    gradient: u32,
    scale: f32,
}

impl Term {
    #[inline(always)]
    fn share(self, shares: &[Share]) -> Share {
        let whole = Share { gradient: self.share, scale: 1.0 };
        shares.get(self.share as usize).copied().unwrap_or(whole)
    }
}

pub struct Terms {
    terms: Buffer<Term>,
    shares: Buffer<Share>,
}

/// Where the sums of some consecutive rows go. They are numbered from the first of them.
pub trait Sink: Send {
    /// Takes off the first `count` rows, for another thread.
    fn front(&mut self, count: usize) -> Self;

    fn prefetch(&self, row: usize);

    fn take(&mut self, row: usize, sum: &[f32]);
}

/// Terms with all the memory that summing them takes, so that it cannot fail.
pub struct Summation<'a> {
    terms: &'a [Term],
    shares: &'a [Share],
    dim: usize,
    terms_in_a_task: usize,
    /// Room for each task to sum in.
    sums: Buffer<f32>,
}

impl Terms {
    /// For a gradient of each key or, with `bags`, of each bag. `MISSING` rows are skipped.
    pub fn new(rows: &[Row], bags: Option<&Bags>) -> Result<Self> {
        if rows.len().max(bags.map_or(0, Bags::count)) > MAX_ENTRIES {
            bail!(ResourceExhausted, "An update passes the limit of {MAX_ENTRIES} keys or bags");
        }
        let (mut terms, mut shares) = (Buffer::zeroed(rows.len())?, Buffer::default());
        let (room, mut len) = (&mut terms[..], 0);
        let mut add = |position: usize, share: usize| {
            room[len] = Term { row: rows[position], share: share as u32 };
            len += usize::from(rows[position] != MISSING);
        };
        match bags {
            None => (0..rows.len()).for_each(|position| add(position, position)),
            Some(bags) if bags.weights().is_some() => {
                shares = Buffer::zeroed(rows.len())?;
                for bag in 0..bags.count() {
                    for position in bags.positions(bag) {
                        shares[position] =
                            Share { gradient: bag as u32, scale: bags.weight(position) };
                        add(position, position);
                    }
                }
            }
            Some(bags) => {
                shares = Buffer::zeroed(bags.count())?;
                for bag in 0..bags.count() {
                    shares[bag] = Share { gradient: bag as u32, scale: 1.0 / bags.divisor(bag) };
                    bags.positions(bag).for_each(|position| add(position, bag));
                }
            }
        }
        terms.truncate(len);
        Ok(Self { terms: sorted_by_row(terms)?, shares })
    }

    pub fn count(&self) -> usize {
        self.terms.len()
    }

    /// The distinct rows, rising.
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
        let terms_in_a_task = threads::task_len(self.terms.len(), dim * size_of::<f32>());
        let sums = Buffer::zeroed(self.terms.len().div_ceil(terms_in_a_task) * padded(dim))?;
        Ok(Summation { terms: &self.terms, shares: &self.shares, dim, terms_in_a_task, sums })
    }
}

impl Summation<'_> {
    /// Hands `sink` the sum of the `given` gradients for each row that has any.
    pub fn run(self, given: &[u8], mut sink: impl Sink) {
        let Self { mut terms, shares, dim, terms_in_a_task, mut sums } = self;
        let mut first = 0;
        let tasks = sums.chunks_exact_mut(padded(dim)).map(|sum| {
            // A task takes its portion of the terms, and the rest of the last row that it touches.
            let portion = &terms[..terms.len().min(terms_in_a_task)];
            let end = portion.last().map_or(first, |term| term.row as usize + 1);
            let own;
            (own, terms) = terms.split_at(terms.partition_point(|term| (term.row as usize) < end));
            let task = Task { terms: own, first, sink: sink.front(end - first), sum };
            first = end;
            task
        });
        threads::for_each(tasks, |task| {
            vectorized(
                #[inline(always)]
                || with_dim!(dim => task.run(floats(given), shares, dim)),
            )
        });
    }
}

/// The terms of some consecutive rows.
struct Task<'a, S> {
    terms: &'a [Term],
    first: usize,
    sink: S,
    sum: &'a mut [f32],
}

impl<S: Sink> Task<'_, S> {
    #[inline(always)]
    fn run(self, given: &[Float], shares: &[Share], dim: usize) {
        let Self { terms, first, mut sink, sum } = self;
        let sum = &mut sum[..dim];
        let gradient = |share: Share| &given[share.gradient as usize * dim..][..dim];
        for (at, term) in terms.iter().enumerate() {
            if let Some([before, later]) = terms.get(at + TERMS_AHEAD - 1..=at + TERMS_AHEAD) {
                prefetch(gradient(later.share(shares)));
                if later.row != before.row {
                    sink.prefetch(later.row as usize - first);
                }
            }
            let share = term.share(shares);
            add_scaled(sum, share.scale, gradient(share).iter().map(|slope| slope.get()));
            if terms.get(at + 1).is_none_or(|next| next.row != term.row) {
                sink.take(term.row as usize - first, sum);
                sum.fill(0.0);
            }
        }
    }
}

/// A stable radix sort, with only as many passes as the highest row needs.
fn sorted_by_row(mut terms: Buffer<Term>) -> Result<Buffer<Term>> {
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
        let digit =
            |term: &Term| (term.row >> (pass * digit_bits)) as usize & ((1 << digit_bits) - 1);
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
