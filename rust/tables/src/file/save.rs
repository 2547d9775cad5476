//! Saving all that a table holds.

use std::io::{Seek, Write};

use ndtable_tensors::Result;

use super::header::Header;
use super::names;
use super::plan::FilePlan;
use super::training::TrainingMetadata;
use crate::embedding::TrainingState;
use crate::engine::Engine;

/// Writes the data and the index of `engine`.
pub fn save(
    engine: &Engine,
    training: Option<&TrainingState>,
    lookup_note: Option<&str>,
    out: &mut (impl Write + Seek),
) -> Result<()> {
    // A table that was reserved large should not make a large file.
    let fitted = engine.fitted_buckets()?;
    let mut plan = plan_data(engine, training);
    lookup_note.inspect(|note| plan.set("lookup", note));
    plan.add_index(engine, fitted.as_ref());
    plan.write(out).map(drop)
}

/// A file that holds only the data.
pub fn plan_data<'a>(engine: &'a Engine, training: Option<&'a TrainingState>) -> FilePlan<'a> {
    let (store, schema) = (engine.store(), engine.store().schema());
    let mut plan = FilePlan::new(Header::new(schema.kind()), store.len(), store.row_count());
    plan.set_zones(engine);
    schema.columns().for_each(|(id, column)| plan.add_column(&column.name, store.column(id), None));
    schema.other_columns().for_each(|(_, column)| plan.add_default(column));
    if schema.kind().leaves_holes() {
        plan.add_live(store);
    }
    if let Some(training) = training {
        plan.set(names::TRAINING, serde_json::json!(TrainingMetadata::of(training)));
        let admission = training.admission.0.store();
        for (id, column) in admission.schema().columns() {
            let name = format!("{}{}", names::ADMISSION, names::items(&column.name));
            plan.add_items(name, admission.column(id), None);
        }
    }
    plan
}
