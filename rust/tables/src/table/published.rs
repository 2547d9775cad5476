//! From embedding tables to files, and from those to a `Replica`.

use std::fs::File;
use std::io::{Seek, Write};
use std::sync::Arc;

use ndtable_tensors::{Buffer, Elements, MappedFile, OwnedElements, Result, bail};

use super::storage::HasStorage;
use super::{EmbeddingTable, Replica, ReplicaTable, Table, stored};
use crate::file::{self, Feature, Input, Reader, Verify};
use crate::store::{Changes, Journal, Version};

pub use crate::embedding::Precision;
pub use crate::file::{Delta, NamedArray, SlicedFile, TableDelta};

/// Whoever writes one chain of files. A table may have several: itself, and its collections.
#[derive(Default)]
pub struct Publisher(Arc<()>);

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Full,
    /// A delta, if every table knows what has changed since the publisher's last file.
    Changes,
}

/// What one file is a version of.
pub struct Model<'a> {
    /// There are none for a single table.
    pub features: &'a [Feature],
    pub tables: &'a [&'a EmbeddingTable],
    /// A delta must have that of its full file.
    pub precision: Precision,
    pub arrays: &'a [NamedArray<Elements<'a>>],
    /// Whether `arrays` may differ from those of the last file.
    pub has_new_arrays: bool,
}

pub enum PublishedFile {
    /// With whether the replica reads the file in place.
    Full(Box<Replica>, bool),
    Delta(Box<Delta>),
}

/// The arrays of a file. With `None` a full file has none, and a delta keeps those before it.
pub type Arrays = Option<Vec<NamedArray<OwnedElements>>>;

/// Writes the next file of `model`, and returns its version number. A full file begins `new_chain`.
///
/// The publisher's next file follows this one only after [`commit`]. Writes may come in between.
pub fn write(
    publisher: &Publisher,
    model: &Model,
    kind: FileKind,
    new_chain: &str,
    out: &mut (impl Write + Seek),
) -> Result<u64> {
    let delta = (kind == FileKind::Changes).then(|| write_delta(publisher, model, out)).flatten();
    let version = delta.unwrap_or_else(|| {
        stored::with_contents(model.tables, |tables| {
            let engines: Vec<_> = tables.iter().map(|table| table.engine).collect();
            file::save_full(model.features, &engines, model.precision, model.arrays, new_chain, out)
        })
    })?;
    for table in model.tables {
        let changes = Changes::new(version.clone(), table.schema().key())?;
        journal(table).with_change_sets(&publisher.0, |sets| sets.pending = Some(changes));
    }
    Ok(version.number)
}

/// `None` unless every table has its changes since the same file.
fn write_delta(
    publisher: &Publisher,
    model: &Model,
    out: &mut (impl Write + Seek),
) -> Option<Result<Version>> {
    // They are taken out meanwhile, so that no other publisher of a table waits for its journal.
    let take = |table| journal(table).with_change_sets(&publisher.0, |sets| sets.committed.take());
    let taken: Vec<_> = model.tables.iter().copied().map(take).collect();
    let tables = model.tables.iter().zip(&taken).map(|(table, changes)| {
        let (changes, first) = changes.as_deref().zip(taken[0].as_deref())?;
        (changes.since == first.since).then(|| (table.storage().engine(), changes))
    });
    let new_arrays = model.has_new_arrays.then_some(model.arrays);
    let tables = tables.collect::<Option<Vec<_>>>();
    let version = tables
        .map(|tables| file::save_delta(model.features, &tables, model.precision, new_arrays, out));
    for (table, changes) in model.tables.iter().zip(taken) {
        journal(table).with_change_sets(&publisher.0, |sets| sets.committed = changes);
    }
    version
}

/// Records that the last file written has reached its destination.
pub fn commit(publisher: &Publisher, table: &EmbeddingTable) {
    journal(table).with_change_sets(&publisher.0, |sets| sets.committed = sets.pending.take());
}

/// Records that it has not, so the next file must include its changes.
pub fn abort(publisher: &Publisher, table: &EmbeddingTable) {
    journal(table).with_change_sets(&publisher.0, |sets| sets.pending = None);
}

fn journal(table: &EmbeddingTable) -> &Journal {
    table.storage().engine().store().journal()
}

/// The keys of a shard as they are now, in slices of up to `len`, for a [`SlicedFile`].
pub fn key_slices(table: &EmbeddingTable, len: usize) -> Result<Vec<Buffer<u8>>> {
    file::key_slices(table.storage().engine_for_all(), len)
}

/// The rows that a shard still has for one of its [`key_slices`].
pub fn row_slice(table: &EmbeddingTable, keys: &[u8], precision: Precision) -> Result<Buffer<u8>> {
    file::row_slice(table.storage().engine_for_all(), keys, precision)
}

/// The chain that `file` belongs to, if it is a delta. Only its header is read.
pub fn chain_of_delta(file: &File) -> Result<Option<String>> {
    Reader::with(Input::File(file), Verify::Header, Reader::chain_of_delta)
}

/// Maps a full file, or reads and verifies a delta.
pub fn read(file: &File, verify: Verify) -> Result<(PublishedFile, Arrays)> {
    let input = Input::File(file);
    if Reader::with(input, Verify::Header, |reader| Ok(reader.is_delta()))? {
        return Reader::with(input, Verify::Everything, |reader| {
            Ok((PublishedFile::Delta(reader.delta()?.into()), reader.arrays()?))
        });
    }
    let (file, mut is_in_place) = (MappedFile::new(file)?, true);
    stored::with_mapped(&file, verify, |reader| {
        let replica = Replica {
            features: reader.features()?,
            tables: reader.each_table(|reader| {
                let precision = reader.precision()?;
                ReplicaTable::over(stored::mapped(reader, &file, &mut is_in_place)?, precision)
            })?,
            version: reader.full_version()?,
        };
        if replica.tables.iter().any(|table| table.precision != replica.precision()) {
            bail!(DataLoss, "The table file is damaged: its tables differ in dtype");
        }
        Ok((PublishedFile::Full(replica.into(), is_in_place), reader.arrays()?))
    })
}
