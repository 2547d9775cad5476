//! A hash of a key's value, whatever the widths and units that hold it.
//!
//! Initial vectors and shards depend on it. `docs/file-format.md` defines it, and it must never change.

use ndtable_tensors::data::record::FieldValue;
use ndtable_tensors::{DType, Elements, Spec};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The fingerprint of the key at `position`.
#[inline(never)]
pub fn fingerprint(seed: u64, spec: &Spec, keys: Elements, position: usize) -> u64 {
    if let Some(record) = spec.record() {
        let parts = record.fields().iter().zip(record.parts(record.key_at(keys, position)));
        return parts.fold(seed, |hash, (field, part)| add(hash, field.dtype, part));
    }
    let dtype = spec.dtype();
    let parts = (position * spec.count()..).take(spec.count()).map(|element| match keys {
        Elements::Strings(strings) => FieldValue::String(strings.get(element)),
        Elements::Numbers(bytes) => {
            FieldValue::Integer(dtype.widen(&bytes[element * dtype.size()..]))
        }
    });
    parts.fold(seed, |hash, part| add(hash, dtype, part))
}

#[inline]
fn add(hash: u64, dtype: DType, part: FieldValue) -> u64 {
    match (part, dtype.nanoseconds()) {
        (FieldValue::String(string), _) => xxh3_64_with_seed(string.bytes(), hash),
        (FieldValue::Integer(integer), None) => xxh3_64_with_seed(&integer.to_le_bytes(), hash),
        (FieldValue::Integer(count), Some(unit)) => {
            xxh3_64_with_seed(&(i128::from(count) * unit).to_le_bytes(), hash)
        }
    }
}
