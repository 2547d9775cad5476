//! Arrow columns, read in place.

mod column;
mod export;
mod ffi;
mod flat;
mod libraries;
mod nested;
mod strings;
mod types;

pub use column::Column;
pub use export::{Capsules, Exported};
pub use flat::Flat;
pub use libraries::may_hold_codes;
pub use nested::Lengths;

use ndtable_tensors::{DType, Error, error};
use pyo3::prelude::*;

use self::ffi::{Export, Protocol};
use self::libraries::Library;
use crate::Object;
use crate::errors::Result;

/// What any `exporter` of an array or a stream holds, or `None` if that is a table.
pub fn import(exporter: &Object) -> Result<Option<Column>> {
    let protocol = match Library::of(exporter) {
        Some(library) => library.protocol,
        None if exporter.hasattr("__arrow_c_array__")? => Protocol::Array,
        None => Protocol::Stream,
    };
    Export::of(exporter, protocol)?.map(|export| Ok(Column::of(export.chunks()?)?)).transpose()
}

/// `object`, if it is a known library's flat column of `dtype`. If not, it is left as it was.
pub fn import_if_flat(object: &Object, dtype: DType) -> Result<Option<Column>> {
    let library = Library::of(object).filter(|library| library.exports_quickly(object, dtype));
    let Some(library) = library else { return Ok(None) };
    let Ok(Some(export)) = Export::of(object, library.protocol) else { return Ok(None) };
    let layout = export.column_type.levels()[0].layout;
    let suits = |own: DType| own == dtype || own.is_string() && dtype.is_string();
    if !layout.dtype().is_some_and(suits) || !library.means(layout) {
        return Ok(None);
    }
    Ok(Some(Column::of(export.chunks()?)?))
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "The Arrow column is malformed: {cause}")
}
