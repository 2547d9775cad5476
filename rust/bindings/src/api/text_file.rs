//! The binding that reads vocabulary files.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use ndtable_tensors::DType;
use ndtable_tensors::ops::text_file::{self, FieldSource, TextField, TextFormat};
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use crate::data::spec;
use crate::errors::{Failure, Result};
use crate::results;

#[derive(FromPyObject)]
struct PyTextField {
    #[pyo3(from_py_with = spec::dtype)]
    dtype: DType,
    /// A column, or a `TextFileIndex`.
    column: isize,
    offset: i64,
}

impl From<PyTextField> for TextField {
    fn from(PyTextField { dtype, column, offset }: PyTextField) -> Self {
        let source = match column {
            0.. => FieldSource::Column(column as usize),
            -1 => FieldSource::LineNumber,
            _ => FieldSource::WholeLine,
        };
        Self { dtype, source, offset }
    }
}

/// See [`TextFormat`].
#[derive(FromPyObject)]
pub struct PyTextFormat {
    key: PyTextField,
    value: PyTextField,
    delimiter: u8,
    size: Option<usize>,
    skip_lines: u64,
    quoted: Option<bool>,
    ragged: bool,
    advice: String,
}

/// See [`text_file::Entries`].
#[pyclass(frozen, get_all, module = "ndtable._core")]
pub struct TextEntries {
    keys: Py<PyAny>,
    values: Py<PyAny>,
    lines: Py<PyUntypedArray>,
}

#[pyfunction]
pub fn read_text_file(py: Python, path: PathBuf, format: PyTextFormat) -> Result<TextEntries> {
    let PyTextFormat { key, value, delimiter, size, skip_lines, quoted, ragged, advice } = format;
    let (key, value) = (key.into(), value.into());
    let format = TextFormat { key, value, delimiter, size, skip_lines, quoted, ragged, advice };
    let read =
        || text_file::read(BufReader::new(File::open(&path)?), &path.to_string_lossy(), &format);
    // A pipe can block for ever, which must not hold up a fork. This touches nothing shared.
    let entries = py.detach(read).map_err(|error| Failure::at(&path, error))?;
    Ok(TextEntries {
        keys: results::flat(py, entries.keys, format.key.dtype)?.unbind(),
        values: results::flat(py, entries.values, format.value.dtype)?.unbind(),
        lines: results::vector(py, entries.lines, DType::Int64)?.unbind(),
    })
}
