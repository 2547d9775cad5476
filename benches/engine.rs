//! The engine beside hashbrown, on one thread: serial, high-bit and random keys.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use hashbrown::HashMap;
use ndtable_tables::{AnyTable, HashTable, Keys, Operand, Schema};
use ndtable_tensors::{DType, Elements, Items, OwnedElements, Spec, threads};

const LEN: u64 = 2_000_000;

fn mix(n: u64) -> u64 {
    let n = (n ^ n >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (n ^ n >> 27).wrapping_mul(0x94d0_49bb_1331_11eb)
}

fn elements(numbers: &[u64]) -> Elements<'_> {
    Elements::Numbers(bytemuck::cast_slice(numbers))
}

fn as_keys(numbers: &[u64]) -> Keys<'_> {
    Keys::plain(Items { len: numbers.len(), elements: elements(numbers) })
}

fn build(keys: &[u64]) -> HashTable {
    let (spec, default) = (Spec::scalar(DType::UInt64), OwnedElements::copy_of(elements(&[0])));
    let schema = Schema::hash_table(spec.clone(), spec, default.unwrap()).unwrap();
    let AnyTable::HashTable(mut table) = AnyTable::empty(schema.into()) else { unreachable!() };
    table.insert(as_keys(keys), Operand::PerKey(elements(keys))).unwrap();
    table
}

fn lookup(table: &HashTable, keys: &[u64]) -> Vec<u64> {
    let mut out = vec![0; keys.len()];
    table
        .lookup_numbers::<u8>(as_keys(keys), None, bytemuck::cast_slice_mut(&mut out), None)
        .unwrap();
    out
}

fn build_peer(keys: &[u64]) -> HashMap<u64, u64> {
    keys.iter().map(|&key| (key, key)).collect()
}

fn lookup_peer(map: &HashMap<u64, u64>, keys: &[u64]) -> Vec<u64> {
    keys.iter().map(|key| map.get(key).copied().unwrap_or(0)).collect()
}

fn compare(criterion: &mut Criterion) {
    threads::set_count(1);
    let patterns =
        [("serial", (|n| n) as fn(u64) -> u64), ("high-bit", |n| n << 32), ("random", mix)];
    for (name, pattern) in patterns {
        let keys: Vec<_> = (0..LEN).map(pattern).collect();
        let queries: Vec<_> = (0..LEN).map(|n| pattern(mix(n + 1) % (LEN + LEN / 9))).collect();
        let (table, map) = (build(&keys), build_peer(&keys));
        assert_eq!(lookup(&table, &queries), lookup_peer(&map, &queries));

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(LEN));
        group.bench_function(BenchmarkId::new("build", "ndtable"), |b| b.iter(|| build(&keys)));
        group.bench_function(BenchmarkId::new("build", "hashbrown"), |b| {
            b.iter(|| build_peer(&keys))
        });
        group.bench_function(BenchmarkId::new("lookup", "ndtable"), |b| {
            b.iter(|| lookup(&table, &queries))
        });
        group.bench_function(BenchmarkId::new("lookup", "hashbrown"), |b| {
            b.iter(|| lookup_peer(&map, &queries))
        });
        group.finish();
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(2));
    targets = compare
}
criterion_main!(benches);
