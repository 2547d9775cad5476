//! `Index`: keys to ids, which are their row numbers.

use std::hint::select_unpredictable;

use ndtable_tensors::{Buffer, Out, OwnedItems, Result, bail, threads};

use super::Table;
use super::core::{Core, HasCore};
use crate::schema::ColumnId;
use crate::{Keys, MISSING, Row};

pub struct Index(pub(super) Core);

impl Table for Index {}

impl HasCore for Index {
    fn core(&self) -> &Core {
        &self.0
    }

    fn core_mut(&mut self) -> &mut Core {
        &mut self.0
    }
}

impl Index {
    pub fn id_bound(&self) -> usize {
        self.0.engine().store().row_count()
    }

    /// Fills `ids`, adding unseen keys, and marks in `new` where each of those first occurs.
    pub fn add(
        &mut self,
        keys: Keys,
        null_id: i64,
        ids: &mut [impl Out<i64>],
        new: Option<&mut [impl Out<u8>]>,
    ) -> Result<()> {
        let mut placement = self.0.engine_mut()?.write(keys, &[])?;
        let rows = placement.rows();
        threads::for_each(threads::tasks(keys.len, ids, 1), |(span, ids)| {
            ids.iter_mut().zip(&rows[span]).for_each(|(id, &row)| id.set(id_or(null_id, row)));
        });
        if let Some(new) = new {
            new.iter_mut().for_each(|flag| flag.set(0));
            placement.first_occurrences().for_each(|(position, _)| new[position].set(1));
        }
        Ok(())
    }

    pub fn lookup(&self, keys: Keys, default: i64, ids: &mut [impl Out<i64>]) -> Result<()> {
        self.0.engine_for(keys.len).finder(keys)?.map_into(ids, |row| id_or(default, row));
        Ok(())
    }

    pub fn keys_at(&self, ids: &[i64]) -> Result<OwnedItems> {
        let store = self.0.engine_for(ids.len()).store();
        if let Some(position) = ids.iter().position(|&id| !store.is_live(id as usize)) {
            bail!(InvalidArgument, "Id {} at position {position} is not in use", ids[position]);
        }
        store.column(ColumnId::KEY).take(ids.len(), |position| ids[position] as usize)
    }

    /// The ids that are in use, rising.
    pub fn ids(&self) -> Result<Buffer<i64>> {
        let store = self.0.engine_for_all().store();
        let mut ids = Buffer::with_capacity(store.len())?;
        store.live_rows().try_for_each(|row| ids.push(row as i64))?;
        Ok(ids)
    }
}

#[inline]
fn id_or(default: i64, row: Row) -> i64 {
    select_unpredictable(row == MISSING, default, row.into())
}
