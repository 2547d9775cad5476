//! Tables to and from files.

use std::io::{Seek, Write};

use ndtable_tensors::{Buffer, MappedFile, Result};

use super::core::Core;
use super::{AnyTable, Table};
use crate::engine::Engine;
use crate::file::{self, Reader};

/// How much of a file is checked against its checksums.
#[derive(Clone, Copy, PartialEq)]
pub enum Verify {
    Header,
    Everything,
}

pub struct Loaded {
    pub table: AnyTable,
    /// The note that an `ndtable.lookup` class saved with it.
    pub lookup_note: Option<String>,
    /// Differs between files with different contents.
    pub checksum: String,
    /// Whether the table reads the file in place.
    pub is_in_place: bool,
}

/// Writes `table` with its index.
pub fn save(
    table: &(impl Table + ?Sized),
    lookup_note: Option<&str>,
    out: &mut (impl Write + Seek),
) -> Result<()> {
    file::save(verified(table)?, lookup_note, out)
}

/// The bytes of a file without an index, as a pickle holds them.
pub fn to_bytes(table: &(impl Table + ?Sized)) -> Result<Buffer<u8>> {
    file::to_bytes(verified(table)?)
}

/// A writable table from the bytes of a file.
pub fn load(file: &[u8], verify: Verify) -> Result<Loaded> {
    let reader = open(file, verify)?;
    loaded(&reader, Core::writable(reader.rebuild()?))
}

/// The table in `file`, read-only: in place and in constant time if its index is of use.
pub fn map(file: MappedFile, verify: Verify) -> Result<Loaded> {
    let reader = open(&file, verify)?;
    let read_only = |engine| loaded(&reader, Core::read_only(engine, file.clone()));
    match reader.in_place(&file)? {
        Some(engine) => Ok(Loaded { is_in_place: true, ..read_only(engine)? }),
        None => read_only(reader.rebuild()?),
    }
}

fn open(file: &[u8], verify: Verify) -> Result<Reader<'_>> {
    let reader = Reader::new(file)?;
    if verify == Verify::Everything {
        reader.verify()?;
    }
    Ok(reader)
}

fn loaded(reader: &Reader, core: Core) -> Result<Loaded> {
    Ok(Loaded {
        table: AnyTable::over(core),
        lookup_note: reader.lookup_note().map(str::to_owned),
        checksum: reader.checksum()?.to_owned(),
        is_in_place: false,
    })
}

/// The engine of `table`, once any file under it is verified, or damage would get fresh checksums.
fn verified(table: &(impl Table + ?Sized)) -> Result<&Engine> {
    table.core().file().map(|file| open(file, Verify::Everything)).transpose()?;
    Ok(table.core().engine())
}
