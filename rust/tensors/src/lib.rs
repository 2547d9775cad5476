//! Memory, dtypes, strings and the stateless kernels of ndtable.

#[cfg(any(target_endian = "big", not(target_pointer_width = "64")))]
compile_error!("ndtable needs a little-endian 64-bit target");

mod buffer;
pub mod constants;
pub mod dictionary;
mod dtype;
mod elements;
mod error;
#[cfg(feature = "faults")]
pub mod faults;
pub mod fingerprint;
pub mod join;
mod prefetch;
pub mod proto;
pub mod raw;
mod spec;
mod strings;
pub mod text_file;
pub mod threads;

pub use buffer::{Buffer, MappedFile};
pub use dtype::DType;
pub use elements::{Elements, Nulls, OwnedElements};
pub use error::{Error, Result};
pub use prefetch::prefetch;
pub use spec::{MAX_RANK, Spec, element_count};
pub use strings::{FixedStrings, OffsetStrings, PackedStrings, Str, Strings};
