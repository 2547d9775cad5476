//! What the file of an `EmbeddingTable` holds beside its rows.

use ndtable_tensors::Result;
use serde::{Deserialize, Serialize};

use super::reader::{Reader, Section, blame_file};
use super::{damaged, names, too_new};
use crate::MAX_ENTRIES;
use crate::embedding::{Progress, Settings, Training, Waiting};
use crate::schema::{Kind, Schema};

/// The JSON of the metadata key `training`.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    #[serde(flatten)]
    settings: Settings,
    #[serde(flatten)]
    progress: Progress,
    /// The number of waiting keys.
    waiting: usize,
}

impl Note {
    pub fn of(training: &Training) -> Self {
        let Training { settings, progress, ref waiting } = *training;
        Self { settings, progress, waiting: waiting.0.store().len() }
    }
}

impl Reader<'_> {
    /// The training of a table of `schema`, if that has any, without the waiting keys.
    pub fn training(&self, schema: &Schema) -> Result<Option<Training>> {
        let Some(vectors) = schema.value().filter(|_| schema.kind() == Kind::EmbeddingTable) else {
            return Ok(None);
        };
        let Note { settings, progress, .. } = self.header().note(names::TRAINING)?;
        let training =
            Training { progress, ..Training::new(schema.key(), settings).map_err(blame_file)? };
        let dim = vectors.spec.count();
        if dim == 0 {
            return Err(damaged("its vectors are empty"));
        }
        let expected = training.schema(schema.key(), dim)?;
        if !expected.has_columns_of(schema) {
            return Err(too_new("its EmbeddingTable has unknown columns"));
        }
        if !expected.is_like(schema) {
            return Err(damaged("its defaults are not those of an EmbeddingTable"));
        }
        Ok(Some(training))
    }

    /// As [`Self::training`], with the waiting keys.
    pub fn whole_training(&self, schema: &Schema) -> Result<Option<Training>> {
        let Some(training) = self.training(schema)? else { return Ok(None) };
        let waiting = self.read_section(self.waiting_section(&training)?, None)?;
        Ok(Some(Training { waiting: Waiting(super::load::linked(waiting)?), ..training }))
    }

    pub(super) fn waiting_section(&self, training: &Training) -> Result<Section> {
        let row_count = self.header().note::<Note>(names::TRAINING)?.waiting;
        if row_count > MAX_ENTRIES {
            return Err(damaged("its counts are impossible"));
        }
        let schema = training.waiting.0.store().schema().clone();
        Ok(Section { prefix: names::WAITING, schema, row_count })
    }
}
