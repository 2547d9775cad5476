//! Resharding: reading only one shard's rows from a checkpoint file.

use ndtable_tensors::{Items, OwnedElements, Result};

use super::damaged;
use super::reader::{Reader, Section};
use crate::embedding::stamps::{StampEncoder, with_stamps};
use crate::embedding::{Evict, StampDictionary, TrainingState};
use crate::engine::Engine;
use crate::schema::ColumnId;
use crate::sharding::ShardId;
use crate::{Keys, Operand};

#[derive(Clone, Copy)]
pub struct ShardFilter {
    pub shard: ShardId,
    /// About how many bytes of each column are read at a time.
    pub budget: usize,
    /// Whether this is the one shard that takes over the file's totals, which belong to no key.
    pub with_totals: bool,
}

impl Reader<'_> {
    /// Writes one shard's rows into `engine`, and their counts and its candidates into `training`. On failure
    /// some may have been written.
    pub fn copy_shard(
        &self,
        filter: ShardFilter,
        engine: &mut Engine,
        training: Option<&mut TrainingState>,
    ) -> Result<()> {
        let rows = self.own_section(self.schema()?);
        let Some((saved, training)) = self.training(&rows.schema)?.zip(training) else {
            return self.copy_section(&rows, filter, engine, None, |_| true);
        };
        if filter.with_totals {
            training.progress.totals.add(saved.progress.totals);
        }
        let starts = [&*engine, &training.admission.0].map(|own| own.store().len());
        let is_wanted = training.receive_from(&saved.progress);
        self.copy_section(&rows, filter, engine, Some(&mut training.stamps), is_wanted)?;
        self.copy_section(
            &self.admission_section(&saved)?,
            filter,
            &mut training.admission.0,
            Some(&mut training.stamps),
            |_| true,
        )?;
        if training.settings.evict == Evict::LeastRecent {
            return Ok(());
        }
        let saved = (&self.frequencies()?, rows.row_count + saved.saved_candidates);
        let holders = [&*engine, &training.admission.0];
        training.frequencies.import(saved, &training.settings, holders, starts)
    }

    fn copy_section(
        &self,
        section: &Section,
        ShardFilter { shard, budget, .. }: ShardFilter,
        engine: &mut Engine,
        stamps: Option<&mut StampDictionary>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let (schema, mut own) = (&section.schema, engine.store().schema().clone());
        if stamps.is_some() {
            own = with_stamps(&own)?.into();
        }
        let is_alike = schema.kind() == own.kind()
            && schema.columns().count() == own.columns().count()
            && schema
                .columns()
                .all(|(id, column)| !is_wanted(&column.name) || column.spec == own[id].spec);
        if !is_alike || schema.kind().leaves_holes() {
            return Err(damaged("it is not a shard of this table"));
        }
        let mut encoder = StampEncoder::new(schema, stamps)?;
        self.for_each_block(self.columns(section)?, section.row_count, budget, |rows, block| {
            let keys = Items { len: rows.len(), elements: block[ColumnId::KEY.position()] };
            let positions = shard.positions_in(schema.key(), keys)?;
            let taken = schema.columns().zip(block).map(|((_, column), &elements)| {
                OwnedElements::take(elements, &column.spec, positions.iter().copied())
            });
            let taken = taken.collect::<Result<Vec<_>>>()?;
            let taken: Vec<_> = taken.iter().map(OwnedElements::view).collect();
            encoder.encode(&taken, |columns| {
                let view = |column: ColumnId| columns[column.position()];
                let keys = Items { len: positions.len(), elements: view(ColumnId::KEY) };
                let wanted = schema.other_columns().filter(|(_, column)| is_wanted(&column.name));
                let given: Vec<_> = wanted.map(|(id, _)| (id, Operand::PerKey(view(id)))).collect();
                engine.write(Keys::plain(keys), &given).map(drop)
            })
        })
    }
}
