//! `Replica`: one version of the tables of a collection, or of a single table.

use std::cmp::Ordering;
use std::mem;

use ndtable_tensors::{Buffer, Out, Result, Thresholds, bail, cut, excerpt, threads};

use super::collection::{FeatureKeys, Layout, Refusal};
use super::replica_table::{Overlay, ReplicaTable};
use crate::Row;
use crate::embedding::Precision;
use crate::embedding::floats::prefetch;
use crate::embedding::matrix::FeatureVectors;
use crate::file::{Delta, Feature, PoolingMode, TableDelta};
use crate::store::Version;

/// An overlay is copied only for a delta of at least this part of its rows, so that applying
/// takes time in proportion to the delta.
const MAX_ROWS_COPIED_PER_CHANGE: usize = 32;

/// Up to this many rows, setting up the kernels for a feature takes longer than they save.
const MAX_ROWS_BY_KEY: usize = 4;

pub struct Replica {
    pub(super) features: Vec<Feature>,
    pub(super) tables: Vec<ReplicaTable>,
    pub(super) version: Version,
}

/// What can be done for a delta while others read. Once that is applied it holds the old overlays,
/// which are best dropped with no lock held.
pub struct Prepared(Vec<Change>);

enum Change {
    /// With the rows of the base that the delta replaces.
    InPlace(Buffer<Row>),
    /// A copy of the overlay, with the delta in it.
    Swap(Box<Overlay>),
}

impl Replica {
    /// There are none for a single table.
    pub fn features(&self) -> &[Feature] {
        &self.features
    }

    #[inline]
    pub fn tables(&self) -> &[ReplicaTable] {
        &self.tables
    }

    /// That of all the tables.
    #[inline]
    pub(super) fn precision(&self) -> Precision {
        self.tables[0].precision
    }

    pub fn number(&self) -> u64 {
        self.version.number
    }

    /// Fills `out` as the collection of this `layout` did. A refusal names a feature.
    pub fn lookup(
        &self,
        layout: &Layout,
        batch: &[FeatureKeys],
        out: &mut [impl Out<u8>],
    ) -> Result<(), Refusal> {
        if batch.iter().all(|FeatureKeys { keys, bags }| {
            keys.len <= MAX_ROWS_BY_KEY && keys.codes.is_none() && bags.is_none()
        }) {
            return self.lookup_by_key(layout, batch, out);
        }
        let key_count = batch.iter().map(|feature| feature.keys.len).sum();
        let jobs = layout.features().iter().zip(batch).enumerate();
        let found = threads::map(key_count, jobs, |(index, ((table, _), feature))| {
            self.tables[*table].find(feature.keys).map_err(|error| Refusal(Some(index), error))
        });
        let (sources, rows): (Vec<_>, Vec<_>) = found.into_iter().collect::<Result<_, _>>()?;
        let features = sources.into_iter().enumerate().map(|(index, source)| FeatureVectors {
            source,
            rows: &rows[index],
            bags: batch[index].bags.as_ref(),
            columns: layout.features()[index].1.clone(),
        });
        self.precision()
            .read_matrix(&features.collect::<Vec<_>>(), layout.width(), out)
            .map_err(|error| Refusal(None, error))
    }

    fn lookup_by_key(
        &self,
        layout: &Layout,
        batch: &[FeatureKeys],
        mut out: &mut [impl Out<u8>],
    ) -> Result<(), Refusal> {
        let (len, precision) = (batch[0].keys.len, self.precision());
        let mut vectors = Vec::with_capacity(batch.len() * len);
        for (index, ((table, _), feature)) in layout.features().iter().zip(batch).enumerate() {
            let found =
                |vector: Option<_>| vectors.push(vector.inspect(|&vector| prefetch(vector)));
            let outcome = self.tables[*table].find_each(&feature.keys, found);
            outcome.map_err(|error| Refusal(Some(index), error))?;
        }
        for row in 0..len {
            for (index, (_, columns)) in layout.features().iter().enumerate() {
                let out = cut::front(&mut out, columns.len() * size_of::<f32>());
                match vectors[index * len + row] {
                    Some(vector) => precision.decode(vector, out),
                    None => out.iter_mut().for_each(|byte| byte.set(0)),
                }
            }
        }
        Ok(())
    }

