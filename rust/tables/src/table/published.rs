//! From an `EmbeddingTable` to files, and from those to a `Replica`.

use std::fs::File;
use std::io::{Seek, Write};

use ndtable_tensors::{MappedFile, Result};

use super::storage::HasStorage;
use super::{EmbeddingTable, Replica, stored};
use crate::file::{self, Input, Reader, Verify};
use crate::store::Changes;

pub use crate::file::Delta;

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Full,
    /// A delta, if the table knows what has changed since its last file.
    Changes,
}

pub enum PublishedFile {
    /// With whether the replica reads the file in place.
    Full(Box<Replica>, bool),
    Delta(Box<Delta>),
}

/// Writes the next file of `table`, and returns its version number. A full file begins `new_chain`.
///
/// The table's next file follows this one only after [`commit`]. Writes may come in between.
pub fn write(
    table: &EmbeddingTable,
    kind: FileKind,
    new_chain: &str,
    out: &mut (impl Write + Seek),
) -> Result<u64> {
    let engine = table.storage().engine();
    let journal = engine.store().journal();
    let delta = match (&journal.change_sets().committed, kind) {
        (Some(changes), FileKind::Changes) => Some(file::save_delta(engine, changes, out)?),
        _ => None,
    };
    let full = || stored::with_contents(table, |engine, _| file::save_full(engine, new_chain, out));
    let version = delta.map_or_else(full, Ok)?;
    let number = version.number;
    journal.change_sets_mut().pending = Some(Changes::new(version, engine.store().schema().key())?);
    Ok(number)
}

/// Records that the last file written has reached its destination.
pub fn commit(table: &EmbeddingTable) {
    let change_sets = &mut *table.storage().engine().store().journal().change_sets_mut();
    change_sets.committed = change_sets.pending.take();
}

/// Records that it has not, so the next file must include its changes.
pub fn abort(table: &EmbeddingTable) {
    table.storage().engine().store().journal().change_sets_mut().pending = None;
}

/// The chain that `file` belongs to, if it is a delta. Only its header is read.
pub fn chain_of_delta(file: &File) -> Result<Option<String>> {
    Reader::with(Input::File(file), Verify::Header, Reader::chain_of_delta)
}

/// Maps a full file, or reads and verifies a delta.
pub fn read(file: &File, verify: Verify) -> Result<PublishedFile> {
    let input = Input::File(file);
    if Reader::with(input, Verify::Header, |reader| Ok(reader.is_delta()))? {
        return Ok(PublishedFile::Delta(
            Reader::with(input, Verify::Everything, Reader::delta)?.into(),
        ));
    }
    stored::with_mapped(MappedFile::new(file)?, verify, |reader, storage, is_in_place| {
        Ok(PublishedFile::Full(Replica::over(storage, reader.full_version()?)?.into(), is_in_place))
    })
}
