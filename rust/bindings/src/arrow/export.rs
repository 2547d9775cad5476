//! Packed strings, lent to Arrow.

use std::sync::Arc;

use arrow_data::ArrayData;
use arrow_data::ffi::FFI_ArrowArray;
use arrow_schema::DataType;
use arrow_schema::ffi::FFI_ArrowSchema;
use ndtable_tensors::{DType, PackedStrings, Strings};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::malformed;
use crate::errors::Result;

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
