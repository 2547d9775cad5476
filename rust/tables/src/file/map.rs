//! Read-only tables whose memory is a mapped file.

use ndtable_tensors::{Buffer, MappedFile, Result, Spec};

use super::header::Half;
use super::load::{Loaded, Reader};
use super::{MAX_REACH, damaged};
use crate::cells::{self, Cell, Spill};
use crate::engine::{Bucket, Buckets, Hasher, Holes, Rows};
use crate::{Kind, Table};

/// The file behind a read-only table.
pub struct Source(MappedFile);

impl Source {
    pub fn verify(&self) -> Result<()> {
        Reader::new(&self.0, true).map(drop)
    }

    /// A writable table from the file's data, which is verified first.
    pub fn rebuild(&self) -> Result<Table> {
        let reader = Reader::new(&self.0, false)?;
        reader.header.verify(Half::Data, &self.0)?;
        reader.rebuild()
    }
}

/// The table in `file`, read-only: in place and in constant time if its index is of use.
pub fn map(file: MappedFile, verify: bool) -> Result<Loaded> {
    let reader = Reader::new(&file, verify)?;
    let is_in_place = reader.has_known_index() && {
        reader.header.check_half(Half::Index)?;
        reader.header.json::<usize>("index_reach")? <= MAX_REACH
    };
    let mut table = if is_in_place { in_place(&reader, &file)? } else { reader.rebuild()? };
    table.source = Some(Source(file.clone()));
    reader.finish(table, is_in_place)
}

fn in_place(reader: &Reader, file: &MappedFile) -> Result<Table> {
    let (header, mut table) = (&reader.header, reader.empty_table()?);
    let buckets = file.part(header.locate("index.buckets", "U8", None)?);
    if !buckets.len().is_multiple_of(size_of::<Bucket>()) {
        return Err(damaged("its index ends within a bucket"));
    }
    let engine = &mut table.engine;
    engine.buckets = Buckets::over(buckets, header.json("index_reach")?);
    if engine.buckets.capacity() < reader.entries {
        return Err(damaged("its index is too small"));
    }
    let (keys, spill) = column(reader, file, "keys", &engine.spec)?;
    engine.rows = Rows::over(keys, spill, cells::width_of(&engine.spec));
    engine.hasher = Hasher::new(header.json("index_seed")?);
    engine.len = reader.entries;
    match table.kind {
        Kind::Index => engine.holes = Holes::mapped(file.part(reader.live()?)),
        Kind::HashTable => {
            let (values, spill) = column(reader, file, "values", &table.values.spec)?;
            (table.values.apart, table.values.spill) = (Some(values), spill);
        }
    }
    Ok(table)
}

/// The cells of the keys or values, and their spill area.
fn column(
    reader: &Reader,
    file: &MappedFile,
    name: &str,
    spec: &Spec,
) -> Result<(Buffer<u8>, Spill)> {
    if !spec.dtype().is_string() {
        return Ok((file.part(reader.numbers(name, spec, &[reader.rows])?), Spill::default()));
    }
    let cells = reader.header.locate(
        &format!("index.{name}.cells"),
        "U8",
        Some(reader.rows * Cell::WIDTH),
    )?;
    let spill =
        if spec.count() == 1 { format!("{name}.bytes") } else { format!("index.{name}.spill") };
    Ok((file.part(cells), Spill::over(file.part(reader.header.locate(&spill, "U8", None)?))))
}
