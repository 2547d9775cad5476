//! Published files: a full one, and the deltas that follow it.

use std::io::{Seek, Write};

use ndtable_tensors::{Buffer, Elements, OwnedItems, Result, Spec};
use serde::{Deserialize, Serialize};

use super::header::Header;
use super::plan::FilePlan;
use super::reader::{Reader, as_data_loss};
use super::{Feature, NamedArray, damaged, names};
use crate::batch::compress::positions_where;
use crate::embedding::Precision;
use crate::engine::{Buckets, Engine, Zones};
use crate::schema::{ColumnId, ColumnSchema, Kind, Schema};
use crate::store::{Changes, Version};
use crate::{Keys, MAX_ENTRIES, MISSING, Row};

/// The JSON of the metadata key `delta`. A collection's counts the removed keys of all its tables.
#[derive(Serialize, Deserialize)]
struct DeltaMetadata {
    chain: String,
    #[serde(rename = "place")]
    number: u64,
    /// The checksum of the file before.
    follows: String,
    /// The number of removed keys.
    removed: usize,
}

/// A delta that has been read and verified.
pub struct Delta {
    pub version: Version,
    /// The checksum of the file before.
    pub follows: String,
    pub features: Vec<Feature>,
    pub tables: Vec<TableDelta>,
}

pub struct TableDelta {
    pub key: Spec,
    pub precision: Precision,
    /// That of a row of `vectors`, as it is stored.
    pub vector: Spec,
    pub keys: OwnedItems,
    pub vectors: OwnedItems,
    pub removed: OwnedItems,
    pub(crate) zones: Zones,
}

/// Writes the keys and the vectors of each engine as a `HashTable`, in a file that begins `chain`.
pub fn save_full(
    features: &[Feature],
    engines: &[&Engine],
    precision: Precision,
    arrays: &[NamedArray<Elements>],
    chain: &str,
    out: &mut (impl Write + Seek),
) -> Result<Version> {
    let fitted = engines.iter().map(|engine| fitted_buckets(engine, precision));
    let fitted = fitted.collect::<Result<Vec<_>>>()?;
    let plans = engines.iter().zip(&fitted).enumerate().map(|(number, (engine, fitted))| {
        let (header, feature) = (Header::new(Kind::HashTable), first_of(features, number));
        let mut plan = plan_rows(header, engine, None, precision, feature)?;
        plan.add_zero_default(ColumnSchema::VALUE, &precision.row(engine.store().schema().dim())?);
        plan.add_index(engine, fitted.as_ref());
        Ok(plan)
    });
    let mut plan = FilePlan::of_tables(features, plans.collect::<Result<Vec<_>>>()?);
    plan.set(names::CHAIN, chain);
    if !arrays.is_empty() {
        plan.add_arrays(arrays);
    }
    Ok(Version { chain: Some(chain.to_owned()), number: 0, checksum: plan.write(out)? })
}

/// Writes the changes of each engine, which are all since one version, in time proportional to
/// their number.
pub fn save_delta(
    features: &[Feature],
    tables: &[(&Engine, &Changes)],
    precision: Precision,
    new_arrays: Option<&[NamedArray<Elements>]>,
    out: &mut (impl Write + Seek),
) -> Result<Version> {
    let Version { chain, number, checksum } = &tables[0].1.since;
    let note = |removed| {
        let chain = chain.clone().expect("a published file has a chain");
        let follows = checksum.clone();
        serde_json::json!(DeltaMetadata { chain, number: number + 1, follows, removed })
    };
    let changed = tables.iter().map(|(engine, changes)| {
        let mut rows = Buffer::with_capacity(changes.written.len())?;
        changes.written.iter().try_for_each(|row| rows.push(row as Row))?;
        Ok((engine, rows, still_absent(engine, Keys::plain(changes.removed.view()))?))
    });
    let changed = changed.collect::<Result<Vec<_>>>()?;
    let plans = changed.iter().enumerate().map(|(table, (engine, rows, removed))| {
        let feature = first_of(features, table);
        let mut plan = plan_rows(Header::of_delta(), engine, Some(rows), precision, feature)?;
        plan.set(names::DELTA, note(removed.len));
        let key = engine.store().schema().key();
        plan.add_elements(names::REMOVED, key, &[removed.len], removed.elements.view());
        Ok(plan)
    });
    let mut plan = FilePlan::of_tables(features, plans.collect::<Result<Vec<_>>>()?);
    plan.set(names::DELTA, note(changed.iter().map(|(.., removed)| removed.len).sum()));
    new_arrays.inspect(|arrays| plan.add_arrays(arrays));
    Ok(Version { chain: chain.clone(), number: number + 1, checksum: plan.write(out)? })
}

