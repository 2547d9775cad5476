//! Checking keys once they lie in their rows, where no other thread can change them.

use ndtable_tensors::data::canonical;
use ndtable_tensors::data::record::{Field, FieldValue};
use ndtable_tensors::{DType, Str, Thresholds, cut, threads};

use super::{NewRows, RowStore, StringCell};
use crate::schema::ColumnId;

impl RowStore {
    /// As [`Self::has_valid_keys`], on all threads if there are many.
    #[inline]
    pub fn are_new_keys_valid(&self, new: &NewRows) -> bool {
        let (rows, step) = (new.appended.clone(), Thresholds::current().block_keys);
        if rows.len() <= step {
            return self.has_valid_keys(new.iter());
        }
        let parts =
            threads::map(rows.len(), cut::spans(rows, step), |part| self.has_valid_keys(part));
        !parts.contains(&false) && self.has_valid_keys(new.reused())
    }

    /// Whether a table may hold the keys in `rows`: numbers are canonical and not null, and all
    /// text is UTF-8.
    #[inline]
    pub fn has_valid_keys(&self, mut rows: impl Iterator<Item = usize> + Clone) -> bool {
        let (keys, dtype) = (self.column(ColumnId::KEY), self.schema.key().dtype());
        let is_checked =
            |field: &Field| field.dtype.has_invalid_keys() || field.dtype == DType::Text;
        match keys.spec.record() {
            Some(record) if record.fields().iter().any(is_checked) => rows.all(|row| {
                let mut parts = record.fields().iter().zip(record.parts(keys.item(row)));
                parts.all(|(field, part)| match part {
                    FieldValue::Integer(bits) => field.dtype.is_valid_key(bits),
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
            None if dtype.has_invalid_keys() => {
                canonical::are_valid(dtype, rows.map(|row| keys.cell(row)))
            }
            _ => true,
        }
    }
}

#[inline]
fn is_valid(dtype: DType, string: Str) -> bool {
    u32::try_from(string.len()).is_ok() && (dtype != DType::Text || string.is_utf8())
}
