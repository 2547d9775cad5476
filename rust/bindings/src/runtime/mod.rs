//! Sharing a process with Python: the GIL, locks, fork and imports.

pub mod fork;
pub mod imports;
pub mod interpreter;
pub mod locks;
pub mod stack;
