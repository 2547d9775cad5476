//! Summing the gradients of equal keys, and giving each row its one step.
//!
//! The terms of the sums are sorted by row. So each sum is taken in batch order by one thread, and
//! threads can divide the table between them.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Result, cut, threads};

use super::floats::{Float, add_scaled, floats, floats_mut, prefetch};
use super::{Bags, Optimizer};
use crate::{Keys, MISSING, Row};

/// The terms for which memory is fetched ahead of the one in hand.
const TERMS_AHEAD: usize = 12;

/// What one key adds to the gradient of its row: a multiple of one of the caller's gradients.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Term {
    row: Row,
    gradient: u32,
    scale: f32,
}

pub struct Gradients<'a> {
    given: &'a [Float],
    dim: usize,
    terms: Buffer<Term>,
    /// The distinct rows of the terms, rising.
    rows: Buffer<Row>,
    terms_in_a_task: usize,
    /// Room for each task to sum in.
    sums: Buffer<f32>,
}

impl<'a> Gradients<'a> {
    /// `given` has a gradient for each key or bag. Keys whose row is `MISSING` are skipped.
    pub fn new(
        given: &'a [u8],
        dim: usize,
        keys: &Keys,
        rows: &[Row],
        bags: Option<&Bags>,
    ) -> Result<Self> {
        let mut terms = Buffer::zeroed(rows.len())?;
        let mut len = 0;
        let mut add = |position: usize, gradient: usize, scale: f32| {
            terms[len] = Term { row: rows[position], gradient: gradient as u32, scale };
            len += usize::from(rows[position] != MISSING);
        };
        match bags {
            None => (0..rows.len()).for_each(|position| add(position, position, 1.0)),
            Some(bags) => (0..bags.count()).for_each(|bag| {
                let share = 1.0 / bags.divisor(bag, keys);
                bags.positions(bag)
                    .for_each(|position| add(position, bag, share * bags.weight(position)));
            }),
        }
        terms.truncate(len);
        let terms = sorted_by_row(terms)?;

        let mut rows = Buffer::with_capacity(len)?;
        terms.chunk_by(|a, b| a.row == b.row).try_for_each(|terms| rows.push(terms[0].row))?;
        let terms_in_a_task = threads::task_len(len, dim * size_of::<f32>());
        let sums = Buffer::zeroed(len.div_ceil(terms_in_a_task) * padded(dim))?;
        Ok(Self { given: floats(given), dim, terms, rows, terms_in_a_task, sums })
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Steps each of the rows. `vectors` and `states` are whole columns.
    pub fn apply(&mut self, optimizer: &Optimizer, vectors: &mut [u8], states: &mut [u8]) {
        let (dim, state_len) = (self.dim, optimizer.kind().state_len(self.dim));
        let (mut vectors, mut states) = (floats_mut(vectors), floats_mut(states));
        let (mut terms, mut first) = (&self.terms[..], 0);
        let tasks = self.sums.chunks_exact_mut(padded(dim)).map(|sum| {
            // A task takes its share of the terms, and the rest of the last row that it touches.
            let share = &terms[..terms.len().min(self.terms_in_a_task)];
            let end = share.last().map_or(first, |term| term.row as usize + 1);
            let own;
            (own, terms) = terms.split_at(terms.partition_point(|term| (term.row as usize) < end));
            let task = Task {
                terms: own,
                first,
                vectors: cut::front(&mut vectors, (end - first) * dim),
                states: cut::front(&mut states, (end - first) * state_len),
                sum: &mut sum[..dim],
            };
            first = end;
            task
        });
        threads::for_each(tasks, |task| {
            vectorized(
                #[inline(always)]
                || task.run(optimizer, self.given),
            )
        });
    }
}

/// The terms of some consecutive rows, and those rows.
struct Task<'a> {
    terms: &'a [Term],
    first: usize,
    vectors: &'a mut [Float],
    states: &'a mut [Float],
    sum: &'a mut [f32],
}

impl Task<'_> {
    #[inline(always)]
    fn run(self, optimizer: &Optimizer, given: &[Float]) {
        let Self { terms, first, vectors, states, sum } = self;
        let (dim, state_len) = (sum.len(), optimizer.kind().state_len(sum.len()));
        let span = |number: usize, len: usize| number * len..(number + 1) * len;
        for (at, term) in terms.iter().enumerate() {
            if let Some([before, later]) = terms.get(at + TERMS_AHEAD - 1..=at + TERMS_AHEAD) {
                prefetch(&given[span(later.gradient as usize, dim)]);
                if later.row != before.row {
                    prefetch(&vectors[span(later.row as usize - first, dim)]);
                    prefetch(&states[span(later.row as usize - first, state_len)]);
                }
            }
            let gradient = &given[span(term.gradient as usize, dim)];
            add_scaled(sum, term.scale, gradient.iter().map(|slope| slope.get()));
            if terms.get(at + 1).is_none_or(|next| next.row != term.row) {
                let row = term.row as usize - first;
                optimizer.step(
                    &mut vectors[span(row, dim)],
                    &mut states[span(row, state_len)],
                    sum,
                );
                sum.fill(0.0);
            }
        }
    }
}

/// `dim` floats in whole pairs of cache lines, so that no two threads share one.
fn padded(dim: usize) -> usize {
    dim.next_multiple_of(32)
}

/// A stable radix sort, with only as many passes as the highest row needs.
fn sorted_by_row(mut terms: Buffer<Term>) -> Result<Buffer<Term>> {
    const MAX_DIGIT_BITS: u32 = 11;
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
