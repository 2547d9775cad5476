//! The functions on arrays, which keep no table and so can use the algorithm that suits the data.
//!
//! `strategy` chooses it. Most calls give each key a *slot*, a small number that equal keys share,
//! by direct addressing or by hashing, and then work on the slots. No result depends on the
//! choice. Another thread may write to an input, so no index that is made from one is trusted.

mod column;
mod first_cache;
mod join;
mod list_diff;
mod order;
mod packing;
mod search;
mod slots;
mod sorting;
mod strategy;
mod tally;
mod unique;
mod words;

pub use column::KeyColumn;
pub use join::{Pairs, join};
pub use list_diff::{Difference, list_diff};
pub use search::{index_of, isin};
pub use sorting::Sorter;
pub use unique::{Request, Uniques, unique};

use std::ops::Range;

use ndtable_tensors::{Thresholds, cut, threads};

/// A pass that takes well under a nanosecond a key needs this many times as many for a thread.
const LIGHT_TASK_SCALE: usize = 4;

/// How many of `len` keys make one task of such a pass.
#[inline]
fn light_task_len(len: usize) -> usize {
    threads::task_len(len, 1).max(LIGHT_TASK_SCALE * Thresholds::current().task_items)
}

/// Runs such a pass on parts of `out`, which holds `width` elements for each key.
#[inline]
fn light_pass<T: Send>(out: &mut [T], width: usize, work: impl Fn(Range<usize>, &mut [T]) + Sync) {
    let len = out.len() / width;
    threads::for_each(cut::parts(len, light_task_len(len), out, width), |(span, out)| {
        work(span, out);
    });
}

/// The result of such a pass on each part of `0..len`.
#[inline]
fn light_map<R: Send>(len: usize, work: impl Fn(Range<usize>) -> R + Sync) -> Vec<R> {
    threads::map(len, cut::spans(0..len, light_task_len(len)), work)
}
