//! The guard for calling into Python or NumPy, and yielding to the interpreter.
//!
//! Almost any such call can run Python code, if only a finalizer, or give up the GIL. Two things
//! can then happen:
//!
//! - An input can change. So no pointer into one is kept across a call that may run its code.
//! - The thread can be ended. Before 3.14, a daemon thread that wants the GIL back while the
//!   interpreter exits gets `pthread_exit`, which glibc carries out by unwinding. That would run
//!   destructors without the GIL, and then abort. [`guard_thread_exit`] parks the thread, as 3.14 itself does.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Whether the GIL keeps other threads from changing an object until Python code runs.
pub const HAS_GIL: bool = !cfg!(Py_GIL_DISABLED);

static NO_OP: OnceLock<Py<PyAny>> = OnceLock::new();

pub fn set_up(py: Python) -> PyResult<()> {
    let _ = NO_OP.set(py.eval(c"lambda: None", Some(&PyDict::new(py)), None)?.unbind());
    Ok(())
}

/// Counts work that is done with the GIL held, so as to yield to the interpreter regularly.
#[derive(Default)]
pub struct YieldCounter {
    work: Cell<usize>,
}

impl YieldCounter {
    /// Visiting an object takes about as long as copying this many bytes.
    const OBJECT_BYTES: usize = 256;
    const WORK_PER_YIELD: usize = 1 << 20;

    /// Counts one object that holds `bytes`, and returns whether it is time to yield.
    #[inline]
    pub fn is_due_after(&self, bytes: usize) -> bool {
        let work = self.work.get() + Self::OBJECT_BYTES + bytes;
        let is_due = work >= Self::WORK_PER_YIELD;
        self.work.set(if is_due { 0 } else { work });
        is_due
    }

    /// Counts one object that holds `bytes`, and yields if it is time.
    #[inline]
    pub fn count(&self, py: Python, bytes: usize) -> PyResult<()> {
        if self.is_due_after(bytes) { yield_to_interpreter(py) } else { Ok(()) }
    }
}

/// Lets the interpreter handle Ctrl-C, and pass the GIL to a thread that has waited long enough.
/// It does both on entering any function.
#[cold]
pub fn yield_to_interpreter(py: Python) -> PyResult<()> {
    guard_thread_exit(py);
    NO_OP.get().expect("the module has been set up").call0(py).map(drop)
}

/// Call this before calling into Python or NumPy. It holds for the rest of the binding.
#[inline]
pub fn guard_thread_exit(_: Python) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let _ = glibc::HANDLER.try_with(glibc::CleanupHandler::install);
}

/// Other systems end a thread without unwinding it.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::ffi::{c_int, c_void};
    use std::ptr;

    /// `struct _pthread_cleanup_buffer`, which glibc fills in.
    #[derive(Default)]
    #[repr(C)]
    struct CleanupBuffer {
        _routine_argument_and_type: [usize; 3],
        previous: usize,
    }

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
    pub struct CleanupHandler(*mut CleanupBuffer);

    thread_local! {
        pub static HANDLER: CleanupHandler = CleanupHandler(Box::into_raw(Box::default()));
    }

    impl CleanupHandler {
        /// It is not enough to do this once, as any `longjmp` makes glibc drop the handler.
        #[inline]
        pub fn install(&self) {
            if newest_handler() == 0 {
                // SAFETY: the buffer stays where it is for as long as it is in the thread's list.
                unsafe { _pthread_cleanup_push(self.0, park_if_exiting, ptr::null_mut()) };
            }
        }
    }

    impl Drop for CleanupHandler {
        fn drop(&mut self) {
            // SAFETY: it is popped only if it is the newest, and the thread is ending, so that it
            // cannot lie under another. Then nothing refers to the buffer.
            unsafe {
                if newest_handler() == self.0.addr() {
                    _pthread_cleanup_pop(self.0, 0);
                }
                drop(Box::from_raw(self.0));
            }
        }
    }

    /// The address of the buffer at the head of this thread's list, or 0.
    #[inline]
    fn newest_handler() -> usize {
        let mut probe = CleanupBuffer::default();
        // SAFETY: the probe is popped before it goes, and nothing runs in between.
        unsafe {
            _pthread_cleanup_push(&mut probe, park_if_exiting, ptr::null_mut());
            _pthread_cleanup_pop(&mut probe, 0);
        }
        probe.previous
    }

    extern "C" fn park_if_exiting(_: *mut c_void) {
        // SAFETY: it only reads a flag, and needs no GIL.
        while unsafe { pyo3::ffi::Py_IsInitialized() } == 0 {
            std::thread::park();
        }
    }
}
