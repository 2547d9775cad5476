use ndtable_tensors::memory::faults;
use ndtable_tensors::{Error, Thresholds};

use super::model::{Call, Pair};
use super::samples::{key_specs, value_specs};

const UNIVERSE: u16 = 5000;

#[test]
fn a_write_changes_nothing_whichever_allocation_is_refused() {
    refuse_every_write();
}

#[test]
fn nor_does_it_on_the_paths_of_large_tables() {
    Thresholds::SHRUNK.apply(refuse_every_write);
}

fn refuse_every_write() {
    let entries = |keys: std::ops::Range<u16>| keys.map(|key| (key, key + 2)).collect::<Vec<_>>();
    let history =
        [Call::Write((0..90).map(|key| (key, key)).collect()), Call::Remove((10..40).collect())];
    let writes = [
        Call::Write(entries(60..500)),
        Call::Write(entries(60..UNIVERSE)), // large enough to be sized beforehand
        Call::Max(entries(60..500)),
        Call::Add((0..2000).map(|at| (80 + at % 20, at % 7)).collect()), // enough for subtotals
        Call::Import(entries(60..500)),
        Call::Remove((0..60).collect()),
        Call::Reserve(3000),
    ];
    let mut refusals = 0;
    for keys in key_specs() {
        for values in value_specs().iter().map(Some).chain([None]) {
            for write in &writes {
                let mut pair = Pair::new(&keys, values, u64::MAX);
                history.iter().for_each(|call| pair.apply(&pair.prepare(call)).unwrap());
                refusals += refuse_each_allocation(&mut pair, write, UNIVERSE);
            }
        }
    }
    for values in value_specs() {
        let mut empty = Pair::new(&key_specs()[0], Some(&values), u64::MAX);
        refusals +=
            refuse_each_allocation(&mut empty, &Call::Write(entries(0..UNIVERSE)), UNIVERSE);
    }
    assert!(refusals > 1000, "only {refusals} allocations were refused");
}

/// Repeats `write` with a later allocation refused each time, until it succeeds.
pub fn refuse_each_allocation(pair: &mut Pair, write: &Call, universe: u16) -> usize {
    let (prepared, nbytes) = (pair.prepare(write), pair.table.nbytes());
    for nth in 0.. {
        let outcome = faults::with_failing_allocation(nth, || pair.apply(&prepared));
        pair.check(&pair.table, universe);
        match outcome {
            Ok(()) => return nth,
            Err(Error::ResourceExhausted(_)) => assert_eq!(pair.table.nbytes(), nbytes),
            Err(other) => panic!("{other}"),
        }
    }
    unreachable!()
}
