//! The gradients that the ranks of a process group send each other, and their mean.
//!
//! A message is a run of parts, one for each table that has a gradient. A part has a [`PartHeader`],
//! a byte for each zone flag, the [`DistinctKeys::starts`] as uint32, the keys, and a float32 vector
//! for each key. String keys are their offsets and then their bytes.
//! Nothing is aligned, and all numbers are little-endian.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{
    Buffer, Elements, Error, OffsetStrings, OwnedElements, OwnedItems, Result, bail, cut, error,
    threads,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::embedding::floats::{add_scaled, floats, with_dim};
use crate::embedding::grouping::distinct;
use crate::embedding::{DistinctKeys, SparseGradient};
use crate::engine::Zones;
use crate::schema::{ColumnId, Schema};
use crate::{Keys, MISSING, Row};

const OFFSET_BYTES: usize = size_of::<u64>();
/// Each is sent as its position here.
const ZONE_FLAGS: [Zoned; 3] = [None, Some(false), Some(true)];

/// The gradient of the table that all ranks know by `number`.
pub struct Numbered<G> {
    pub number: u64,
    /// Whether a key read zeros in place of its initial vector, on any rank.
    pub read_zeros: bool,
    pub gradient: G,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PartHeader {
    number: u64,
    len: u64,
    start_count: u32,
    zone_count: u16,
    read_zeros: u16,
}

/// One rank's gradient of one table, within its message.
struct Part<'a> {
    read_zeros: bool,
    len: usize,
    zones: Zones,
    /// 0, the [`DistinctKeys::starts`], and `len`.
    bounds: Buffer<usize>,
    keys: PackedKeys<'a>,
    sums: &'a [u8],
}

enum PackedKeys<'a> {
    Numbers(&'a [u8]),
    Strings(OffsetStrings<'a, OFFSET_BYTES>),
}

/// One rank's message.
pub fn pack(gradients: &[Numbered<&SparseGradient>]) -> Result<Buffer<u8>> {
    let mut size = 0;
    gradients.iter().for_each(|one| write_part(one, |bytes| size += bytes.len()));
    let mut message = Buffer::scratch(size)?;
    let mut rest = &mut message[..];
    for one in gradients {
        write_part(one, |bytes| cut::front(&mut rest, bytes.len()).copy_from_slice(bytes));
    }
    Ok(message)
}

fn write_part(part: &Numbered<&SparseGradient>, mut write: impl FnMut(&[u8])) {
    let (keys, starts) = (part.gradient.keys().view(), &part.gradient.keys().starts[..]);
    write(bytemuck::bytes_of(&PartHeader {
        number: part.number,
        len: keys.len as u64,
        start_count: starts.len() as u32,
        zone_count: keys.zones.len() as u16,
        read_zeros: part.read_zeros.into(),
    }));
    keys.zones.iter().for_each(|zoned| write(&[zoned.map_or(0, |zoned| 1 + u8::from(zoned))]));
    write(bytemuck::cast_slice(starts));
    match &part.gradient.keys().items.elements {
        OwnedElements::Numbers(bytes) => write(bytes),
        OwnedElements::Strings(strings) => {
            write(bytemuck::cast_slice(strings.offsets()));
            write(strings.bytes());
        }
    }
    write(bytemuck::cast_slice(part.gradient.sums()));
}

/// A checksum of the keys, in their order, and of the bits of their sums.
pub fn checksum(gradient: &SparseGradient) -> u64 {
    let (part, mut checksum) = (Numbered { number: 0, read_zeros: false, gradient }, 0);
    write_part(&part, |bytes| checksum = xxh3_64_with_seed(bytes, checksum));
    checksum
}

/// For each table that any of `messages` has a part for, the sum of those parts in order, divided
/// by the number of messages. Its keys come as they would in one process: by feature or lookup,
/// and then by rank.
pub fn average(
    messages: &[&[u8]],
    schemas: &BTreeMap<u64, Arc<Schema>>,
) -> Result<Vec<Numbered<SparseGradient>>> {
    let mut by_table = BTreeMap::<u64, Vec<Part>>::new();
    for (rank, &(mut rest)) in messages.iter().enumerate() {
        while !rest.is_empty() {
            let (number, part) = read_part(&mut rest, schemas)
                .map_err(|error| error.about(&format!("The gradients of rank {rank}")))?;
            by_table.entry(number).or_default().push(part);
        }
    }
    let key_count = by_table.values().flatten().map(|part| part.len).sum();
    let means = threads::map(key_count, by_table.iter(), |(&number, parts)| {
        let read_zeros = parts.iter().any(|part| part.read_zeros);
        let gradient = mean(parts, &schemas[&number], messages.len())?;
        Ok(Numbered { number, read_zeros, gradient })
    });
    means.into_iter().collect()
}

fn read_part<'a>(
    rest: &mut &'a [u8],
    schemas: &BTreeMap<u64, Arc<Schema>>,
) -> Result<(u64, Part<'a>)> {
    let mut take = |count: usize, width: usize| {
        rest.split_off(..count.saturating_mul(width)).ok_or_else(|| damaged("they are cut short"))
    };
    let header: PartHeader = bytemuck::pod_read_unaligned(take(1, size_of::<PartHeader>())?);
    let Some(schema) = schemas.get(&header.number) else {
        bail!(
            FailedPrecondition,
            "one is of a table that this rank has replaced or lacks. Make the same model on every \
             rank, and call load_state_dict on all of them"
        );
    };
    let (key, len) = (schema.key(), usize::try_from(header.len).unwrap_or(usize::MAX));
    let zones = match take(header.zone_count as usize, 1)? {
        [] => Some(Zones::default()),
        flags if flags.len() > key.record().map_or(1, |record| record.fields().len()) => None,
        flags => (flags.iter().map(|&flag| ZONE_FLAGS.get(usize::from(flag)).copied()))
            .collect::<Option<_>>()
            .and_then(|flags| Zones::of(key, flags)),
    };
    let starts = take(header.start_count as usize, size_of::<Row>())?;
    let starts = starts.chunks_exact(size_of::<Row>()).map(bytemuck::pod_read_unaligned::<Row>);
    let bounds = Buffer::collect([0].into_iter().chain(starts.map(|at| at as usize)).chain([len]))?;
    if !bounds.is_sorted() {
        return Err(damaged("their lookups are out of order"));
    }
    let keys = if key.dtype().is_string() {
        let offsets = take(len.saturating_mul(key.count()).saturating_add(1), OFFSET_BYTES)?;
        let end = offsets.last_chunk().map_or(0, |&end| usize::from_le_bytes(end));
        let strings = OffsetStrings::new(offsets, take(end, 1)?);
        if !strings.has_valid_offsets() {
            return Err(damaged("their offsets are out of order"));
        }
        PackedKeys::Strings(strings)
    } else {
        PackedKeys::Numbers(take(len, key.width())?)
    };
    let zones = zones.ok_or_else(|| damaged("their zones do not fit the keys"))?;
    let sums = take(len, schema.dim() * size_of::<f32>())?;
    Ok((header.number, Part { read_zeros: header.read_zeros != 0, len, zones, bounds, keys, sums }))
}

