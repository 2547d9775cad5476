//! The hash table behind every public table: buckets that map keys to the rows of a [`RowStore`].
//!
//! A lookup starts in `find` and ends in a kernel of `probe`. A write starts in `write`, and
//! `strategy` chooses how each block of its keys gets rows.

mod buckets;
mod bulk_load;
mod direct_cache;
mod find;
mod forms;
mod hash;
mod hyperloglog;
mod insert;
mod maintenance;
mod misses;
mod parallel_insert;
mod pipeline;
mod probe;
mod rehash;
mod remove;
mod repeats;
mod resize;
mod runs;
mod strategy;
mod write;
mod zones;

pub use buckets::{Bucket, Buckets};
pub use find::Finder;
#[cfg(test)]
pub use hash::HASH_MASK;
#[cfg(test)]
pub use parallel_insert::PARALLEL_INSERTS;
pub use resize::check_entries;
pub use zones::Zones;

use std::sync::Arc;

use ndtable_tensors::{Buffer, Result, Spec};

use self::hash::Hasher;
use self::maintenance::RemovalStats;
use crate::Row;
use crate::schema::{ColumnId, Schema};
use crate::store::{ColumnMut, RowStore};

pub struct Engine {
    hasher: Hasher,
    buckets: Buckets,
    store: RowStore,
    removals: RemovalStats,
    was_bulk_loaded: bool,
    /// How many writes in a row have brought mostly new keys.
    filling_writes: u8,
    /// The engine does not use these. They are here to be copied, saved and cleared with the rows.
    pub zones: Zones,
}

impl Engine {
    pub fn new(schema: Arc<Schema>) -> Self {
        Self::of_parts(Hasher::random(), Buckets::default(), RowStore::new(schema))
    }

    /// A read-only engine, whose `buckets` were filled with the hash `seed`.
    pub fn mapped(store: RowStore, buckets: Buckets, seed: u64) -> Self {
        Self::of_parts(Hasher::new(seed), buckets, store)
    }

    fn of_parts(hasher: Hasher, buckets: Buckets, store: RowStore) -> Self {
        Self {
            hasher,
            buckets,
            store,
            removals: RemovalStats::default(),
            was_bulk_loaded: false,
            filling_writes: 0,
            zones: Zones::default(),
        }
    }

    /// A copy without the reserved capacity.
    pub fn try_clone(&self) -> Result<Self> {
        let buckets = match self.fitted_buckets()? {
            Some(fitted) => fitted,
            None => Buckets::over(Buffer::copy_of(self.buckets.bytes())?, self.buckets.reach()),
        };
        Ok(Self { buckets, store: self.store.try_clone()?, zones: self.zones.clone(), ..*self })
    }

    #[inline]
    pub fn store(&self) -> &RowStore {
        &self.store
    }

    /// See [`RowStore::numbers_mut`].
    pub fn numbers_mut(&mut self, column: ColumnId) -> ColumnMut<'_> {
        self.store.numbers_mut(column)
    }

    /// See [`RowStore::separate_mut`].
    pub fn separate_mut<const N: usize>(&mut self, columns: [ColumnId; N]) -> [&mut [u8]; N] {
        self.store.separate_mut(columns)
    }

    /// See [`RowStore::replace_column`].
    pub fn replace_column(&mut self, column: ColumnId, schema: Arc<Schema>, cells: Buffer<u8>) {
        self.store.replace_column(column, schema, cells);
    }

    /// See [`RowStore::note_write`].
    pub fn note_write(&mut self, rows: &[Row], first_new: usize) {
        self.store.note_write(rows, first_new);
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.store.schema().clone());
    }

    pub fn buckets(&self) -> &Buckets {
        &self.buckets
    }

    pub fn seed(&self) -> u64 {
        self.hasher.seed()
    }

    pub fn nbytes(&self) -> usize {
        self.buckets.bytes().nbytes() + self.store.nbytes()
    }

    #[inline]
    fn key_spec(&self) -> &Spec {
        self.store.schema().key()
    }

    /// Panics unless the store is consistent and a probe for each key finds its row.
    #[cfg(any(test, feature = "testing"))]
    pub fn check_invariants(&self) {
        use self::forms::{KeyForm, with_form};

        let store = &self.store;
        store.check_invariants();
        with_form!(self.key_spec(), form => {
            self.buckets.check_invariants(store.len(), |row| self.hash_of_row(form, row as usize));
            for row in store.live_rows() {
                let found = self.probe(form, form.key_in_row(store.keys(), row), self.hash_of_row(form, row));
                assert_eq!(found.map(|(_, found)| found as usize), Some(row));
            }
        });
    }
}
