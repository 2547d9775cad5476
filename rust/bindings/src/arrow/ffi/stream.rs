//! `ArrowArrayStream`: the chunks of a column, one at a time.

use std::any::Any;
use std::ffi::{CStr, c_char, c_int, c_void};

use ndtable_tensors::{Buffer, error};
use pyo3::Python;
use pyo3::exceptions::PyOSError;

use super::{Arrays, ArrowArray, ArrowSchema, contents};
use crate::Object;
use crate::arrow::malformed;
use crate::errors::{Failure, Result};

// These are the same on every system.
const ENOMEM: c_int = 12;
const EINVAL: c_int = 22;

const CHUNKS_BETWEEN_CHECKS: usize = 64;
/// Far more than a producer needs to export the chunks between two checks.
const HEADROOM_BYTES: usize = 4 << 20;

#[repr(C)]
pub struct ArrowArrayStream {
    get_schema: Option<Getter<ArrowSchema>>,
    get_next: Option<Getter<ArrowArray>>,
    get_last_error: Option<unsafe extern "C" fn(*mut ArrowArrayStream) -> *const c_char>,
    release: Option<unsafe extern "C" fn(*mut ArrowArrayStream)>,
    private_data: *mut c_void,
}

type Getter<T> = unsafe extern "C" fn(*mut ArrowArrayStream, *mut T) -> c_int;

super::releasable!(ArrowArrayStream);

// SAFETY: one that is exported owns only a schema and an array, which may go to any thread.
unsafe impl Send for ArrowArrayStream {}

/// The `private_data` of an exported stream.
struct OneChunk {
    schema: ArrowSchema,
    /// It is released once it has been read, which also marks the end.
    array: ArrowArray,
}

impl ArrowArrayStream {
    /// A stream of one `array`.
    pub fn exported(schema: ArrowSchema, array: ArrowArray) -> Self {
        /// # Safety
        /// `stream` must be live and made here, and nothing else may use it during `'a`.
        unsafe fn chunk_of<'a>(stream: *mut ArrowArrayStream) -> &'a mut OneChunk {
            // SAFETY: the caller vouches for it.
            let owner = unsafe { &mut *(*stream).private_data.cast::<Box<dyn Any>>() };
            owner.downcast_mut().expect("the stream was made here")
        }

        unsafe extern "C" fn get_schema(
            this: *mut ArrowArrayStream,
            out: *mut ArrowSchema,
        ) -> c_int {
            // SAFETY: a consumer makes one call at a time on a live stream, with room for a struct.
            unsafe { out.write(chunk_of(this).schema.duplicate()) };
            0
        }

        unsafe extern "C" fn get_next(this: *mut ArrowArrayStream, out: *mut ArrowArray) -> c_int {
            // SAFETY: as above.
            unsafe {
                out.write(std::mem::replace(&mut chunk_of(this).array, ArrowArray::RELEASED))
            };
            0
        }

        extern "C" fn no_error(_: *mut ArrowArrayStream) -> *const c_char {
            std::ptr::null()
        }

        let owner: Box<dyn Any> = Box::new(OneChunk { schema, array });
        Self {
            get_schema: Some(get_schema),
            get_next: Some(get_next),
            get_last_error: Some(no_error),
            release: Some(Self::release_leaked),
            private_data: Box::into_raw(Box::new(owner)).cast(),
        }
    }
}

/// A stream that has not been released.
pub struct Stream<'py> {
    raw: ArrowArrayStream,
    get_schema: Getter<ArrowSchema>,
    get_next: Getter<ArrowArray>,
    py: Python<'py>,
}

impl<'py> Stream<'py> {
    /// Moves the stream out of `capsule`, where a second reader would take it for an empty one.
    pub fn take(capsule: Object<'py>) -> Result<Self> {
        let place = contents::<ArrowArrayStream>(&capsule, c"arrow_array_stream")?;
        // SAFETY: a capsule of this name holds this struct, which the protocol lets us move.
        let raw = unsafe { place.replace(ArrowArrayStream::RELEASED) };
        match (raw.get_schema, raw.get_next, raw.release) {
            (Some(get_schema), Some(get_next), Some(_)) => {
                Ok(Self { raw, get_schema, get_next, py: capsule.py() })
            }
            _ => Err(malformed("its stream was already used").into()),
        }
    }

    pub fn schema(&mut self) -> Result<ArrowSchema> {
        self.get(self.get_schema, ArrowSchema::RELEASED)
    }

    pub fn drain(mut self, arrays: &mut Arrays) -> Result<()> {
        loop {
            for _ in 0..CHUNKS_BETWEEN_CHECKS {
                let array = self.get(self.get_next, ArrowArray::RELEASED)?;
                if array.is_released() {
                    return Ok(());
                }
                arrays.push(array)?;
            }
            self.py.check_signals()?;
            // Producers allocate for each chunk and abort if they cannot, so be refused first.
            Buffer::<u8>::with_capacity(HEADROOM_BYTES)?;
        }
    }

    fn get<T>(&mut self, getter: Getter<T>, mut empty: T) -> Result<T> {
        // SAFETY: the stream is live, and its getters fill an empty struct.
        match unsafe { getter(&mut self.raw, &mut empty) } {
            0 => Ok(empty),
            code => Err(self.failure(code)),
        }
    }

    fn failure(&mut self, code: c_int) -> Failure {
        let cause = self.last_error().unwrap_or_else(|| format!("error code {code}"));
        let message = format!("The Arrow stream failed: {cause}");
        match code {
            ENOMEM => error!(ResourceExhausted, "{message}").into(),
            EINVAL => error!(InvalidArgument, "{message}").into(),
            _ => PyOSError::new_err((code, message)).into(),
        }
    }

    fn last_error(&mut self) -> Option<String> {
        // SAFETY: the stream is live. It gives null, or a C string that lasts until its next call.
        unsafe {
            let text = self.raw.get_last_error?(&mut self.raw);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }
}
