//! The guard for calling into Python or NumPy, and taking turns with the interpreter.
//!
//! Almost any such call can run Python code, if only a finalizer, or give up the GIL. Two things
//! can then happen:
//!
//! - An input can change. So no pointer into one is kept across a call that may run its code.
//! - The thread can be ended. Before 3.14, a daemon thread that wants the GIL back while the
//!   interpreter exits gets `pthread_exit`, which glibc carries out by unwinding. That would run
//!   destructors without the GIL, and then abort. [`guard`] parks the thread, as 3.14 itself does.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyDict;

/// How many Python objects are visited between turns.
pub const STEPS_IN_A_TURN: usize = 4096;

static NO_OP: OnceLock<Py<PyAny>> = OnceLock::new();

pub fn set_up(py: Python) -> PyResult<()> {
    let _ = NO_OP.set(py.eval(c"lambda: None", Some(&PyDict::new(py)), None)?.unbind());
    Ok(())
}

/// Lets the interpreter handle Ctrl-C, and pass the GIL to a thread that has waited long enough.
/// It does both on entering any function.
#[cold]
pub fn give_a_turn(py: Python) -> PyResult<()> {
    guard(py);
    NO_OP.get().expect("the module has been set up").call0(py).map(drop)
}

/// Call this before calling into Python or NumPy. It holds for the rest of the thread's life.
#[inline]
pub fn guard(_: Python) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let _ = glibc::HANDLER.try_with(|_| ());
}

/// Other systems end a thread without unwinding it.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::ffi::{c_int, c_void};
    use std::ptr;

    /// `struct _pthread_cleanup_buffer`, which glibc fills in.
    type CleanupBuffer = [usize; 4];

    unsafe extern "C" {
        fn _pthread_cleanup_push(
            buffer: *mut CleanupBuffer,
            routine: extern "C" fn(*mut c_void),
            argument: *mut c_void,
        );
        fn _pthread_cleanup_pop(buffer: *mut CleanupBuffer, execute: c_int);
    }

    /// glibc runs a handler once unwinding has passed its buffer, and takes one that lies off the
    /// stack to be passed already. So this one runs before any frame is unwound.
    pub struct Handler(*mut CleanupBuffer);

    thread_local! {
        pub static HANDLER: Handler = {
            let buffer = Box::into_raw(Box::default());
            // SAFETY: the buffer stays where it is until it has been popped.
            unsafe { _pthread_cleanup_push(buffer, park_if_exiting, ptr::null_mut()) };
            Handler(buffer)
        };
    }

    impl Drop for Handler {
        fn drop(&mut self) {
            // SAFETY: this thread pushed it, and is ending, so it has no later handler.
            unsafe {
                _pthread_cleanup_pop(self.0, 0);
                drop(Box::from_raw(self.0));
            }
        }
    }

    extern "C" fn park_if_exiting(_: *mut c_void) {
        // SAFETY: it only reads a flag, and needs no GIL.
        while unsafe { pyo3::ffi::Py_IsInitialized() } == 0 {
            std::thread::park();
        }
    }
}
