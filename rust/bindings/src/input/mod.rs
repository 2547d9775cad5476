//! The way in for tensors: an [`argument::Argument`] is read from any supported object.

pub mod argument;
pub mod objects;
pub mod wrappers;
