//! The gate that keeps `fork` from catching a call halfway.
//!
//! Every call holds the gate shared, outside any other lock, and a fork takes it exclusively.
//! Reads must too, or the child would inherit a lock held by a thread that it does not have.
//!
//! `fork` takes the gate with the GIL held. So that it need not wait there, `os.fork` first lets
//! the long calls finish with the GIL released, and holds back new long ones meanwhile.
#![allow(unsafe_code)]

use std::sync::RwLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::time::Duration;

use pyo3::prelude::*;

static FIRST_GATE: RwLock<()> = RwLock::new(());
static GATE: AtomicPtr<RwLock<()>> = AtomicPtr::new((&raw const FIRST_GATE).cast_mut());

static LONG_CALLS: AtomicUsize = AtomicUsize::new(0);
/// Not zero while a fork is about to happen. The forking thread keeps changing it while it waits.
static HEARTBEAT: AtomicUsize = AtomicUsize::new(0);
const TICK: Duration = Duration::from_millis(1);
/// After this many ticks with no beat, the forking thread may be waiting for one that gives way.
const PATIENCE: usize = 100;

#[inline]
pub fn gate() -> &'static RwLock<()> {
    // SAFETY: it points to a static or to a leaked box, and is only ever read through.
    unsafe { &*GATE.load(Ordering::Acquire) }
}

/// Whether a fork waits for the calls that are under way.
pub fn is_waiting() -> bool {
    HEARTBEAT.load(Ordering::Relaxed) != 0 || gate().try_read().is_err()
}

/// A call that a fork waits for without the GIL.
pub struct LongCall(());

impl LongCall {
    /// First gives way to a fork that is about to happen. The GIL must be released.
    pub fn begin() -> Self {
        let (mut last_beat, mut silence) = (0, 0);
        while let beat @ 1.. = HEARTBEAT.load(Ordering::Relaxed) {
            (last_beat, silence) = (beat, if beat == last_beat { silence + 1 } else { 0 });
            if silence == PATIENCE {
                HEARTBEAT.store(0, Ordering::Relaxed);
            }
            std::thread::sleep(TICK);
        }
        LONG_CALLS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for LongCall {
    fn drop(&mut self) {
        LONG_CALLS.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(unix)]
#[pyfunction]
fn let_long_calls_finish(py: Python) {
    let are_finished = || {
        HEARTBEAT.fetch_add(1, Ordering::Relaxed);
        LONG_CALLS.load(Ordering::Relaxed) == 0
    };
    if !are_finished() {
        py.detach(|| {
            while !are_finished() {
                std::thread::sleep(TICK);
            }
        });
    }
}

#[cfg(unix)]
pub fn install_handlers(module: &Bound<PyModule>) -> PyResult<()> {
    use std::cell::Cell;
    use std::sync::{Once, PoisonError, RwLockWriteGuard};

    use pyo3::types::IntoPyDict;

    thread_local! {
        static HELD: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
    }

    extern "C" fn before() {
        HELD.set(Some(gate().write().unwrap_or_else(PoisonError::into_inner)));
    }

    extern "C" fn in_parent() {
        HELD.take();
        HEARTBEAT.store(0, Ordering::Relaxed);
    }

    // The old gate may count waiting threads, which the child does not have.
    extern "C" fn in_child() {
        std::mem::forget(HELD.take());
        HEARTBEAT.store(0, Ordering::Relaxed);
        LONG_CALLS.store(0, Ordering::Relaxed);
        GATE.store(Box::leak(Box::default()), Ordering::Release);
        ndtable_tensors::threads::reset_after_fork();
    }

    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: Python never unloads an extension, so the handlers stay valid.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
    let hooks =
        [("before", wrap_pyfunction!(let_long_calls_finish, module)?)].into_py_dict(module.py())?;
    module.py().import("os")?.call_method("register_at_fork", (), Some(&hooks)).map(drop)
}

#[cfg(not(unix))]
pub fn install_handlers(_: &Bound<PyModule>) -> PyResult<()> {
    Ok(())
}
