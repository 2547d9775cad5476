//! Published files: a full one, which any release can load, and the deltas that follow it.

use std::io::{Seek, Write};

use ndtable_tensors::{Buffer, OwnedItems, Result, Spec};
use serde::{Deserialize, Serialize};

use super::header::Header;
use super::plan::FilePlan;
use super::reader::{Reader, as_data_loss};
use super::{damaged, names};
use crate::batch::compress::positions_where;
use crate::engine::{Engine, Zones};
use crate::schema::{ColumnId, ColumnSchema, Kind, Schema};
use crate::store::{Changes, Version};
use crate::{Keys, MAX_ENTRIES, MISSING, Row};

/// The JSON of the metadata key `delta`.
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
    pub key: Spec,
    pub vector: Spec,
    pub keys: OwnedItems,
    pub vectors: OwnedItems,
    pub removed: OwnedItems,
    pub(crate) zones: Zones,
}

/// Writes the keys and the vectors of `engine` as a `HashTable` that begins `chain`.
pub fn save_full(engine: &Engine, chain: &str, out: &mut (impl Write + Seek)) -> Result<Version> {
    let (store, fitted) = (engine.store(), engine.fitted_buckets()?);
    let mut plan = FilePlan::new(Header::new(Kind::HashTable), store.len(), store.len());
    plan.set(names::CHAIN, chain);
    plan.set_zones(engine);
    for id in [ColumnId::KEY, ColumnId::VALUE] {
        plan.add_column(&store.schema()[id].name, store.column(id), None);
    }
    plan.add_default(&store.schema()[ColumnId::VALUE]);
    plan.add_index(engine, fitted.as_ref());
    Ok(Version { chain: Some(chain.to_owned()), number: 0, checksum: plan.write(out)? })
}

/// Writes the `changes` of `engine`, in time proportional to their number.
pub fn save_delta(
    engine: &Engine,
    changes: &Changes,
    out: &mut (impl Write + Seek),
) -> Result<Version> {
    let (store, Version { chain, number, checksum }) = (engine.store(), changes.since.clone());
    let mut rows = Buffer::with_capacity(changes.written.len())?;
    changes.written.iter().try_for_each(|row| rows.push(row as Row))?;
    let removed = still_absent(engine, Keys::plain(changes.removed.view()))?;
    let chain = chain.expect("a published file has a chain");
    let note = DeltaMetadata { chain, number: number + 1, follows: checksum, removed: removed.len };

    let mut plan = FilePlan::new(Header::of_delta(), rows.len(), rows.len());
    plan.set(names::DELTA, serde_json::json!(note));
    plan.set_zones(engine);
    for id in [ColumnId::KEY, ColumnId::VALUE] {
        plan.add_column(&store.schema()[id].name, store.column(id), Some(&rows));
    }
    let key = store.schema().key();
    plan.add_elements(names::REMOVED, key, &[removed.len], removed.elements.view());
    Ok(Version { chain: Some(note.chain), number: note.number, checksum: plan.write(out)? })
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
        let DeltaMetadata { chain, number, follows, removed } =
            self.header.extensible_json(names::DELTA)?;
        if number == 0 || removed > MAX_ENTRIES || self.entries != self.row_count {
            return Err(damaged("its counts are impossible"));
        }
        let (key, vector) =
            (self.header.spec(ColumnSchema::KEY)?, self.header.spec(ColumnSchema::VALUE)?);
        let written = |column, spec| self.read_items(&names::items(column), spec, self.row_count);
        let delta = Delta {
            version: Version { chain: Some(chain), number, checksum: self.checksum()?.to_owned() },
            follows,
            keys: written(ColumnSchema::KEY, &key)?,
            vectors: written(ColumnSchema::VALUE, &vector)?,
            removed: self.read_items(names::REMOVED, &key, removed)?,
            zones: self.zones(&key)?,
            key,
            vector,
        };
        check_keys(&delta).map_err(as_data_loss).map(|()| delta)
    }
}

/// Whoever wrote the file, its keys must be fit to store, and each must occur once.
fn check_keys(Delta { key, keys, removed, .. }: &Delta) -> Result<()> {
    let mut distinct = Engine::new(Schema::index(key.clone())?.into());
    for keys in [keys, removed] {
        distinct.write(Keys::plain(keys.view()), &[])?;
    }
    if distinct.store().len() < keys.len + removed.len {
        return Err(damaged("it holds a key twice"));
    }
    Ok(())
}
