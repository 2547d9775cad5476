//! Arrow's C data interface, in the capsules of its Python protocol.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef, Fields};
use ndtable_tensors::{DType, Error, PackedStrings, Strings, bail, error};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::Result;
use crate::results::Object;

pub fn malformed(cause: impl Display) -> Error {
    error!(InvalidArgument, "The Arrow column is malformed: {cause}")
}

/// `ArrowArrayStream`. The arrow crate reads only streams of record batches.
#[repr(C)]
struct Stream {
    get_schema: Option<unsafe extern "C" fn(*mut Stream, *mut FFI_ArrowSchema) -> c_int>,
    get_next: Option<unsafe extern "C" fn(*mut Stream, *mut FFI_ArrowArray) -> c_int>,
    _get_last_error: Option<unsafe extern "C" fn(*mut Stream) -> *const c_char>,
    release: Option<unsafe extern "C" fn(*mut Stream)>,
    _private_data: *mut c_void,
}

/// The type and the chunks of an object that exports an Arrow array or stream.
pub fn import(source: &Object) -> Result<(DataType, Vec<ArrayData>)> {
    if !source.hasattr("__arrow_c_array__")? {
        return import_stream(&source.call_method0("__arrow_c_stream__")?);
    }
    let (schema, array): (Object, Object) = source.call_method0("__arrow_c_array__")?.extract()?;
    let (schema_at, array_at) =
        (contents(&schema, c"arrow_schema")?, contents(&array, c"arrow_array")?);
    // SAFETY: capsules of these names hold these structs. The schema stays in its live capsule,
    // and the array is moved out of its own, as the protocol allows.
    let (schema, array) = unsafe { (&*schema_at, FFI_ArrowArray::from_raw(array_at)) };
    let data_type = type_of(schema)?;
    let chunk = chunk_of(array, &data_type)?;
    Ok((data_type, vec![chunk]))
}

fn import_stream(capsule: &Object) -> Result<(DataType, Vec<ArrayData>)> {
    let stream: *mut Stream = contents(capsule, c"arrow_array_stream")?;
    // SAFETY: a capsule of this name holds this struct, and releases it when it is dropped.
    let Stream { get_schema: Some(get_schema), get_next: Some(get_next), release: Some(_), .. } =
        (unsafe { stream.read() })
    else {
        return Err(malformed("its stream was already used").into());
    };
    let check = |status| {
        if status == 0 {
            Ok(())
        } else {
            Err(malformed(format_args!("its stream failed with code {status}")))
        }
    };
    let (mut schema, mut chunks) = (FFI_ArrowSchema::empty(), Vec::new());
    // SAFETY: the stream is live, and fills an empty struct.
    check(unsafe { get_schema(stream, &mut schema) })?;
    let data_type = type_of(&schema)?;
    loop {
        let mut array = FFI_ArrowArray::empty();
        // SAFETY: as above.
        check(unsafe { get_next(stream, &mut array) })?;
        if array.is_released() {
            return Ok((data_type, chunks));
        }
        chunks.push(chunk_of(array, &data_type)?);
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
        Ok(data_type) if super::is_supported(&data_type) => Ok(data_type),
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
