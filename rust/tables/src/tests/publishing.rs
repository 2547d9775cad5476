//! A replica equals its trainer, whichever allocation is refused on the way between them.

use std::fs::File;

use ndtable_tensors::memory::faults;
use ndtable_tensors::{
    DType, Elements, Error, Items, MappedFile, OwnedElements, Result, Spec, Thresholds,
};

use super::samples::{items, key_specs};
use super::training::{DIM, HISTORY, apply, table_of};
use crate::engine::Engine;
use crate::file::save_delta;
use crate::published::{self, FileKind, Model, NamedArray, Precision, PublishedFile, Publisher};
use crate::store::{Changes, Version};
use crate::stored::{self, Feature, Input, Verify};
use crate::{EmbeddingTable, Keys, OnMissing, Replica, Table};

const UNIVERSE: usize = 2000;

/// Calls `attempt` with each allocation refused in turn, until it succeeds.
fn persist<T>(mut attempt: impl FnMut() -> Result<T>) -> T {
    let outcomes = (0..).map(|nth| faults::with_failing_allocation(nth, &mut attempt));
    let mut outcomes =
        outcomes.filter(|outcome| !matches!(outcome, Err(Error::ResourceExhausted(_))));
    outcomes.next().unwrap().unwrap()
}

/// A feature for each of several tables, and none for a single one.
fn features_for(count: usize) -> Vec<Feature> {
    let feature = |table: usize| Feature { name: table.to_string(), table, pool: None };
    (0..count).filter(|_| count > 1).map(feature).collect()
}

fn write(publisher: &Publisher, tables: &[EmbeddingTable]) -> File {
    let (features, tables) = (&features_for(tables.len()), &Vec::from_iter(tables));
    let (name, elements) = ("bias".into(), Elements::Numbers(&[7, 9]));
    let arrays = &[NamedArray { name, dtype: DType::UInt8, shape: vec![2], elements }];
    let model =
        Model { features, tables, precision: Precision::Float32, arrays, has_new_arrays: true };
    persist(|| {
        let mut file = tempfile::tempfile()?;
        let written = published::write(publisher, &model, FileKind::Changes, "chain", &mut file);
        if written.is_err() {
            tables.iter().for_each(|table| published::abort(publisher, table));
        }
        written.map(|_| file)
    })
}

/// For each table, the number of entries and the vector of every key.
fn contents(tables: &[EmbeddingTable], replica: Option<&Replica>) -> Vec<(usize, Vec<u8>)> {
    let of_table = |(number, table): (usize, &EmbeddingTable)| {
        let keys = items(table.schema().key(), &Vec::from_iter(0..UNIVERSE as u16));
        let keys = Keys::plain(Items { len: UNIVERSE, elements: keys.view() });
        let mut out = vec![0u8; UNIVERSE * DIM * size_of::<f32>()];
        let len = match replica.map(|replica| &replica.tables()[number]) {
            Some(replica) => replica.lookup(keys, None, &mut out).map(|()| replica.entries()),
            None => table.lookup(keys, None, OnMissing::Zeros, &mut out).map(|()| table.len()),
        };
        (len.unwrap(), out)
    };
    tables.iter().enumerate().map(of_table).collect()
}

/// Returns whether `file` was a delta.
fn follow(tables: &[EmbeddingTable], replica: &mut Option<Replica>, file: &File) -> bool {
    let (file, arrays) = persist(|| published::read(file, Verify::Everything));
    assert_eq!(arrays.unwrap()[0].elements.view().numbers(), [7, 9]);
    let delta = match file {
        PublishedFile::Full(full, _) => {
            *replica = Some(*full);
            return false;
        }
        PublishedFile::Delta(delta) => delta,
    };
    let replica = replica.as_mut().expect("a full file comes first");
    let before = contents(tables, Some(replica));
    let mut prepared = persist(|| replica.prepare(&delta));
    for nth in 0.. {
        match faults::with_failing_allocation(nth, || replica.apply(&delta, &mut prepared)) {
            Ok(()) => break,
            Err(Error::ResourceExhausted(_)) => assert!(contents(tables, Some(replica)) == before),
            Err(other) => panic!("{other}"),
        }
    }
    true
}

