//! Memory, dtypes, strings and the stateless kernels of ndtable.
//!
//! Each layer uses only those before it: [`memory`], [`parallel`], [`data`], [`ops`].

#[cfg(any(target_endian = "big", not(target_pointer_width = "64")))]
compile_error!("ndtable needs a little-endian 64-bit target");

pub mod data;
mod error;
pub mod memory;
pub mod ops;
pub mod parallel;
mod thresholds;

pub use data::{dtype::*, elements::*, spec::*, strings::*};
pub use error::{Error, Result, excerpt};
pub use memory::recycling::release_recycled;
pub use memory::{buffer::Buffer, mapped_file::MappedFile, out::Out, prefetch::*};
pub use parallel::{cut, simd, threads};
pub use thresholds::Thresholds;
