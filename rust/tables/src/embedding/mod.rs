//! Training an `EmbeddingTable`: pooling, optimizers, admission and eviction.

pub mod admission;
mod bags;
pub mod eviction;
pub mod finite;
pub mod floats;
pub mod frequency;
pub mod gradients;
pub mod grouping;
mod initial;
pub mod matrix;
pub mod optimizers;
pub mod pooling;
pub mod precision;
mod quantized;
mod read;
mod settings;
pub mod sparse_gradient;
pub mod stamps;
mod stats;

pub use admission::AdmissionCounts;
pub use bags::{Bags, Pooling, check_offsets};
pub use finite::check_vectors;
pub use frequency::FrequencySketch;
pub use grouping::Grouping;
pub use initial::InitialVector;
pub use optimizers::Optimizer;
pub use precision::Precision;
pub use read::{OnMissing, Vectors};
pub use settings::{Evict, Init, Settings, TrainingProgress};
pub use sparse_gradient::{DistinctKeys, SparseGradient};
pub use stamps::StampDictionary;
pub use stats::{Stats, Totals};

use ndtable_tensors::{Buffer, DType, OwnedElements, Result, Spec};

use crate::schema::{ColumnSchema, Kind, Schema};

/// The name of the column that holds each row's optimizer state.
pub const STATE: &str = "state";

/// The state of an `EmbeddingTable` other than its rows.
pub struct TrainingState {
    pub settings: Settings,
    pub progress: TrainingProgress,
    pub admission: AdmissionCounts,
    /// It is empty in a mapped table.
    pub stamps: StampDictionary,
    /// It is empty unless the table evicts by frequency.
    pub frequencies: FrequencySketch,
    /// The number of candidates in the table's file. A mapped table leaves them there.
    pub saved_candidates: usize,
}

impl TrainingState {
    pub fn new(key: &Spec, settings: Settings) -> Result<Self> {
        settings.check()?;
        Ok(Self {
            settings,
            progress: TrainingProgress::default(),
            admission: AdmissionCounts::new(key)?,
            stamps: StampDictionary::default(),
            frequencies: FrequencySketch::default(),
            saved_candidates: 0,
        })
    }

    pub fn try_clone(&self) -> Result<Self> {
        let admission = AdmissionCounts(self.admission.0.try_clone()?);
        let (stamps, frequencies) = (self.stamps.try_clone()?, self.frequencies.try_clone()?);
        Ok(Self { admission, stamps, frequencies, ..*self })
    }

    /// Prepares to import the rows of a table with the progress `other`. Returns which columns to
    /// import: all but the state of a different optimizer.
    pub fn receive_from(&mut self, other: &TrainingProgress) -> impl Fn(&str) -> bool + use<> {
        self.progress.writes = self.progress.writes.max(other.writes);
        let is_same_optimizer = other.optimizer == self.progress.optimizer;
        move |column| column != STATE || is_same_optimizer
    }

    /// The schema of rows with vectors of `dim` floats, and the state of the present optimizer.
    pub fn schema(&self, key: &Spec, dim: usize) -> Result<Schema> {
        schema_of(key, dim, self.progress.optimizer.state_len(dim))
    }
}

pub fn schema_of(key: &Spec, dim: usize, state_len: usize) -> Result<Schema> {
    let (vector, zeros) = zeroed_column(Spec::new(DType::Float32, vec![dim])?)?;
    let (state, fresh) = zeroed_column(Spec::new(DType::Float32, vec![state_len])?)?;
    let schema = Schema::new(Kind::EmbeddingTable, key.clone())?;
    let schema = schema.with_column(ColumnSchema::VALUE, vector, zeros)?;
    stamps::add_code_column(schema.with_column(STATE, state, fresh)?)
}

/// A spec, and a default of zeros for it.
fn zeroed_column(spec: Spec) -> Result<(Spec, OwnedElements)> {
    let zeros = OwnedElements::Numbers(Buffer::zeroed(spec.width())?);
    Ok((spec, zeros))
}
