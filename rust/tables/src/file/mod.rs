//! Table files, in the safetensors layout. `docs/file-format.md` is their specification.

mod checksum;
mod delta;
mod header;
mod input;
mod items;
mod load;
mod map;
mod names;
mod pieces;
mod plan;
mod reader;
mod reshard;
mod save;
mod sink;
mod training;

pub use delta::{Delta, save_delta, save_full};
pub use input::Input;
pub use reader::{Reader, Verify};
pub use reshard::ShardFilter;
pub use save::{plan_data, save};

use ndtable_tensors::{DType, Error, error};

/// Names the layout of buckets, cells and records, and the hash. A change to any of them needs a new tag.
const INDEX_TAG: &str = "buckets12-cells24-fold2-rapidhash3";

/// A file's index is used only if no probe in it is longer, so that damage cannot make one endless.
const MAX_REACH: usize = 1024;

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(DataLoss, "The table file is damaged: {cause}")
}

/// For a valid header that names something which this release does not know.
fn too_new(cause: impl std::fmt::Display) -> Error {
    error!(DataLoss, "The table file is too new: {cause}; upgrade ndtable")
}

/// The safetensors dtype of the elements of `dtype`, or of their parts.
fn safetensors_dtype(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "BOOL",
        DType::Int8 => "I8",
        DType::Int16 => "I16",
        DType::Int32 => "I32",
        DType::UInt8 | DType::Text | DType::Bytes => "U8",
        DType::UInt16 => "U16",
        DType::UInt32 => "U32",
        DType::UInt64 => "U64",
        DType::Float16 => "F16",
        DType::BFloat16 => "BF16",
        DType::Float32 => "F32",
        DType::Float64 | DType::Complex128 => "F64",
        DType::Complex64 => "C64",
        other => {
            debug_assert!(other == DType::Int64 || other.is_time());
            "I64"
        }
    }
}
