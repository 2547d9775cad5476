//! Arrow's C data interface, in the capsules of its Python protocol.
//!
//! The arrow crate's importer recurses, and aborts when one of its many allocations is refused.
//! This one does neither, and copies nothing.
#![allow(unsafe_code)]

mod array;
mod schema;
mod stream;

pub use array::{Bits, Chunks, Node, ViewBuffers};
pub use schema::Schema;

use std::ffi::CStr;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use self::array::Array;
use self::stream::Stream;
use super::types::Type;
use crate::Object;
use crate::errors::Result;

#[derive(Clone, Copy)]
pub enum Protocol {
    Array,
    Stream,
}

/// What an object has exported, of which only the type has been read yet.
pub struct Export<'py> {
    pub column_type: Type,
    source: Source<'py>,
}

enum Source<'py> {
    ArrayCapsule(Object<'py>),
    Stream(Stream<'py>),
}

impl<'py> Export<'py> {
    /// The column that `exporter` exports, or `None` if that is a table.
    pub fn of(exporter: &Object<'py>, protocol: Protocol) -> Result<Option<Self>> {
        let (column_type, source) = match protocol {
            Protocol::Stream => {
                let mut stream = Stream::take(exporter.call_method0("__arrow_c_stream__")?)?;
                (Type::of(&stream.schema()?)?, Source::Stream(stream))
            }
            Protocol::Array => {
                let (schema, capsule): (Object, Object) =
                    exporter.call_method0("__arrow_c_array__")?.extract()?;
                // SAFETY: a capsule of this name holds this struct, for as long as it lives.
                let schema = unsafe { &*contents(&schema, c"arrow_schema")? };
                (Type::of(schema)?, Source::ArrayCapsule(capsule))
            }
        };
        Ok(column_type.map(|column_type| Self { column_type, source }))
    }

    pub fn chunks(self) -> Result<Chunks> {
        let mut chunks = Chunks::new(self.column_type);
        match self.source {
            Source::ArrayCapsule(capsule) => {
                // SAFETY: a capsule of this name holds this struct, which the protocol lets us move.
                let array = unsafe { &mut *contents::<Array>(&capsule, c"arrow_array")? };
                chunks.push(std::mem::replace(array, Array::RELEASED))?;
            }
            Source::Stream(stream) => stream.drain(&mut chunks)?,
        }
        Ok(chunks)
    }
}

fn contents<T>(capsule: &Object, name: &CStr) -> PyResult<*mut T> {
    Ok(capsule.cast::<PyCapsule>()?.pointer_checked(Some(name))?.cast().as_ptr())
}
