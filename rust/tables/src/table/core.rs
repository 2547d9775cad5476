//! What lies under every table: an engine that, if it comes from a mapped file, cannot be written.

use ndtable_tensors::{MappedFile, Result, bail};

use crate::engine::Engine;
use crate::file::Reader;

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

    pub(crate) fn file(&self) -> Option<&MappedFile> {
        self.file.as_ref()
    }

    /// A writable copy. That of a mapped table is built from the file's data, once verified.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        let Some(file) = &self.file else { return self.engine.try_clone().map(Self::writable) };
        let reader = Reader::new(file)?;
        reader.verify_data()?;
        reader.rebuild().map(Self::writable)
    }
}