/// Returns the number of deltas, and that of the full files after the first.
fn play(keys: &[Spec], thresholds: Thresholds, is_starved: bool) -> (usize, usize) {
    let mut tables: Vec<_> = keys.iter().map(table_of).collect();
    let (publisher, mut replica, mut counts) = (Publisher::default(), None, (0, 0));
    for (step, next) in HISTORY.iter().enumerate() {
        let (file, expected) =
            (thresholds.apply(|| write(&publisher, &tables)), contents(&tables, None));
        for table in &mut tables {
            // The first refusal that a write survives is one that its journal has had.
            let mut refusals = if is_starved { 0.. } else { usize::MAX - 1.. };
            refusals.find(|&nth| apply(table, next, nth).is_ok());
        }
        if step % 3 == 2 {
            tables.iter().for_each(|table| published::abort(&publisher, table));
            continue;
        }
        tables.iter().for_each(|table| published::commit(&publisher, table));
        let is_delta = thresholds.apply(|| follow(&tables, &mut replica, &file));
        assert!(contents(&tables, replica.as_ref()) == expected);
        assert!(is_delta || is_starved || step == 0);
        counts.0 += usize::from(is_delta);
        counts.1 += usize::from(!is_delta && step > 0);
    }
    counts
}

#[test]
fn no_change_is_lost_to_a_refused_allocation_or_to_a_write_during_a_publish() {
    let (keys, mut deltas, mut full_files) = (key_specs(), 0, 0);
    for (number, keys) in keys.chunks(1).chain(keys.windows(2)).enumerate() {
        let thresholds = Thresholds::VARIANTS[number % Thresholds::VARIANTS.len()];
        for is_starved in [false, true] {
            let counts = play(keys, thresholds, is_starved);
            (deltas, full_files) = (deltas + counts.0, full_files + counts.1);
        }
    }
    assert!(deltas > 80 && full_files > 0, "{deltas} deltas and {full_files} later full files");
}

#[test]
fn a_collection_is_saved_and_loaded_whichever_allocation_is_refused() {
    let mut tables: Vec<_> = key_specs().iter().map(table_of).collect();
    for (table, steps) in tables.iter_mut().zip(1..) {
        HISTORY[..steps].iter().for_each(|write| apply(table, write, usize::MAX).unwrap());
    }
    let (features, tables) = (features_for(tables.len()), Vec::from_iter(&tables));
    let file = persist(|| {
        let mut file = tempfile::tempfile()?;
        stored::save(&features, &tables, None, &mut file).map(|()| file)
    });
    let read = persist(|| stored::load(Input::File(&file), Verify::Everything));
    let mapped = persist(|| stored::map(MappedFile::new(&file)?, Verify::Everything));
    assert!(mapped.is_in_place);
    for loaded in [read, mapped] {
        assert_eq!((&loaded.features, loaded.tables.len()), (&features, tables.len()));
        for (&saved, table) in tables.iter().zip(&loaded.tables) {
            let expected = stored::to_bytes(saved).unwrap();
            assert!(stored::to_bytes(&**table).unwrap()[..] == expected[..]);
            assert!(stored::to_bytes(&*table.try_clone().unwrap()).unwrap()[..] == expected[..]);
        }
    }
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
        let engine = Engine::new(table_of(&key).schema().clone());
        save_delta(&[], &[(&engine, &changes)], Precision::Float32, None, &mut file).unwrap();
        let outcome = published::read(&file, Verify::Header);
        assert!(matches!(outcome, Err(Error::DataLoss(text)) if text.contains(cause)));
    }
}
