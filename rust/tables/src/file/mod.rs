//! Table files, in the safetensors layout. `docs/file-format.md` is their specification.

mod arrays;
mod checksum;
mod collection;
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
mod received;
mod reshard;
mod save;
mod sink;
mod slices;
mod training;
mod vectors;

pub use arrays::NamedArray;
pub use collection::{Feature, PoolingMode};
pub use delta::{Delta, TableDelta, save_delta, save_full};
pub use header::Header;
pub use input::Input;
pub use plan::FilePlan;
pub use reader::{Reader, Verify};
pub use received::ReceivedFile;
pub use reshard::ShardFilter;
pub use save::{Contents, plan_without_index, with_plan};
pub use slices::{SlicedFile, key_slices, row_slice};

use ndtable_tensors::{Error, error};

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
