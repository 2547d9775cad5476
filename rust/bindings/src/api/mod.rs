//! The functions and classes that Python calls.

pub mod array_functions;
pub mod constants;
pub mod conversions;
pub mod files;
pub mod functions;
pub mod streams;
pub mod tables;
pub mod text_file;
