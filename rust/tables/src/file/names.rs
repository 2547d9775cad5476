//! What a file calls the tensors and the metadata of a column.

use ndtable_tensors::Spec;
use ndtable_tensors::data::record::Field;

use crate::schema::ColumnSchema;

pub const LIVE: &str = "live";
pub const TRAINING: &str = "training";
/// The prefix of the tensors of admission counts.
pub const ADMISSION: &str = "waiting.";
/// The tensor of the counts for eviction by frequency.
pub const SKETCH: &str = "sketch";
pub const CHAIN: &str = "chain";
pub const DELTA: &str = "delta";
pub const FEATURES: &str = "features";
pub const ARRAYS: &str = "arrays";
/// The dtype of published vectors, unless that is float32.
pub const QUANTIZED: &str = "quantized";
pub const REMOVED: &str = "removed.keys";
/// The dtype of a key that has fields, and the metadata that lists those.
pub const RECORD: &str = "record";
pub const FIELDS: &str = "key_fields";
pub const ZONED: &str = "key_zoned";

/// What a collection's file calls the tensor or the metadata `name` of one of its tables.
pub fn in_table(number: usize, name: &str) -> String {
    format!("tables.{number}.{name}")
}

/// The inverse of [`in_table`].
pub fn table_of(prefixed: &str) -> Option<(usize, &str)> {
    let (number, name) = prefixed.strip_prefix("tables.")?.split_once('.')?;
    let number = number.parse().ok()?;
    (in_table(number, name) == prefixed).then_some((number, name))
}

pub fn array(name: &str) -> String {
    format!("{ARRAYS}.{name}")
}

/// The tensor of a column's items. If those are strings, it is the stem of two.
pub fn items(column: &str) -> String {
    format!("{column}s")
}

/// The tensor of one field of records. Its `rank` keeps it apart from others, whatever their names.
pub fn field(stem: &str, rank: usize, field: &Field) -> String {
    format!("{stem}.{rank}.{}", field.name)
}

/// The column whose items `tensor` would hold.
pub fn column_of(tensor: &str) -> Option<&str> {
    if tensor.starts_with("keys.0.") {
        return Some(ColumnSchema::KEY);
    }
    tensor.strip_suffix(".bytes").unwrap_or(tensor).strip_suffix('s')
}

pub fn default(column: &str) -> String {
    if column == ColumnSchema::VALUE { "default".to_owned() } else { format!("{column}s.default") }
}

/// Whether `tensor` is a default, or a part of one.
pub fn is_of_default(tensor: &str) -> bool {
    tensor.split('.').take(2).any(|part| part == "default")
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

/// Whether a row holds its strings in a frame, and so in another form than the data does.
pub fn is_framed(spec: &Spec) -> bool {
    spec.count() != 1 || spec.record().is_some()
}

/// Where the long strings of a column lie. Single strings spill into their data tensor, and
/// framed ones, which that does not hold, into a tensor of their own.
pub fn spill(column: &ColumnSchema) -> String {
    match is_framed(&column.spec) {
        true => format!("index.{}s.spill", column.name),
        false => bytes(&items(&column.name)),
    }
}

pub fn dtype_key(column: &str) -> String {
    format!("{column}_dtype")
}

pub fn shape_key(column: &str) -> String {
    format!("{column}_shape")
}
