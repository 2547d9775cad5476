//! The tables. Each is a type of its own over one private [`Core`].
//!
//! Every call takes tensors of the table's own dtypes and shapes, and outputs of the right size.
//! A write is applied whole or, if it fails, not at all.

mod arithmetic;
mod core;
mod embedding_table;
mod hash_table;
mod index;
pub mod list_diff;
pub mod published;
mod replica;
pub mod stored;
mod subtotals;

pub use arithmetic::Op;
pub use embedding_table::EmbeddingTable;
pub use hash_table::HashTable;
pub use index::Index;
pub use replica::Replica;

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{Out, Result};

use self::core::{Core, HasCore};
use crate::embedding::Training;
use crate::engine::Engine;
use crate::file::{Input, Verify};
use crate::schema::{Kind, Schema};
use crate::{Keys, MISSING, Row};

/// The calls of every table.
pub trait Table: HasCore + Send + Sync {
    fn schema(&self) -> &Arc<Schema> {
        self.core().engine().store().schema()
    }

    fn len(&self) -> usize {
        self.core().engine().store().len()
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of entries that fit before the next rehash.
    fn capacity(&self) -> usize {
        self.core().engine().capacity()
    }

    fn nbytes(&self) -> usize {
        self.core().engine().nbytes()
    }

    /// An upper estimate of the cost of reading or writing one row, in bytes copied.
    fn row_cost(&self) -> usize {
        self.core().row_cost()
    }

    fn is_read_only(&self) -> bool {
        self.core().file().is_some()
    }

    /// Whether the datetime keys written so far had a time zone.
    fn zones(&self) -> &[Zoned] {
        self.core().engine().zones.told()
    }

    /// Refuses zoned keys for a naive table, and the reverse. Call it before each use of keys.
    #[inline]
    fn check_zones(&self, given: &[Zoned]) -> Result<()> {
        self.core().engine().zones.check(self.schema().key(), given)
    }

    /// Records whether keys had a time zone, once they have been written.
    #[inline]
    fn note_zones(&mut self, given: &[Zoned]) -> Result<()> {
        self.core_mut().engine_mut().map(|engine| engine.zones.note(given))
    }

    fn contains(&self, keys: Keys, found: &mut [MaybeUninit<u8>]) -> Result<()> {
        let finder = self.core().engine_for(keys.len).finder(keys)?;
        finder.map_into(found, |row| u8::from(row != MISSING));
        Ok(())
    }

    /// Removes the keys that are present, and returns their number.
    fn remove(&mut self, keys: Keys) -> Result<usize> {
        self.core_mut().engine_mut()?.remove(keys)
    }

    fn reserve(&mut self, entries: usize) -> Result<()> {
        self.core_mut().engine_mut()?.reserve(entries)
    }

    fn clear(&mut self) -> Result<()> {
        self.core_mut().engine_mut().map(Engine::clear)
    }

    /// Whether [`Self::maintain`] is due. Check it after each write.
    fn needs_maintenance(&self) -> bool {
        self.core().engine().needs_maintenance()
    }

    /// Compacts, shrinks or rehashes the table, in linear time.
    fn maintain(&mut self) {
        self.core_mut().engine_mut().into_iter().for_each(Engine::maintain);
    }

    /// A writable copy. That of a mapped table is built from the file's data, once verified.
    fn try_clone(&self) -> Result<AnyTable> {
        if let Some(file) = self.core().file() {
            file.advise_bulk();
            return Ok(stored::load(Input::Memory(file), Verify::Data)?.table);
        }
        let core = Core::writable(self.core().engine().try_clone()?);
        Ok(AnyTable::over(core, self.training().map(Training::try_clone).transpose()?))
    }

    #[cfg(any(test, feature = "testing"))]
    fn check_invariants(&self) {
        self.core().engine().check_invariants();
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
        Self::over(Core::writable(Engine::new(schema)), None)
    }

    fn over(core: Core, training: Option<Training>) -> Self {
        match core.engine().store().schema().kind() {
            Kind::HashTable => Self::HashTable(HashTable(core)),
            Kind::Index => Self::Index(Index(core)),
            Kind::EmbeddingTable => {
                let training = training.expect("an EmbeddingTable comes with its training").into();
                Self::EmbeddingTable(EmbeddingTable { core, training })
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
