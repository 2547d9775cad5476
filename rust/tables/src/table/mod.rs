//! The tables. Each is a type of its own over one private [`TableStorage`].
//!
//! Every call takes tensors of the table's own dtypes and shapes, and outputs of the right size.
//! A write is applied whole or, if it fails, not at all.

mod arithmetic;
pub mod collection;
mod embedding_table;
mod embedding_writes;
pub mod entries;
mod hash_table;
mod index;
pub mod published;
mod replica;
mod replica_table;
mod storage;
pub mod stored;
mod subtotals;
mod versions;

pub use arithmetic::Op;
pub use embedding_table::EmbeddingTable;
pub use hash_table::HashTable;
pub use index::Index;
pub use replica::Replica;
pub use replica_table::ReplicaTable;

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{Out, Result};

use self::storage::{HasStorage, TableStorage};
use crate::embedding::TrainingState;
use crate::engine::Engine;
use crate::file::Verify;
use crate::schema::{Kind, Schema};
use crate::{Keys, MISSING, Row};

/// The calls of every table.
pub trait Table: HasStorage + Send + Sync {
    fn schema(&self) -> &Arc<Schema> {
        self.storage().engine().store().schema()
    }

    fn len(&self) -> usize {
        self.storage().engine().store().len()
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of entries that fit before the next rehash.
    fn capacity(&self) -> usize {
        self.storage().engine().capacity()
    }

    fn nbytes(&self) -> usize {
        self.storage().engine().nbytes()
    }

    /// An upper estimate of the cost of reading or writing one row, in bytes copied.
    fn row_cost(&self) -> usize {
        self.storage().row_cost()
    }

    fn is_read_only(&self) -> bool {
        self.storage().file().is_some()
    }

    /// A number that grows with every write, of any kind.
    fn revision(&self) -> u64 {
        self.storage().revision()
    }

    /// Whether the datetime keys written so far had a time zone.
    fn zones(&self) -> &[Zoned] {
        self.storage().engine().zones.flags()
    }

    /// Refuses zoned keys for a naive table, and the reverse. Call it before each use of keys.
    #[inline]
    fn check_zones(&self, given: &[Zoned]) -> Result<()> {
        self.storage().engine().zones.check(self.schema().key(), given)
    }

    /// Records whether keys had a time zone, once they have been written.
    #[inline]
    fn note_zones(&mut self, given: &[Zoned]) -> Result<()> {
        self.parts_mut().0.engine_mut().map(|engine| engine.zones.note(given))
    }

    fn contains(&self, keys: Keys, found: &mut [MaybeUninit<u8>]) -> Result<()> {
        let finder = self.storage().engine_for(keys.len).finder(keys)?;
        finder.map_into(found, |row| u8::from(row != MISSING));
        Ok(())
    }

    /// Removes the keys that are present, and returns their number.
    fn remove(&mut self, keys: Keys) -> Result<usize> {
        self.parts_mut().0.engine_mut()?.remove(keys)
    }

    fn reserve(&mut self, entries: usize) -> Result<()> {
        self.parts_mut().0.engine_mut()?.reserve(entries)
    }

    fn clear(&mut self) -> Result<()> {
        self.parts_mut().0.engine_mut().map(Engine::clear)
    }

    /// Whether [`Self::maintain`] is due. Check it after each write.
    fn needs_maintenance(&self) -> bool {
        self.storage().engine().needs_maintenance()
    }

    /// Compacts, shrinks or rehashes the table, in linear time.
    fn maintain(&mut self) {
        self.parts_mut().0.engine_mut().into_iter().for_each(Engine::maintain);
    }

    /// A writable copy. That of a mapped table is built from the file's data, once verified.
    fn try_clone(&self) -> Result<AnyTable> {
        if let Some(file) = self.storage().file() {
            return file.read(Verify::Data, stored::rebuild);
        }
        let storage = TableStorage::writable(self.storage().engine().try_clone()?);
        Ok(AnyTable::over(storage, self.training().map(TrainingState::try_clone).transpose()?))
    }

    #[cfg(any(test, feature = "testing"))]
    fn check_invariants(&self) {
        self.storage().engine().check_invariants();
    }
}

#[inline]
fn mark_found(rows: &[Row], found: &mut [impl Out<u8>]) {
    found.iter_mut().zip(rows).for_each(|(found, &row)| found.set(u8::from(row != MISSING)));
}

/// A table of whichever kind its schema says.
pub enum AnyTable {
    HashTable(HashTable),
    Index(Index),
    EmbeddingTable(EmbeddingTable),
}

impl AnyTable {
    /// An empty `HashTable` or `Index`.
    pub fn empty(schema: Arc<Schema>) -> Self {
        Self::over(TableStorage::writable(Engine::new(schema)), None)
    }

    fn over(storage: TableStorage, training: Option<TrainingState>) -> Self {
        match storage.engine().store().schema().kind() {
            Kind::HashTable => Self::HashTable(HashTable(storage)),
            Kind::Index => Self::Index(Index(storage)),
            Kind::EmbeddingTable => {
                let training = training.expect("an EmbeddingTable comes with its training").into();
                Self::EmbeddingTable(EmbeddingTable { storage, training })
            }
        }
    }
}

impl Deref for AnyTable {
    type Target = dyn Table;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::HashTable(table) => table,
            Self::Index(table) => table,
            Self::EmbeddingTable(table) => table,
        }
    }
}

impl DerefMut for AnyTable {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::HashTable(table) => table,
            Self::Index(table) => table,
            Self::EmbeddingTable(table) => table,
        }
    }
}
