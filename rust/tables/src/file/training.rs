//! What the file of an `EmbeddingTable` holds other than its rows.

use ndtable_tensors::{Buffer, DType, Result, Spec};
use serde::{Deserialize, Serialize};

use super::reader::{Reader, Section, as_data_loss};
use super::{damaged, names, too_new};
use crate::MAX_ENTRIES;
use crate::embedding::frequency::Block;
use crate::embedding::stamps::with_stamps;
use crate::embedding::{
    AdmissionCounts, Evict, FrequencySketch, Settings, TrainingProgress, TrainingState,
};
use crate::schema::{Kind, Schema};

/// The JSON of the metadata key `training`.
#[derive(Serialize, Deserialize)]
pub(super) struct TrainingMetadata {
    #[serde(flatten)]
    settings: Settings,
    #[serde(flatten)]
    progress: TrainingProgress,
    /// The number of admission candidates.
    #[serde(rename = "waiting")]
    candidates: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sketch: Option<SketchMetadata>,
}

#[derive(Serialize, Deserialize)]
struct SketchMetadata {
    blocks: usize,
    counted: u64,
}

impl TrainingMetadata {
    pub fn of(training: &TrainingState) -> Self {
        let TrainingState { settings, progress, ref admission, ref frequencies, .. } = *training;
        let (blocks, counted) = (frequencies.blocks.len(), frequencies.counted);
        let sketch = (blocks > 0).then_some(SketchMetadata { blocks, counted });
        Self { settings, progress, candidates: admission.0.store().len(), sketch }
    }
}

impl Reader<'_> {
    /// The training state of a table of `schema`, if it has any, without the counts for admission
    /// and for eviction.
    pub fn training(&self, schema: &Schema) -> Result<Option<TrainingState>> {
        let Some(vectors) = schema.value().filter(|_| schema.kind() == Kind::EmbeddingTable) else {
            return Ok(None);
        };
        let TrainingMetadata { settings, progress, candidates, .. } =
            self.header.extensible_json(names::TRAINING)?;
        let training = TrainingState {
            progress,
            saved_candidates: candidates,
            ..TrainingState::new(schema.key(), settings).map_err(as_data_loss)?
        };
        let dim = vectors.spec.count();
        if dim == 0 {
            return Err(damaged("its vectors are empty"));
        }
        let expected = with_stamps(&training.schema(schema.key(), dim)?)?;
        if !expected.has_columns_of(schema) {
            return Err(too_new("its EmbeddingTable has unknown columns"));
        }
        if !expected.is_like(schema) {
            return Err(damaged("its defaults are not those of an EmbeddingTable"));
        }
        Ok(Some(training))
    }

    /// As [`Self::training`], with those counts.
    pub fn whole_training(&self, schema: &Schema) -> Result<Option<TrainingState>> {
        let Some(mut training) = self.training(schema)? else { return Ok(None) };
        let section = self.admission_section(&training)?;
        let admission = self.read_section(section, None, Some(&mut training.stamps))?;
        Ok(Some(TrainingState {
            admission: AdmissionCounts(super::load::linked(admission)?),
            frequencies: self.frequencies()?,
            ..training
        }))
    }

    pub(super) fn frequencies(&self) -> Result<FrequencySketch> {
        let TrainingMetadata { settings, sketch, .. } =
            self.header.extensible_json(names::TRAINING)?;
        let Some(SketchMetadata { blocks, counted }) = sketch else {
            return Ok(FrequencySketch::default());
        };
        if settings.evict == Evict::LeastRecent || !blocks.is_power_of_two() || blocks > MAX_ENTRIES
        {
            return Err(damaged("its sketch is impossible"));
        }
        let block = Spec::new(DType::UInt8, vec![size_of::<Block>()])?;
        let counters = self.read_items(names::SKETCH, &block, blocks)?.elements;
        let blocks = Buffer::copy_of(bytemuck::cast_slice(counters.view().numbers()))?;
        Ok(FrequencySketch { blocks, counted })
    }

    pub(super) fn admission_section(&self, training: &TrainingState) -> Result<Section> {
        let row_count =
            self.header.extensible_json::<TrainingMetadata>(names::TRAINING)?.candidates;
        if row_count > MAX_ENTRIES {
            return Err(damaged("its counts are impossible"));
        }
        let schema = with_stamps(training.admission.0.store().schema())?.into();
        Ok(Section { prefix: names::ADMISSION, schema, row_count })
    }
}
