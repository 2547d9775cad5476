//! A collection's file. It holds the header and the tensors of each table's own file, under the
//! prefix `tables.N.`, so the code for one table writes and reads each of them.

use std::collections::BTreeSet;

use ndtable_tensors::{Error, Result};
use serde::{Deserialize, Serialize};

use super::reader::Reader;
use super::{damaged, names};
use crate::schema::Kind;

/// One column of a collection's batches. A file with no features is that of a single table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub name: String,
    /// The position of its table among those of the file.
    pub table: usize,
    pub pool: Option<PoolingMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolingMode {
    Sum,
    Mean,
}

impl Feature {
    /// Whether `features` have different names, and use each of `count` tables.
    pub fn suit(features: &[Self], count: usize) -> bool {
        let names: BTreeSet<_> = features.iter().map(|feature| &feature.name).collect();
        let used: BTreeSet<_> = features.iter().map(|feature| feature.table).collect();
        match features.len() {
            0 => count == 1,
            len => names.len() == len && used.into_iter().eq(0..count),
        }
    }
}

impl Reader<'_> {
    pub fn features(&self) -> Result<Vec<Feature>> {
        let Some(first) = self.header.tables.first() else { return Ok(Vec::new()) };
        let features: Vec<Feature> = self.header.extensible_json(names::FEATURES)?;
        if features.is_empty() || !Feature::suit(&features, self.header.tables.len()) {
            return Err(damaged("its features do not match its tables"));
        }
        if self.header.tables.iter().any(|table| table.get("class") != first.get("class"))
            || first.get("class") == Some(Kind::Index.name())
            || first.is_delta() != self.is_delta()
        {
            return Err(damaged("its tables are not those of a collection"));
        }
        Ok(features)
    }

    /// Gives `work` a reader for each table of the file, whether that has one or a collection's.
    pub fn each_table<T>(&self, mut work: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        if self.header.tables.is_empty() {
            return Ok(vec![work(self)?]);
        }
        let tables = self.header.tables.iter().enumerate().map(|(number, header)| {
            Self::over(self.input, header.clone(), self.verify, &mut work).map_err(|error| {
                let Error::DataLoss(cause) = error else { return error };
                Error::DataLoss(format!("{cause} (table {number} of the collection)"))
            })
        });
        tables.collect()
    }
}
