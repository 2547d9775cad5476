//! The private thread pool, and the size of its tasks.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::{Thresholds, cut};

/// Zero until it is set or first needed.
static COUNT: AtomicUsize = AtomicUsize::new(0);
static HELPERS: Mutex<Option<Arc<ThreadPool>>> = Mutex::new(None);

/// The threads that one call may use, the caller's among them.
pub fn count() -> usize {
    if COUNT.load(Relaxed) == 0 {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let _ = COUNT.compare_exchange(0, cpus, Relaxed, Relaxed);
    }
    COUNT.load(Relaxed)
}

pub fn set_count(count: usize) {
    COUNT.store(count, Relaxed);
}

/// Abandons the pool without waiting for it. A forked child must, as it has none of its threads.
pub fn abandon_pool() {
    std::mem::forget(lock(&HELPERS).take());
}

/// Runs `work` on every task, on the pool if there is more than one. The caller works too.
#[inline]
pub fn for_each<T>(tasks: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let task_count = tasks.len();
    let Some(pool) = (task_count > 1).then(helpers).flatten() else {
        return tasks.for_each(work);
    };
    let tasks = Mutex::new(tasks);
    let next = || lock(&tasks).next();
    run_on_many(&pool, task_count, &|| std::iter::from_fn(next).for_each(&work));
}

fn run_on_many(pool: &ThreadPool, most: usize, drain: &(dyn Fn() + Sync)) {
    pool.in_place_scope(|scope| {
        for _ in 0..pool.current_num_threads().min(most - 1) {
            scope.spawn(|_| drain());
        }
        drain();
    });
}

/// The pool, unless one thread is wanted or the system refuses to start more.
fn helpers() -> Option<Arc<ThreadPool>> {
    let wanted = count() - 1;
    let mut helpers = lock(&HELPERS);
    if helpers.as_ref().map_or(0, |pool| pool.current_num_threads()) != wanted {
        let builder = ThreadPoolBuilder::new().num_threads(wanted);
        let start = || builder.thread_name(|index| format!("ndtable-{index}")).build().ok();
        *helpers = (wanted > 0).then(start).flatten().map(Arc::new);
    }
    helpers.clone()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many items of `width` bytes are worth a thread.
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

/// How many threads to use where each has to scan all `len` items to find its own.
pub fn scanners(len: usize, width: usize) -> usize {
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
