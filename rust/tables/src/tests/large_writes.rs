//! Parallel insertion and incremental growth, with each number of threads.

use ndtable_tensors::{Thresholds, threads};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use super::faults::refuse_each_allocation;
use super::histories::HASH_MASKS;
use super::model::{Call, Pair};
use super::samples::{key_specs, value_specs};
use super::use_threads;
use crate::engine::PARALLEL_INSERTS;

const THREAD_COUNTS: [usize; 3] = [1, 2, 33];
const UNIVERSE: u16 = 900;

fn write(keys: impl IntoIterator<Item = u16>) -> Call {
    Call::Write(keys.into_iter().zip(1..).collect())
}

fn is_growing(pair: &Pair) -> bool {
    pair.table.storage().engine().buckets().is_growing()
}

/// Adds keys from `first` on, one a call, until the table starts to grow. Returns the next key.
fn fill_until_growing(pair: &mut Pair, first: u16) -> u16 {
    let mut keys = first..UNIVERSE;
    while !is_growing(pair) {
        pair.apply(&pair.prepare(&write([keys.next().expect("the table grows")]))).unwrap();
    }
    keys.start
}

/// Runs `test` on an index and on a hash table of each key form, with each kind of collision.
fn for_each_table(mut test: impl FnMut(Pair)) {
    let values = value_specs();
    for count in THREAD_COUNTS {
        let _threads = use_threads(count);
        for (at, keys) in key_specs().iter().enumerate() {
            for (turn, mask) in HASH_MASKS.into_iter().enumerate() {
                let values = values.get((at + turn) % (values.len() + 1));
                Thresholds::SHRUNK.apply(|| test(Pair::new(keys, values, mask)));
            }
        }
    }
}

#[test]
fn a_parallel_insert_is_whole_whichever_allocation_is_refused() {
    for_each_table(|mut pair| {
        // First into an empty table, and then among old keys, each time with repeats.
        for distinct in [130, 260] {
            PARALLEL_INSERTS.take();
            let keys = (0..distinct * 5 / 4).map(|at| at * 37 % distinct).rev();
            assert!(refuse_each_allocation(&mut pair, &write(keys), 300) > 0);
            assert_eq!(PARALLEL_INSERTS.take().looked_up, threads::count() > 1);
        }
    });
}

#[test]
fn so_is_one_that_assumes_its_keys_are_distinct() {
    for_each_table(|mut pair| {
        pair.apply(&pair.prepare(&Call::Reserve(300))).unwrap();
        // The guess is right; then wrong for an old key; then for two new ones.
        for (keys, repeat) in [(0..50, None), (50..120, Some(3)), (120..270, Some(260))] {
            PARALLEL_INSERTS.take();
            refuse_each_allocation(&mut pair, &write(keys.chain(repeat)), 300);
            // The sample strings include long ones, which are never loaded in bulk.
            let has_strings = pair.table.schema().key().dtype().is_string();
            let seen = PARALLEL_INSERTS.take();
            let is_parallel = threads::count() > 1 && !has_strings;
            assert_eq!(seen.guessed_right, is_parallel && repeat.is_none());
            assert_eq!(seen.guessed_wrong, is_parallel && repeat.is_some());
        }
    });
}

#[test]
fn memory_does_not_depend_on_the_number_of_threads() {
    let mut sizes = Vec::new();
    for_each_table(|mut pair| {
        let mut first = 0;
        for (turn, len) in [30, 45, 14, 60, 33, 100, 21, 150, 40, 17, 200].into_iter().enumerate() {
            // Every other batch ends with old keys, after seeming to have only new ones.
            let old = 0..if turn % 2 == 0 { 0 } else { first };
            pair.apply(&pair.prepare(&write((first..first + len).chain(old)))).unwrap();
            sizes.push((pair.table.nbytes(), pair.table.capacity()));
            first += len;
        }
    });
    let mut by_threads = sizes.chunks(sizes.len() / THREAD_COUNTS.len());
    let serial = by_threads.next().unwrap();
    by_threads.flat_map(|sizes| sizes.iter().zip(serial)).for_each(|(a, b)| assert_eq!(a, b));
}

#[test]
fn moving_a_segment_is_whole_whichever_allocation_is_refused() {
    for_each_table(|mut pair| {
        let mut keys = 0..UNIVERSE;
        let (mut steps, mut has_grown) = (0, false);
        while !has_grown {
            let (was_growing, call) = (is_growing(&pair), write(keys.next()));
            if pair.table.len() < pair.table.capacity() {
                pair.apply(&pair.prepare(&call)).unwrap();
                continue;
            }
            refuse_each_allocation(&mut pair, &call, keys.start + 10);
            steps += usize::from(is_growing(&pair));
            has_grown = was_growing && !is_growing(&pair);
        }
        assert!(steps > 0);
    });
}

#[test]
fn a_growing_table_can_be_copied_and_saved() {
    for_each_table(|mut pair| {
        let next = fill_until_growing(&mut pair, 0);
        pair.check_stored_forms(next + 10);
        assert!(is_growing(&pair));
    });
}

#[test]
fn any_history_from_a_growing_table_agrees_with_the_model() {
    let keys = |most| vec(0..UNIVERSE, 0..most);
    let call = prop_oneof![
        6 => keys(4).prop_map(write),
        1 => keys(300).prop_map(write),
        2 => keys(60).prop_map(Call::Remove),
        1 => (0..500usize).prop_map(Call::Reserve),
    ];
    let values = proptest::option::of(select(value_specs()));
    let cases = (select(key_specs()), values, select(&HASH_MASKS[..]), 0..300u16, vec(call, 1..16));
    for count in THREAD_COUNTS {
        let _threads = use_threads(count);
        let rng_seed = RngSeed::Fixed(count as u64);
        let mut runner =
            TestRunner::new(ProptestConfig { cases: 60, rng_seed, ..Default::default() });
        let outcome = runner.run(&cases, |(keys, values, mask, len, calls)| {
            Thresholds::SHRUNK.apply(|| {
                let mut pair = Pair::new(&keys, values.as_ref(), mask);
                pair.play(&[write(0..len)], len);
                fill_until_growing(&mut pair, len);
                pair.play(&calls, UNIVERSE);
            });
            Ok(())
        });
        outcome.unwrap();
    }
}
