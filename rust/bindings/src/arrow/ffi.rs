//! Arrow's C data interface, in the capsules of its Python protocol.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Display;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef, Fields};
use ndtable_tensors::{DType, Error, PackedStrings, Strings, bail, error};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::types::is_supported;
use crate::Object;
use crate::errors::Result;

pub fn malformed(cause: impl Display) -> Error {
    error!(InvalidArgument, "The Arrow column is malformed: {cause}")
}

/// `ArrowArrayStream`. The arrow crate reads only streams of record batches.
#[repr(C)]
struct RawStream {
    get_schema: Option<Getter<FFI_ArrowSchema>>,
    get_next: Option<Getter<FFI_ArrowArray>>,
    _get_last_error: Option<unsafe extern "C" fn(*mut RawStream) -> *const c_char>,
    release: Option<unsafe extern "C" fn(*mut RawStream)>,
    _private_data: *mut c_void,
}

type Getter<T> = unsafe extern "C" fn(*mut RawStream, *mut T) -> c_int;

#[derive(Clone, Copy)]
pub enum Protocol {
    Array,
    Stream,
}

/// What an object has exported, of which only the type has been read yet.
pub struct Export<'py> {
    pub data_type: DataType,
    body: Body<'py>,
}

enum Body<'py> {
    Array(Object<'py>),
    Stream(Object<'py>),
}

impl<'py> Export<'py> {
    pub fn of(exporter: &Object<'py>, protocol: Protocol) -> Result<Self> {
        if let Protocol::Stream = protocol {
            let capsule = exporter.call_method0("__arrow_c_stream__")?;
            let data_type = type_of(&Stream::within(&capsule)?.schema()?)?;
            return Ok(Self { data_type, body: Body::Stream(capsule) });
        }
        let (schema, array): (Object, Object) =
            exporter.call_method0("__arrow_c_array__")?.extract()?;
        // SAFETY: a capsule of this name holds this struct, for as long as it lives.
        let data_type = type_of(unsafe { &*contents(&schema, c"arrow_schema")? })?;
        Ok(Self { data_type, body: Body::Array(array) })
    }

    pub fn chunks(&self) -> Result<Vec<ArrayData>> {
        match &self.body {
            Body::Array(capsule) => {
                // SAFETY: a capsule of this name holds this struct, which the protocol lets us move.
                let array = unsafe { FFI_ArrowArray::from_raw(contents(capsule, c"arrow_array")?) };
                Ok(vec![chunk_of(array, &self.data_type)?])
            }
            Body::Stream(capsule) => {
                let stream = Stream::within(capsule)?;
                let arrays = std::iter::from_fn(|| stream.next().transpose());
                arrays.map(|array| chunk_of(array?, &self.data_type)).collect()
            }
        }
    }
}

/// A stream that has not been released, within its capsule.
struct Stream<'a> {
    raw: *mut RawStream,
    get_schema: Getter<FFI_ArrowSchema>,
    get_next: Getter<FFI_ArrowArray>,
    capsule: PhantomData<&'a ()>,
}

impl<'a> Stream<'a> {
    fn within(capsule: &'a Object) -> Result<Self> {
        let raw: *mut RawStream = contents(capsule, c"arrow_array_stream")?;
        // SAFETY: a capsule of this name holds this struct, and releases it when it is dropped.
        match unsafe { raw.read() } {
            RawStream {
                get_schema: Some(get_schema),
                get_next: Some(get_next),
                release: Some(_),
                ..
            } => Ok(Self { raw, get_schema, get_next, capsule: PhantomData }),
            _ => Err(malformed("its stream was already used").into()),
        }
    }

    fn schema(&self) -> Result<FFI_ArrowSchema> {
        self.get(self.get_schema, FFI_ArrowSchema::empty())
    }

    fn next(&self) -> Result<Option<FFI_ArrowArray>> {
        Ok(Some(self.get(self.get_next, FFI_ArrowArray::empty())?)
            .filter(|array| !array.is_released()))
    }

    fn get<T>(&self, getter: Getter<T>, mut empty: T) -> Result<T> {
        // SAFETY: the stream is live, and its getters fill an empty struct.
        match unsafe { getter(self.raw, &mut empty) } {
            0 => Ok(empty),
            status => Err(malformed(format_args!("its stream failed with code {status}")).into()),
        }
    }
}

fn contents<T>(capsule: &Object, name: &CStr) -> PyResult<*mut T> {
    Ok(capsule.cast::<PyCapsule>()?.pointer_checked(Some(name))?.cast().as_ptr())
}

fn type_of(schema: &FFI_ArrowSchema) -> Result<DataType> {
    if schema.release().is_none() {
        return Err(malformed("its schema was already used").into());
    }
    match DataType::try_from(schema) {
        Ok(data_type) if is_supported(&data_type) => Ok(data_type),
        Ok(data_type) => bail!(DType, "The Arrow type {data_type} is not supported"),
        Err(_) => {
            bail!(DType, "The Arrow type with the format {:?} is not supported", schema.format())
        }
    }
}

fn chunk_of(array: FFI_ArrowArray, data_type: &DataType) -> Result<ArrayData> {
    if array.is_released() {
        return Err(malformed("its array was already used").into());
    }
    let data = std::panic::catch_unwind(AssertUnwindSafe(|| {
        // SAFETY: the producer vouches that its buffers are as long as its lengths imply.
        // All else is checked: here, or before the offsets and indices in them are followed.
        let data = unsafe { from_ffi_and_data_type(array, importable(data_type)) }?;
        data.validate().map(|()| data)
    }));
    Ok(data.map_err(|_| malformed("its children do not match its type"))?.map_err(malformed)?)
}

/// `data_type` with each `Null` as a struct of no fields, of which only the length is read.
/// Polars gives a null array a validity buffer, which the arrow crate allows only the struct.
fn importable(data_type: &DataType) -> DataType {
    use DataType::*;
    let field = |item: &FieldRef| {
        Arc::new(item.as_ref().clone().with_data_type(importable(item.data_type())))
    };
    match data_type {
        Null => Struct(Fields::empty()),
        Dictionary(indices, entries) => Dictionary(indices.clone(), importable(entries).into()),
        List(item) => List(field(item)),
        LargeList(item) => LargeList(field(item)),
        FixedSizeList(item, len) => FixedSizeList(field(item), *len),
        other => other.clone(),
    }
}

/// Lends one buffer of packed strings to Arrow.
struct Lent(Arc<PackedStrings>, fn(&PackedStrings) -> &[u8]);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.1(&self.0)
    }
}

/// The schema and array capsules of `strings`, which share their memory.
pub fn export(
    py: Python<'_>,
    strings: Arc<PackedStrings>,
    dtype: DType,
) -> Result<(Bound<'_, PyCapsule>, Bound<'_, PyCapsule>)> {
    let data_type = if dtype == DType::Text { DataType::LargeUtf8 } else { DataType::LargeBinary };
    let schema = FFI_ArrowSchema::try_from(&data_type).map_err(malformed)?;
    let lend = |part| bytes::Bytes::from_owner(Lent(strings.clone(), part)).into();
    let buffers =
        vec![lend(|strings| bytemuck::cast_slice(strings.offsets())), lend(PackedStrings::bytes)];
    let data = ArrayData::try_new(data_type, strings.len(), None, 0, buffers, Vec::new())
        .map_err(malformed)?;
    Ok((
        PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
        PyCapsule::new_with_value(py, FFI_ArrowArray::new(&data), c"arrow_array")?,
    ))
}
