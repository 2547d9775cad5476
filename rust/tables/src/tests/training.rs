//! The writes of an `EmbeddingTable` are whole, and do not depend on the path that they take.

use std::num::NonZeroU32;
use std::ops::Range;

use ndtable_tensors::memory::faults;
use ndtable_tensors::{Error, Items, Nulls, Result, Spec, Thresholds};

use super::samples::{items, key_specs};
use crate::collection::{Run, update_all};
use crate::embedding::stamps::Stamp;
use crate::embedding::{Evict, Init};
use crate::stored::{Input, Verify};
use crate::{
    AnyTable, Bags, EmbeddingTable, Keys, OnMissing, Optimizer, Pooling, Settings, Table, stored,
};

pub const DIM: usize = 5;
pub const ADAM: Optimizer =
    Optimizer::Adam { lr: 0.1, betas: [0.9, 0.99], eps: 1e-8, weight_decay: 0.0 };
const ADAM_W: Optimizer =
    Optimizer::AdamW { lr: 0.1, betas: [0.9, 0.99], eps: 1e-8, weight_decay: 0.1 };
/// With no `eps`, each of its steps is tried out first.
pub const ADAGRAD: Optimizer = Optimizer::Adagrad {
    lr: 0.1,
    eps: 0.0,
    initial_accumulator_value: 0.1,
    rowwise: true,
    weight_decay: 0.1,
};

const VARIANTS: [(Thresholds, Evict); 4] = [
    (Thresholds::TUNED, Evict::LeastRecent),
    (Thresholds::SHRUNK, Evict::LeastRecent),
    (Thresholds::TUNED, Evict::LeastFrequent),
    (Thresholds::SHRUNK, Evict::LeastFrequent),
];

pub enum Write {
    Update(Range<u16>, Optimizer),
    /// In bags of four.
    Pooled(Range<u16>, Optimizer),
    Insert(Range<u16>),
    Remove(Range<u16>),
    Reset,
}

/// It admits, evicts from both the rows and the waiting keys, expires, and changes optimizer.
pub const HISTORY: [Write; 13] = [
    Write::Update(0..200, ADAM),
    Write::Pooled(100..400, ADAM_W),
    Write::Reset,
    Write::Update(50..350, ADAGRAD),
    Write::Insert(380..600),
    Write::Remove(300..420),
    Write::Update(1000..1900, ADAGRAD),
    Write::Pooled(1700..2000, Optimizer::Sgd { lr: 0.1, weight_decay: 0.1 }),
    Write::Reset,
    Write::Update(1600..1900, ADAM),
    Write::Update(0..0, ADAM),
    Write::Update(0..0, ADAM),
    Write::Update(0..0, ADAM),
];

pub fn table_of(key: &Spec) -> EmbeddingTable {
    table_that_evicts(key, Evict::LeastRecent)
}

pub fn table_that_evicts(key: &Spec, evict: Evict) -> EmbeddingTable {
    let min_count = NonZeroU32::new(2).unwrap();
    let settings = Settings {
        init: Init::Normal,
        init_scale: 1.0,
        seed: 7,
        min_count,
        max_rows: Some(330),
        evict,
        ttl: Some(2),
    };
    EmbeddingTable::new(key, DIM, settings).unwrap()
}

/// Makes `write`, in which each key stands twice, with the `nth` allocation refused.
pub fn apply(table: &mut EmbeddingTable, write: &Write, nth: usize) -> Result<()> {
    let (Write::Update(keys, _)
    | Write::Pooled(keys, _)
    | Write::Insert(keys)
    | Write::Remove(keys)) = write
    else {
        return faults::with_failing_allocation(nth, || table.reset_optimizer_state());
    };
    let numbers: Vec<u16> = keys.clone().chain(keys.clone().rev()).collect();
    let keys = items(table.schema().key(), &numbers);
    let keys = Keys::plain(Items { len: numbers.len(), elements: keys.view() });
    let floats: Vec<f32> = (0..keys.len * DIM).map(|number| (number % 11) as f32 - 5.0).collect();
    let floats: &[u8] = bytemuck::cast_slice(&floats);
    let offsets: Vec<i64> = (0..=keys.len as i64).step_by(4).collect();
    faults::with_failing_allocation(nth, || match write {
        Write::Update(_, optimizer) => table.update(keys, None, floats, optimizer),
        Write::Pooled(_, optimizer) => {
            let bags = Bags::new(&offsets, keys.len, Pooling::Mean(Nulls::NONE))?;
            table.update(keys, Some(&bags), &floats[..floats.len() / 4], optimizer)
        }
        Write::Insert(_) => table.insert(keys, ndtable_tensors::Elements::Numbers(floats)),
        Write::Remove(_) => table.remove(keys).map(drop),
        Write::Reset => unreachable!(),
    })
}

