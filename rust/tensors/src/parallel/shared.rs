//! Results that several threads write at scattered places.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::AtomicI64;

#[inline]
pub fn as_atomic(numbers: &mut [i64]) -> &[AtomicI64] {
    const { assert!(align_of::<AtomicI64>() == align_of::<i64>()) };
    // SAFETY: the two types have one layout, and the numbers stay borrowed for writing.
    unsafe { slice::from_raw_parts(numbers.as_mut_ptr().cast(), numbers.len()) }
}