fn mean(parts: &[Part], schema: &Arc<Schema>, rank_count: usize) -> Result<SparseGradient> {
    let (key, dim, mut zones) = (schema.key(), schema.dim(), Zones::default());
    let mut keys = OwnedItems { len: 0, elements: OwnedElements::empty(key.dtype())? };
    for part in parts {
        zones.check(key, part.zones.flags()).map(|()| zones.note(part.zones.flags()))?;
        keys.elements.append(match &part.keys {
            PackedKeys::Numbers(bytes) => Elements::Numbers(bytes),
            PackedKeys::Strings(strings) => Elements::Strings(strings),
        })?;
        keys.len += part.len;
    }
    schema[ColumnId::KEY].check_storable(keys.elements.view(), Some)?;
    let (mut items, mut inverse) = distinct(key, Keys::plain(keys.view()))?;
    if parts.iter().any(|part| part.bounds.len() > 2) {
        let order = renumber_by_lookup(parts, &mut inverse, items.len)?;
        items = Keys::plain(items.view()).take(key, &order)?;
    }
    let mut sums = Buffer::<f32>::zeroed(items.len * dim)?;
    vectorized(
        #[inline(always)]
        || {
            let mut indices = inverse.iter();
            for part in parts {
                with_dim!(dim => for (term, &index) in floats(part.sums).chunks_exact(dim).zip(&mut indices) {
                    let sum = &mut sums[index as usize * dim..][..dim];
                    add_scaled(sum, 1.0, term);
                });
            }
            sums.iter_mut().for_each(|sum| *sum /= rank_count as f32);
        },
    );
    let (hints, starts) = (Buffer::default(), Buffer::default());
    let keys = DistinctKeys { schema: schema.clone(), items, zones, hints, starts };
    Ok(SparseGradient::measured(Arc::new(keys), sums))
}

/// Numbers the `count` keys of `inverse` by lookup and then by rank. It returns their old numbers.
fn renumber_by_lookup(parts: &[Part], inverse: &mut [Row], count: usize) -> Result<Buffer<usize>> {
    let mut numbers = Buffer::collect(std::iter::repeat_n(MISSING, count))?;
    let mut order = Buffer::<usize>::default();
    for lookup in 0..parts.iter().map(|part| part.bounds.len() - 1).max().unwrap_or(0) {
        let mut offset = 0;
        for part in parts {
            if let Some(&[start, end]) = part.bounds.get(lookup..lookup + 2) {
                for &index in &inverse[offset + start..offset + end] {
                    if numbers[index as usize] == MISSING {
                        numbers[index as usize] = order.len() as Row;
                        order.push(index as usize)?;
                    }
                }
            }
            offset += part.len;
        }
    }
    inverse.iter_mut().for_each(|index| *index = numbers[*index as usize]);
    Ok(order)
}

fn damaged(cause: &str) -> Error {
    error!(DataLoss, "{cause}, so they are damaged or of another release")
}
