//! Saving all that a table holds.

use ndtable_tensors::{DType, Result};

use super::collection::Feature;
use super::header::Header;
use super::names;
use super::plan::FilePlan;
use super::training::TrainingMetadata;
use crate::embedding::TrainingState;
use crate::embedding::frequency::Block;
use crate::embedding::stamps::{self, STAMP, Stamp, StampDictionary};
use crate::engine::Engine;
use crate::store::RowStore;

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
    let stamps = training.filter(|_| stamps::has_codes(schema)).map(|training| &training.stamps);
    for (id, column) in schema.columns() {
        match stamps.filter(|_| column.name == STAMP) {
            Some(stamps) => {
                plan.header.set_spec(STAMP, &Stamp::spec());
                add_stamps(&mut plan, names::items(STAMP), stamps, store);
            }
            None => plan.add_column(&column.name, store.column(id), None),
        }
    }
    for (_, column) in schema.other_columns() {
        match stamps.filter(|_| column.name == STAMP) {
            Some(_) => plan.add_zero_default(STAMP, &Stamp::spec()),
            None => plan.add_default(column),
        }
    }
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
            match &column.name[..] {
                STAMP => add_stamps(&mut plan, name, &training.stamps, admission),
                _ => plan.add_items(name, admission.column(id), None),
            }
        }
    }
    plan
}

/// The stamps whose codes `store` holds.
fn add_stamps<'a>(
    plan: &mut FilePlan<'a>,
    name: String,
    stamps: &'a StampDictionary,
    store: &'a RowStore,
) {
    plan.add_written(name, &Stamp::spec(), &[store.len()], move |sink| {
        let mut unwritten = stamps.of_rows(store);
        sink.write_in_runs(store.len(), size_of::<Stamp>(), |_, run| {
            for (out, stamp) in run.chunks_exact_mut(size_of::<Stamp>()).zip(&mut unwritten) {
                out.copy_from_slice(bytemuck::bytes_of(&stamp));
            }
            Ok(())
        })
    });
}