    /// Refuses a full file with other features, key types or lengths of vectors.
    pub fn check_replaceable_by(&self, other: &Self) -> Result<()> {
        let positions = 0..self.features.len().max(other.features.len()).max(1);
        for position in positions {
            let [ours, theirs] = [self, other].map(|replica| {
                let schema = replica.table_at(position).map(ReplicaTable::schema);
                (replica.features.get(position), schema.map(|schema| (schema.key(), schema.dim())))
            });
            if ours != theirs {
                let [ours, theirs] = [self, other].map(|replica| replica.describe(position));
                bail!(DType, "The replica holds {ours}, but the file {theirs}");
            }
        }
        Ok(())
    }

    /// The table of the feature at `position`, or else the single table.
    fn table_at(&self, position: usize) -> Option<&ReplicaTable> {
        let single = (self.features.is_empty() && position == 0).then_some(0);
        let table = self.features.get(position).map(|feature| feature.table).or(single);
        table.map(|table| &self.tables[table])
    }

    fn describe(&self, position: usize) -> String {
        let Some(schema) = self.table_at(position).map(ReplicaTable::schema) else {
            return format!("no feature at position {position}");
        };
        let rows = format!("{} keys with dim={}", schema.key(), schema.dim());
        let Some(Feature { name, table, pool }) = self.features.get(position) else { return rows };
        let pool = match pool {
            None => "",
            Some(PoolingMode::Sum) => ", pooled by sum",
            Some(PoolingMode::Mean) => ", pooled by mean",
        };
        format!("the feature '{}' ({rows}, in table {table}{pool})", excerpt(name.as_bytes()))
    }

    /// Most of the work of applying a large `delta`, and all that may wait for the disk.
    pub fn prepare(&self, delta: &Delta) -> Result<Prepared> {
        self.check_follows(delta)?;
        let count = |delta: &TableDelta| delta.keys.len + delta.removed.len;
        let bytes = |delta: &TableDelta| delta.vectors.elements.view().byte_len();
        let Thresholds { task_items, task_bytes, .. } = Thresholds::current();
        let is_large = delta.tables.iter().map(count).sum::<usize>() > task_items
            || delta.tables.iter().map(bytes).sum::<usize>() > task_bytes;
        let changes = self.tables.iter().zip(&delta.tables).map(|(table, delta)| {
            let replaced = table.replaced_by(delta)?;
            if !is_large || table.overlay.len() > count(delta) * MAX_ROWS_COPIED_PER_CHANGE {
                return Ok(Change::InPlace(replaced));
            }
            let mut overlay = table.overlay.try_clone()?;
            let staged = overlay.stage(delta, &replaced)?;
            overlay.commit(delta, &replaced, staged);
            Ok(Change::Swap(overlay.into()))
        });
        changes.collect::<Result<_>>().map(Prepared)
    }

    /// Applies `delta` to all the tables, or to none.
    pub fn apply(&mut self, delta: &Delta, Prepared(changes): &mut Prepared) -> Result<()> {
        self.check_follows(delta)?;
        let mut all_staged = Vec::with_capacity(changes.len());
        for (number, change) in changes.iter().enumerate() {
            let Change::InPlace(replaced) = change else { continue };
            match self.tables[number].overlay.stage(&delta.tables[number], replaced) {
                Ok(staged) => all_staged.push((number, replaced, staged)),
                Err(error) => {
                    for (number, _, staged) in all_staged {
                        self.tables[number].overlay.roll_back(staged);
                    }
                    return Err(error);
                }
            }
        }
        for (number, replaced, staged) in all_staged {
            self.tables[number].overlay.commit(&delta.tables[number], replaced, staged);
        }
        for (table, change) in self.tables.iter_mut().zip(changes) {
            if let Change::Swap(overlay) = change {
                mem::swap(&mut table.overlay, overlay);
            }
        }
        self.version = delta.version.clone();
        Ok(())
    }

    fn check_follows(&self, delta: &Delta) -> Result<()> {
        let own = &self.version;
        let is_same_chain = delta.version.chain == own.chain
            && delta.features == self.features
            && delta.tables.len() == self.tables.len()
            && self
                .tables
                .iter()
                .zip(&delta.tables)
                .all(|(table, delta)| table.is_suited_by(delta));
        let cause = match (delta.version.number - 1).cmp(&own.number) {
            Ordering::Less if is_same_chain => "it is repeated",
            Ordering::Greater if is_same_chain => "it is early, as a delta between them is missing",
            Ordering::Equal if is_same_chain && delta.follows == own.checksum => return Ok(()),
            _ => "it is of another chain, whose full file must come first",
        };
        let numbers = (delta.version.number, own.number);
        bail!(
            FailedPrecondition,
            "Delta {} cannot follow version {}: {cause}",
            numbers.0,
            numbers.1
        )
    }
}
