//! Running work under the fork gate and a table's lock, with or without the GIL.
//!
//! No thread waits for a lock while it has the GIL, or for the GIL while it has a lock. So work
//! must not call Python, and nothing can deadlock.

use std::sync::RwLock;

use pyo3::Python;

use crate::runtime::fork::{LongCall, gate};
use crate::runtime::interpreter::guard;
use crate::runtime::stack::with_room;

const HALF_WRITTEN: &str = "an earlier write panicked, and may have been left half done";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    /// It is over sooner than the GIL could be given up and won back.
    Slight,
    /// It takes milliseconds, for which a fork may keep the GIL.
    Moderate,
    Great,
}

impl Effort {
    #[inline]
    pub fn of(items: usize, bytes: usize) -> Self {
        if items <= 2048 && bytes <= 256 << 10 {
            Self::Slight
        } else if items <= 256 << 10 && bytes <= 32 << 20 {
            Self::Moderate
        } else {
            Self::Great
        }
    }
}

/// Runs `work` that touches no shared table.
pub fn compute<R: Send>(py: Python, effort: Effort, work: impl FnOnce() -> R + Send) -> R {
    if effort == Effort::Slight
        && let Ok(_gate) = gate().try_read()
    {
        return with_room(work);
    }
    detached(py, effort, work)
}

/// Runs `work` without ever giving up the GIL, unless a fork is under way.
pub fn attached<R: Send>(work: impl FnOnce() -> R + Send) -> Option<R> {
    gate().try_read().ok().map(|_gate| with_room(work))
}

fn detached<R: Send>(py: Python, effort: Effort, work: impl FnOnce() -> R + Send) -> R {
    guard(py);
    py.detach(|| {
        let _long = (effort == Effort::Great).then(LongCall::begin);
        let _gate = gate().read();
        with_room(work)
    })
}

/// A value that Python threads share. A waiting writer holds back new readers.
pub struct Shared<T: ?Sized>(RwLock<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(RwLock::new(value))
    }
}

/// A call that finds the value locked cannot tell its effort, which is then taken to be great.
impl<T: Send + Sync + ?Sized> Shared<T> {
    #[inline]
    pub fn read<R: Send>(
        &self,
        py: Python,
        effort: Effort,
        work: impl FnOnce(&T) -> R + Send,
    ) -> R {
        self.read_judging(py, |_| effort, work)
    }

    /// As [`Self::read`], where the effort depends on the value.
    #[inline]
    pub fn read_judging<R: Send>(
        &self,
        py: Python,
        judge: impl FnOnce(&T) -> Effort,
        work: impl FnOnce(&T) -> R + Send,
    ) -> R {
        let mut effort = Effort::Great;
        if let Ok(_gate) = gate().try_read()
            && let Ok(value) = self.0.try_read().as_deref()
        {
            effort = judge(value);
            if effort == Effort::Slight {
                return with_room(|| work(value));
            }
        }
        detached(py, effort, || work(&self.0.read().expect(HALF_WRITTEN)))
    }

    /// `judge` sees the value, since a small write can set off a large rebuild.
    #[inline]
    pub fn write<R: Send>(
        &self,
        py: Python,
        judge: impl FnOnce(&T) -> Effort,
        work: impl FnOnce(&mut T) -> R + Send,
    ) -> R {
        let mut effort = Effort::Great;
        if let Ok(_gate) = gate().try_read()
            && let Ok(value) = self.0.try_write().as_deref_mut()
        {
            effort = judge(value);
            if effort == Effort::Slight {
                return with_room(|| work(value));
            }
        }
        detached(py, effort, || work(&mut self.0.write().expect(HALF_WRITTEN)))
    }
}
