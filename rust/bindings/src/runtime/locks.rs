//! Running work under the fork gate and a table's lock, with or without the GIL.
//!
//! No thread waits for a lock while it has the GIL, or for the GIL while it has a lock. So work
//! must not call Python, and nothing can deadlock.

use std::sync::RwLock;

use pyo3::Python;

use crate::runtime::fork::{LongCall, gate};
use crate::runtime::interpreter::guard_thread_exit;
use crate::runtime::stack::with_room;

const HALF_WRITTEN: &str = "an earlier write panicked, and may have been left half done";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    /// It takes less time than releasing the GIL and acquiring it again.
    Small,
    /// It takes milliseconds, for which a fork may keep the GIL.
    Medium,
    Large,
}

impl Cost {
    #[inline]
    pub fn of(items: usize, bytes: usize) -> Self {
        if items <= 2048 && bytes <= 256 << 10 {
            Self::Small
        } else if items <= 256 << 10 && bytes <= 32 << 20 {
            Self::Medium
        } else {
            Self::Large
        }
    }
}

/// Runs `work` that touches no shared table.
pub fn compute<R: Send>(py: Python, cost: Cost, work: impl FnOnce() -> R + Send) -> R {
    if cost == Cost::Small
        && let Ok(_gate) = gate().try_read()
    {
        return with_room(work);
    }
    detached(py, cost, work)
}

/// Runs `work` without ever giving up the GIL, unless a fork is under way.
pub fn attached<R: Send>(work: impl FnOnce() -> R + Send) -> Option<R> {
    gate().try_read().ok().map(|_gate| with_room(work))
}

fn detached<R: Send>(py: Python, cost: Cost, work: impl FnOnce() -> R + Send) -> R {
    guard_thread_exit(py);
    py.detach(|| {
        let _long = (cost == Cost::Large).then(LongCall::begin);
        let _gate = gate().read();
        with_room(work)
    })
}

/// A value that Python threads share. A waiting writer holds back new readers.
pub struct GilSafeLock<T: ?Sized>(RwLock<T>);

impl<T> GilSafeLock<T> {
    pub fn new(value: T) -> Self {
        Self(RwLock::new(value))
    }
}

/// A call that finds the value locked cannot estimate its cost, and assumes that it is large.
impl<T: Send + Sync + ?Sized> GilSafeLock<T> {
    #[inline]
    pub fn read<R: Send>(&self, py: Python, cost: Cost, work: impl FnOnce(&T) -> R + Send) -> R {
        self.read_with_cost(py, |_| cost, work)
    }

    /// As [`Self::read`], where the cost depends on the value.
    #[inline]
    pub fn read_with_cost<R: Send>(
        &self,
        py: Python,
        estimate: impl FnOnce(&T) -> Cost,
        work: impl FnOnce(&T) -> R + Send,
    ) -> R {
        let mut cost = Cost::Large;
        if let Ok(_gate) = gate().try_read()
            && let Ok(value) = self.0.try_read().as_deref()
        {
            cost = estimate(value);
            if cost == Cost::Small {
                return with_room(|| work(value));
            }
        }
        detached(py, cost, || work(&self.0.read().expect(HALF_WRITTEN)))
    }

    /// `estimate` sees the value, since a small write can set off a large rebuild.
    #[inline]
    pub fn write<R: Send>(
        &self,
        py: Python,
        estimate: impl FnOnce(&T) -> Cost,
        work: impl FnOnce(&mut T) -> R + Send,
    ) -> R {
        let mut cost = Cost::Large;
        if let Ok(_gate) = gate().try_read()
            && let Ok(value) = self.0.try_write().as_deref_mut()
        {
            cost = estimate(value);
            if cost == Cost::Small {
                return with_room(|| work(value));
            }
        }
        detached(py, cost, || work(&mut self.0.write().expect(HALF_WRITTEN)))
    }
}
