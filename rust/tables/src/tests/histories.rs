use ndtable_tensors::Thresholds;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::model::{Call, Pair};
use super::samples::{key_specs, value_specs};

const UNIVERSE: u16 = 600;
/// All of the hash; one class and four homes; one home with many tags; and nothing at all.
pub const HASH_MASKS: [u64; 4] = [u64::MAX, 0xc000_0000_0000_0003, 0x3ff, 0];

fn entries() -> impl Strategy<Value = Vec<(u16, u16)>> {
    let shuffled = || vec((0..UNIVERSE, any::<u16>()), 0..400);
    let in_runs = shuffled().prop_map(|mut entries| {
        entries.sort_by_key(|entry| entry.0);
        entries.into_iter().map(|(key, value)| (key / 16 * 16, value)).collect()
    });
    prop_oneof![5 => shuffled(), 1 => in_runs]
}

fn call() -> impl Strategy<Value = Call> {
    prop_oneof![
        4 => entries().prop_map(Call::Write),
        2 => entries().prop_map(Call::Max),
        4 => vec(0..UNIVERSE, 0..600).prop_map(Call::Remove),
        1 => entries().prop_map(Call::Import),
        1 => (0..2000usize).prop_map(Call::Reserve),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_history_agrees_with_the_model(
        keys in select(key_specs()),
        values in proptest::option::weighted(0.7, select(value_specs())),
        mask in select(&HASH_MASKS[..]),
        thresholds in select(&Thresholds::VARIANTS[..]),
        calls in vec(call(), 1..12),
    ) {
        let _threads = super::use_threads(3);
        thresholds.apply(|| {
            let mut pair = Pair::new(&keys, values.as_ref(), mask);
            pair.play(&calls, UNIVERSE);
            pair.check_stored_forms(UNIVERSE);
        });
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(2), ..Default::default() })]

    #[test]
    fn so_does_any_history_of_a_table_with_more_columns(
        keys in select(key_specs()),
        values in proptest::option::weighted(0.7, select(value_specs())),
        notes in select(value_specs()),
        mask in select(&HASH_MASKS[..]),
        thresholds in select(&Thresholds::VARIANTS[..]),
        calls in vec(prop_oneof![3 => call(), 1 => entries().prop_map(Call::Note)], 1..12),
    ) {
        let _threads = super::use_threads(3);
        thresholds.apply(|| {
            let mut pair = Pair::with_notes(&keys, values.as_ref(), &notes, mask);
            pair.play(&calls, UNIVERSE);
            pair.check_stored_forms(UNIVERSE);
        });
    }
}

#[test]
fn batches_that_are_split_among_threads_agree_with_the_model() {
    let _threads = super::use_threads(3);
    let entries =
        |len: u32, keys: u32| (0..len).map(|n| ((n * 7919 % keys) as u16, n as u16)).collect();
    let calls = [
        Call::Write(entries(150_000, 30_000)),
        Call::Remove((0..50_000).step_by(3).collect()),
        Call::Max(entries(140_000, 60_000)),
        Call::Reserve(200_000),
    ];
    let values = value_specs();
    for keys in key_specs() {
        for values in [None, Some(&values[0]), Some(&values[1])] {
            Pair::new(&keys, values, u64::MAX).play(&calls, u16::MAX);
        }
    }
}

#[test]
fn subtotals_of_one_part_or_several_agree_with_the_model() {
    let _threads = super::use_threads(3);
    let many_for_few = Call::Add((0..2000).map(|at| (at % 20, at % 7)).collect());
    for thresholds in Thresholds::VARIANTS {
        let mut pair = Pair::new(&key_specs()[0], Some(&value_specs()[0]), u64::MAX);
        thresholds.apply(|| pair.play(&[many_for_few.clone(), many_for_few.clone()], 30));
    }
}

#[test]
fn an_old_value_does_not_come_back_from_behind_a_removed_key() {
    let fill_the_home_bucket = Call::Write((0..13).map(|key| (key, 1)).collect());
    let calls = [
        fill_the_home_bucket,
        Call::Remove(vec![0]),
        Call::Write(vec![(12, 2)]),
        Call::Remove(vec![12]),
    ];
    for thresholds in Thresholds::VARIANTS {
        let mut pair = Pair::new(&key_specs()[0], Some(&value_specs()[0]), 0);
        thresholds.apply(|| pair.play(&calls, 20));
    }
}

#[test]
fn one_duplicate_is_found_wherever_it_lands_in_a_parallel_append() {
    let _threads = super::use_threads(3);
    let values = value_specs();
    // With few homes, runs of buckets overflow, and some pass the end of a thread's region.
    for mask in [u64::MAX, 0xff80_0000_0000_03ff] {
        for repeated in (0..60_000).step_by(2_999).chain([u16::MAX]) {
            let mut pair = Pair::new(&key_specs()[0], Some(&values[0]), mask);
            let entries = (0..60_000).chain([repeated]).zip(1..).collect();
            pair.play(&[Call::Reserve(60_001), Call::Write(entries)], u16::MAX);
        }
    }
}
