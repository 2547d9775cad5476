//! Any bytes as a published file: a full one is served, and a delta follows the pinned samples.
#![no_main]

use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;

use ndtable_tables::published::{self, Delta, PublishedFile};
use ndtable_tables::stored::Verify;
use ndtable_tables::{Keys, Replica};
use ndtable_tensors::{OwnedItems, Thresholds};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/stored/v2/published");

fn sample(dtype: &str, number: usize) -> PublishedFile {
    let file = File::open(format!("{SAMPLES}/{dtype}-{number}.safetensors")).unwrap();
    published::read(&file, Verify::Header).unwrap()
}

fn look_up(replica: &Replica, keys: &OwnedItems) {
    let width = replica.schema().value().unwrap().spec.width();
    replica.lookup(Keys::plain(keys.view()), None, &mut vec![0u8; keys.len * width]).unwrap();
    replica.contains(Keys::plain(keys.view()), &mut vec![MaybeUninit::uninit(); keys.len]).unwrap();
}

fn offer(replica: &mut Replica, delta: &Delta) {
    if replica.prepare(delta).and_then(|in_base| replica.apply(delta, &in_base)).is_ok() {
        assert_eq!(replica.number(), delta.version.number);
    }
    let schema = replica.schema();
    // A file may state vectors of a gigabyte, and the fuzzer's memory is limited.
    if *schema.key() == delta.key && schema.value().unwrap().spec.width() <= 1 << 16 {
        look_up(replica, &delta.keys);
        look_up(replica, &delta.removed);
    }
    std::hint::black_box(replica.entries());
}

fn try_in_every_place(file: &File) {
    let Ok(mut given) = published::read(file, Verify::Header) else { return };
    for dtype in ["int64", "str"] {
        let PublishedFile::Full(mut pinned, _) = sample(dtype, 0) else { unreachable!() };
        for number in [1, 2] {
            let PublishedFile::Delta(next) = sample(dtype, number) else { unreachable!() };
            match &mut given {
                PublishedFile::Full(replica, _) => offer(replica, &next),
                PublishedFile::Delta(delta) => offer(&mut pinned, delta),
            }
            offer(&mut pinned, &next);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    for thresholds in [Thresholds::TUNED, Thresholds::SHRUNK] {
        thresholds.apply(|| try_in_every_place(&file));
    }
});
