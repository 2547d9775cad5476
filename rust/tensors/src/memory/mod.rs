//! Fallible allocation, mapped files, uninitialized outputs and prefetching.

pub(crate) mod buffer;
#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod cgroups;
#[cfg(feature = "testing")]
pub mod faults;
pub(crate) mod mapped_file;
pub(crate) mod out;
mod pages;
pub(crate) mod prefetch;
pub(crate) mod recycling;

pub use pages::{HUGE_PAGE, usable_memory};
