//! Arrow columns, read in place.

mod class;
mod column;
mod export;
mod ffi;
mod flat;
mod libraries;
mod nested;
mod strings;
mod types;

pub use class::PyArrowColumn;
pub use column::Column;
pub use export::{Capsules, Exported};
pub use flat::Flat;
pub use libraries::may_hold_codes;

use ndtable_tensors::{DType, Error, error, excerpt};
use pyo3::prelude::*;

use self::ffi::{Export, Protocol};
use self::libraries::Library;
use self::nested::Lengths;
use self::types::{Layout, Level, Type};
use crate::Object;
use crate::errors::Result;

/// What any `exporter` of an array or a stream holds, or `None` if that is a table.
fn import(exporter: &Object) -> Result<Option<Column>> {
    whole_column(export(exporter)?)
}

/// A column, taken apart if it holds structs.
enum Fields {
    Named(Vec<(String, Column)>),
    Lacking(Column),
}

/// Those fields of `exporter` whose names are `wanted`. The others may be of any type.
fn import_fields(exporter: &Object, wanted: impl Fn(&str) -> bool) -> Result<Fields> {
    let export = export(exporter)?;
    let schema = export.schema()?;
    let chosen = types::field_names(schema).map(|names| {
        let names = names.map(|name| String::from_utf8_lossy(name).into_owned()).enumerate();
        names.filter(|(_, name)| wanted(name)).collect::<Vec<_>>()
    });
    let Some(chosen) = chosen else {
        return Ok(Fields::Lacking(whole_column(export)?.expect("it is no struct")));
    };
    let types = chosen.iter().map(|(rank, name)| {
        Type::of_field(schema, *rank).map_err(|error| match error {
            Error::DType(cause) => error!(DType, "Field '{}': {cause}", excerpt(name.as_bytes())),
            other => other,
        })
    });
    let types = types.collect::<ndtable_tensors::Result<Vec<_>>>()?;
    let named = chosen.into_iter().zip(export.chunks(types)?);
    let named = named.map(|((_, name), chunks)| Ok((name, Column::of(chunks?)?)));
    named.collect::<Result<_>>().map(Fields::Named)
}

/// `object`, if it is a known library's flat column that may serve as one of `dtype`. A dictionary
/// column is decoded, if it has no more than `most_decoded` rows. Any other is left as it was.
pub fn import_if_flat(
    object: &Object,
    dtype: DType,
    most_decoded: usize,
) -> Result<Option<Column>> {
    let library = Library::of(object).filter(|library| library.exports_quickly(object, dtype));
    let Some(library) = library else { return Ok(None) };
    let Ok(export) = Export::of(object, library.protocol) else { return Ok(None) };
    let Ok(Some(column_type)) = Type::of(export.schema()?) else { return Ok(None) };
    let (layout, has_codes) = match column_type.levels() {
        [Level { layout: Layout::Dictionary(_), .. }, entries] => (entries.layout, true),
        levels => (levels[0].layout, false),
    };
    let suits = |own: DType| {
        own == dtype
            || own.is_string() && dtype.is_string()
            || own.integer_range().is_some() && dtype.integer_range().is_some()
    };
    if !layout.dtype().is_some_and(suits) || !library.means(layout) {
        return Ok(None);
    }
    let column = column_of(export, column_type)?;
    Ok(match has_codes {
        true if column.len() > most_decoded => None,
        true => column.decoded()?,
        false => Some(column),
    })
}

fn export<'py>(exporter: &Object<'py>) -> Result<Export<'py>> {
    let protocol = match Library::of(exporter) {
        Some(library) => library.protocol,
        None if exporter.hasattr("__arrow_c_array__")? => Protocol::Array,
        None => Protocol::Stream,
    };
    Export::of(exporter, protocol)
}

fn whole_column(export: Export) -> Result<Option<Column>> {
    Type::of(export.schema()?)?.map(|column_type| column_of(export, column_type)).transpose()
}

fn column_of(export: Export, column_type: Type) -> Result<Column> {
    Ok(Column::of(export.chunks([column_type])?.next().expect("there is one type")?)?)
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "The Arrow column is malformed: {cause}")
}
