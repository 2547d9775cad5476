//! The private pool of helper threads.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use rayon_core::ThreadPoolBuilder;

static POOL: Mutex<Option<Arc<rayon_core::ThreadPool>>> = Mutex::new(None);

pub struct ThreadPool(Arc<rayon_core::ThreadPool>);

/// Work that helper threads may join until its caller has finished.
struct Job {
    /// Helpers hold this shared for as long as they work.
    work: RwLock<Option<&'static (dyn Fn() + Sync)>>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl ThreadPool {
    /// The pool, with `size` threads, unless that is none or the system refuses to start them.
    pub fn of_size(size: usize) -> Option<Self> {
        let mut pool = lock(&POOL);
        if pool.as_ref().map_or(0, |pool| pool.current_num_threads()) != size {
            let builder = ThreadPoolBuilder::new().num_threads(size);
            let start = || builder.thread_name(|number| format!("ndtable-{number}")).build().ok();
            *pool = (size > 0).then(start).flatten().map(Arc::new);
        }
        pool.clone().map(Self)
    }

    pub fn is_started() -> bool {
        lock(&POOL).is_some()
    }

    /// Runs `work` here, and on those of up to `most` helpers that come free meanwhile.
    ///
    /// A scope would wait for every helper to have had its turn, and so for any longer call that
    /// keeps them busy. This waits only for those that have begun.
    pub fn run(&self, most: usize, work: &(dyn Fn() + Sync)) {
        // SAFETY: helpers use the reference only while they hold the lock, and it is taken out of
        // there before this function returns or unwinds.
        let work: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(work) };
        let job = Arc::new(Job { work: RwLock::new(Some(work)), panic: Mutex::new(None) });
        let own = catch_unwind(AssertUnwindSafe(|| {
            for _ in 0..self.0.current_num_threads().min(most) {
                let job = job.clone();
                self.0.spawn(move || job.help());
            }
            work();
        }));
        *job.work.write().unwrap_or_else(PoisonError::into_inner) = None;
        let helpers = lock(&job.panic).take();
        if let Some(panic) = own.err().or(helpers) {
            resume_unwind(panic);
        }
    }
}

impl Job {
    fn help(&self) {
        if let Ok(work) = self.work.try_read()
            && let Some(work) = *work
            && let Err(panic) = catch_unwind(AssertUnwindSafe(work))
        {
            *lock(&self.panic) = Some(panic);
        }
    }
}

/// Abandons the pool without waiting for it. A forked child must, as it has none of its threads.
pub fn abandon_pool() {
    std::mem::forget(lock(&POOL).take());
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    fn one_helper() -> ThreadPool {
        ThreadPool(Arc::new(ThreadPoolBuilder::new().num_threads(1).build().unwrap()))
    }

    #[test]
    fn a_call_does_not_wait_for_a_helper_that_another_keeps_busy() {
        let (pool, runs) = (one_helper(), AtomicUsize::new(0));
        let (all_busy, all_done) = (Barrier::new(3), Barrier::new(3));
        std::thread::scope(|scope| {
            scope.spawn(|| pool.run(1, &|| _ = (all_busy.wait(), all_done.wait())));
            all_busy.wait();
            pool.run(1, &|| _ = runs.fetch_add(1, Relaxed));
            all_done.wait();
        });
        pool.0.install(|| ()); // by now the helper has seen the finished job
        assert_eq!(runs.into_inner(), 1);
    }

    #[test]
    #[should_panic(expected = "in the helper")]
    fn the_panic_of_a_helper_reaches_the_caller() {
        let (both_here, caller) = (Barrier::new(2), std::thread::current().id());
        one_helper().run(1, &|| {
            both_here.wait();
            assert!(std::thread::current().id() == caller, "in the helper");
        });
    }
}
