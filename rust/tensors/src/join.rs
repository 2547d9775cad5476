//! Joining string tensors element by element.

use std::ops::Range;

use crate::{Buffer, Nulls, PackedStrings, Result, Str, Strings, cut, threads};

/// A string up to this long is copied as one block.
const BLOCK: usize = 32;
/// Rows are joined in runs of this many, so that each input is read a run at a time.
const RUN: usize = 64;

pub struct Input<'a> {
    pub strings: &'a dyn Strings,
    pub nulls: Nulls<'a>,
    /// Whether its one string stands in every row.
    pub is_scalar: bool,
}

impl<'a> Input<'a> {
    fn read(&self, rows: Range<usize>, null: Str<'a>, run: &mut [Str<'a>]) {
        if self.is_scalar {
            return run.fill(if self.nulls.at(0) { null } else { self.strings.get(0) });
        }
        self.strings.read(rows.start, run);
        if self.nulls.may_hold_any() {
            let nulls = run.iter_mut().zip(rows).filter(|(_, row)| self.nulls.at(*row));
            nulls.for_each(|(string, _)| *string = null);
        }
    }
}

/// `len` strings, each made of one from every input, with `null` in the place of nulls.
pub fn join(inputs: &[Input], len: usize, separator: &[u8], null: &[u8]) -> Result<PackedStrings> {
    let padded_separator = [separator, &[0; BLOCK]].concat();
    let separator = Str::within(&padded_separator, 0, separator.len());
    let joiner = Joiner { inputs, separator, null: null.into() };
    let step = threads::task_len(len, 0);

    let mut offsets = Buffer::zeroed(len + 1)?;
    let mut sizes = Buffer::<usize>::zeroed(len.div_ceil(step))?;
    threads::for_each(cut::spans(0..len, step).zip(sizes.iter_mut()), |(rows, size)| {
        *size = joiner.measure(rows);
    });
    let mut bytes =
        Buffer::zeroed(sizes.iter().fold(0, |total, &size| size.saturating_add(total)))?;

    let (mut unclaimed, mut claimed) = (&mut bytes[..], 0);
    let parts = sizes.iter().map(|&size| {
        claimed += size;
        (claimed - size, cut::front(&mut unclaimed, size))
    });
    let tasks = cut::parts(len, step, &mut offsets[1..], 1).zip(parts);
    threads::for_each(tasks, |((rows, ends), (base, out))| joiner.write(rows, base, out, ends));
    Ok(PackedStrings::from_parts(offsets, bytes))
}

struct Joiner<'a> {
    inputs: &'a [Input<'a>],
    separator: Str<'a>,
    null: Str<'a>,
}

impl Joiner<'_> {
    fn measure(&self, rows: Range<usize>) -> usize {
        let separators = self.inputs.len().saturating_sub(1) * self.separator.len();
        let mut size = separators.saturating_mul(rows.len());
        let mut run = [Str::default(); RUN];
        for input in self.inputs {
            for rows in cut::spans(rows.clone(), RUN) {
                let run = &mut run[..rows.len()];
                input.read(rows, self.null, run);
                size = size.saturating_add(run.iter().map(|string| string.len()).sum());
            }
        }
        size
    }

    /// Fills `out`, which begins at offset `base` of the result, and notes where each row ends.
    fn write(&self, rows: Range<usize>, base: usize, out: &mut [u8], ends: &mut [u64]) {
        let mut runs = vec![[Str::default(); RUN]; self.inputs.len()];
        let mut at = 0;
        for (rows, ends) in cut::spans(rows, RUN).zip(ends.chunks_mut(RUN)) {
            for (input, run) in self.inputs.iter().zip(&mut runs) {
                input.read(rows.clone(), self.null, &mut run[..rows.len()]);
            }
            let Some((first, others)) = runs.split_first() else { return };
            for (row, end) in ends.iter_mut().enumerate() {
                at = put(out, at, first[row]);
                for run in others {
                    at = put(out, at, self.separator);
                    at = put(out, at, run[row]);
                }
                *end = (base + at) as u64;
            }
        }
    }
}

/// Writes `string` at `at` and returns its end. What a block writes beyond is overwritten next.
#[inline(always)]
fn put(out: &mut [u8], at: usize, string: Str) -> usize {
    match (string.block::<BLOCK>(), out[at..].first_chunk_mut()) {
        (Some(block), Some(target)) => *target = *block,
        _ => put_exactly(&mut out[at..], string),
    }
    at + string.len()
}

/// Not inlined, or the compiler merges both copies into one call with a varying length.
#[inline(never)]
fn put_exactly(out: &mut [u8], string: Str) {
    out[..string.len()].copy_from_slice(string.bytes());
}
