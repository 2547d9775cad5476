//! Arrow columns, read in place.

mod class;
mod column;
mod decode;
mod export;
mod ffi;
mod flat;
mod items;
mod libraries;
mod nested;
mod strings;
mod types;

pub use class::PyArrowColumn;
pub use export::{Capsules, Exported};
pub use items::columns_of;
pub use libraries::{MAX_POLARS_ROWS_TO_DECODE, may_hold_codes};

use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{Buffer, DType, Error, error, excerpt};
use pyo3::prelude::*;

use self::column::ArrowColumn;
use self::ffi::{Incoming, Protocol};
use self::flat::Flat;
use self::libraries::Library;
use self::nested::Lengths;
use self::types::{ArrowLayout, Type, TypeLevel};
use crate::Object;
use crate::errors::Result;
use crate::runtime::locks::{Cost, compute};

/// A column, taken apart if it holds structs.
enum Fields {
    Named(Vec<(String, ArrowColumn)>),
    Lacking(ArrowColumn),
}

/// Those fields of `exporter` whose names are `wanted`. The others may be of any type.
fn import_fields(exporter: &Object, wanted: impl Fn(&str) -> bool) -> Result<Fields> {
    let incoming = receive(exporter)?;
    let schema = incoming.schema()?;
    let chosen = types::field_names(schema).map(|names| {
        let names = names.map(|name| String::from_utf8_lossy(name).into_owned()).enumerate();
        names.filter(|(_, name)| wanted(name)).collect::<Vec<_>>()
    });
    let Some(chosen) = chosen else {
        return Ok(Fields::Lacking(whole_column(incoming)?.expect("it is no struct")));
    };
    let types = chosen.iter().map(|(rank, name)| {
        Type::of_field(schema, *rank).map_err(|error| match error {
            Error::DType(cause) => error!(DType, "Field '{}': {cause}", excerpt(name.as_bytes())),
            other => other,
        })
    });
    let types = types.collect::<ndtable_tensors::Result<Vec<_>>>()?;
    let named = chosen.into_iter().zip(incoming.chunks(types)?);
    let named = named.map(|((_, name), chunks)| Ok((name, ArrowColumn::of(chunks?)?)));
    named.collect::<Result<_>>().map(Fields::Named)
}

/// A flat column, as it has been read.
pub struct FlatColumn {
    pub flat: Flat,
    pub dtype: DType,
    pub len: usize,
    /// A flag for each element, if any is null.
    pub nulls: Buffer<u8>,
    pub zoned: Zoned,
}

/// `object`, if it is a known library's flat column that may serve as one of `dtype`, or a
/// dictionary column that is worth decoding into one. Any other is left as it was, as is one of
/// other integers that has over `most_cast` rows. A polars column that `is_plain` has no codes.
pub fn import_if_flat(
    object: &Object,
    dtype: DType,
    most_cast: usize,
    is_plain: bool,
) -> Result<Option<FlatColumn>> {
    let (py, Some(library)) = (object.py(), Library::of(object)) else { return Ok(None) };
    libraries::check_version(object)?;
    if !is_plain && !library.exports_quickly(object, dtype) {
        return Ok(None);
    }
    let Ok(incoming) = Incoming::of(object, library.protocol) else { return Ok(None) };
    let Ok(Some(column_type)) = Type::of(incoming.schema()?) else { return Ok(None) };
    let (&TypeLevel { layout, zoned, .. }, has_codes) = match column_type.levels() {
        [TypeLevel { layout: ArrowLayout::Dictionary(_), .. }, entries] => (entries, true),
        levels => (&levels[0], false),
    };
    let is_same = |own: DType| own == dtype || own.is_string() && dtype.is_string();
    let is_cast = |own: DType| own.integer_range().is_some() && dtype.integer_range().is_some();
    let own = layout.dtype().filter(|&own| library.means(layout) && (is_same(own) || is_cast(own)));
    let Some(own) = own else { return Ok(None) };
    let column = column_of(incoming, column_type)?;
    let len = column.len();
    let read = if !is_same(own) && len > most_cast {
        None
    } else if has_codes {
        compute(py, Cost::of(len, 0), || column.decoded())?
    } else {
        let nulls = column.nulls()?;
        Some((column.into_flat(py)?, nulls))
    };
    Ok(read.map(|(flat, nulls)| FlatColumn { flat, dtype: own, len, nulls, zoned }))
}

fn receive<'py>(exporter: &Object<'py>) -> Result<Incoming<'py>> {
    libraries::check_version(exporter)?;
    let protocol = match Library::of(exporter) {
        Some(library) => library.protocol,
        None if exporter.hasattr("__arrow_c_array__")? => Protocol::Array,
        None => Protocol::Stream,
    };
    Incoming::of(exporter, protocol)
}

/// What has been exported, or `None` if that is a table.
fn whole_column(incoming: Incoming) -> Result<Option<ArrowColumn>> {
    Type::of(incoming.schema()?)?.map(|column_type| column_of(incoming, column_type)).transpose()
}

fn column_of(incoming: Incoming, column_type: Type) -> Result<ArrowColumn> {
    Ok(ArrowColumn::of(incoming.chunks([column_type])?.next().expect("there is one type")?)?)
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "The Arrow column is malformed: {cause}")
}
