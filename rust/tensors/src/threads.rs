//! The private thread pool, and the helpers that cut a batch into tasks for it.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// The least work that pays for waking a thread, in items or in bytes.
const MIN_TASK_ITEMS: usize = 8192;
const MIN_TASK_BYTES: usize = 2 << 20;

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
    if width <= MIN_TASK_BYTES / MIN_TASK_ITEMS {
        MIN_TASK_ITEMS
    } else {
        MIN_TASK_BYTES.div_ceil(width)
    }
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

/// `range` in consecutive parts of at most `step`.
#[inline]
pub fn spans(range: Range<usize>, step: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(step).map(move |start| start..end.min(start + step))
}

/// `0..len` as tasks, each with its part of `out`, which holds `width` elements for each item.
#[inline]
pub fn tasks<T>(
    len: usize,
    out: &mut [T],
    width: usize,
) -> impl ExactSizeIterator<Item = (Range<usize>, &mut [T])> {
    parts(len, task_len(len, width * size_of::<T>()), out, width)
}

/// As [`tasks`], in parts of `step` items.
#[inline]
pub fn parts<T>(
    len: usize,
    step: usize,
    mut out: &mut [T],
    width: usize,
) -> impl ExactSizeIterator<Item = (Range<usize>, &mut [T])> {
    spans(0..len, step).map(move |span| {
        let part = split_off(&mut out, span.len() * width);
        (span, part)
    })
}

/// Takes the first `len` elements off `slice`, or all that it has.
#[inline]
pub fn split_off<'a, T>(slice: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    let len = len.min(slice.len());
    let (front, rest) = std::mem::take(slice).split_at_mut(len);
    *slice = rest;
    front
}
