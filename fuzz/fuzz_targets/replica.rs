//! Any bytes as a published file: a full one is served, and a delta follows the pinned samples.
#![no_main]

use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;

use ndtable_tables::collection::{FeatureKeys, Layout};
use ndtable_tables::published::{self, Delta, PublishedFile};
use ndtable_tables::stored::Verify;
use ndtable_tables::{Bags, Keys, Pooling, Replica, ReplicaTable};
use ndtable_tensors::{OwnedElements, OwnedItems, Thresholds};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/stored");
const CHAINS: [&str; 7] = [
    "v2/published/int64",
    "v2/published/str",
    "v3/published/table",
    "v3/published/collection",
    "quantized_v3/float16",
    "quantized_v3/int8",
    "quantized_v3/collection",
];

fn sample(chain: &str, number: usize) -> PublishedFile {
    let file = File::open(format!("{STORED}/{chain}-{number}.safetensors")).unwrap();
    published::read(&file, Verify::Header).unwrap().0
}

/// A file may state vectors of a gigabyte, and the fuzzer's memory is limited.
fn is_narrow(table: &ReplicaTable) -> bool {
    table.schema().dim() <= 1 << 14
}

fn look_up(table: &ReplicaTable, keys: &OwnedItems) {
    let width = table.schema().dim() * size_of::<f32>();
    table.lookup(Keys::plain(keys.view()), None, &mut vec![0u8; keys.len * width]).unwrap();
    let bags = Bags::new(&[0, 0, keys.len as i64], keys.len, Pooling::Sum).unwrap();
    table.lookup(Keys::plain(keys.view()), Some(&bags), &mut vec![0u8; 2 * width]).unwrap();
    table.contains(Keys::plain(keys.view()), &mut vec![MaybeUninit::uninit(); keys.len]).unwrap();
}

/// Exports every table, looks those keys up, and asks a collection for a matrix of them.
fn read_everything(replica: &Replica) -> Option<()> {
    let tables = Some(replica.tables()).filter(|tables| tables.iter().all(is_narrow))?;
    let keys: Vec<_> =
        tables.iter().map(|table| Some(table.export().ok()?.0)).collect::<Option<_>>()?;
    let len = keys.iter().map(|keys| keys.len).min()?;
    let first = |(table, keys): (&ReplicaTable, &OwnedItems)| {
        let elements = OwnedElements::take(keys.elements.view(), table.schema().key(), 0..len);
        Some(OwnedItems { len, elements: elements.ok()? })
    };
    let keys: Vec<_> = tables.iter().zip(&keys).map(first).collect::<Option<_>>()?;
    tables.iter().zip(&keys).for_each(|(table, keys)| look_up(table, keys));
    let numbers: Vec<_> = replica.features().iter().map(|feature| feature.table).collect();
    let dims: Vec<_> = tables.iter().map(|table| table.schema().dim()).collect();
    let layout = Layout::new(&numbers, &dims).ok()?;
    let column = |&table: &usize| FeatureKeys { keys: Keys::plain(keys[table].view()), bags: None };
    let mut out = vec![0u8; len * layout.width() * size_of::<f32>()];
    replica.lookup(&layout, &Vec::from_iter(numbers.iter().map(column)), &mut out).ok()
}

fn offer(replica: &mut Replica, delta: &Delta) {
    if replica.prepare(delta).and_then(|mut prepared| replica.apply(delta, &mut prepared)).is_ok() {
        assert_eq!(replica.number(), delta.version.number);
        read_everything(replica);
    }
    for (table, delta) in replica.tables().iter().zip(&delta.tables) {
        if *table.schema().key() == delta.key && is_narrow(table) {
            look_up(table, &delta.keys);
            look_up(table, &delta.removed);
        }
        std::hint::black_box(table.entries());
    }
}

fn try_in_every_place(file: &File) {
    let Ok((mut given, arrays)) = published::read(file, Verify::Header) else { return };
    for array in arrays.unwrap_or_default() {
        let size = array.shape.iter().product::<usize>() * array.dtype.size();
        assert_eq!(array.elements.view().byte_len(), size);
    }
    if let PublishedFile::Full(replica, _) = &given {
        read_everything(replica);
    }
    for chain in CHAINS {
        let PublishedFile::Full(mut pinned, _) = sample(chain, 0) else { unreachable!() };
        for number in [1, 2] {
            let PublishedFile::Delta(next) = sample(chain, number) else { unreachable!() };
            match &mut given {
                PublishedFile::Full(replica, _) => {
                    let _ = pinned.check_replaceable_by(replica);
                    offer(replica, &next);
                }
                PublishedFile::Delta(delta) => offer(&mut pinned, delta),
            }
            offer(&mut pinned, &next);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    // With the last, every delta goes into a copy of the overlay.
    let copying = Thresholds { task_bytes: 1, ..Thresholds::SHRUNK };
    for thresholds in [Thresholds::TUNED, Thresholds::SHRUNK, copying] {
        thresholds.apply(|| try_in_every_place(&file));
    }
});
