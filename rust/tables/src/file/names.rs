//! What a file calls the tensors and the metadata of a column.

use crate::schema::ColumnSchema;

pub const LIVE: &str = "live";
pub const TRAINING: &str = "training";
/// What the names of the waiting keys' tensors begin with.
pub const WAITING: &str = "waiting.";
pub const CHAIN: &str = "chain";
pub const DELTA: &str = "delta";
pub const REMOVED: &str = "removed.keys";

/// The tensor of a column's items. If those are strings, it is the stem of two.
pub fn items(column: &str) -> String {
    format!("{column}s")
}

/// The column whose items `tensor` would hold.
pub fn column_of(tensor: &str) -> Option<&str> {
    tensor.strip_suffix(".bytes").unwrap_or(tensor).strip_suffix('s')
}

pub fn default(column: &str) -> String {
    if column == ColumnSchema::VALUE { "default".to_owned() } else { format!("{column}s.default") }
}

pub fn offsets(stem: &str) -> String {
    format!("{stem}.offsets")
}

pub fn bytes(stem: &str) -> String {
    format!("{stem}.bytes")
}

pub fn cells(column: &str) -> String {
    format!("index.{column}s.cells")
}

/// Where the long strings of a column lie. Single strings spill into their data tensor, and
/// framed ones, which that does not hold, into a tensor of their own.
pub fn spill(column: &ColumnSchema) -> String {
    match column.spec.count() {
        1 => bytes(&items(&column.name)),
        _ => format!("index.{}s.spill", column.name),
    }
}

pub fn dtype_key(column: &str) -> String {
    format!("{column}_dtype")
}

pub fn shape_key(column: &str) -> String {
    format!("{column}_shape")
}
