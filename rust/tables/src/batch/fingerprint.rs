//! A hash of a key's value, whatever the widths and units that hold it.
//!
//! Initial vectors, shards and the counts for eviction depend on it. `docs/file-format.md` defines
//! it, and it must never change.

use ndtable_tensors::data::record::{FieldValue, Record};
use ndtable_tensors::{DType, Elements, Spec, Str};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The fingerprint of the key at `position`.
#[inline(never)]
pub fn fingerprint(seed: u64, spec: &Spec, keys: Elements, position: usize) -> u64 {
    if let Some(record) = spec.record() {
        return fingerprint_of_record(seed, record, record.key_at(keys, position));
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

/// The fingerprint of an encoded `key`.
#[inline]
pub fn fingerprint_of_record(seed: u64, record: &Record, key: Str) -> u64 {
    let parts = record.fields().iter().zip(record.parts(key));
    parts.fold(seed, |hash, (field, part)| add(hash, field.dtype, part))
}

/// The fingerprint of a key whose elements are `strings`.
#[inline]
pub fn fingerprint_of_strings<'a>(seed: u64, strings: impl Iterator<Item = Str<'a>>) -> u64 {
    strings.fold(seed, |hash, string| add(hash, DType::Bytes, FieldValue::String(string)))
}

#[inline]
fn add(hash: u64, dtype: DType, part: FieldValue) -> u64 {
    match (part, dtype.nanoseconds()) {
        (FieldValue::String(string), _) => xxh3_64_with_seed(string.bytes(), hash),
        (FieldValue::Integer(bits), None) => {
            let bits = dtype.canonical(bits);
            let bytes = dtype.float_of(bits).map_or(bits.to_le_bytes(), f64::to_le_bytes);
            xxh3_64_with_seed(&bytes, hash)
        }
        (FieldValue::Integer(count), Some(unit)) => {
            xxh3_64_with_seed(&(i128::from(count) * unit).to_le_bytes(), hash)
        }
    }
}
