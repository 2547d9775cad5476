//! Operations on tensors that need no table.

pub mod constants;
pub mod dictionary;
pub mod fingerprint;
pub mod floats;
pub mod integers;
pub mod join;
pub mod proto;
pub mod text_file;
pub mod time;