/// The keys and the vectors of the `chosen` rows, or else of all.
pub(super) fn plan_rows<'a>(
    header: Header,
    engine: &'a Engine,
    chosen: Option<&'a [Row]>,
    precision: Precision,
    feature: Option<&'a Feature>,
) -> Result<FilePlan<'a>> {
    let store = engine.store();
    let len = chosen.map_or(store.len(), <[Row]>::len);
    let mut plan = FilePlan::new(header, len, len);
    plan.set_zones(engine);
    plan.add_column(ColumnSchema::KEY, store.column(ColumnId::KEY), chosen);
    plan.add_vectors(store, chosen, precision, feature).map(|()| plan)
}

/// Beside small rows, spare buckets would be much of the file.
pub(super) fn fitted_buckets(engine: &Engine, precision: Precision) -> Result<Option<Buckets>> {
    match precision {
        Precision::Float32 => engine.fitted_buckets(),
        Precision::Float16 | Precision::Int8 => engine.buckets_within(2),
    }
}

fn first_of(features: &[Feature], table: usize) -> Option<&Feature> {
    features.iter().find(|feature| feature.table == table)
}

fn still_absent(engine: &Engine, keys: Keys) -> Result<OwnedItems> {
    let positions = Buffer::collect(positions_where(&engine.rows_of(keys)?, |row| row == MISSING))?;
    keys.take(engine.store().schema().key(), &positions)
}

impl Reader<'_> {
    pub fn is_delta(&self) -> bool {
        self.header.is_delta()
    }

    pub fn chain_of_delta(&self) -> Result<Option<String>> {
        let chain =
            || self.header.extensible_json(names::DELTA).map(|note: DeltaMetadata| note.chain);
        self.is_delta().then(chain).transpose()
    }

    /// The version of a file that is no delta.
    pub fn full_version(&self) -> Result<Version> {
        let chain = self.header.get(names::CHAIN).map(str::to_owned);
        Ok(Version { chain, number: 0, checksum: self.checksum()?.to_owned() })
    }

    pub fn delta(&self) -> Result<Delta> {
        let DeltaMetadata { chain, number, follows, .. } =
            self.header.extensible_json(names::DELTA)?;
        if number == 0 {
            return Err(damaged("its counts are impossible"));
        }
        Ok(Delta {
            version: Version { chain: Some(chain), number, checksum: self.checksum()?.to_owned() },
            follows,
            features: self.features()?,
            tables: self.each_table(Self::table_delta)?,
        })
    }

    fn table_delta(&self) -> Result<TableDelta> {
        let DeltaMetadata { removed, .. } = self.header.extensible_json(names::DELTA)?;
        if removed > MAX_ENTRIES || self.entries != self.row_count {
            return Err(damaged("its counts are impossible"));
        }
        let (key, vector) =
            (self.header.spec(ColumnSchema::KEY)?, self.header.spec(ColumnSchema::VALUE)?);
        let written = |column, spec| self.read_items(&names::items(column), spec, self.row_count);
        let delta = TableDelta {
            keys: written(ColumnSchema::KEY, &key)?,
            vectors: written(ColumnSchema::VALUE, &vector)?,
            removed: self.read_items(names::REMOVED, &key, removed)?,
            zones: self.zones(&key)?,
            precision: self.precision()?,
            key,
            vector,
        };
        check_keys(&delta).map_err(as_data_loss).map(|()| delta)
    }
}

/// Whoever wrote the file, its keys must be fit to store, and each must occur once.
fn check_keys(TableDelta { key, keys, removed, .. }: &TableDelta) -> Result<()> {
    let mut distinct = Engine::new(Schema::index(key.clone())?.into());
    for keys in [keys, removed] {
        distinct.write(Keys::plain(keys.view()), &[])?;
    }
    if distinct.store().len() < keys.len + removed.len {
        return Err(damaged("it holds a key twice"));
    }
    Ok(())
}
