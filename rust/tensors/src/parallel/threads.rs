//! How many threads a call uses, and the size of their tasks.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::parallel::pool::{ThreadPool, abandon_pool, lock};
use crate::{Thresholds, cut};

/// Zero until it is set or first needed.
static COUNT: AtomicUsize = AtomicUsize::new(0);
static CHOICE: Mutex<Option<Choice>> = Mutex::new(None);

/// A count that was set, and the CPUs that the process had then.
#[derive(Clone, Copy)]
struct Choice {
    count: usize,
    cpus: usize,
}

/// The threads that one call may use, the caller's among them.
pub fn count() -> usize {
    match COUNT.load(Relaxed) {
        0 => recount(),
        count => count,
    }
}

/// As [`count`], but until the pool starts it notices that the process has pinned itself.
pub fn current_count() -> usize {
    if COUNT.load(Relaxed) > 1 && !ThreadPool::is_started() { recount() } else { count() }
}

pub fn set_count(count: usize) {
    let mut choice = lock(&CHOICE);
    *choice = Some(Choice { count, cpus: cpus() });
    COUNT.store(count, Relaxed);
}

/// For a forked child, which has none of the pool's threads, and may go on to other CPUs.
pub fn reset_after_fork() {
    abandon_pool();
    COUNT.store(0, Relaxed);
}

#[cold]
fn recount() -> usize {
    let (choice, cpus) = (lock(&CHOICE), cpus());
    let count = match *choice {
        Some(choice) if cpus < choice.cpus => choice.count.min(cpus),
        Some(choice) => choice.count,
        None => cpus,
    };
    COUNT.store(count, Relaxed);
    count
}

fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs `work` on every task, on the pool if there is more than one. The caller works too.
#[inline]
pub fn for_each<T>(tasks: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let task_count = tasks.len();
    let Some(pool) = (task_count > 1).then(|| ThreadPool::of_size(current_count() - 1)).flatten()
    else {
        return tasks.for_each(work);
    };
    let tasks = Mutex::new(tasks);
    let next = || lock(&tasks).next();
    pool.run(task_count - 1, &|| std::iter::from_fn(next).for_each(&work));
}

/// The result of `work` on each of a few `jobs`, which have `len` items in all. They run side by
/// side if that pays.
pub fn map<T: Send, R: Send>(
    len: usize,
    jobs: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    if len <= grain(1) / 2 {
        return jobs.map(work).collect();
    }
    let mut results: Vec<_> = (0..jobs.len()).map(|_| None).collect();
    for_each(jobs.zip(&mut results), |(job, result)| *result = Some(work(job)));
    results.into_iter().flatten().collect()
}

/// Runs two jobs on `len` items, side by side if that pays. If the first is made of tasks, the
/// thread that runs the second goes on to help with those.
pub fn join<A: Send, B: Send>(
    len: usize,
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if len <= grain(1) {
        return (first(), second());
    }
    let (mut first, mut second, mut results) = (Some(first), Some(second), (None, None));
    let jobs: [&mut (dyn FnMut() + Send); 2] =
        [&mut || results.0 = first.take().map(|job| job()), &mut || {
            results.1 = second.take().map(|job| job())
        }];
    for_each(jobs.into_iter(), |job| job());
    results.0.zip(results.1).expect("both jobs have run")
}

/// The fewest items of `width` bytes for which a thread pays off.
#[inline]
fn grain(width: usize) -> usize {
    let Thresholds { task_items, task_bytes, .. } = Thresholds::current();
    if width <= task_bytes / task_items { task_items } else { task_bytes.div_ceil(width) }
}

/// How many of `len` items, of `width` bytes each, make one task.
///
/// There are enough tasks to even out the threads, and no more: two threads that write to the
/// same new huge page would both wait while it is cleared.
#[inline]
pub fn task_len(len: usize, width: usize) -> usize {
    if len <= grain(width) { grain(width) } else { grain(width).max(len / (8 * count())) }
}

/// How many threads would join the caller on the tasks of `len` narrow items.
#[inline]
pub fn helper_count(len: usize) -> usize {
    len.div_ceil(task_len(len, 1)).clamp(1, count()) - 1
}

/// How many threads to use where each costs a pass of its own, as in scanning all `len` items to
/// find its part.
pub fn scan_threads(len: usize, width: usize) -> usize {
    (len / grain(width)).clamp(1, count().min(8))
}

/// `0..len` as tasks, each with its part of `out`, which holds `width` elements for each item.
#[inline]
pub fn tasks<T>(
    len: usize,
    out: &mut [T],
    width: usize,
) -> impl ExactSizeIterator<Item = (Range<usize>, &mut [T])> {
    cut::parts(len, task_len(len, width * size_of::<T>()), out, width)
}
