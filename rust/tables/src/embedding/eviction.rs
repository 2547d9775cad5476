//! Eviction of the least recently updated rows. It allocates nothing, and so cannot fail.

use bytemuck::{Pod, Zeroable};

use super::LAST_UPDATE;
use crate::Row;
use crate::engine::Engine;
use crate::schema::ColumnId;
use crate::store::RowStore;

/// An overfull table evicts one part in this many of `max_rows`, which amortizes the scan.
const EVICTION_RATIO: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LastUpdate {
    /// The table's step, by which a row expires.
    pub step: u64,
    /// The number of the write, which also orders the inserts within a step.
    pub write: u64,
}

impl LastUpdate {
    #[inline]
    fn of(store: &RowStore, column: ColumnId, row: usize) -> Self {
        bytemuck::pod_read_unaligned(store.column(column).cell(row))
    }

    fn all(store: &RowStore) -> impl Iterator<Item = Self> {
        let column = store.column(column_in(store));
        (0..store.len()).map(move |row| bytemuck::pod_read_unaligned(column.cell(row)))
    }

    pub fn put(self, engine: &mut Engine, rows: &[Row]) {
        let time: [u8; size_of::<Self>()] = bytemuck::cast(self);
        let column = column_in(engine.store());
        engine.numbers_mut(column).scatter(rows, |cell, _| cell.copy_from_slice(&time));
    }
}

fn column_in(store: &RowStore) -> ColumnId {
    store.schema().id_of(LAST_UPDATE)
}

/// Removes the rows that were last written more than `ttl` updates before `now`, and counts them.
pub fn expire(engine: &mut Engine, now: LastUpdate, ttl: u64) -> usize {
    let (column, len) = (column_in(engine.store()), engine.store().len());
    engine.remove_where(|store, row| {
        now.step.saturating_sub(LastUpdate::of(store, column, row).step) > ttl
    });
    len - engine.store().len()
}

/// Removes the rows written longest ago, if there are more than `max_rows`. Those written `now` go
/// only if they alone are too many. Of rows written together, the later ones go first.
///
/// It returns how many it removed.
pub fn evict(engine: &mut Engine, now: LastUpdate, max_rows: usize) -> usize {
    let (store, len) = (engine.store(), engine.store().len());
    if len <= max_rows {
        return 0;
    }
    let earlier = LastUpdate::all(store).filter(|time| time.write < now.write).count();
    let count = (len - (max_rows - max_rows / EVICTION_RATIO)).min(earlier).max(len - max_rows);
    let (last_write, mut ties) = threshold(store, count, now.write);
    let column = column_in(engine.store());
    engine.remove_where(|store, row| {
        let write = LastUpdate::of(store, column, row).write.min(now.write);
        let wins_tie = write == last_write && ties > 0;
        ties -= usize::from(wins_tie);
        write < last_write || wins_tie
    });
    count
}

/// The latest write among the `count` oldest rows, and how many of those rows share it.
fn threshold(store: &RowStore, mut count: usize, latest: u64) -> (u64, usize) {
    const DIGIT_BITS: u32 = 10;
    let writes = || LastUpdate::all(store).map(|time| time.write.min(latest));
    let mut low = writes().min().unwrap_or(latest);
    // Each pass narrows the range that holds it to one part in 1,024.
    let mut bits = u64::BITS - (latest - low).leading_zeros();
    while bits > 0 {
        bits = bits.saturating_sub(DIGIT_BITS);
        let mut counts = [0u32; 1 << DIGIT_BITS];
        for distance in writes().filter_map(|write| write.checked_sub(low)) {
            counts.get_mut((distance >> bits) as usize).into_iter().for_each(|count| *count += 1);
        }
        for part in counts.map(|part| part as usize) {
            if part >= count {
                break;
            }
            (count, low) = (count - part, low + (1 << bits));
        }
    }
    (low, count)
}
