//! Checking keys once they lie in their rows, where no other thread can change them.

use ndtable_tensors::data::record::{Field, FieldValue};
use ndtable_tensors::ops::time::NOT_A_TIME;
use ndtable_tensors::{DType, Str};

use super::{RowStore, StringCell};
use crate::schema::ColumnId;

impl RowStore {
    /// Whether a table may hold the keys in `rows`: no time is `NaT`, and all text is UTF-8.
    #[inline]
    pub fn has_valid_keys(&self, mut rows: impl Iterator<Item = usize> + Clone) -> bool {
        let (keys, dtype) = (self.column(ColumnId::KEY), self.schema.key().dtype());
        let is_checked = |field: &Field| field.dtype.is_time() || field.dtype == DType::Text;
        match keys.spec.record() {
            Some(record) if record.fields().iter().any(is_checked) => rows.all(|row| {
                let mut parts = record.fields().iter().zip(record.parts(keys.item(row)));
                parts.all(|(field, part)| match part {
                    FieldValue::Integer(time) => !field.dtype.is_time() || time != NOT_A_TIME,
                    FieldValue::String(string) => is_valid(field.dtype, string),
                })
            }),
            None if dtype.is_string() => {
                let is_short_ascii = |row| StringCell::read(keys.cell(row)).is_short_ascii();
                // The first pass is small enough to be inlined, and is often the only one.
                rows.clone().all(is_short_ascii)
                    || rows.all(|row| {
                        is_short_ascii(row) || keys.parts(row).all(|part| is_valid(dtype, part))
                    })
            }
            None if dtype.is_time() => {
                rows.all(|row| !keys.cell(row).as_chunks().0.contains(&NOT_A_TIME.to_le_bytes()))
            }
            _ => true,
        }
    }
}

#[inline]
fn is_valid(dtype: DType, string: Str) -> bool {
    u32::try_from(string.len()).is_ok() && (dtype != DType::Text || string.is_utf8())
}
