//! What a table was told, and how far its training has come. A file holds both as JSON.

use std::num::NonZeroU32;

use ndtable_tensors::{Result, bail};
use serde::{Deserialize, Serialize};

use super::optimizers::OptimizerKind;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub init_scale: f64,
    pub seed: u64,
    #[serde(flatten)]
    pub limits: Limits,
}

/// The settings that can change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// A key gets its row in this update that holds it.
    pub min_count: NonZeroU32,
    pub max_rows: Option<usize>,
    /// The updates that a row outlives after its last write.
    pub ttl: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The updates so far, and the updates and inserts together.
    pub step: u64,
    pub(super) writes: u64,
    /// Whose state the rows hold.
    pub(super) optimizer: OptimizerKind,
    /// The `ttl` by which rows were last looked over.
    pub(super) swept_ttl: Option<u64>,
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        check_setting("init_scale", self.init_scale)
    }
}

/// Refuses a number that is negative, or that is not finite as a float32.
pub(super) fn check_setting(name: &str, number: f64) -> Result<()> {
    if number < 0.0 || !(number as f32).is_finite() {
        bail!(InvalidArgument, "{name} must be finite and not negative, not {number:?}");
    }
    Ok(())
}
