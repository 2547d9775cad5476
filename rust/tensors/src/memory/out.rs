//! Writing results into memory that need not be initialized.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::slice;

/// The place of one element of a result: a `T`, or room for one. It can only be written.
pub trait Out<T: Copy>: Send + Sized {
    fn set(&mut self, value: T);

    /// Sets all of `out` to `values`, of which there must be just as many.
    fn set_all(out: &mut [Self], values: &[T]);
}

impl<T: Copy + Send> Out<T> for T {
    #[inline(always)]
    fn set(&mut self, value: T) {
        *self = value;
    }

    #[inline(always)]
    fn set_all(out: &mut [Self], values: &[T]) {
        out.copy_from_slice(values);
    }
}

impl<T: Copy + Send> Out<T> for MaybeUninit<T> {
    #[inline(always)]
    fn set(&mut self, value: T) {
        self.write(value);
    }

    #[inline(always)]
    fn set_all(out: &mut [Self], values: &[T]) {
        // SAFETY: `MaybeUninit<T>` has the layout of `T`, and this only reads.
        out.copy_from_slice(unsafe { slice::from_raw_parts(values.as_ptr().cast(), values.len()) });
    }
}
