//! The gate that keeps `fork` from catching a call halfway.
//!
//! Every call holds the gate shared, outside any other lock, and a fork takes it exclusively.
//! Reads must too, or the child would inherit a lock held by a thread that it does not have.
//!
//! `fork` takes the gate with the GIL held. So that it need not wait there, `os.fork` first lets
//! the long calls finish with the GIL released, and holds back new ones meanwhile.
#![allow(unsafe_code)]

use std::sync::RwLock;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::time::Duration;

use pyo3::prelude::*;

static FIRST_GATE: RwLock<()> = RwLock::new(());
static GATE: AtomicPtr<RwLock<()>> = AtomicPtr::new((&raw const FIRST_GATE).cast_mut());

/// It runs out by itself, as the forking thread may yet wait for one that gives way.
static TICKS_TO_GIVE_WAY: AtomicU32 = AtomicU32::new(0);
const TICK: Duration = Duration::from_millis(1);

#[inline]
pub fn gate() -> &'static RwLock<()> {
    // SAFETY: it points to a static or to a leaked box, and is only ever read through.
    unsafe { &*GATE.load(Ordering::Acquire) }
}

/// Waits, without the GIL, until a fork that is about to happen has.
pub fn give_way() {
    let tick = |ticks: u32| ticks.checked_sub(1);
    while TICKS_TO_GIVE_WAY.fetch_update(Ordering::Relaxed, Ordering::Relaxed, tick).is_ok() {
        std::thread::sleep(TICK);
    }
}

/// Waiting in line for the gate would hold back the small calls too, so this polls.
#[cfg(unix)]
#[pyfunction]
fn let_long_calls_finish(py: Python) {
    let is_open = || {
        TICKS_TO_GIVE_WAY.store(100, Ordering::Relaxed);
        !matches!(gate().try_write(), Err(std::sync::TryLockError::WouldBlock))
    };
    if !is_open() {
        py.detach(|| {
            while !is_open() {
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
        TICKS_TO_GIVE_WAY.store(0, Ordering::Relaxed);
    }

    // The old gate may count waiting threads, which the child does not have.
    extern "C" fn in_child() {
        std::mem::forget(HELD.take());
        TICKS_TO_GIVE_WAY.store(0, Ordering::Relaxed);
        GATE.store(Box::leak(Box::default()), Ordering::Release);
        ndtable_tensors::threads::abandon_pool();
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
