//! What an `EmbeddingTable` does beyond holding vectors: pooling, training, admitting, forgetting.

mod admission;
mod bags;
pub mod finite;
pub mod floats;
mod forgetting;
pub mod grouping;
mod initial;
mod optimizers;
pub mod pooling;
mod read;
mod settings;
mod terms;
mod write;

pub use admission::Waiting;
pub use bags::{Bags, Pool, check_offsets};
pub use finite::check_vectors;
pub use grouping::Grouping;
pub use optimizers::Optimizer;
pub use read::{Unseen, Vectors};
pub use settings::{Limits, Progress, Settings};

use ndtable_tensors::{Buffer, DType, OwnedElements, Result, Spec};

use crate::schema::{ColumnId, Schema};

/// When each row was last written, as a [`forgetting::Stamp`]. Waiting keys have one too.
const STAMP: ColumnId = ColumnId::after_value(0);
const STATE: ColumnId = ColumnId::after_value(1);

/// All that an `EmbeddingTable` has beside its rows.
pub struct Training {
    pub settings: Settings,
    pub progress: Progress,
    pub waiting: Waiting,
}

impl Training {
    pub fn new(key: &Spec, settings: Settings) -> Result<Self> {
        settings.check()?;
        Ok(Self { settings, progress: Progress::default(), waiting: Waiting::new(key)? })
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { waiting: self.waiting.try_clone()?, ..*self })
    }

    /// Gets ready for rows of a table whose training has come as far as `other`. It tells which
    /// of their columns are of use: the state of another optimizer is not.
    pub fn receive_from(&mut self, other: &Progress) -> impl Fn(ColumnId) -> bool + use<> {
        self.progress.writes = self.progress.writes.max(other.writes);
        let is_same_optimizer = other.optimizer == self.progress.optimizer;
        move |column| column != STATE || is_same_optimizer
    }

    /// The name of the optimizer whose state the rows hold.
    pub fn optimizer_kind(&self) -> &'static str {
        self.progress.optimizer.name()
    }

    /// The schema of rows with vectors of `dim` floats, and the state of the present optimizer.
    pub fn schema(&self, key: &Spec, dim: usize) -> Result<Schema> {
        schema_of(key, dim, self.progress.optimizer.state_len(dim))
    }
}

fn schema_of(key: &Spec, dim: usize, state_len: usize) -> Result<Schema> {
    let (vector, zeros) = zeroed_column(DType::Float32, &[dim])?;
    let (state, fresh) = zeroed_column(DType::Float32, &[state_len])?;
    with_stamps(Schema::embedding_table(key.clone(), vector, zeros)?)?
        .with_column("state", state, fresh)
}

fn with_stamps(schema: Schema) -> Result<Schema> {
    let (stamp, zeros) = zeroed_column(DType::UInt64, &[2])?;
    schema.with_column("stamp", stamp, zeros)
}

/// A spec, and a default of zeros for it.
fn zeroed_column(dtype: DType, shape: &[usize]) -> Result<(Spec, OwnedElements)> {
    let spec = Spec::new(dtype, shape.to_vec())?;
    let zeros = OwnedElements::Numbers(Buffer::zeroed(spec.width())?);
    Ok((spec, zeros))
}
