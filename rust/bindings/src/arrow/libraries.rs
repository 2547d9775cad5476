//! The columns that can be exported, declined, and then exported again to the same effect.
//!
//! Any other exporter may be a stream that is read only once, or may mean something else than what
//! it exports, as a pandas column of objects does. The Python layer knows about those.

use ndtable_tensors::DType;
use pyo3::prelude::*;

use super::ffi::Protocol;
use super::types::Layout;
use crate::Object;
use crate::imports::{Class, name};
use crate::interpreter::guard;

/// The widest code of polars, and its bit of validity.
const MAX_CODE_BYTES: usize = 5;

pub struct Library {
    class: Class,
    pub protocol: Protocol,
}

static LIBRARIES: [Library; 3] = [
    Library::new("pyarrow", "Array", Protocol::Array),
    Library::new("pyarrow", "ChunkedArray", Protocol::Stream),
    Library::new("polars", "Series", Protocol::Stream),
];

impl Library {
    const fn new(module: &'static str, class: &'static str, protocol: Protocol) -> Self {
        Self { class: Class::new(module, class), protocol }
    }

    pub fn of(object: &Object) -> Option<&'static Self> {
        guard(object.py());
        LIBRARIES.iter().find(|library| library.class.includes(object))
    }

    /// Whether a column that exports `layout` holds just that. Polars exports a column of objects
    /// as their addresses.
    pub fn means(&self, layout: Layout) -> bool {
        !(self.class.module == "polars" && matches!(layout, Layout::FixedStrings(_)))
    }

    /// False for what may be a polars `Enum` of strings, whose export copies every category.
    pub fn exports_quickly(&self, column: &Object, dtype: DType) -> bool {
        self.class.module != "polars"
            || !dtype.is_string()
            || matches!(may_hold_codes(column), Ok(false))
    }
}

/// Whether a polars `series` may be an `Enum` or a `Categorical`.
///
/// Asking for the dtype of an `Enum` copies its categories too, so this goes by the size of a row.
#[pyfunction]
pub fn may_hold_codes(series: &Object) -> PyResult<bool> {
    guard(series.py());
    let rows = series.len()?;
    Ok(rows > 0
        && !is_surely_text(series)
        && series.call_method0(name!(series, "estimated_size"))?.extract::<usize>()?
            <= MAX_CODE_BYTES * rows)
}

/// A shortcut for text as short as codes. Polars has no public one, and only speed depends on it.
fn is_surely_text(series: &Object) -> bool {
    let first = series
        .getattr(name!(series, "_s"))
        .and_then(|inner| inner.call_method1(name!(inner, "get_str"), (0,)));
    first.is_ok_and(|first| !first.is_none())
}
