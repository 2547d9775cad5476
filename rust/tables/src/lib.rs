//! The hash table engine of ndtable, and what is built on it. `docs/design.md` gives the reasons.
//!
//! Each layer uses only those before it: `schema`, `batch`, `store`, `engine`, `embedding`,
//! `exchange`, `sharding`, `file`, `table`, `arrays`.
#![forbid(unsafe_code)]

pub mod arrays;
mod batch;
mod embedding;
mod engine;
pub mod exchange;
mod file;
mod schema;
pub mod sharding;
mod store;
mod table;
#[cfg(test)]
mod tests;

pub use batch::{keys::Keys, operand::Operand};
pub use embedding::{
    Bags, DistinctKeys, Grouping, OnMissing, Optimizer, Pooling, Settings, SparseGradient,
    check_offsets, check_vectors,
};
pub use schema::{ColumnSchema, Schema};
pub use sharding::{ShardKeys, ShardedBatch};
pub use table::{
    AnyTable, EmbeddingTable, HashTable, Index, Op, Replica, ReplicaTable, Table, collection,
    entries, published, stored,
};

/// A row number.
type Row = u32;

/// The row of a key that has none.
const MISSING: Row = Row::MAX;
/// Not a valid row either, so a kernel can use it as a temporary marker.
const SPARE_ROW: Row = MISSING - 1;

/// The most entries that a table holds.
const MAX_ENTRIES: usize = SPARE_ROW as usize;

/// The number of keys in each pass of a kernel, chosen so that their cache lines stay cached.
///
/// A move may copy a whole array of this length, also within a `Chunk` or a `Lookahead`. So make
/// it in place, not in a tuple or by `collect`, and iterate it by reference.
const CHUNK: usize = 512;
