//! The calls of an `Index`, whose ids are row numbers.

use std::hint::select_unpredictable;

use ndtable_tensors::{Buffer, OwnedElements, Result, bail, threads};

use super::Table;
use crate::{Keys, MISSING, Row};

#[inline]
fn id_or(default: i64, row: Row) -> i64 {
    select_unpredictable(row == MISSING, default, row.into())
}

impl Table {
    pub fn id_bound(&self) -> usize {
        self.engine.rows.len()
    }

    /// Fills `ids`, adding unseen keys, and marks in `new` where each of those first occurs.
    pub fn add(
        &mut self,
        keys: Keys,
        null_id: i64,
        ids: &mut [i64],
        new: Option<&mut [u8]>,
    ) -> Result<()> {
        self.check_writable()?;
        let mut placement = self.engine.add(keys, |rows| self.values.grow_to(rows))?;
        let rows = placement.rows();
        threads::for_each(threads::tasks(keys.len, ids, 1), |(span, ids)| {
            ids.iter_mut().zip(&rows[span]).for_each(|(id, &row)| *id = id_or(null_id, row));
        });
        if let Some(new) = new {
            new.fill(0);
            placement.first_occurrences().for_each(|(position, _)| new[position] = 1);
        }
        Ok(())
    }

    pub fn lookup_ids(&self, keys: Keys, default: i64, ids: &mut [i64]) -> Result<()> {
        self.engine.finder(keys)?.map_into(ids, |row| id_or(default, row));
        Ok(())
    }

    pub fn keys_at(&self, ids: &[i64]) -> Result<OwnedElements> {
        if let Some(position) = ids.iter().position(|&id| !self.engine.is_live(id as usize)) {
            bail!(InvalidArgument, "Id {} at position {position} is not in use", ids[position]);
        }
        self.engine.keys().take(ids.len(), |position| ids[position] as usize)
    }

    /// The ids that are in use, rising.
    pub fn ids(&self) -> Result<Buffer<i64>> {
        let mut ids = Buffer::with_capacity(self.len())?;
        let mut live = (0..self.id_bound()).filter(|&row| self.engine.is_live(row));
        live.try_for_each(|row| ids.push(row as i64))?;
        Ok(ids)
    }
}
