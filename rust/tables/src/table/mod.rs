//! The tables. Each is a type of its own over one private [`Core`].
//!
//! Every call takes tensors of the table's own dtypes and shapes, and outputs of the right size.
//! A write is applied whole or, if it fails, not at all.

mod arithmetic;
mod core;
mod hash_table;
mod index;
pub mod stored;

pub use arithmetic::{Op, Operand};
pub use hash_table::HashTable;
pub use index::Index;

use std::mem::MaybeUninit;
use std::sync::Arc;

use ndtable_tensors::Result;

use self::core::{Core, HasCore};
use crate::engine::Engine;
use crate::schema::{Kind, Schema};
use crate::{Keys, MISSING};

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

    /// The entries that fit before a write has to fill the buckets anew.
    fn capacity(&self) -> usize {
        self.core().engine().capacity()
    }

    fn nbytes(&self) -> usize {
        self.core().engine().nbytes()
    }

    /// About the most that reading or writing one row costs, in bytes that could be copied.
    fn row_cost(&self) -> usize {
        self.core().row_cost()
    }

    fn is_read_only(&self) -> bool {
        self.core().is_read_only()
    }

    fn contains(&self, keys: Keys, found: &mut [MaybeUninit<u8>]) -> Result<()> {
        self.core()
            .engine_for(keys.len)
            .finder(keys)?
            .map_into(found, |row| u8::from(row != MISSING));
        Ok(())
    }

    /// Removes the keys that are present, and returns how many entries went.
    fn remove(&mut self, keys: Keys) -> Result<usize> {
        self.core_mut().engine_mut()?.remove(keys)
    }

    fn reserve(&mut self, entries: usize) -> Result<()> {
        self.core_mut().engine_mut()?.reserve(entries)
    }

    fn clear(&mut self) -> Result<()> {
        let engine = self.core_mut().engine_mut()?;
        *engine = Engine::new(engine.store().schema().clone());
        Ok(())
    }

    /// Whether writes have made [`Self::tidy`] due. Ask after each.
    fn is_untidy(&self) -> bool {
        self.core().engine().is_untidy()
    }

    /// Gives back memory and shortens probes, in time that grows with the table.
    fn tidy(&mut self) {
        self.core_mut().engine_mut().into_iter().for_each(Engine::tidy);
    }

    /// A writable copy.
    fn try_clone(&self) -> Result<AnyTable> {
        self.core().try_clone().map(AnyTable::over)
    }

    #[cfg(any(test, feature = "testing"))]
    fn check_invariants(&self) {
        self.core().engine().check_invariants();
    }
}

/// A table of whichever kind its schema says.
pub enum AnyTable {
    HashTable(HashTable),
    Index(Index),
}

impl AnyTable {
    pub fn empty(schema: Arc<Schema>) -> Self {
        Self::over(Core::writable(Engine::new(schema)))
    }

    fn over(core: Core) -> Self {
        match core.engine().store().schema().kind() {
            Kind::HashTable => Self::HashTable(HashTable(core)),
            Kind::Index => Self::Index(Index(core)),
        }
    }
}

impl Table for AnyTable {}

impl HasCore for AnyTable {
    fn core(&self) -> &Core {
        let (Self::HashTable(HashTable(core)) | Self::Index(Index(core))) = self;
        core
    }

    fn core_mut(&mut self) -> &mut Core {
        let (Self::HashTable(HashTable(core)) | Self::Index(Index(core))) = self;
        core
    }
}
