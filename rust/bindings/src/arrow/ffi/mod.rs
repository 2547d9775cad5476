//! Arrow's C data interface, in the capsules of its Python protocol.
//!
//! The arrow crate's importer recurses, and aborts when one of its many allocations is refused.
//! This one does neither, and copies nothing. Import and export use the same structs.
#![allow(unsafe_code)]

mod array;
mod schema;
mod stream;

pub use array::{ArrowArray, Bits, Chunks, Node, Values, ViewBuffers};
pub use schema::ArrowSchema;
pub use stream::ArrowArrayStream;

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use self::array::Arrays;
use self::stream::Stream;
use super::types::Type;
use crate::Object;
use crate::errors::Result;
use crate::runtime::imports::name;

#[derive(Clone, Copy)]
pub enum Protocol {
    Array,
    Stream,
}

/// What an object has exported, of which only the schema has been read yet.
pub enum Incoming<'py> {
    Capsules { schema: Object<'py>, array: Object<'py> },
    Stream { schema: ArrowSchema, stream: Stream<'py> },
}

impl<'py> Incoming<'py> {
    pub fn of(exporter: &Object<'py>, protocol: Protocol) -> Result<Self> {
        Ok(match protocol {
            Protocol::Stream => {
                let mut stream =
                    Stream::take(exporter.call_method0(name!(exporter, "__arrow_c_stream__"))?)?;
                Self::Stream { schema: stream.schema()?, stream }
            }
            Protocol::Array => {
                let (schema, array) =
                    exporter.call_method0(name!(exporter, "__arrow_c_array__"))?.extract()?;
                Self::Capsules { schema, array }
            }
        })
    }

    pub fn schema(&self) -> Result<&ArrowSchema> {
        Ok(match self {
            // SAFETY: a capsule of this name holds this struct, for as long as it lives.
            Self::Capsules { schema, .. } => unsafe { &*contents(schema, c"arrow_schema")? },
            Self::Stream { schema, .. } => schema,
        })
    }

    /// The chunks of a column for each of the `types`, which must be read from this schema.
    pub fn chunks(
        self,
        types: impl IntoIterator<Item = Type>,
    ) -> Result<impl Iterator<Item = ndtable_tensors::Result<Chunks>>> {
        let mut arrays = Arrays::default();
        match self {
            Self::Capsules { array, .. } => {
                let place = contents::<ArrowArray>(&array, c"arrow_array")?;
                // SAFETY: a capsule of this name holds this struct, which the protocol lets us move.
                arrays.push(unsafe { place.replace(ArrowArray::RELEASED) })?;
            }
            Self::Stream { stream, .. } => stream.drain(&mut arrays)?,
        }
        let arrays = Arc::new(arrays);
        Ok(types.into_iter().map(move |column_type| Chunks::new(column_type, arrays.clone())))
    }
}

fn contents<T>(capsule: &Object, name: &CStr) -> PyResult<*mut T> {
    Ok(capsule.cast::<PyCapsule>()?.pointer_checked(Some(name))?.cast().as_ptr())
}

/// The `children` and the `private_data` of an exported struct. The latter owns the children and
/// the `memory` that the struct points to, and is a leaked `Box<Box<dyn Any>>`. Any thread may
/// release it.
fn leak<T: Send + 'static>(
    mut children: Vec<T>,
    memory: impl Any + Send,
) -> (*const *const T, *mut c_void) {
    let pointers: Vec<_> =
        children.iter_mut().map(|child| (&raw mut *child).cast_const()).collect();
    let start = pointers.as_ptr();
    let owner: Box<dyn Any> = Box::new((children, pointers, memory));
    (start, Box::into_raw(Box::new(owner)).cast())
}

/// Gives a struct its released state, its release on drop, and the callback that frees its
/// `private_data`, as [`leak`] makes it.
macro_rules! releasable {
    ($name:ident) => {
        impl $name {
            // SAFETY: each field may be zero.
            pub(super) const RELEASED: Self = unsafe { std::mem::zeroed() };

            unsafe extern "C" fn release_leaked(this: *mut Self) {
                // SAFETY: a consumer releases a struct once, and its `private_data` is such a box.
                unsafe {
                    drop(Box::from_raw((*this).private_data.cast::<Box<dyn std::any::Any>>()));
                    (*this).release = None;
                }
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                if let Some(release) = self.release {
                    // SAFETY: it is live, and this is its only owner.
                    unsafe { release(self) }
                }
            }
        }
    };
}
use releasable;
