//! Sharing a process with Python: the GIL, locks, fork and imports.
//!
//! In free-threaded Python, read "has the GIL" as "is attached to the interpreter". Such a thread
//! keeps no other from running, but a fork and the collector still wait for it.

pub mod fork;
pub mod imports;
pub mod interpreter;
pub mod locks;
pub mod stack;
