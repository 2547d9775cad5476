//! Tables against a plain model: random histories, colliding hashes and refused memory.

mod array_faults;
mod collections;
mod columns;
mod exchange;
mod faults;
mod frequency;
mod histories;
mod large_writes;
mod model;
mod publishing;
mod samples;
mod training;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Sets the number of threads, and keeps other tests from changing it until the guard is dropped.
fn use_threads(count: usize) -> MutexGuard<'static, ()> {
    static IN_USE: Mutex<()> = Mutex::new(());
    let guard = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    ndtable_tensors::threads::set_count(count);
    guard
}
