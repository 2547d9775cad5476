//! Threads and vector instructions.

pub mod cut;
mod pool;
pub mod shared;
pub mod simd;
pub mod threads;
