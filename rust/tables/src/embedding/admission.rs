//! The keys that updates have held, but too few of them to earn a row.

use std::num::NonZeroU32;

use ndtable_tensors::{Buffer, DType, OwnedItems, Result, Spec};

use super::forgetting::Stamp;
use super::grouping::Rowless;
use super::{with_stamps, zeroed_column};
use crate::engine::Engine;
use crate::schema::{ColumnId, Schema};
use crate::{Keys, MISSING, Row};

/// A table whose value for each key is the number of updates that have held it.
pub struct Waiting(pub Engine);

/// What one update will do about its keys that have no row.
pub struct Newcomers {
    /// Those that get one, in the order of their rows.
    pub admitted: OwnedItems,
    /// Where any of those have been waiting.
    served: Buffer<Row>,
    /// The rest, and the count of each with this update.
    deferred: OwnedItems,
    counts: Buffer<u32>,
}

impl Waiting {
    pub fn new(key: &Spec) -> Result<Self> {
        let (count, zero) = zeroed_column(DType::UInt32, &[])?;
        Ok(Self(Engine::new(with_stamps(Schema::hash_table(key.clone(), count, zero)?)?.into())))
    }

    pub fn try_clone(&self) -> Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Decides about the `keys` whose row is `MISSING`, and changes nothing but `rows`: the keys
    /// that are admitted get the rows from `next_row` on.
    pub(super) fn judge(
        &self,
        keys: &Keys,
        rows: &mut [Row],
        mut next_row: Row,
        min_count: NonZeroU32,
    ) -> Result<Option<Newcomers>> {
        let spec = self.0.store().schema().key();
        let rowless = Rowless::among(spec, keys, rows)?;
        if rowless.keys.len == 0 {
            return Ok(None);
        }
        let distinct = Keys::plain(rowless.keys.view());

        let (mut admitted, mut deferred) = (Buffer::default(), Buffer::default());
        let (mut served, mut counts) = (Buffer::default(), Buffer::default());
        let mut fates = self.0.rows_of(distinct)?;
        for (rank, fate) in fates.iter_mut().enumerate() {
            let count = self.count_in(*fate).saturating_add(1);
            if count >= min_count.get() {
                admitted.push(rank)?;
                served.push(std::mem::replace(fate, next_row))?;
                next_row = next_row.saturating_add(1);
            } else {
                deferred.push(rank)?;
                counts.push(count)?;
                *fate = MISSING;
            }
        }
        rowless.assign(rows, |rank| fates[rank]);
        let (admitted, deferred) =
            (distinct.take(spec, &admitted)?, distinct.take(spec, &deferred)?);
        Ok(Some(Newcomers { admitted, served, deferred, counts }))
    }

    /// Counts the deferred keys and lets the admitted ones go, provided that `admit` succeeds.
    pub(super) fn settle(
        &mut self,
        newcomers: &mut Newcomers,
        now: Stamp,
        admit: impl FnOnce(Keys) -> Result<()>,
    ) -> Result<()> {
        let old_len = self.0.store().len();
        let placement = self.0.write(Keys::plain(newcomers.deferred.view()), &[])?;
        admit(Keys::plain(newcomers.admitted.view())).inspect_err(|_| self.0.truncate(old_len))?;
        self.0.numbers_mut(ColumnId::VALUE).scatter(placement.rows(), |cell, position| {
            cell.copy_from_slice(&newcomers.counts[position].to_le_bytes());
        });
        now.put(&mut self.0, placement.rows());
        self.0.remove_rows(&mut newcomers.served);
        Ok(())
    }

    fn count_in(&self, row: Row) -> u32 {
        let counts = self.0.store().column(ColumnId::VALUE);
        if row == MISSING { 0 } else { bytemuck::pod_read_unaligned(counts.cell(row as usize)) }
    }
}
