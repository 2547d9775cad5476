//! Tables to and from files. With features, the tables are those of a collection.

use std::io::{Seek, Write};

use ndtable_tensors::{Buffer, MappedFile, Result, bail};

use super::storage::TableStorage;
use super::{AnyTable, Table};
use crate::embedding::Precision;
use crate::embedding::stamps::with_codes;
use crate::engine::Engine;
use crate::file::{self, Contents, FilePlan, Reader};
pub use crate::file::{Feature, Input, PoolingMode, ReceivedFile, ShardFilter, Verify};

pub struct Loaded {
    pub features: Vec<Feature>,
    /// One, unless there are features.
    pub tables: Vec<AnyTable>,
    /// The note that an `ndtable.lookup` class saved with it.
    pub lookup_note: Option<String>,
    /// Differs between files with different contents.
    pub checksum: String,
    /// Whether the tables read the file in place.
    pub is_in_place: bool,
}

/// Writes `tables` with their indexes. A mapped one is verified first, here and in [`to_bytes`], or
/// damage would get fresh checksums.
pub fn save(
    features: &[Feature],
    tables: &[&(impl Table + ?Sized)],
    lookup_note: Option<&str>,
    out: &mut (impl Write + Seek),
) -> Result<()> {
    let write = |plan: FilePlan| plan.write(out).map(drop);
    with_contents(tables, |tables| file::with_plan(features, tables, lookup_note, write))
}

/// As [`save`], to a stream that cannot seek.
pub fn save_in_order(
    features: &[Feature],
    tables: &[&(impl Table + ?Sized)],
    lookup_note: Option<&str>,
    out: &mut impl Write,
) -> Result<()> {
    let write = |plan: FilePlan| plan.write_in_order(out);
    with_contents(tables, |tables| file::with_plan(features, tables, lookup_note, write))
}

/// The bytes of a file without an index, as a pickle holds them.
pub fn to_bytes(table: &(impl Table + ?Sized)) -> Result<Buffer<u8>> {
    with_contents(&[table], |tables| file::plan_without_index(&[], tables).into_bytes())
}

/// As [`to_bytes`], in parts that can be freed one by one.
pub fn to_pieces(
    features: &[Feature],
    tables: &[&(impl Table + ?Sized)],
) -> Result<Vec<Buffer<u8>>> {
    with_contents(tables, |tables| file::plan_without_index(features, tables).into_pieces())
}

/// Writable tables from a file.
pub fn load(file: Input, verify: Verify) -> Result<Loaded> {
    Reader::with(file, verify, |reader| loaded(reader, rebuild))
}

pub(super) fn rebuild(reader: &Reader) -> Result<AnyTable> {
    let schema = reader.schema()?;
    let mut training = reader.whole_training(&schema)?;
    let engine = reader.rebuild(schema, training.as_mut().map(|training| &mut training.stamps))?;
    Ok(AnyTable::over(TableStorage::writable(engine), training))
}

/// The tables in `file`, read-only: in place if their indexes are usable.
pub fn map(file: MappedFile, verify: Verify) -> Result<Loaded> {
    let mut is_in_place = true;
    let loaded = with_mapped(&file, verify, |reader| {
        loaded(reader, |reader| {
            let storage = mapped(reader, &file, &mut is_in_place)?;
            let training = reader.training(storage.engine().store().schema())?;
            Ok(AnyTable::over(storage, training))
        })
    })?;
    Ok(Loaded { is_in_place, ..loaded })
}

pub(super) fn with_mapped<T>(
    file: &MappedFile,
    verify: Verify,
    work: impl FnOnce(&Reader) -> Result<T>,
) -> Result<T> {
    if verify != Verify::Header {
        file.advise_bulk();
    }
    Reader::with(Input::Memory(file), verify, work)
}

/// The rows of one table of `file`. It clears `is_in_place` if it has to build them in memory.
pub(super) fn mapped(
    reader: &Reader,
    file: &MappedFile,
    is_in_place: &mut bool,
) -> Result<TableStorage> {
    let rebuild = || {
        *is_in_place = false;
        file.advise_bulk();
        reader.rebuild(reader.schema()?, None)
    };
    let engine = reader.in_place(file)?.map_or_else(rebuild, Ok)?;
    Ok(TableStorage::read_only(engine, file, reader))
}

/// Empty tables with the schemas and the settings of a file. No rows are read.
pub fn load_empty(file: Input) -> Result<Loaded> {
    Reader::with(file, Verify::Header, |reader| {
        loaded(reader, |reader| {
            let mut schema = reader.schema()?;
            let mut training = reader.training(&schema)?;
            if let Some(training) = &mut training {
                training.progress.totals = Default::default();
                schema = with_codes(&schema)?;
            }
            let engine = reader.with_zones(Engine::new(schema.into()))?;
            Ok(AnyTable::over(TableStorage::writable(engine), training))
        })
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

fn loaded(reader: &Reader, mut open: impl FnMut(&Reader) -> Result<AnyTable>) -> Result<Loaded> {
    let open = |reader: &Reader| match reader.precision()? {
        precision if precision == Precision::Float32 || reader.is_delta() => open(reader),
        precision => bail!(
            DType,
            "The file was published as {}, which only an ndtable.Replica reads; its export() \
             gives the keys and float32 vectors",
            precision.name()
        ),
    };
    Ok(Loaded {
        features: reader.features()?,
        tables: reader.each_table(open)?,
        lookup_note: reader.lookup_note().map(str::to_owned),
        checksum: reader.checksum()?.to_owned(),
        is_in_place: false,
    })
}

/// Gives `write` all that a file of `tables` holds.
pub(super) fn with_contents<T>(
    tables: &[&(impl Table + ?Sized)],
    write: impl FnOnce(&[Contents]) -> Result<T>,
) -> Result<T> {
    // A mapped table has left part of its training state in its file.
    let in_files = tables.iter().map(|table| {
        let Some(file) = table.storage().file() else { return Ok(None) };
        file.read(Verify::Everything, |reader| {
            reader.check_count(table.storage().engine().store().live_rows().count())?;
            reader.whole_training(table.schema())
        })
    });
    let in_files = in_files.collect::<Result<Vec<_>>>()?;
    let contents = tables.iter().zip(&in_files).map(|(table, in_file)| Contents {
        engine: table.storage().engine(),
        training: in_file.as_ref().or(table.training()),
    });
    write(&contents.collect::<Vec<_>>())
}
