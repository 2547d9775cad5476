//! The Arrow types that can be read.

use arrow_schema::DataType;
use ndtable_tensors::DType;

/// The dtype of a flat column.
pub fn dtype_of(data_type: &DataType) -> Option<DType> {
    use DataType::*;
    Some(match data_type {
        Boolean => DType::Bool,
        Int8 => DType::Int8,
        Int16 => DType::Int16,
        Int32 => DType::Int32,
        Int64 => DType::Int64,
        UInt8 => DType::UInt8,
        UInt16 => DType::UInt16,
        UInt32 => DType::UInt32,
        UInt64 => DType::UInt64,
        Float16 => DType::Float16,
        Float32 => DType::Float32,
        Float64 => DType::Float64,
        Utf8 | LargeUtf8 | Utf8View => DType::Text,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => DType::Bytes,
        _ => return None,
    })
}

pub fn is_supported(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Dictionary(_, entries) => is_supported(entries),
        List(item) | LargeList(item) | FixedSizeList(item, _) => is_supported(item.data_type()),
        other => other.is_null() || dtype_of(other).is_some(),
    }
}
