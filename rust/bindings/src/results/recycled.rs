//! Large results in recycled memory. It reaches NumPy as an allocator, so that an array still owns
//! its data, and can be resized or made read-only and writable again like any other.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use ndtable_tensors::Buffer;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::Object;
use crate::data::arrays::api_slot;
use crate::runtime::interpreter::guard_thread_exit;

/// The elements follow their own [`Buffer`], from the next cache line on.
const HEADER: usize = size_of::<Buffer<u8>>().next_multiple_of(64);

/// NumPy's `PyDataMem_Handler`.
#[repr(C)]
struct Handler {
    name: [u8; 127],
    version: u8,
    context: usize,
    malloc: extern "C" fn(usize, usize) -> *mut u8,
    calloc: extern "C" fn(usize, usize, usize) -> *mut u8,
    realloc: unsafe extern "C" fn(usize, *mut u8, usize) -> *mut u8,
    free: unsafe extern "C" fn(usize, *mut u8, usize),
}

static HANDLER: Handler = {
    let mut name = [0; 127];
    name.split_at_mut(7).0.copy_from_slice(b"ndtable");
    Handler { name, version: 1, context: 0, malloc, calloc, realloc, free }
};

pub struct Allocator {
    capsule: Py<PyAny>,
    /// `PyDataMem_SetHandler`, which returns the one before.
    set: unsafe extern "C" fn(*mut ffi::PyObject) -> *mut ffi::PyObject,
}

impl Allocator {
    pub fn get(py: Python<'_>) -> PyResult<&Self> {
        static ALLOCATOR: PyOnceLock<Allocator> = PyOnceLock::new();
        ALLOCATOR.get_or_try_init(py, || {
            let (handler, name) = (ptr::from_ref(&HANDLER).cast::<c_void>(), c"mem_handler");
            // SAFETY: NumPy only reads the handler, which lives for ever, as does the name. Its
            // ABI fixes the slot.
            unsafe {
                let capsule = ffi::PyCapsule_New(handler.cast_mut(), name.as_ptr(), None);
                let capsule = Bound::from_owned_ptr_or_err(py, capsule)?.unbind();
                Ok(Self { capsule, set: api_slot(py, 304)? })
            }
        })
    }

    /// Has the arrays that `create` makes use this allocator.
    pub fn apply<T>(&self, py: Python, create: impl FnOnce() -> T) -> PyResult<T> {
        let usual = self.swap_in(self.capsule.bind(py))?;
        let created = create();
        self.swap_in(&usual).map(|_| created)
    }

    fn swap_in<'py>(&self, capsule: &Object<'py>) -> PyResult<Object<'py>> {
        guard_thread_exit(capsule.py());
        // SAFETY: it is the capsule of a handler. The call gives a new reference, or sets an error.
        unsafe { Bound::from_owned_ptr_or_err(capsule.py(), (self.set)(capsule.as_ptr())) }
    }
}

extern "C" fn malloc(_: usize, size: usize) -> *mut u8 {
    Buffer::scratch(size.saturating_add(HEADER)).map_or(ptr::null_mut(), lend)
}

extern "C" fn calloc(_: usize, count: usize, size: usize) -> *mut u8 {
    Buffer::zeroed(count.saturating_mul(size).saturating_add(HEADER)).map_or(ptr::null_mut(), lend)
}

/// # Safety
/// `old` must be null, or have come from this allocator.
unsafe extern "C" fn realloc(context: usize, old: *mut u8, size: usize) -> *mut u8 {
    let new = malloc(context, size);
    if !(old.is_null() || new.is_null()) {
        // SAFETY: `old` is given up here, and `new` is apart from it, with room for `size` bytes.
        unsafe {
            let old = reclaim(old);
            new.copy_from_nonoverlapping(old[HEADER..].as_ptr(), size.min(old.len() - HEADER));
        }
    }
    new
}

/// # Safety
/// As for [`realloc`].
unsafe extern "C" fn free(_: usize, elements: *mut u8, _: usize) {
    if !elements.is_null() {
        // SAFETY: it is given up here.
        drop(unsafe { reclaim(elements) });
    }
}

fn lend(mut buffer: Buffer<u8>) -> *mut u8 {
    let start = buffer.as_mut_ptr();
    // SAFETY: a buffer is aligned to a cache line, this one has room for the header, and moving it
    // does not move its elements.
    unsafe {
        start.cast::<Buffer<u8>>().write(buffer);
        start.add(HEADER)
    }
}

/// # Safety
/// `elements` must have come from [`lend`], and must not be used again.
unsafe fn reclaim(elements: *mut u8) -> Buffer<u8> {
    // SAFETY: `lend` has put the buffer there.
    unsafe { elements.sub(HEADER).cast::<Buffer<u8>>().read() }
}
