//! A replica equals its trainer, whichever allocation is refused on the way between them.

use std::fs::File;

use ndtable_tensors::memory::faults;
use ndtable_tensors::{DType, Error, Items, OwnedElements, Result, Spec, Thresholds};

use super::samples::{items, key_specs};
use super::training::{DIM, HISTORY, apply, table_of};
use crate::engine::Engine;
use crate::file::save_delta;
use crate::published::{self, FileKind, PublishedFile};
use crate::store::{Changes, Version};
use crate::stored::Verify;
use crate::{EmbeddingTable, Keys, OnMissing, Replica, Table};

const UNIVERSE: usize = 2000;

/// Calls `attempt` with each allocation refused in turn, until it succeeds.
fn persist<T>(mut attempt: impl FnMut() -> Result<T>) -> T {
    let outcomes = (0..).map(|nth| faults::with_failing_allocation(nth, &mut attempt));
    let mut outcomes =
        outcomes.filter(|outcome| !matches!(outcome, Err(Error::ResourceExhausted(_))));
    outcomes.next().unwrap().unwrap()
}

fn write(table: &EmbeddingTable) -> File {
    persist(|| {
        let mut file = tempfile::tempfile()?;
        published::write(table, FileKind::Changes, "chain", &mut file).map(|_| file)
    })
}

/// The number of entries, and the vector of every key.
fn contents(table: &EmbeddingTable, replica: Option<&Replica>) -> (usize, Vec<u8>) {
    let keys = items(table.schema().key(), &Vec::from_iter(0..UNIVERSE as u16));
    let keys = Keys::plain(Items { len: UNIVERSE, elements: keys.view() });
    let mut out = vec![0u8; UNIVERSE * DIM * size_of::<f32>()];
    let len = match replica {
        Some(replica) => replica.lookup(keys, None, &mut out).map(|()| replica.entries()),
        None => table.lookup(keys, None, OnMissing::Zeros, &mut out).map(|()| table.len()),
    };
    (len.unwrap(), out)
}

/// Returns whether `file` was a delta.
fn follow(table: &EmbeddingTable, replica: &mut Option<Replica>, file: &File) -> bool {
    let delta = match persist(|| published::read(file, Verify::Everything)) {
        PublishedFile::Full(full, _) => {
            *replica = Some(*full);
            return false;
        }
        PublishedFile::Delta(delta) => delta,
    };
    let replica = replica.as_mut().expect("a full file comes first");
    let (before, in_base) = (contents(table, Some(replica)), persist(|| replica.prepare(&delta)));
    for nth in 0.. {
        match faults::with_failing_allocation(nth, || replica.apply(&delta, &in_base)) {
            Ok(()) => break,
            Err(Error::ResourceExhausted(_)) => assert!(contents(table, Some(replica)) == before),
            Err(other) => panic!("{other}"),
        }
    }
    true
}

#[test]
fn no_change_is_lost_to_a_refused_allocation_or_to_a_write_during_a_publish() {
    let (mut deltas, mut full_files) = (0, 0);
    for (number, key) in key_specs().iter().enumerate() {
        let thresholds = Thresholds::VARIANTS[number % Thresholds::VARIANTS.len()];
        for is_starved in [false, true] {
            let (mut table, mut replica) = (table_of(key), None);
            for (step, next) in HISTORY.iter().enumerate() {
                let (file, expected) = (thresholds.apply(|| write(&table)), contents(&table, None));
                // The first refusal that a write survives is one that its journal has had.
                let mut refusals = if is_starved { 0.. } else { usize::MAX - 1.. };
                refusals.find(|&nth| apply(&mut table, next, nth).is_ok());
                if step % 3 == 2 {
                    published::abort(&table);
                    continue;
                }
                published::commit(&table);
                let is_delta = thresholds.apply(|| follow(&table, &mut replica, &file));
                assert!(contents(&table, replica.as_ref()) == expected);
                assert!(is_delta || is_starved || step == 0);
                deltas += usize::from(is_delta);
                full_files += usize::from(!is_delta && step > 0);
            }
        }
    }
    assert!(deltas > 40 && full_files > 0, "{deltas} deltas and {full_files} later full files");
}

#[test]
fn a_delta_with_sound_checksums_and_unfit_keys_is_refused() {
    for (removed, cause) in [(&[&b"a"[..], b"a"][..], "twice"), (&[b"\xff"], "UTF-8")] {
        let key = Spec::scalar(DType::Text);
        let version = Version { chain: Some("chain".into()), number: 0, checksum: String::new() };
        let mut changes = Changes::new(version, &key).unwrap();
        let OwnedElements::Strings(keys) = &mut changes.removed.elements else { unreachable!() };
        removed.iter().for_each(|key| keys.push(key).unwrap());
        changes.removed.len = removed.len();
        let mut file = tempfile::tempfile().unwrap();
        save_delta(&Engine::new(table_of(&key).schema().clone()), &changes, &mut file).unwrap();
        let outcome = published::read(&file, Verify::Header);
        assert!(matches!(outcome, Err(Error::DataLoss(text)) if text.contains(cause)));
    }
}
