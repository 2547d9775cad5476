//! Running work under the fork gate and a table's lock, with or without the GIL.
//!
//! No thread waits for a lock while it has the GIL, or for the GIL while it has a lock. So work
//! must not call Python, and nothing can deadlock.

use std::ptr;
use std::sync::RwLock;

use ndtable_tensors::{Result, bail};
use pyo3::Python;

use crate::runtime::fork::{self, LongCall, gate};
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
    py.detach(|| gated(cost, work))
}

/// The GIL must be released.
fn gated<R: Send>(cost: Cost, work: impl FnOnce() -> R + Send) -> R {
    let _long = (cost == Cost::Large).then(LongCall::begin);
    let _gate = gate().read();
    with_room(work)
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

/// Several values that a call locks together. All calls take locks in the order of their addresses.
pub struct LockSet<'a, T: ?Sized> {
    /// In that order, each with its position among those that were given.
    locks: Vec<(usize, &'a RwLock<T>)>,
}

impl<'a, T: Send + Sync + ?Sized> LockSet<'a, T> {
    pub fn new(locks: impl Iterator<Item = &'a GilSafeLock<T>>) -> Result<Self> {
        let mut locks: Vec<_> = locks.map(|lock| &lock.0).enumerate().collect();
        locks.sort_unstable_by_key(|&(_, lock)| ptr::from_ref(lock).addr());
        if locks.windows(2).any(|pair| ptr::addr_eq(pair[0].1, pair[1].1)) {
            bail!(InvalidArgument, "One table stands twice in a call");
        }
        Ok(Self { locks })
    }

    /// As [`GilSafeLock::read_with_cost`]. The values come in the order in which they were given.
    pub fn read<R: Send>(
        &self,
        py: Python,
        estimate: impl FnOnce(&[&T]) -> Cost,
        work: impl FnOnce(&[&T]) -> R + Send,
    ) -> R {
        let mut cost = Cost::Large;
        if let Ok(_gate) = gate().try_read()
            && let Some(guards) = self.guards(|lock| lock.try_read().ok())
        {
            let values: Vec<&T> = guards.iter().map(|guard| &**guard).collect();
            cost = estimate(&values);
            if cost == Cost::Small {
                return with_room(|| work(&values));
            }
        }
        detached(py, cost, || self.locked(work))
    }

    /// As [`Self::read`], on a thread that never has the GIL.
    pub fn read_without_python<R: Send>(&self, work: impl FnOnce(&[&T]) -> R + Send) -> R {
        gated(Cost::Large, || self.locked(work))
    }

    /// Whether a write or a fork waits for the reader who asks.
    pub fn is_awaited(&self) -> bool {
        fork::is_waiting() || self.locks.iter().any(|(_, lock)| lock.try_read().is_err())
    }

    fn locked<R>(&self, work: impl FnOnce(&[&T]) -> R) -> R {
        let guards = self.guards(|lock| lock.read().ok()).expect(HALF_WRITTEN);
        work(&guards.iter().map(|guard| &**guard).collect::<Vec<_>>())
    }

    /// It always gives up the GIL, since any of the values may need a large rebuild.
    pub fn write<R: Send>(&self, py: Python, work: impl FnOnce(&mut [&mut T]) -> R + Send) -> R {
        detached(py, Cost::Large, || {
            let mut guards = self.guards(|lock| lock.write().ok()).expect(HALF_WRITTEN);
            work(&mut guards.iter_mut().map(|guard| &mut **guard).collect::<Vec<_>>())
        })
    }

    fn guards<G>(&self, acquire: impl Fn(&'a RwLock<T>) -> Option<G>) -> Option<Vec<G>> {
        let mut guards: Vec<_> = self.locks.iter().map(|_| None).collect();
        for &(position, lock) in &self.locks {
            guards[position] = Some(acquire(lock)?);
        }
        guards.into_iter().collect()
    }
}
