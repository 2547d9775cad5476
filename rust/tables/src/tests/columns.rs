//! A column that only the tests know of goes wherever its rows go.

use std::num::NonZeroU32;
use std::ops::Range;

use super::faults::refuse_each_allocation;
use super::model::{Call, Pair};
use super::samples::{key_specs, value_specs};
use crate::sharding::ShardId;
use crate::stored::ShardFilter;
use crate::stored::{self, Input};
use crate::{AnyTable, Table};

const UNIVERSE: u16 = 3000;

fn entries(keys: Range<u16>) -> Vec<(u16, u16)> {
    keys.map(|key| (key, key * 7)).collect()
}

/// Tables of both kinds, whose notes lie beside or apart, with holes or moved rows among them.
fn tables_with_notes() -> impl Iterator<Item = Pair> {
    let history = [
        Call::Note(entries(0..60)),
        Call::Write(entries(40..100)),
        Call::Remove((10..90).step_by(3).collect()),
    ];
    let (keys, values) = (key_specs(), value_specs());
    let mut pairs = Vec::new();
    for keys in [&keys[0], &keys[6]] {
        for table_values in values.iter().map(Some).chain([None]) {
            pairs.extend(
                values.iter().map(|notes| Pair::with_notes(keys, table_values, notes, u64::MAX)),
            );
        }
    }
    pairs.into_iter().map(move |mut pair| {
        pair.play(&history, UNIVERSE);
        pair
    })
}

#[test]
fn a_second_column_survives_growth_removal_copies_and_files() {
    for mut pair in tables_with_notes() {
        pair.check_stored_forms(UNIVERSE);
        let calls = [
            Call::Max(entries(50..UNIVERSE)),
            Call::Note(entries(1000..2000)),
            Call::Remove((0..UNIVERSE).filter(|key| key % 7 != 0).collect()),
            Call::Write(entries(0..500)),
            Call::Reserve(10_000),
        ];
        pair.play(&calls, UNIVERSE);
        pair.check_stored_forms(UNIVERSE);
    }
}

#[test]
fn a_second_column_survives_each_refused_allocation() {
    let writes = [
        Call::Write(entries(60..200)),
        Call::Note(entries(150..400)),
        Call::Remove((0..170).collect()),
        Call::Max(entries(0..700)),
        Call::Reserve(2000),
        Call::Import(entries(0..100)),
    ];
    for mut pair in tables_with_notes() {
        let refusals = writes.iter().map(|write| refuse_each_allocation(&mut pair, write, 700));
        assert!(refusals.sum::<usize>() > writes.len());
    }
}

#[test]
fn a_second_column_survives_resharding() {
    let count = NonZeroU32::new(3).unwrap();
    for pair in tables_with_notes() {
        let mut joined = AnyTable::empty(pair.table.schema().clone());
        let file = stored::to_bytes(&*pair.table).unwrap();
        if let (AnyTable::HashTable(table), AnyTable::HashTable(into)) = (&pair.table, &mut joined)
        {
            for shard in (0..count.get()).map(|number| ShardId { number, count }) {
                let before = into.len();
                stored::insert_shard(
                    into,
                    Input::Memory(&file),
                    ShardFilter { shard, budget: 200, with_totals: true },
                )
                .unwrap();
                assert!((1..table.len()).contains(&(into.len() - before)));
            }
            pair.check(&joined, UNIVERSE);
        }
    }
}
