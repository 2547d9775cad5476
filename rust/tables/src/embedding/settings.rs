//! A table's settings and its training progress. A file holds both as JSON, under these field
//! names.

use std::num::NonZeroU32;

use ndtable_tensors::{Result, bail, error};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::initial::MAX_NORMAL;
use super::optimizers::OptimizerKind;
use super::stats::Totals;

/// Files and the bindings both go through serde, so in Rust a new setting is declared only here.
/// It needs a `#[serde(default)]` for older files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    #[serde(default)]
    pub init: Init,
    pub init_scale: f64,
    pub seed: u64,

    /// The number of updates in which a key must appear to get a row.
    pub min_count: NonZeroU32,
    pub max_rows: Option<usize>,
    #[serde(default)]
    pub evict: Evict,
    /// The number of updates after its last write at which a row expires.
    pub ttl: Option<u64>,
}

/// The distribution of the numbers in an initial vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Init {
    #[default]
    Uniform,
    Normal,
}

/// Which rows go first when there are more than `max_rows`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evict {
    #[default]
    LeastRecent,
    LeastFrequent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrainingProgress {
    /// `step` counts updates, and `writes` counts updates and inserts.
    pub step: u64,
    pub(crate) writes: u64,
    /// The optimizer whose state the rows hold.
    pub(crate) optimizer: OptimizerKind,
    /// The `ttl` of the last sweep for expired rows.
    pub(crate) swept_ttl: Option<u64>,
    #[serde(default)]
    pub(crate) totals: Totals,
}

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        let scale = self.init_scale;
        check_setting("init_scale", scale)?;
        if self.init == Init::Normal && scale * MAX_NORMAL > f32::MAX.into() {
            bail!(
                InvalidArgument,
                "init_scale must be at most 5e37 with init='normal', or a vector could overflow \
                 float32; it is {scale:?}"
            );
        }
        Ok(())
    }

    /// The oldest version of the file format whose readers all respect these settings.
    pub(crate) fn file_version(&self) -> u64 {
        if (self.init, self.evict) == (Init::Uniform, Evict::LeastRecent) { 2 } else { 3 }
    }

    /// These settings with other values for some fields. Those that decide initial vectors stay.
    pub(crate) fn with(&self, changes: Map<String, Value>) -> Result<Self> {
        let mut fields = json!(self);
        for (name, value) in changes {
            match (&name[..], fields.get_mut(&name)) {
                (_, None) => bail!(InvalidArgument, "There is no setting {name}"),
                ("seed" | "init" | "init_scale", _) => {
                    bail!(InvalidArgument, "{name} cannot be changed")
                }
                (_, Some(field)) => *field = value,
            }
        }
        let settings =
            Self::deserialize(fields).map_err(|cause| error!(InvalidArgument, "{cause}"))?;
        settings.check().map(|()| settings)
    }
}

/// Refuses a number that is negative, or that is not finite as a float32.
pub(super) fn check_setting(name: &str, number: f64) -> Result<()> {
    if number < 0.0 || !(number as f32).is_finite() {
        bail!(InvalidArgument, "{name} must be finite and not negative, not {number:?}");
    }
    Ok(())
}
