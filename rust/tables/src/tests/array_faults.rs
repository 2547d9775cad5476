//! The functions on arrays, with each of their allocations refused in turn.

use ndtable_tensors::memory::faults;
use ndtable_tensors::{
    Buffer, DType, Elements, Error, Items, OwnedElements, OwnedItems, PackedStrings, Result,
    Thresholds,
};

use super::use_threads;
use crate::Keys;
use crate::arrays::{KeyColumn, Request, Sorter, index_of, isin, join, list_diff, unique};

const LEN: usize = 600;

struct Sample {
    dtype: DType,
    count: usize,
    elements: OwnedElements,
}

impl Sample {
    fn of_numbers(dtype: DType, count: usize, len: usize, number: impl Fn(u64) -> u64) -> Self {
        let bytes = (0..(len * count) as u64).flat_map(|at| number(at).to_le_bytes());
        Self { dtype, count, elements: OwnedElements::Numbers(Buffer::collect(bytes).unwrap()) }
    }

    fn len(&self) -> usize {
        self.elements.view().count(self.dtype) / self.count
    }

    fn column(&self) -> KeyColumn<'_> {
        let keys = Keys::plain(Items { len: self.len(), elements: self.elements.view() });
        KeyColumn { dtype: self.dtype, count: self.count, keys }
    }
}

/// `len` keys of each form that takes its own way through the kernels. All have repeats.
fn samples(len: usize) -> [Sample; 7] {
    let floats = [f64::NAN, -0.0, 0.0, 1.5, -1e300].map(f64::to_bits);
    let words: Vec<_> = (0..len).map(|at| format!("{} and a tie {}", at % 3, at % 200)).collect();
    let strings = PackedStrings::collect(len, || words.iter().map(String::as_bytes)).unwrap();
    [
        Sample::of_numbers(DType::Int64, 1, len, |at| at * 7 % 100),
        Sample::of_numbers(DType::Int64, 1, len, |at| (at % 7) << 61 | (at % 50)),
        Sample::of_numbers(DType::Float64, 1, len, |at| floats[at as usize % 5]),
        Sample::of_numbers(DType::Int64, 2, len, |at| (at % 300) << 12),
        Sample::of_numbers(DType::Int64, 3, len, |at| (at % 300) << 40),
        Sample::of_numbers(DType::Float64, 2, len, |at| floats[at as usize % 5]),
        Sample { dtype: DType::Bytes, count: 1, elements: OwnedElements::Strings(strings) },
    ]
}

fn contents(items: &OwnedItems) -> Vec<Vec<u8>> {
    match items.elements.view() {
        Elements::Numbers(bytes) => vec![bytes.to_vec()],
        Elements::Strings(all) => all.iter().map(|string| string.bytes().to_vec()).collect(),
    }
}

/// Repeats `call` with a later allocation refused each time, until it has the right result.
fn refuse_each_allocation<T: PartialEq>(call: impl Fn() -> Result<T>) -> usize {
    let expected = call().unwrap();
    for nth in 0.. {
        match faults::with_failing_allocation(nth, &call) {
            Ok(result) => {
                assert!(result == expected, "the result changed after {nth} allocations");
                return nth;
            }
            Err(Error::ResourceExhausted(_)) => {}
            Err(other) => panic!("{other}"),
        }
    }
    unreachable!()
}

/// The allocations that `refuse` counts, among small and large tasks.
fn refusals(refuse: impl Fn() -> usize) -> usize {
    let _threads = use_threads(1); // as only this thread's are refused
    refuse() + Thresholds::SHRUNK.apply(&refuse)
}

#[test]
fn unique_reports_each_refused_allocation() {
    for (sample, options) in samples(LEN).iter().flat_map(|own| (0..32).map(move |at| (own, at))) {
        let [index, inverse, sorted, nan_is_null, is_transposed] =
            std::array::from_fn(|bit| options >> bit & 1 == 1);
        let request = Request {
            values: true,
            index,
            inverse,
            counts: inverse,
            sorted,
            nan_is_null,
            transposed: is_transposed.then_some(&[20, LEN / 20]),
            sorter: Sorter::PORTABLE,
        };
        let call = || {
            let found = unique(sample.column(), request)?;
            let numbers = [found.index, found.inverse, found.counts];
            Ok((found.values.as_ref().map(contents), numbers.map(|own| Some(own?.to_vec()))))
        };
        assert!(refusals(|| refuse_each_allocation(call)) >= 4);
    }
}

#[test]
fn so_do_the_functions_of_two_sides() {
    let mut count = 0;
    for lens in [[LEN, 5], [LEN, 100], [100, LEN]] {
        let [lefts, rights] = lens.map(samples);
        for (left, right) in lefts.iter().zip(&rights) {
            let (len, left, right) = (left.len(), left.column(), right.column());
            let call = || {
                let (mut flags, mut firsts) = (vec![0u8; len], vec![0i64; len]);
                isin(left, right, false, &mut flags)?;
                index_of(left, right, -1, &mut firsts)?;
                let pairs = join(left, right, true)?;
                let kept = (left.count == 1)
                    .then(|| list_diff(left.dtype, left.keys, right.keys, DType::Int64))
                    .transpose()?
                    .map(|own| (contents(&own.kept), own.positions.to_vec()));
                Ok((flags, firsts, pairs.left.to_vec(), pairs.right.to_vec(), kept))
            };
            count += refusals(|| refuse_each_allocation(call));
        }
    }
    assert!(count > 300, "only {count} allocations were refused");
}
