//! The base of every table: an engine, which is read-only if it is mapped from a file.

use std::ops::Range;

use ndtable_tensors::{MappedFile, OwnedItems, Result, bail};

use crate::embedding::TrainingState;
use crate::engine::Engine;
use crate::schema::ColumnId;

pub struct TableStorage {
    engine: Engine,
    file: Option<MappedFile>,
}

/// No other crate can name this, so none can make a table or reach into one.
pub trait HasStorage {
    fn storage(&self) -> &TableStorage;

    fn training(&self) -> Option<&TrainingState> {
        None
    }

    fn parts_mut(&mut self) -> (&mut TableStorage, Option<&mut TrainingState>);
}

impl TableStorage {
    pub(crate) fn writable(engine: Engine) -> Self {
        Self { engine, file: None }
    }

    pub(crate) fn read_only(engine: Engine, file: MappedFile) -> Self {
        Self { engine, file: Some(file) }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The engine, for reading the rows of `count` keys.
    #[inline]
    pub(crate) fn engine_for(&self, count: usize) -> &Engine {
        self.file.as_ref().inspect(|file| file.advise_keys(count));
        &self.engine
    }

    /// The engine, for reading every row.
    pub(crate) fn engine_for_all(&self) -> &Engine {
        self.file.as_ref().inspect(|file| file.advise_bulk());
        &self.engine
    }

    /// The one way to write.
    #[inline]
    pub(crate) fn engine_mut(&mut self) -> Result<&mut Engine> {
        if self.file.is_some() {
            bail!(
                FailedPrecondition,
                "The table is read-only, as it is mapped from a file; copy() gives a writable one"
            );
        }
        Ok(&mut self.engine)
    }

    #[inline]
    pub(crate) fn row_cost(&self) -> usize {
        self.engine.store().largest_row_bytes()
            + self.file.as_ref().map_or(0, MappedFile::fault_cost)
    }

    pub(crate) fn file(&self) -> Option<&MappedFile> {
        self.file.as_ref()
    }

    pub(crate) fn keys_and_values(&self, rows: Range<usize>) -> Result<(OwnedItems, OwnedItems)> {
        let is_all = rows.len() == self.engine.store().len();
        let store =
            if is_all { self.engine_for_all() } else { self.engine_for(rows.len()) }.store();
        let take = |column| store.column(column).take(rows.len(), |at| rows.start + at);
        Ok((take(ColumnId::KEY)?, take(ColumnId::VALUE)?))
    }
}
