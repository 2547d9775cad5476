//! What a tensor holds: dtypes, shapes, numbers, strings and records.

pub mod assembly;
pub mod columns;
pub(crate) mod dtype;
pub(crate) mod elements;
pub mod frame;
pub mod raw;
pub mod record;
pub(crate) mod spec;
pub(crate) mod strings;
