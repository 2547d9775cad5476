//! Tables to and from files.

use std::io::{Seek, Write};

use ndtable_tensors::{Buffer, MappedFile, Result};

use super::storage::TableStorage;
use super::{AnyTable, Table};
use crate::embedding::TrainingState;
use crate::engine::Engine;
use crate::file::{self, Reader};
pub use crate::file::{Input, ShardFilter, Verify};

pub struct Loaded {
    pub table: AnyTable,
    /// The note that an `ndtable.lookup` class saved with it.
    pub lookup_note: Option<String>,
    /// Differs between files with different contents.
    pub checksum: String,
    /// Whether the table reads the file in place.
    pub is_in_place: bool,
}

/// Writes `table` with its index. A mapped one is verified first, here and in [`to_bytes`], or
/// damage would get fresh checksums.
pub fn save(
    table: &(impl Table + ?Sized),
    lookup_note: Option<&str>,
    out: &mut (impl Write + Seek),
) -> Result<()> {
    with_contents(table, |engine, training| file::save(engine, training, lookup_note, out))
}

/// The bytes of a file without an index, as a pickle holds them.
pub fn to_bytes(table: &(impl Table + ?Sized)) -> Result<Buffer<u8>> {
    with_contents(table, |engine, training| file::plan_data(engine, training).into_bytes())
}

/// As [`to_bytes`], in parts that can be freed one by one.
pub fn to_pieces(table: &(impl Table + ?Sized)) -> Result<Vec<Buffer<u8>>> {
    with_contents(table, |engine, training| file::plan_data(engine, training).into_pieces())
}

/// A writable table from a file.
pub fn load(file: Input, verify: Verify) -> Result<Loaded> {
    Reader::with(file, verify, |reader| {
        let engine = reader.rebuild()?;
        let training = reader.whole_training(engine.store().schema())?;
        loaded(reader, AnyTable::over(TableStorage::writable(engine), training))
    })
}

/// The table in `file`, read-only: in place if its index is usable.
pub fn map(file: MappedFile, verify: Verify) -> Result<Loaded> {
    with_mapped(file, verify, |reader, storage, is_in_place| {
        let training = reader.training(storage.engine().store().schema())?;
        Ok(Loaded { is_in_place, ..loaded(reader, AnyTable::over(storage, training))? })
    })
}

/// Gives `finish` the rows of `file`, and whether they are read in place.
pub(super) fn with_mapped<T>(
    file: MappedFile,
    verify: Verify,
    finish: impl FnOnce(&Reader, TableStorage, bool) -> Result<T>,
) -> Result<T> {
    if verify != Verify::Header {
        file.advise_bulk();
    }
    Reader::with(Input::Memory(&file), verify, |reader| {
        if let Some(engine) = reader.in_place(&file)? {
            return finish(reader, TableStorage::read_only(engine, file.clone()), true);
        }
        file.advise_bulk();
        finish(reader, TableStorage::read_only(reader.rebuild()?, file.clone()), false)
    })
}

/// An empty table with the schema and the settings of a file. No rows are read.
pub fn load_empty(file: Input) -> Result<Loaded> {
    Reader::with(file, Verify::Header, |reader| {
        let schema = reader.schema()?;
        let training = reader.training(&schema)?;
        let engine = reader.with_zones(Engine::new(schema.into()))?;
        loaded(reader, AnyTable::over(TableStorage::writable(engine), training))
    })
}

/// Inserts one shard's rows from `file`, and returns its checksum. On failure the table may be
/// partly filled, and must be dropped.
pub fn insert_shard(
    table: &mut (impl Table + ?Sized),
    file: Input,
    filter: ShardFilter,
) -> Result<String> {
    Reader::with(file, Verify::Everything, |reader| {
        let (storage, training) = table.parts_mut();
        reader.copy_shard(filter, storage.engine_mut()?, training)?;
        Ok(reader.checksum()?.to_owned())
    })
}

fn loaded(reader: &Reader, table: AnyTable) -> Result<Loaded> {
    Ok(Loaded {
        table,
        lookup_note: reader.lookup_note().map(str::to_owned),
        checksum: reader.checksum()?.to_owned(),
        is_in_place: false,
    })
}

/// Gives `write` all that a file of `table` holds.
pub(super) fn with_contents<T>(
    table: &(impl Table + ?Sized),
    write: impl FnOnce(&Engine, Option<&TrainingState>) -> Result<T>,
) -> Result<T> {
    let engine = table.storage().engine_for_all();
    let Some(file) = table.storage().file() else { return write(engine, table.training()) };
    let training = Reader::with(Input::Memory(file), Verify::Everything, |reader| {
        reader.check_count(engine.store().live_rows().count())?;
        reader.whole_training(engine.store().schema())
    })?;
    write(engine, training.as_ref())
}
