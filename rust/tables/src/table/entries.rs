//! Looking at the entries of a table of any kind. The value of an `Index`'s key is its id.

use ndtable_tensors::data::record::FieldValue;
use ndtable_tensors::{
    Buffer, DType, Elements, OwnedElements, OwnedItems, PackedStrings, Result, Spec, Str, cut,
};

use super::Table;
use crate::schema::{ColumnId, Schema};
use crate::store::{Column, RowStore};
use crate::{Keys, MISSING, Row};

/// The keys, in the order of an export.
pub fn keys(table: &(impl Table + ?Sized)) -> Result<OwnedItems> {
    all_of(table.storage().engine_for_all().store(), ColumnId::KEY)
}

/// The values, in the order of an export. They are of [`value_spec`].
pub fn values(table: &(impl Table + ?Sized)) -> Result<OwnedItems> {
    let store = table.storage().engine_for_all().store();
    match table.schema().value() {
        Some(_) => all_of(store, ColumnId::VALUE),
        None if store.has_holes() => ids(store.live_rows()),
        None => ids(0..store.len()),
    }
}

pub fn value_spec(schema: &Schema) -> Spec {
    schema.value().map_or_else(|| Spec::scalar(DType::Int64), |value| value.spec.clone())
}

fn all_of(store: &RowStore, column: ColumnId) -> Result<OwnedItems> {
    if !store.has_holes() {
        return store.column(column).take(store.len(), |row| row);
    }
    let rows = Buffer::collect(store.live_rows().map(|row| row as Row))?;
    store.column(column).take(rows.len(), |at| rows[at] as usize)
}

fn ids(rows: impl Iterator<Item = usize>) -> Result<OwnedItems> {
    let (mut len, mut ids) = (0, Buffer::default());
    for row in rows {
        ids.extend(&row.to_le_bytes())?;
        len += 1;
    }
    Ok(OwnedItems { len, elements: OwnedElements::Numbers(ids) })
}

/// How much of a table a [`preview`] holds.
#[derive(Clone, Copy)]
pub struct Limits {
    pub entries: usize,
    /// Of each key or value.
    pub elements: usize,
    /// Of each string.
    pub bytes: usize,
}

/// The beginnings of the first keys, of one of their fields, or of their values.
pub struct Excerpt {
    /// A vector of the elements that are kept. Text is bytes here, as it may be cut anywhere.
    pub spec: Spec,
    pub items: OwnedItems,
}

/// An excerpt for the keys, or for each of their fields, and then one for the values. The time that
/// it takes has a bound, whatever the table holds.
pub fn preview(table: &dyn Table, limits: Limits) -> Result<Vec<Excerpt>> {
    let store = table.storage().engine().store();
    let (rows, keys) = (first_rows(store, limits.entries), store.column(ColumnId::KEY));
    let mut excerpts = Vec::new();
    match keys.spec.record() {
        None => excerpts.push(excerpt_of(keys, &rows, limits)?),
        Some(record) => {
            for (rank, field) in record.fields().iter().enumerate() {
                let mut excerpt = Excerpt::new(field.dtype, 1, rows.len())?;
                for &row in &rows {
                    match record.part(keys.item(row), rank) {
                        FieldValue::String(string) => excerpt.push_string(string, limits)?,
                        FieldValue::Integer(bits) => {
                            excerpt.push_numbers(&bits.to_le_bytes()[..field.dtype.size()])?;
                        }
                    }
                }
                excerpts.push(excerpt);
            }
        }
    }
    excerpts.push(match table.schema().value() {
        Some(_) => excerpt_of(store.column(ColumnId::VALUE), &rows, limits)?,
        None => Excerpt { spec: Spec::new(DType::Int64, vec![1])?, items: ids(rows.into_iter())? },
    });
    Ok(excerpts)
}

/// Up to `count` of the first live rows. Holes are skipped a block at a time, but only so many.
fn first_rows(store: &RowStore, count: usize) -> Vec<usize> {
    const BLOCK: usize = 1 << 12;
    const MAX_ROWS: usize = 1 << 27;
    let blocks = cut::spans(0..store.row_count().min(MAX_ROWS), BLOCK);
    let used = blocks.filter(|rows| !store.are_holes(rows.clone())).take(count);
    used.flatten().filter(|&row| store.is_live(row)).take(count).collect()
}

