//! The gate that keeps `fork` from catching a call halfway.
//!
//! Every call holds the gate shared, outside any other lock, and a fork takes it exclusively.
//! Reads must too, or the child would inherit a lock held by a thread that it does not have.
#![allow(unsafe_code)]

use std::sync::RwLock;
use std::sync::atomic::{AtomicPtr, Ordering};

static FIRST_GATE: RwLock<()> = RwLock::new(());
static GATE: AtomicPtr<RwLock<()>> = AtomicPtr::new((&raw const FIRST_GATE).cast_mut());

#[inline]
pub fn gate() -> &'static RwLock<()> {
    // SAFETY: it points to a static or to a leaked box, and is only ever read through.
    unsafe { &*GATE.load(Ordering::Acquire) }
}

#[cfg(unix)]
pub fn install_handlers() {
    use std::cell::Cell;
    use std::sync::{Once, PoisonError, RwLockWriteGuard};

    thread_local! {
        static HELD: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
    }

    extern "C" fn before() {
        HELD.set(Some(gate().write().unwrap_or_else(PoisonError::into_inner)));
    }

    extern "C" fn in_parent() {
        HELD.take();
    }

    // The old gate may count waiting threads, which the child does not have.
    extern "C" fn in_child() {
        std::mem::forget(HELD.take());
        GATE.store(Box::leak(Box::default()), Ordering::Release);
        ndtable_tensors::threads::abandon_pool();
    }

    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: Python never unloads an extension, so the handlers stay valid.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

#[cfg(not(unix))]
pub fn install_handlers() {}
