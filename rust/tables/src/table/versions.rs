//! Telling whether an `EmbeddingTable` has changed, and whether two hold the same.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ndtable_tensors::Result;

use super::stored::with_contents;
use super::{EmbeddingTable, Table};
use crate::file;

impl EmbeddingTable {
    /// A number that changes with every write and every change of a limit. It reads no row.
    pub fn version(&self) -> u64 {
        let (settings, progress) = (self.settings(), self.training.progress);
        let limits = (settings.min_count, settings.max_rows, settings.evict as u8, settings.ttl);
        let sizes = (self.len(), self.training.admission.0.store().len());
        let facts = (progress.writes, progress.optimizer.name(), limits, sizes);
        BuildHasherDefault::<DefaultHasher>::new().hash_one(facts)
    }

    /// The checksum that the table's file would have. It covers all that decides later updates.
    pub fn checksum(&self) -> Result<String> {
        with_contents(&[self], |tables| {
            file::plan_without_index(&[], tables).write(&mut std::io::empty())
        })
    }
}
