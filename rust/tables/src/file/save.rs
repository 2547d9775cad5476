//! Saving all that a table holds.

use ndtable_tensors::{DType, Result};

use super::collection::Feature;
use super::header::Header;
use super::names;
use super::plan::FilePlan;
use super::training::TrainingMetadata;
use crate::embedding::TrainingState;
use crate::embedding::frequency::Block;
use crate::engine::Engine;

/// All that the file of one table holds.
pub struct Contents<'a> {
    pub engine: &'a Engine,
    pub training: Option<&'a TrainingState>,
}

/// Gives `write` the data and the index of a table or, with `features`, of a collection's.
pub fn with_plan(
    features: &[Feature],
    tables: &[Contents],
    lookup_note: Option<&str>,
    write: impl FnOnce(FilePlan) -> Result<()>,
) -> Result<()> {
    // A table that was reserved large should not make a large file.
    let fitted = tables.iter().map(|table| table.engine.fitted_buckets());
    let fitted = fitted.collect::<Result<Vec<_>>>()?;
    let plans = tables.iter().zip(&fitted).map(|(table, fitted)| {
        let mut plan = plan_data(table.engine, table.training);
        plan.add_index(table.engine, fitted.as_ref());
        plan
    });
    let mut plan = FilePlan::of_tables(features, plans);
    lookup_note.inspect(|note| plan.set("lookup", note));
    write(plan)
}

pub fn plan_without_index<'a>(features: &[Feature], tables: &[Contents<'a>]) -> FilePlan<'a> {
    let plans = tables.iter().map(|table| plan_data(table.engine, table.training));
    FilePlan::of_tables(features, plans)
}

fn plan_data<'a>(engine: &'a Engine, training: Option<&'a TrainingState>) -> FilePlan<'a> {
    let (store, schema) = (engine.store(), engine.store().schema());
    let mut plan = FilePlan::new(Header::new(schema.kind()), store.len(), store.row_count());
    plan.set_zones(engine);
    schema.columns().for_each(|(id, column)| plan.add_column(&column.name, store.column(id), None));
    schema.other_columns().for_each(|(_, column)| plan.add_default(column));
    if schema.kind().leaves_holes() {
        plan.add_live(store);
    }
    if let Some(training) = training {
        plan.header.require_version(training.settings.file_version());
        plan.set(names::TRAINING, serde_json::json!(TrainingMetadata::of(training)));
        if let blocks @ [_, ..] = &training.frequencies.blocks[..] {
            let shape = vec![blocks.len(), size_of::<Block>()];
            plan.add_numbers(names::SKETCH.to_owned(), DType::UInt8, shape, blocks.as_flattened());
        }
        let admission = training.admission.0.store();
        for (id, column) in admission.schema().columns() {
            let name = format!("{}{}", names::ADMISSION, names::items(&column.name));
            plan.add_items(name, admission.column(id), None);
        }
    }
    plan
}
