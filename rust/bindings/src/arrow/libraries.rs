//! The columns that can be exported, declined, and then exported again to the same effect.
//!
//! Any other exporter may be a stream that is read only once, or may mean something else than what
//! it exports, as a pandas column of objects does. The Python layer knows about those.

use ndtable_tensors::{DType, bail};
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyString;

use super::ffi::Protocol;
use super::types::ArrowLayout;
use crate::Object;
use crate::data::arrays;
use crate::errors::Result;
use crate::runtime::imports::{Class, imported, name};
use crate::runtime::interpreter::guard_thread_exit;

/// `pyproject.toml` has this too, for the tests.
const OLDEST_POLARS: [u32; 3] = [1, 43, 2];

/// Polars decodes this many rows in about the time that it takes to give their codes.
pub const MAX_POLARS_ROWS_TO_DECODE: usize = 1 << 14;

/// The widest code of polars, and its bit of validity.
const MAX_CODE_BYTES: usize = 5;

pub struct Library {
    class: Class,
    pub protocol: Protocol,
}

static ARRAY: Library = Library::new("pyarrow", "Array", Protocol::Array);
static CHUNKED_ARRAY: Library = Library::new("pyarrow", "ChunkedArray", Protocol::Stream);
static POLARS: Library = Library::new("polars", "Series", Protocol::Stream);

impl Library {
    const fn new(module: &'static str, class: &'static str, protocol: Protocol) -> Self {
        Self { class: Class::new(module, class), protocol }
    }

    pub fn of(object: &Object) -> Option<&'static Self> {
        guard_thread_exit(object.py());
        [&ARRAY, &CHUNKED_ARRAY, &POLARS].into_iter().find(|library| library.class.includes(object))
    }

    /// Whether a column that exports `layout` holds just that. Polars exports a column of objects
    /// as their addresses.
    pub fn means(&self, layout: ArrowLayout) -> bool {
        !(self.class.module == "polars" && matches!(layout, ArrowLayout::FixedStrings(_)))
    }

    /// False for what may be a polars `Enum` of strings, whose export copies every category.
    pub fn exports_quickly(&self, column: &Object, dtype: DType) -> bool {
        self.class.module != "polars"
            || !dtype.is_string()
            || matches!(has_narrow_rows(column), Ok(false))
    }
}

/// Refuses a column of a polars whose export cannot be trusted: up to 1.22 that of objects aborts
/// the process, and up to 1.42 that of sliced structs with nulls is malformed.
pub fn check_version(column: &Object) -> Result<()> {
    if !POLARS.class.includes(column) {
        return Ok(());
    }
    guard_thread_exit(column.py());
    let Some(polars) = imported(column.py(), "polars") else { return Ok(()) };
    let version: PyBackedStr = polars.getattr(name!(polars, "__version__"))?.extract()?;
    let numbers = version.split(|sign: char| !sign.is_ascii_digit());
    if numbers.map_while(|number| number.parse::<u32>().ok()).lt(OLDEST_POLARS) {
        let [major, minor, patch] = OLDEST_POLARS;
        bail!(
            DType,
            "ndtable needs polars {major}.{minor}.{patch} or later, but this is polars {version}; \
             upgrade it, or give the column's to_list()"
        );
    }
    Ok(())
}

/// Whether a polars `series` is an `Enum`, a `Categorical`, or text as short as their codes.
///
/// Asking for the dtype of an `Enum` copies its categories too, so this goes by the rows.
#[pyfunction]
pub fn may_hold_codes(series: &Object) -> PyResult<bool> {
    if !has_narrow_rows(series)? {
        return Ok(false);
    }
    // Polars panics at an item that Python cannot hold, such as a far date, so those go first.
    let empty = series.call_method1(name!(series, "slice"), (0, 0))?;
    let empty = empty.call_method0(name!(empty, "to_numpy"))?;
    if !arrays::exact(&empty).is_some_and(|own| own.ndim() == 1 && own.dtype().kind() == b'O') {
        return Ok(false);
    }
    let first = |series: &Object| -> PyResult<Option<bool>> {
        let item = series.call_method1(name!(series, "item"), (0,))?;
        Ok((!item.is_none()).then(|| item.is_instance_of::<PyString>()))
    };
    if let Some(is_text) = first(series)? {
        return Ok(is_text);
    }
    let present = series.call_method0(name!(series, "drop_nulls"))?;
    Ok(present.len()? > 0 && first(&present)? == Some(true))
}

fn has_narrow_rows(series: &Object) -> PyResult<bool> {
    guard_thread_exit(series.py());
    let rows = series.len()?;
    Ok(rows > 0
        && series.call_method0(name!(series, "estimated_size"))?.extract::<usize>()?
            <= MAX_CODE_BYTES * rows)
}