pub fn whole_state(table: &EmbeddingTable) -> Vec<u8> {
    table.check_invariants();
    stored::to_bytes(table).unwrap().to_vec()
}

#[test]
fn a_write_changes_no_row_count_or_step_whichever_allocation_is_refused() {
    let _threads = super::use_threads(3);
    let mut refusals = 0;
    for key in key_specs() {
        for (thresholds, evict) in VARIANTS {
            let [mut table, mut undisturbed] = [(); 2].map(|()| table_that_evicts(&key, evict));
            for write in &HISTORY {
                let before = whole_state(&table);
                for nth in 0.. {
                    match thresholds.apply(|| apply(&mut table, write, nth)) {
                        Ok(()) => break,
                        Err(Error::ResourceExhausted(_)) => assert!(whole_state(&table) == before),
                        Err(other) => panic!("{other}"),
                    }
                    refusals += 1;
                }
                thresholds.apply(|| table.maintain());
                apply(&mut undisturbed, write, usize::MAX).unwrap();
                assert!(whole_state(&table) == whole_state(&undisturbed));
            }
            assert_eq!((table.len(), table.step()), (0, 9));
        }
    }
    assert!(refusals > 1000, "only {refusals} allocations were refused");
}

#[test]
fn summing_first_and_updating_later_is_one_update() {
    let _threads = super::use_threads(3);
    for key in key_specs() {
        for (thresholds, evict) in VARIANTS {
            let [mut table, mut direct] = [(); 2].map(|()| table_that_evicts(&key, evict));
            for start in [0, 100, 50, 150] {
                let numbers: Vec<u16> = (0..600).map(|at| start + at * 7 % 230).collect();
                let keys = items(&key, &numbers);
                let keys = Keys::plain(Items { len: numbers.len(), elements: keys.view() });
                let bags =
                    Bags::new(&[0, 0, 1, 250, 600], keys.len, Pooling::Mean(Nulls::NONE)).unwrap();
                let gradients: Vec<f32> = (0..4 * DIM).map(|number| number as f32 - 5.0).collect();
                let gradients = bytemuck::cast_slice(&gradients);
                direct.update(keys, Some(&bags), gradients, &ADAM).unwrap();
                thresholds.apply(|| {
                    let vectors = &mut [0u8; 4 * DIM * size_of::<f32>()];
                    let grouping =
                        table.lookup_grouped(keys, Some(&bags), OnMissing::Zeros, vectors).unwrap();
                    let updates = [(&grouping.sum(gradients).unwrap(), ADAM)];
                    assert!(update_all(&mut [&mut table], &updates, Run::Real).is_ok());
                });
                assert!(whole_state(&table) == whole_state(&direct));
            }
        }
    }
}

#[test]
fn compacting_the_stamps_changes_nothing_but_the_memory() {
    let key = &key_specs()[0];
    for (ttl, evict) in [(None, Evict::LeastRecent), (Some(90), Evict::LeastFrequent)] {
        let settings =
            Settings { ttl, max_rows: Some(60), ..table_that_evicts(key, evict).settings() };
        let [mut table, mut undisturbed] =
            [(); 2].map(|()| EmbeddingTable::new(key, DIM, settings).unwrap());
        for turn in 0..2000u16 {
            let start = turn % 211 * 7 % 150;
            let write = match turn % 9 {
                0 => Write::Insert(start..start + 2),
                1 => Write::Remove(start..start + 3),
                _ => Write::Update(start..start + turn % 7, ADAM),
            };
            apply(&mut table, &write, usize::MAX).unwrap();
            apply(&mut undisturbed, &write, usize::MAX).unwrap();
            if table.needs_maintenance() {
                faults::with_failing_allocation(usize::from(turn % 4), || table.maintain());
            }
            assert!(whole_state(&table) == whole_state(&undisturbed));
            if turn % 500 == 250 {
                let bytes = whole_state(&table);
                let loaded = stored::load(Input::Memory(&bytes), Verify::Data).unwrap();
                let Some(AnyTable::EmbeddingTable(loaded)) = loaded.tables.into_iter().next()
                else {
                    panic!("the file holds an EmbeddingTable");
                };
                table = loaded;
            }
        }
        assert!(table.nbytes() + 1000 * size_of::<Stamp>() < undisturbed.nbytes());
    }
}
