//! `Index`: keys to ids, which are their row numbers.

use std::hint::select_unpredictable;
use std::sync::Arc;

use ndtable_tensors::{Buffer, Items, Out, OwnedItems, Result, bail, cut, threads};

use super::Table;
use super::storage::{HasStorage, TableStorage};
use crate::embedding::TrainingState;
use crate::engine::Engine;
use crate::schema::{ColumnId, Schema};
use crate::store::RowStore;
use crate::{Keys, MAX_ENTRIES, MISSING, Operand, Row};

pub struct Index(pub(super) TableStorage);

impl Table for Index {}

impl HasStorage for Index {
    fn storage(&self) -> &TableStorage {
        &self.0
    }

    fn parts_mut(&mut self) -> (&mut TableStorage, Option<&mut TrainingState>) {
        (&mut self.0, None)
    }
}

impl Index {
    /// An index of just `keys`, with these `ids` or else with their positions.
    pub fn from_keys(schema: Arc<Schema>, keys: Items, ids: Option<&[i64]>) -> Result<Self> {
        if let Some(ids) = ids {
            let store = RowStore::with_keys_in(schema.clone(), keys, &rows_for(ids)?)?;
            if let Some(engine) = Engine::over(store)? {
                return Ok(Self(TableStorage::writable(engine)));
            }
        }
        // With ids, this only finds the key that is repeated.
        let mut engine = Engine::new(schema);
        let placement = engine.write(Keys::plain(keys), &[])?;
        if engine.store().len() < keys.len {
            let mut rows = placement.rows.iter().enumerate();
            let (second, first) = rows.find(|&(at, &row)| row as usize != at).expect("one repeats");
            bail!(InvalidArgument, "The keys at positions {first} and {second} are equal");
        }
        if ids.is_some() {
            bail!(InvalidArgument, "The input changed while it was read");
        }
        Ok(Self(TableStorage::writable(engine)))
    }

    pub fn id_bound(&self) -> usize {
        self.0.engine().store().row_count()
    }

    /// Fills `ids`, adding missing keys, and marks in `new` where each of those first occurs.
    pub fn add(
        &mut self,
        keys: Keys,
        null_id: i64,
        ids: &mut [impl Out<i64>],
        new: Option<&mut [impl Out<u8>]>,
    ) -> Result<()> {
        let placement = self.0.engine_mut()?.write(keys, &[])?;
        let rows = &placement.rows;
        threads::for_each(threads::tasks(keys.len, ids, 1), |(span, ids)| {
            ids.iter_mut().zip(&rows[span]).for_each(|(id, &row)| id.set(id_or(null_id, row)));
        });
        if let Some(new) = new {
            new.iter_mut().for_each(|flag| flag.set(0));
            placement.first_occurrences().for_each(|(position, _)| new[position].set(1));
        }
        Ok(())
    }

    /// Fills `ids`, and `found` with whether each key is present. `default` is of int64.
    #[inline]
    pub fn lookup(
        &self,
        keys: Keys,
        default: Operand,
        ids: &mut [impl Out<i64>],
        mut found: Option<&mut [impl Out<u8>]>,
    ) -> Result<()> {
        let finder = self.0.engine_for(keys.len).finder(keys)?;
        let default_at = |at| bytemuck::pod_read_unaligned(default.number_at(at, size_of::<i64>()));
        if let (Operand::Shared(_), None) = (default, &found) {
            let default = default_at(0);
            finder.map_into(ids, |row| id_or(default, row));
            return Ok(());
        }
        let tasks = threads::tasks(keys.len, ids, 1).map(|(span, ids)| {
            (found.as_mut().map(|found| cut::front(found, span.len())), span, ids)
        });
        threads::for_each(tasks, |(mut found, span, mut ids)| {
            finder.for_each_chunk(span, |chunk, rows| {
                for ((id, &row), at) in
                    cut::front(&mut ids, rows.len()).iter_mut().zip(&*rows).zip(chunk)
                {
                    id.set(id_or(default_at(at), row));
                }
                if let Some(found) = &mut found {
                    super::mark_found(rows, cut::front(found, rows.len()));
                }
            });
        });
        Ok(())
    }

    /// The keys that have `ids`, which are int64 at any alignment. One that is not in use gives
    /// `default`, or else an error.
    pub fn keys_at(&self, ids: &[[u8; 8]], default: Option<Operand>) -> Result<OwnedItems> {
        let store = self.0.engine_for(ids.len()).store();
        let mut rows = Buffer::<Row>::scratch(ids.len())?;
        threads::for_each(threads::tasks(ids.len(), &mut rows, 1), |(span, rows)| {
            for (row, &id) in rows.iter_mut().zip(&ids[span]) {
                let id = usize::from_le_bytes(id);
                *row = if store.is_live(id) { id as Row } else { MISSING };
            }
        });
        let keys = store.column(ColumnId::KEY);
        match default {
            Some(default) => keys.take_or(&rows, default),
            None if !rows.contains(&MISSING) => keys.take_scattered(&rows),
            None => {
                let position = rows.iter().take_while(|&&row| row != MISSING).count();
                let id = i64::from_le_bytes(ids[position]);
                bail!(InvalidArgument, "Id {id} at position {position} is not in use")
            }
        }
    }

    /// The keys and their ids, by rising id.
    pub fn export(&self) -> Result<(OwnedItems, Buffer<i64>)> {
        let store = self.0.engine_for_all().store();
        let mut ids = Buffer::with_capacity(store.len())?;
        store.live_rows().try_for_each(|row| ids.push(row as i64))?;
        Ok((store.column(ColumnId::KEY).take(ids.len(), |at| ids[at] as usize)?, ids))
    }
}

fn rows_for(ids: &[i64]) -> Result<Buffer<Row>> {
    let mut rows = Buffer::zeroed(ids.len())?;
    for (position, (row, &id)) in rows.iter_mut().zip(ids).enumerate() {
        if id < 0 {
            bail!(InvalidArgument, "Id {id} at position {position} is negative");
        }
        if id as usize >= MAX_ENTRIES {
            let last = MAX_ENTRIES - 1;
            bail!(ResourceExhausted, "Id {id} at position {position} passes the limit of {last}");
        }
        *row = id as Row;
    }
    Ok(rows)
}

#[inline]
fn id_or(default: i64, row: Row) -> i64 {
    select_unpredictable(row == MISSING, default, row.into())
}
