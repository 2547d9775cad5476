//! Memory, dtypes, strings and the stateless kernels of ndtable.

#[cfg(any(target_endian = "big", not(target_pointer_width = "64")))]
compile_error!("ndtable needs a little-endian 64-bit target");

pub mod assembly;
mod buffer;
#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod cgroups;
pub mod columns;
pub mod constants;
pub mod cut;
pub mod dictionary;
mod dtype;
mod elements;
mod error;
mod excerpt;
#[cfg(feature = "testing")]
pub mod faults;
pub mod fingerprint;
pub mod frame;
pub mod integers;
pub mod join;
mod mapped_file;
mod out;
mod pages;
mod pool;
mod prefetch;
pub mod proto;
pub mod raw;
pub mod record;
mod recycling;
pub mod simd;
mod spec;
mod strings;
pub mod text_file;
pub mod threads;
mod thresholds;
pub mod time;

pub use buffer::Buffer;
pub use dtype::DType;
pub use elements::{Elements, Items, Nulls, OwnedElements, OwnedItems};
pub use error::{Error, Result};
pub use excerpt::excerpt;
pub use mapped_file::MappedFile;
pub use out::Out;
pub use prefetch::{
    LINE, is_worth_prefetching, lines, prefetch, prefetch_in_bulk, prefetch_onward,
};
pub use recycling::release_recycled;
pub use spec::{MAX_RANK, Spec, element_count};
pub use strings::{FixedStrings, OffsetStrings, PackedStrings, Str, Strings};
pub use thresholds::Thresholds;
