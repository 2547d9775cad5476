//! Eviction by frequency, against a model that counts exactly.

use std::collections::{BTreeMap, BTreeSet};

use ndtable_tensors::memory::faults;
use ndtable_tensors::{Error, Items, Thresholds};
use serde_json::json;

use super::samples::{items, key_specs};
use super::training::{DIM, table_that_evicts};
use crate::embedding::Evict;
use crate::{EmbeddingTable, Keys, MISSING, Optimizer, Settings, Table, stored};

const UNIVERSE: u16 = 3000;

/// The count that the sketch has for the key of each row.
fn counts(table: &dyn Table) -> BTreeMap<u16, u8> {
    let (engine, training) = (table.storage().engine(), table.training().unwrap());
    let overfull = Settings { max_rows: Some(0), ..training.settings };
    let mut workspace =
        training.frequencies.reserve(&overfull, 0, table.len(), 0).unwrap().unwrap();
    let counts = training.frequencies.of_rows(&mut workspace, engine);
    let all = items(table.schema().key(), &Vec::from_iter(0..UNIVERSE));
    let rows = engine.rows_of(Keys::plain(Items { len: UNIVERSE.into(), elements: all.view() }));
    let rows = (0..).zip(rows.unwrap().to_vec()).filter(|&(_, row)| row != MISSING);
    rows.map(|(key, row)| (key, counts[row as usize])).collect()
}

/// Updates `numbers`, with each allocation refused in turn.
fn update(table: &mut EmbeddingTable, numbers: &BTreeSet<u16>) {
    let keys = items(table.schema().key(), &Vec::from_iter(numbers.iter().copied()));
    let keys = Keys::plain(Items { len: numbers.len(), elements: keys.view() });
    let (gradients, sgd) =
        (vec![0; keys.len * DIM * 4], Optimizer::Sgd { lr: 1.0, weight_decay: 0.0 });
    let before = stored::to_bytes(table).unwrap();
    for nth in 0.. {
        match faults::with_failing_allocation(nth, || table.update(keys, None, &gradients, &sgd)) {
            Ok(()) => return,
            Err(Error::ResourceExhausted(_)) => {
                assert!(stored::to_bytes(table).unwrap()[..] == before[..])
            }
            Err(other) => panic!("{other}"),
        }
    }
}

fn limit(table: &mut EmbeddingTable, max_rows: usize) {
    let changes = json!({ "max_rows": max_rows, "ttl": null });
    table.update_settings(changes.as_object().unwrap().clone()).unwrap();
}

#[test]
fn counts_follow_the_updates_as_the_sketch_grows_and_the_lowest_go_as_it_shrinks() {
    let _threads = super::use_threads(3);
    for (number, key) in key_specs().iter().enumerate() {
        Thresholds::VARIANTS[number % Thresholds::VARIANTS.len()].apply(|| {
            let mut table = table_that_evicts(key, Evict::LeastFrequent);
            let mut exact = BTreeMap::<u16, u8>::new();
            limit(&mut table, usize::MAX);
            for step in 1..=12 {
                let batch =
                    BTreeSet::from_iter((0..step * 100).map(|at| at * (step % 3 + 1) % UNIVERSE));
                batch.iter().for_each(|&key| *exact.entry(key).or_default() += 1);
                update(&mut table, &batch);
            }
            let found = counts(&table);
            assert!(found.len() > 1000 && found.iter().all(|(key, count)| *count >= exact[key]));
            let errors = found.iter().filter(|&(key, count)| *count != exact[key]).count();
            assert!(errors < found.len() / 50, "{errors} of {} counts are too high", found.len());

            let evicted = table.stats().totals.evicted;
            limit(&mut table, 160);
            update(&mut table, &BTreeSet::from([0]));
            let kept = counts(&table);
            let (stayed, gone): (Vec<_>, Vec<_>) =
                found.iter().partition(|(key, _)| kept.contains_key(key));
            assert_eq!(
                (kept.len(), gone.len() as u64),
                (150, table.stats().totals.evicted - evicted)
            );
            assert!(
                gone.iter().map(|(_, count)| count).max()
                    <= stayed.iter().map(|(_, count)| count).min()
            );
        });
    }
}
