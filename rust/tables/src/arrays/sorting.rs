//! Sorting words on several threads: they are split by value, and each part is sorted by itself.

use bytemuck::Pod;
use ndtable_tensors::{Thresholds, threads};

/// Shorter runs are not worth a call to the [`Sorter`].
const MIN_DELEGATED: usize = 16;
const PIVOT_SAMPLE: usize = 255;

/// The sorts of one thread. NumPy's use vector instructions, and are several times as fast as Rust's.
#[derive(Clone, Copy)]
pub struct Sorter {
    pub narrow: fn(&mut [u32]),
    pub wide: fn(&mut [u64]),
}

impl Sorter {
    pub const PORTABLE: Self = Self { narrow: <[_]>::sort_unstable, wide: <[_]>::sort_unstable };
}

pub trait Word: Pod + Ord + Send + Sync + Into<u64> {
    fn truncated(word: u64) -> Self;

    fn sort_with(sorter: Sorter) -> fn(&mut [Self]);
}

impl Word for u32 {
    #[inline(always)]
    fn truncated(word: u64) -> Self {
        word as Self
    }

    fn sort_with(sorter: Sorter) -> fn(&mut [Self]) {
        sorter.narrow
    }
}

impl Word for u64 {
    #[inline(always)]
    fn truncated(word: u64) -> Self {
        word
    }

    fn sort_with(sorter: Sorter) -> fn(&mut [Self]) {
        sorter.wide
    }
}

#[inline]
pub fn sort<W: Word>(words: &mut [W], sorter: Sorter) {
    if words.len() < MIN_DELEGATED { words.sort_unstable() } else { W::sort_with(sorter)(words) }
}

/// Sorts `words` in consecutive parts, and gives what `finish` makes of each on its thread. Words
/// that differ only in their lowest `tie_bits` are in the same part.
pub fn sort_in_parts<'w, W: Word, R: Send>(
    words: &'w mut [W],
    tie_bits: u32,
    sorter: Sorter,
    finish: impl Fn(&'w mut [W]) -> R + Sync,
) -> Vec<R> {
    let (len, thread_count) = (words.len(), threads::count());
    // Parts are halved, so other numbers of threads need more of them to be kept equally busy.
    let wanted = if thread_count.is_power_of_two() { thread_count } else { 2 * thread_count };
    let (least, mut parts) = (2 * Thresholds::current().task_items, vec![words]);
    while parts.len() < wanted && len / (2 * parts.len()) >= least {
        let halves = threads::map(len, parts.into_iter(), |part| split(part, tie_bits));
        parts = halves.into_iter().flatten().collect();
    }
    threads::map(len, parts.into_iter(), |part| {
        sort(part, sorter);
        finish(part)
    })
}

/// The words below the median of a sample, and the rest.
fn split<W: Word>(words: &mut [W], tie_bits: u32) -> [&mut [W]; 2] {
    let len = words.len();
    if len == 0 {
        return [words, &mut []];
    }
    let mut sample: [W; PIVOT_SAMPLE] = std::array::from_fn(|at| words[at * len / PIVOT_SAMPLE]);
    let median: u64 = (*sample.select_nth_unstable(PIVOT_SAMPLE / 2).1).into();
    let pivot = W::truncated(median >> tie_bits << tie_bits);
    let (front, back) = words.split_at_mut(len / 2);
    let (front_low, back_low) =
        threads::join(len, || partition(front, pivot), || partition(back, pivot));
    let moved = back_low.min(front.len() - front_low);
    front[front_low..][..moved].swap_with_slice(&mut back[back_low - moved..back_low]);
    words.split_at_mut(front_low + back_low).into()
}

/// Moves the words below `pivot` to the front without a branch, and counts them.
fn partition<W: Word>(words: &mut [W], pivot: W) -> usize {
    let mut low = 0;
    for at in 0..words.len() {
        let is_low = words[at] < pivot;
        words.swap(at, low.min(at));
        low += usize::from(is_low);
    }
    low
}
