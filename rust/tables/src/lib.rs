//! The hash table engine of ndtable, and what is built on it. `docs/design.md` gives the reasons.
#![forbid(unsafe_code)]

mod cells;
mod column;
mod engine;
pub mod file;
mod keys;
pub mod list_diff;
pub mod shards;
mod sieve;
mod table;
#[cfg(test)]
mod tests;

pub use keys::Keys;
pub use table::{Kind, Op, Operand, Table};

/// A row number.
type Row = u32;

/// The row of a key that has none.
const MISSING: Row = Row::MAX;

/// The most entries that a table holds. The row numbers from here on have other meanings.
pub const MAX_ENTRIES: usize = Row::MAX as usize - 1;

/// The keys that go through each pass together. Their cache lines must stay near until the last.
const CHUNK: usize = 512;
