//! An update of many tables changes all of them or none, and each as its own update would.

use ndtable_tensors::memory::faults;
use ndtable_tensors::{Error, Items, Nulls, Result, Thresholds};

use super::samples::{items, key_specs};
use super::training::{ADAGRAD, ADAM, DIM, table_of, whole_state};
use crate::collection::{FeatureKeys, Layout, Request, Run, sum_gradients, update_all};
use crate::{Bags, EmbeddingTable, Keys, OnMissing, Optimizer, Pooling, SparseGradient, Table};

const ROWS: usize = 40;
const OPTIMIZERS: [Optimizer; 2] = [ADAM, ADAGRAD];

/// Every table gets the keys `numbers`. Each third one pools them in pairs, and the rest take the
/// first half.
struct Step {
    numbers: Vec<u16>,
    offsets: Vec<i64>,
}

impl Step {
    fn new(start: u16) -> Self {
        let numbers = (0..2 * ROWS as u16).map(|at| start + at * 7 % 29).collect();
        Self { numbers, offsets: (0..=2 * ROWS as i64).step_by(2).collect() }
    }

    fn bags(&self, table: usize) -> Result<Option<Bags<'_>>> {
        let bags = || Bags::new(&self.offsets, 2 * ROWS, Pooling::Mean(Nulls::NONE));
        table.is_multiple_of(3).then(bags).transpose()
    }

    fn numbers(&self, table: usize) -> &[u16] {
        &self.numbers[..if table.is_multiple_of(3) { 2 * ROWS } else { ROWS }]
    }

    /// The gradients of all the `tables`, with the `nth` allocation refused.
    fn gradients(&self, tables: &[EmbeddingTable], nth: usize) -> Result<Vec<SparseGradient>> {
        let count = tables.len();
        let layout = Layout::new(&Vec::from_iter(0..count), &vec![DIM; count])?;
        let keys: Vec<_> =
            (0..count).map(|at| items(tables[at].schema().key(), self.numbers(at))).collect();
        let feature = |at: usize| {
            let keys = Items { len: self.numbers(at).len(), elements: keys[at].view() };
            Ok(FeatureKeys { keys: Keys::plain(keys), bags: self.bags(at)? })
        };
        let request = Request { on_missing: OnMissing::InitialVector, needs_grouping: true };
        let matrix: Vec<f32> = (0..ROWS * count * DIM)
            .map(|at| gradient(at / DIM / count, at % (DIM * count)))
            .collect();
        faults::with_failing_allocation(nth, || {
            let batch = (0..count).map(feature).collect::<Result<Vec<_>>>()?;
            let (tables, out) = (Vec::from_iter(tables), &mut vec![0u8; size_of_val(&matrix[..])]);
            let groupings =
                layout.lookup(&tables, &vec![request; count], &batch, Some(&mut out[..]));
            let groupings = groupings.map_err(|refusal| refusal.1)?;
            sum_gradients(
                &Vec::from_iter(groupings.iter().flatten()),
                bytemuck::cast_slice(&matrix),
            )
        })
    }

    fn update_one(&self, at: usize, table: &mut EmbeddingTable) {
        let keys = items(table.schema().key(), self.numbers(at));
        let keys = Keys::plain(Items { len: self.numbers(at).len(), elements: keys.view() });
        let own: Vec<f32> =
            (0..ROWS * DIM).map(|n| gradient(n / DIM, at * DIM + n % DIM)).collect();
        let bags = self.bags(at).unwrap();
        table.update(keys, bags.as_ref(), bytemuck::cast_slice(&own), &OPTIMIZERS[at % 2]).unwrap();
    }
}

fn gradient(row: usize, column: usize) -> f32 {
    ((row * 5 + column) % 11) as f32 / 3.0 - 1.5
}

fn update(tables: &mut [EmbeddingTable], gradients: &[SparseGradient], run: Run) -> Result<()> {
    let updates = Vec::from_iter(gradients.iter().zip(OPTIMIZERS.into_iter().cycle()));
    update_all(&mut Vec::from_iter(tables), &updates, run).map_err(|(_, error)| error)
}

/// The result of `attempt` once it has refused each of its allocations in turn.
fn at_last<T>(refusals: &mut usize, mut attempt: impl FnMut(usize) -> Result<T>) -> T {
    for nth in 0.. {
        match attempt(nth) {
            Ok(result) => return result,
            Err(Error::ResourceExhausted(_)) => *refusals += 1,
            Err(other) => panic!("{other}"),
        }
    }
    unreachable!()
}

#[test]
fn no_table_changes_whichever_allocation_is_refused() {
    let _threads = super::use_threads(3);
    let states = |tables: &[EmbeddingTable]| Vec::from_iter(tables.iter().map(whole_state));
    let mut refusals = 0;
    for thresholds in [Thresholds::TUNED, Thresholds::SHRUNK] {
        for keys in key_specs().chunks(3) {
            let [mut tables, mut twins] =
                [(); 2].map(|()| Vec::from_iter(keys.iter().map(table_of)));
            for step in [0, 10, 20, 200, 15].map(Step::new) {
                let before = states(&tables);
                thresholds.apply(|| {
                    let gradients = at_last(&mut refusals, |nth| step.gradients(&tables, nth));
                    update(&mut tables, &gradients, Run::Dry).unwrap();
                    at_last(&mut refusals, |nth| {
                        assert!(states(&tables) == before);
                        let write = || update(&mut tables, &gradients, Run::Real);
                        faults::with_failing_allocation(nth, write)
                    });
                });
                twins.iter_mut().enumerate().for_each(|(at, twin)| step.update_one(at, twin));
                assert!(states(&tables) == states(&twins));
            }
        }
    }
    assert!(refusals > 1000, "only {refusals} allocations were refused");
}

#[test]
fn a_gradient_finds_its_keys_after_their_rows_have_moved() {
    for key in key_specs() {
        let (mut tables, step) = ([table_of(&key)], Step::new(0));
        (0..2).for_each(|_| step.update_one(0, &mut tables[0]));
        let gradients = step.gradients(&tables, usize::MAX).unwrap();
        let gone = items(&key, &[0, 7, 14]);
        tables[0].remove(Keys::plain(Items { len: 3, elements: gone.view() })).unwrap();

        let mut twin = table_of(&key);
        (0..2).for_each(|_| step.update_one(0, &mut twin));
        twin.remove(Keys::plain(Items { len: 3, elements: gone.view() })).unwrap();
        step.update_one(0, &mut twin);
        update(&mut tables, &gradients, Run::Real).unwrap();
        assert!(whole_state(&tables[0]) == whole_state(&twin));
    }
}
