//! NumPy's `StringDType`, through the part of its C API that rust-numpy does not bind.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use ndtable_tensors::{Buffer, PackedStrings, Strings, bail};
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::sync::PyOnceLock;

use crate::data::arrays::{self, Array};
use crate::errors::Result;
use crate::runtime::interpreter::{YieldCounter, guard_thread_exit, yield_to_interpreter};
use crate::runtime::locks::{Cost, compute};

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
    // SAFETY: the package requires NumPy 2, whose ABI fixes these slots.
    API.get_or_try_init(py, || unsafe { arrays::api_slot(py, 313) }).copied()
}

/// The elements of an array, with its allocator locked. No Python code may run meanwhile.
struct Locked {
    api: Api,
    allocator: *mut c_void,
    memory: *mut [u8],
    item_size: usize,
}

impl Locked {
    fn new(array: &Array, len: usize) -> Result<Self> {
        if array.len() != len {
            bail!(InvalidArgument, "The array changed while it was read");
        }
        let (api, dtype) = (api(array.py())?, array.dtype());
        let Some(memory) = arrays::memory(array).filter(|_| dtype.num() == TYPE_NUMBER) else {
            bail!(InvalidArgument, "Expected a contiguous array of StringDType");
        };
        // SAFETY: the descriptor is a StringDType's, and the array's own.
        let allocator = unsafe { (api.acquire_allocator)(dtype.as_dtype_ptr().cast()) };
        Ok(Self { api, allocator, memory, item_size: dtype.itemsize() })
    }

    /// The string at `position`, unless that is null.
    fn get(&self, position: usize) -> Result<Option<&[u8]>> {
        let mut string = Unpacked { size: 0, buf: ptr::null() };
        // SAFETY: the element is within the array, whose allocator is locked.
        match unsafe { (self.api.load)(self.allocator, self.element(position), &mut string) } {
            0 if string.size == 0 => Ok(Some(&[])),
            // SAFETY: the bytes that `load` gives stay valid until the allocator is released.
            0 => Ok(Some(unsafe { slice::from_raw_parts(string.buf, string.size) })),
            1 => Ok(None),
            _ => bail!(InvalidArgument, "NumPy cannot read the string at position {position}"),
        }
    }

    fn set(&mut self, position: usize, text: &[u8]) -> Result<()> {
        let element = self.element(position);
        // SAFETY: the element is within the array, whose allocator is locked.
        if unsafe { (self.api.pack)(self.allocator, element, text.as_ptr(), text.len()) } < 0 {
            bail!(
                ResourceExhausted,
                "Out of memory: cannot store the string at position {position}"
            );
        }
        Ok(())
    }

    fn element(&self, position: usize) -> *mut u8 {
        assert!(position * self.item_size < self.memory.len());
        self.memory.cast::<u8>().wrapping_add(position * self.item_size)
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: `new` acquired it, and this is the only release.
        unsafe { (self.api.release_allocator)(self.allocator) }
    }
}

/// Calls `visit` with each position of `array`, which has `len`, for the bytes that it handled. It
/// yields to the interpreter regularly, and the array may change then.
fn for_each(
    array: &Array,
    len: usize,
    mut visit: impl FnMut(&mut Locked, usize) -> Result<usize>,
) -> Result<()> {
    let (yields, mut locked) = (YieldCounter::default(), Locked::new(array, len)?);
    for position in 0..len {
        if yields.is_due_after(visit(&mut locked, position)?) {
            drop(locked);
            yield_to_interpreter(array.py())?;
            locked = Locked::new(array, len)?;
        }
    }
    Ok(())
}

/// The strings of a C-contiguous array, and a flag for each that says whether it is null.
pub fn read(array: &Array) -> Result<(PackedStrings, Buffer<u8>)> {
    guard_thread_exit(array.py());
    // To NumPy, a null whose `na_object` is a string is just that string.
    let spelling =
        array.dtype().getattr("na_object").and_then(|null| null.extract::<PyBackedStr>()).ok();
    let mut strings = PackedStrings::with_capacity(array.len(), 0)?;
    let mut nulls = Buffer::zeroed(array.len())?;
    for_each(array, nulls.len(), |locked, position| {
        let string = locked.get(position)?.or(spelling.as_deref().map(str::as_bytes));
        nulls[position] = u8::from(string.is_none());
        strings.push(string.unwrap_or_default())?;
        Ok(string.map_or(0, <[u8]>::len))
    })?;
    Ok((strings, nulls))
}

/// Fills a new array with `strings`. They are checked here, as NumPy trusts them to be UTF-8.
pub fn write(strings: &dyn Strings, array: &Array) -> Result<()> {
    let find_fault =
        || (!strings.is_known_utf8()).then(|| strings.iter().position(|string| !string.is_utf8()));
    let cost = Cost::of(strings.len(), strings.byte_len());
    if let Some(position) = compute(array.py(), cost, find_fault).flatten() {
        bail!(InvalidArgument, "The text at position {position} is not valid UTF-8");
    }
    let mut strings = strings.iter();
    for_each(array, strings.len(), |locked, position| {
        let text = strings.next().expect("there is a string for each position").bytes();
        locked.set(position, text).map(|()| text.len())
    })
}
