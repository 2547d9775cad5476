//! NumPy's `StringDType`, through the part of its C API that rust-numpy does not bind.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use ndtable_tensors::{Buffer, PackedStrings, Strings, bail};
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;

use crate::arrays::{self, Array};
use crate::errors::Result;

const TYPE_NUMBER: c_int = 2056;

#[repr(C)]
struct Unpacked {
    size: usize,
    buf: *const u8,
}

/// Slots 313 to 318 of NumPy 2's table of functions.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Api {
    load: unsafe extern "C" fn(*mut c_void, *const u8, *mut Unpacked) -> c_int,
    pack: unsafe extern "C" fn(*mut c_void, *mut u8, *const u8, usize) -> c_int,
    _pack_null: usize,
    acquire_allocator: unsafe extern "C" fn(*const c_void) -> *mut c_void,
    _acquire_allocators: usize,
    release_allocator: unsafe extern "C" fn(*mut c_void),
}

pub fn api(py: Python) -> PyResult<Api> {
    static API: PyOnceLock<Api> = PyOnceLock::new();
    let fetch = || {
        let capsule = py.import("numpy._core.multiarray")?.getattr("_ARRAY_API")?;
        let table = capsule.cast::<PyCapsule>()?.pointer_checked(None)?;
        // SAFETY: the package requires NumPy 2, whose ABI fixes these slots.
        Ok(unsafe { table.cast::<usize>().add(313).cast::<Api>().read() })
    };
    API.get_or_try_init(py, fetch).copied()
}

/// The elements of an array, with its allocator locked. No Python code may run meanwhile.
struct Locked {
    api: Api,
    allocator: *mut c_void,
    first: *mut u8,
    item_size: usize,
}

impl Locked {
    fn new(array: &Array) -> Result<Self> {
        let (api, dtype) = (api(array.py())?, array.dtype());
        let Some(memory) = arrays::memory(array).filter(|_| dtype.num() == TYPE_NUMBER) else {
            bail!(InvalidArgument, "Expected a contiguous array of StringDType");
        };
        // SAFETY: the descriptor is a StringDType's, and the array's own.
        let allocator = unsafe { (api.acquire_allocator)(dtype.as_dtype_ptr().cast()) };
        Ok(Self { api, allocator, first: memory.cast(), item_size: dtype.itemsize() })
    }

    fn element(&self, position: usize) -> *mut u8 {
        self.first.wrapping_add(position * self.item_size)
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: `new` acquired it, and this is the only release.
        unsafe { (self.api.release_allocator)(self.allocator) }
    }
}

/// The strings of a C-contiguous array, and a flag for each that says whether it is null.
pub fn read(array: &Array) -> Result<(PackedStrings, Buffer<u8>)> {
    let mut strings = PackedStrings::with_capacity(array.len(), 0)?;
    let mut nulls = Buffer::zeroed(array.len())?;
    // To NumPy, a null that is spelt as a string is just that string.
    let spelling =
        array.dtype().getattr("na_object").and_then(|null| null.extract::<PyBackedStr>()).ok();
    let locked = Locked::new(array)?;
    for (position, null) in nulls.iter_mut().enumerate() {
        let mut string = Unpacked { size: 0, buf: ptr::null() };
        // SAFETY: the element is within the array, whose allocator is locked.
        match unsafe { (locked.api.load)(locked.allocator, locked.element(position), &mut string) }
        {
            0 if string.size > 0 => {
                // SAFETY: the bytes that `load` gives stay valid until the allocator is released.
                strings.write(unsafe { slice::from_raw_parts(string.buf, string.size) })?
            }
            0 => {}
            1 => match &spelling {
                Some(spelling) => strings.write(spelling.as_bytes())?,
                None => *null = 1,
            },
            _ => bail!(InvalidArgument, "NumPy cannot read the string at position {position}"),
        }
        strings.finish_string()?;
    }
    Ok((strings, nulls))
}

/// Fills a new array with `strings`. They are checked here, as NumPy trusts them to be UTF-8.
pub fn write(strings: &dyn Strings, array: &Array) -> Result<()> {
    assert_eq!(strings.len(), array.len());
    if !strings.is_surely_text()
        && let Some(position) = strings.iter().position(|string| !string.is_utf8())
    {
        bail!(InvalidArgument, "The text at position {position} is not valid UTF-8");
    }
    let locked = Locked::new(array)?;
    for (position, string) in strings.iter().enumerate() {
        let bytes = string.bytes();
        // SAFETY: the element is within the array, whose allocator is locked.
        if unsafe {
            (locked.api.pack)(
                locked.allocator,
                locked.element(position),
                bytes.as_ptr(),
                bytes.len(),
            )
        } < 0
        {
            bail!(
                ResourceExhausted,
                "Out of memory: cannot store the string at position {position}"
            );
        }
    }
    Ok(())
}
