//! Bindings that read and write files.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use ndtable_tables::{Table, file};
use ndtable_tensors::text_file::{self, Field, Format, Source};
use ndtable_tensors::{DType, MappedFile};
use pyo3::prelude::*;

use crate::arrays::Array;
use crate::errors::{Failure, Result};
use crate::locks::{Effort, Shared, compute};
use crate::results::{self, Object};
use crate::strings::flat;
use crate::table::PyTable;

/// Writes `table` into the empty file at `path`.
pub fn save(py: Python, table: &Shared<Table>, path: &Path, lookup: Option<&str>) -> Result<()> {
    let save =
        |table: &Table| file::save(table, lookup, &mut File::options().write(true).open(path)?);
    table.read(py, Effort::Great, save).map_err(|error| Failure::at(path, error))
}

/// The table, the note of its lookup class, its checksum, and whether it is mapped in place.
#[pyfunction]
pub fn load(
    py: Python,
    path: PathBuf,
    mmap: bool,
    verify: bool,
) -> Result<(PyTable, Option<String>, String, bool)> {
    let load = || {
        let bytes = MappedFile::new(&File::open(&path)?)?;
        if mmap { file::map(bytes, verify) } else { file::load(&bytes, verify) }
    };
    let loaded = compute(py, Effort::Great, load).map_err(|error| Failure::at(&path, error))?;
    Ok((loaded.table.into(), loaded.lookup, loaded.checksum, loaded.is_in_place))
}

#[pyfunction]
pub fn from_bytes(py: Python, bytes: &[u8]) -> Result<PyTable> {
    Ok(compute(py, Effort::of(0, bytes.len()), || file::load(bytes, true))?.table.into())
}

/// A dtype's name, a `TextFileIndex` or column, and an offset.
type PyField = (String, isize, i64);

fn field_of((dtype, index, offset): PyField) -> Result<Field> {
    let source = match index {
        0.. => Source::Column(index as usize),
        -1 => Source::LineNumber,
        _ => Source::WholeLine,
    };
    Ok(Field { dtype: dtype.parse()?, source, offset })
}

/// The keys and values of a vocabulary file, and the line of each.
#[pyfunction]
pub fn read_text_file<'py>(
    py: Python<'py>,
    path: PathBuf,
    key: PyField,
    value: PyField,
    delimiter: u8,
    size: Option<usize>,
) -> Result<(Object<'py>, Object<'py>, Array<'py>)> {
    let format = Format { key: field_of(key)?, value: field_of(value)?, delimiter, size };
    let read =
        || text_file::read(BufReader::new(File::open(&path)?), &path.to_string_lossy(), &format);
    // A pipe can block for ever, which must not hold up a fork. This touches nothing shared.
    let entries = py.detach(read).map_err(|error| Failure::at(&path, error))?;
    Ok((
        flat(py, entries.keys, format.key.dtype)?,
        flat(py, entries.values, format.value.dtype)?,
        results::vector(py, entries.lines, DType::Int64)?,
    ))
}