fn excerpt_of(column: Column, rows: &[usize], limits: Limits) -> Result<Excerpt> {
    let (dtype, count) = (column.spec.dtype(), column.spec.count().min(limits.elements));
    let mut excerpt = Excerpt::new(dtype, count, rows.len())?;
    for &row in rows {
        if dtype.is_string() {
            column.parts(row).take(count).try_for_each(|part| excerpt.push_string(part, limits))?;
        } else {
            excerpt.push_numbers(&column.cell(row)[..count * dtype.size()])?;
        }
    }
    Ok(excerpt)
}

impl Excerpt {
    fn new(dtype: DType, count: usize, len: usize) -> Result<Self> {
        let spec = Spec::new(if dtype.is_string() { DType::Bytes } else { dtype }, vec![count])?;
        Ok(Self { items: OwnedItems { len, elements: OwnedElements::empty(dtype)? }, spec })
    }

    fn push_numbers(&mut self, numbers: &[u8]) -> Result<()> {
        self.items.elements.append(Elements::Numbers(numbers))
    }

    fn push_string(&mut self, string: Str, limits: Limits) -> Result<()> {
        let start = &string.bytes()[..string.len().min(limits.bytes)];
        let one = PackedStrings::collect(1, || std::iter::once(start))?;
        self.items.elements.append(Elements::Strings(&one))
    }
}

/// Whether two tables have the same entries, in any order. Their keys must be of one spec, and so
/// must their values. Floats compare by value, and NaN equals NaN.
pub fn are_equal(first: &dyn Table, second: &dyn Table) -> Result<bool> {
    const BLOCK_BYTES: usize = 4 << 20;
    let (schema, other) = (first.schema(), second.schema());
    assert!(schema.key() == other.key() && value_spec(schema) == value_spec(other));
    if first.len() != second.len() || first.check_zones(second.zones()).is_err() {
        return Ok(first.is_empty() && second.is_empty());
    }
    let (store, engine) =
        (first.storage().engine_for_all().store(), second.storage().engine_for_all());
    let block_len = BLOCK_BYTES.div_ceil(store.largest_row_bytes().max(16));
    let (mut live, mut ours) = (store.live_rows(), Buffer::with_capacity(block_len)?);
    loop {
        ours.truncate(0);
        live.by_ref().take(block_len).try_for_each(|row| ours.push(row as Row))?;
        if ours.is_empty() {
            return Ok(true);
        }
        let keys = store.column(ColumnId::KEY).take(ours.len(), |at| ours[at] as usize)?;
        let theirs = engine.rows_of(Keys::plain(keys.view()))?;
        if theirs.contains(&MISSING) {
            return Ok(false);
        }
        let (ours, theirs) = (values_in(store, &ours)?, values_in(engine.store(), &theirs)?);
        if !are_same(value_spec(schema).dtype(), ours.elements.view(), theirs.elements.view()) {
            return Ok(false);
        }
    }
}

fn values_in(store: &RowStore, rows: &[Row]) -> Result<OwnedItems> {
    match store.schema().value() {
        Some(_) => store.column(ColumnId::VALUE).take_scattered(rows),
        None => ids(rows.iter().map(|&row| row as usize)),
    }
}

fn are_same(dtype: DType, first: Elements, second: Elements) -> bool {
    let Elements::Numbers(first) = first else {
        return first.strings().iter().map(Str::bytes).eq(second.strings().iter().map(Str::bytes));
    };
    let (second, part) = match dtype {
        DType::Complex64 => (second.numbers(), DType::Float32),
        DType::Complex128 => (second.numbers(), DType::Float64),
        _ => (second.numbers(), dtype),
    };
    let value = |number: &[u8]| {
        Some(part.canonical(part.widen(number))).filter(|&bits| !part.is_null_key(bits))
    };
    first == second
        || first.chunks(part.size()).map(value).eq(second.chunks(part.size()).map(value))
}
