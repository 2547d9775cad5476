//! Writing keys that come in runs of equal ones, as in a sorted column. Only the first key of each
//! run is probed.

use std::hint::select_unpredictable;
use std::ops::Range;

use ndtable_tensors::{Result, Thresholds, cut, threads};

use super::Engine;
use super::forms::{Chunk, KeyForm, with_form};
use crate::batch::keys::ProbeKeys;
use crate::store::NewRows;
use crate::{CHUNK, MISSING, Row, SPARE_ROW};

/// The number of adjacent pairs that are sampled, and how many of them may differ.
const SAMPLES: usize = 8;
const MAX_DIFFERENT: usize = 3;
/// Comparing neighbours is so quick that a thread needs this many times the usual keys to pay off.
const TASK_SCALE: usize = 4;
/// Marks a key that has the same row as the previous one.
const SAME_AS_PREVIOUS: Row = SPARE_ROW;

impl Engine {
    /// Whether most keys of `block` seem to equal the one before.
    #[inline]
    pub(super) fn has_runs(&self, probes: &ProbeKeys, block: Range<usize>) -> bool {
        if block.len() < Thresholds::current().first_block_keys {
            return false;
        }
        let (batch, step) = (probes.keys.elements(), block.len().div_ceil(SAMPLES) | 1);
        with_form!(self.key_spec(), form => {
            let differs = |&at: &usize| form.key_at(batch, at) != form.key_at(batch, at - 1);
            block.skip(1).step_by(step).filter(differs).nth(MAX_DIFFERENT).is_none()
        })
    }

    /// Finds or inserts all the keys from position `first` on.
    pub(super) fn insert_runs(
        &mut self,
        probes: &ProbeKeys,
        first: usize,
        rows: &mut [Row],
        new: &mut NewRows,
    ) -> Result<()> {
        // Every chunk begins a run, so threads can take whole chunks.
        let step = (TASK_SCALE * threads::task_len(rows.len(), 1)).next_multiple_of(CHUNK);
        threads::for_each(cut::parts(rows.len(), step, rows, 1), |(span, rows)| {
            with_form!(self.key_spec(), form => mark_runs(form, probes, first + span.start, rows));
        });
        with_form!(self.key_spec(), form => self.insert_missing(form, probes, first, rows, new))?;
        threads::for_each(rows.chunks_mut(step), |rows| {
            rows.iter_mut().fold(MISSING, |before, row| {
                *row = select_unpredictable(*row == SAME_AS_PREVIOUS, before, *row);
                *row
            });
        });
        Ok(())
    }
}

/// Sets the `rows` of the keys from position `first` on to `MISSING` where a run begins.
#[inline(never)]
fn mark_runs<F: KeyForm>(form: F, probes: &ProbeKeys, first: usize, rows: &mut [Row]) {
    let mut scratch = Chunk::new();
    for (start, rows) in (first..).step_by(CHUNK).zip(rows.chunks_mut(CHUNK)) {
        let keys = form.chunk(probes.keys.elements(), start..start + rows.len(), &mut scratch);
        rows[0] = MISSING;
        for (row, pair) in rows[1..].iter_mut().zip(keys.windows(2)) {
            *row = select_unpredictable(pair[0] == pair[1], SAME_AS_PREVIOUS, MISSING);
        }
    }
    if probes.nulls.may_hold_any() {
        // The bytes under a null are arbitrary, so a null ends a run.
        for (row, at) in rows[1..].iter_mut().zip(first..) {
            *row =
                select_unpredictable(probes.nulls.at(at) | probes.nulls.at(at + 1), MISSING, *row);
        }
    }
}
