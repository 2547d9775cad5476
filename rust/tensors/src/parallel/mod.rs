//! Threads and vector instructions.

pub mod cut;
mod pool;
pub mod simd;
pub mod threads;
