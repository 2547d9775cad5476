//! The keys and values of one call, and their encoding in rows.

pub mod compress;
pub mod encoded;
pub mod fingerprint;
pub mod keys;
pub mod operand;
