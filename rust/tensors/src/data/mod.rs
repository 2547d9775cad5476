//! What a tensor holds: dtypes, shapes, numbers, strings and records.

pub mod canonical;
pub mod columns;
pub(crate) mod dtype;
pub(crate) mod elements;
pub mod frame;
pub mod raw;
pub mod record;
pub(crate) mod spec;
pub mod string_builder;
pub(crate) mod strings;
