//! Running kernels for a thread whose stack is too small for them. Python allows one of 32 KiB.
#![allow(unsafe_code)]

use std::panic::resume_unwind;
use std::thread;

/// The kernels keep a chunk of keys on the stack, and take about half of this at their deepest.
const NEEDED_BYTES: usize = 96 << 10;

/// Runs `work` here or, if little of the stack is left, on a thread of its own.
#[inline]
pub fn with_room<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    if has_less_than(NEEDED_BYTES) { elsewhere(work) } else { work() }
}

/// For recursion that needs the GIL, and so cannot move.
#[inline]
pub fn is_nearly_full() -> bool {
    has_less_than(8 << 10)
}

#[inline]
fn has_less_than(bytes: usize) -> bool {
    let here = std::ptr::from_ref(&std::hint::black_box(0u8)).addr();
    LOWEST.try_with(|&lowest| here.wrapping_sub(lowest) < bytes) == Ok(true)
}

#[cold]
#[inline(never)]
fn elsewhere<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let (mut work, mut result) = (Some(work), None);
    run_elsewhere(&mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

#[inline(never)]
fn run_elsewhere(run: &mut (dyn FnMut() + Send)) {
    if !on_new_thread(run) {
        run(); // most calls fit anyway
    }
}

fn on_new_thread(run: &mut (dyn FnMut() + Send)) -> bool {
    thread::scope(|scope| {
        let started = thread::Builder::new().stack_size(4 * NEEDED_BYTES).spawn_scoped(scope, run);
        started.map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).is_ok()
    })
}

thread_local! {
    /// The lowest address of this thread's stack, or 0 if that is not known.
    static LOWEST: usize = lowest_address();
}

#[cfg(target_os = "linux")]
fn lowest_address() -> usize {
    #[cfg(target_env = "musl")]
    // SAFETY: neither call can fail.
    if unsafe { libc::gettid() == libc::getpid() } {
        return 0; // of the main thread's stack, musl counts only what has been used so far
    }
    let mut attributes = std::mem::MaybeUninit::uninit();
    let (mut lowest, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    lowest.addr()
}

#[cfg(target_os = "macos")]
fn lowest_address() -> usize {
    // SAFETY: both calls only read the record of this thread, which is alive.
    unsafe {
        let thread = libc::pthread_self();
        libc::pthread_get_stackaddr_np(thread).addr() - libc::pthread_get_stacksize_np(thread)
    }
}

#[cfg(windows)]
fn lowest_address() -> usize {
    /// The stack overflows on reaching the guard pages, which lie within its limits.
    const GUARD_BYTES: usize = 16 << 10;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        // SAFETY: it only writes to the two numbers, and cannot fail.
        safe fn GetCurrentThreadStackLimits(lowest: &mut usize, highest: &mut usize);
    }
    let (mut lowest, mut highest) = (0, 0);
    GetCurrentThreadStackLimits(&mut lowest, &mut highest);
    lowest + GUARD_BYTES
}

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
fn lowest_address() -> usize {
    0
}
