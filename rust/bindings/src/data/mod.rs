//! NumPy's arrays and the Python layer's specs, as Rust reads them.

pub mod arrays;
pub mod limits;
pub mod sorting;
pub mod spec;
pub mod string_arrays;
pub mod string_dtype;
pub mod strings;
