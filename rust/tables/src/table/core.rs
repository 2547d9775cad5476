//! What lies under every table: an engine that, if it comes from a mapped file, cannot be written.

use ndtable_tensors::{MappedFile, Result, bail};

use crate::engine::Engine;
use crate::file::{Input, Reader, Verify};

pub struct Core {
    engine: Engine,
    file: Option<MappedFile>,
}

/// No other crate can name this, so none can make a table or reach into one.
pub trait HasCore {
    fn core(&self) -> &Core;

    fn core_mut(&mut self) -> &mut Core;
}

impl Core {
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
        self.file.as_ref().inspect(|file| file.expect_keys(count));
        &self.engine
    }

    /// The engine, for reading every row.
    pub(crate) fn engine_for_all(&self) -> &Engine {
        self.file.as_ref().inspect(|file| file.expect_all());
        &self.engine
    }

    /// As [`Self::engine_for_all`], once any file under it is verified.
    pub(crate) fn verified_engine(&self) -> Result<&Engine> {
        let engine = self.engine_for_all();
        let Some(file) = &self.file else { return Ok(engine) };
        let check_count = |reader: &Reader| reader.check_count(engine.store().live_rows().count());
        Reader::with(Input::Memory(file), Verify::Everything, check_count).map(|()| engine)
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

    pub(crate) fn is_read_only(&self) -> bool {
        self.file.is_some()
    }

    /// A writable copy. That of a mapped table is built from the file's data, once verified.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        let Some(file) = &self.file else { return self.engine.try_clone().map(Self::writable) };
        file.expect_all();
        Reader::with(Input::Memory(file), Verify::Data, Reader::rebuild).map(Self::writable)
    }
}
