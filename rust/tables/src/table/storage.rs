//! The base of every table: an engine, which is read-only if it is mapped from a file.

use std::ops::Range;

use ndtable_tensors::{MappedFile, OwnedItems, Result, bail};

use crate::embedding::TrainingState;
use crate::engine::Engine;
use crate::file::{Header, Input, Reader, Verify};
use crate::schema::ColumnId;

pub struct TableStorage {
    engine: Engine,
    file: Option<Box<Source>>,
    revision: u64,
}

/// The file of a mapped table, and the table's own header within it.
pub struct Source {
    mapping: MappedFile,
    header: Header,
}

impl Source {
    /// Gives `work` a reader of the table, and verifies none of a collection's other tables.
    pub(crate) fn read<T>(
        &self,
        verify: Verify,
        work: impl FnOnce(&Reader) -> Result<T>,
    ) -> Result<T> {
        self.mapping.advise_bulk();
        Reader::over(Input::Memory(&self.mapping), self.header.clone(), verify, work)
    }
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
        Self { engine, file: None, revision: 0 }
    }

    pub(crate) fn read_only(engine: Engine, mapping: &MappedFile, reader: &Reader) -> Self {
        let source = Source { mapping: mapping.clone(), header: reader.header().clone() };
        Self { engine, file: Some(source.into()), revision: 0 }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The engine, for reading the rows of `count` keys.
    #[inline]
    pub(crate) fn engine_for(&self, count: usize) -> &Engine {
        self.file.as_ref().inspect(|file| file.mapping.advise_keys(count));
        &self.engine
    }

    /// The engine, for reading every row.
    pub(crate) fn engine_for_all(&self) -> &Engine {
        self.file.as_ref().inspect(|file| file.mapping.advise_bulk());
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
        self.revision += 1;
        Ok(&mut self.engine)
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    #[inline]
    pub(crate) fn row_cost(&self) -> usize {
        self.engine.store().largest_row_bytes()
            + self.file.as_ref().map_or(0, |file| file.mapping.fault_cost())
    }

    pub(crate) fn file(&self) -> Option<&Source> {
        self.file.as_deref()
    }

    pub(crate) fn keys_and_values(&self, rows: Range<usize>) -> Result<(OwnedItems, OwnedItems)> {
        let is_all = rows.len() == self.engine.store().len();
        let store =
            if is_all { self.engine_for_all() } else { self.engine_for(rows.len()) }.store();
        let take = |column| store.column(column).take(rows.len(), |at| rows.start + at);
        Ok((take(ColumnId::KEY)?, take(ColumnId::VALUE)?))
    }
}
