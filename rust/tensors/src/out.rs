//! Writing results into memory that need not be initialized.

use std::mem::MaybeUninit;

/// The place of one element of a result: a `T`, or room for one. It can only be written.
pub trait Out<T: Copy>: Send + Sized {
    fn set(&mut self, value: T);

    /// Sets all of `out` to `values`, of which there must be just as many.
    #[inline(always)]
    fn set_all(out: &mut [Self], values: &[T]) {
        assert!(out.len() == values.len());
        // This compiles to one copy.
        out.iter_mut().zip(values).for_each(|(out, &value)| out.set(value));
    }
}

impl<T: Copy + Send> Out<T> for T {
    #[inline(always)]
    fn set(&mut self, value: T) {
        *self = value;
    }
}

impl<T: Copy + Send> Out<T> for MaybeUninit<T> {
    #[inline(always)]
    fn set(&mut self, value: T) {
        self.write(value);
    }
}
