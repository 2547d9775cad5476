//! Admission: a key gets a row once it has appeared in `min_count` updates. Until then it is a
//! *candidate*.

use std::num::NonZeroU32;

use ndtable_tensors::{Buffer, DType, OwnedItems, Result, Spec};

use super::grouping::MissingKeys;
use super::stamps::{StampCode, add_code_column};
use super::zeroed_column;
use crate::engine::Engine;
use crate::schema::{ColumnId, Schema};
use crate::{Keys, MISSING, Row};

/// For each candidate, the number of updates in which it has appeared.
pub struct AdmissionCounts(pub Engine);

/// What one update will do with its keys that have no row.
pub struct AdmissionPlan {
    /// The keys that get a row, in row order.
    pub admitted: OwnedItems,
    /// The rows of their counts, or `MISSING`.
    count_rows: Buffer<Row>,
    /// The other keys, and their counts including this update.
    pub deferred: OwnedItems,
    counts: Buffer<u32>,
    /// The rows of their counts, once those are reserved.
    deferred_rows: Buffer<Row>,
}

impl AdmissionCounts {
    pub fn new(key: &Spec) -> Result<Self> {
        let (count, zero) = zeroed_column(Spec::scalar(DType::UInt32))?;
        Ok(Self(Engine::new(
            add_code_column(Schema::hash_table(key.clone(), count, zero)?)?.into(),
        )))
    }

    /// Plans admission for the `keys` whose row is `MISSING`. It changes only `rows`, in which the
    /// admitted keys are numbered from `next_row` on.
    pub(crate) fn plan(
        &self,
        keys: &Keys,
        rows: &mut [Row],
        mut next_row: Row,
        min_count: NonZeroU32,
    ) -> Result<Option<AdmissionPlan>> {
        let spec = self.0.store().schema().key();
        let Some(missing) = MissingKeys::among(spec, &[*keys], rows)? else { return Ok(None) };
        let distinct = Keys::plain(missing.keys.view());

        let (mut admitted, mut deferred) = (Buffer::default(), Buffer::default());
        let (mut count_rows, mut counts) = (Buffer::default(), Buffer::default());
        let mut assigned = self.0.rows_of(distinct)?;
        for (index, row) in assigned.iter_mut().enumerate() {
            let count = self.count_in(*row).saturating_add(1);
            if count >= min_count.get() {
                admitted.push(index)?;
                count_rows.push(std::mem::replace(row, next_row))?;
                next_row = next_row.saturating_add(1);
            } else {
                deferred.push(index)?;
                counts.push(count)?;
                *row = MISSING;
            }
        }
        missing.assign(rows, |index| assigned[index]);
        let (admitted, deferred) =
            (distinct.take(spec, &admitted)?, distinct.take(spec, &deferred)?);
        let deferred_rows = Buffer::default();
        Ok(Some(AdmissionPlan { admitted, count_rows, deferred, counts, deferred_rows }))
    }

    /// Appends rows for the counts of new candidates. Truncating the counts undoes it.
    pub(crate) fn reserve(&mut self, plan: &mut AdmissionPlan) -> Result<()> {
        plan.deferred_rows = self.0.write(Keys::plain(plan.deferred.view()), &[])?.rows;
        Ok(())
    }

    /// Stores the counts of the deferred keys, and drops those of the admitted.
    pub(crate) fn commit(&mut self, plan: &mut AdmissionPlan, now: StampCode) {
        self.0.numbers_mut(ColumnId::VALUE).scatter(&plan.deferred_rows, |cell, position| {
            cell.copy_from_slice(&plan.counts[position].to_le_bytes());
        });
        now.put(&mut self.0, &plan.deferred_rows);
        self.0.remove_rows(&mut plan.count_rows);
    }

    fn count_in(&self, row: Row) -> u32 {
        let counts = self.0.store().column(ColumnId::VALUE);
        if row == MISSING { 0 } else { bytemuck::pod_read_unaligned(counts.cell(row as usize)) }
    }
}
