//! Many features, over many embedding tables, in one call. Threads divide the tables.

use std::ops::Range;

use ndtable_tensors::{Buffer, Error, Out, Result, bail, cut, threads};

use super::{EmbeddingTable, Table};
use crate::embedding::gradients::Part;
use crate::embedding::matrix::{FeatureVectors, read_matrix};
use crate::embedding::{Bags, Grouping, OnMissing, Optimizer, SparseGradient};
use crate::{Keys, Row};

/// Where the features of a collection lie in its matrix, and which table each reads.
pub struct Layout {
    /// For each feature, the index of its table and its columns.
    features: Vec<(usize, Range<usize>)>,
    /// For each table, the indices of its features.
    by_table: Vec<Vec<usize>>,
    /// A divisor of every feature's `dim`, in which the offsets of gradients fit 32 bits.
    unit: usize,
}

/// One feature's column of a batch: a key, or a bag of keys, for each row of the matrix.
pub struct FeatureKeys<'a> {
    pub keys: Keys<'a>,
    pub bags: Option<Bags<'a>>,
}

/// What a lookup wants of one table.
#[derive(Clone, Copy)]
pub struct Request {
    pub on_missing: OnMissing,
    pub needs_grouping: bool,
}

/// An error, with the index of the feature that caused it, if one did.
pub struct Refusal(pub Option<usize>, pub Error);

impl Layout {
    /// For features of these `tables`, which are indices into `dims`.
    pub fn new(tables: &[usize], dims: &[usize]) -> Result<Self> {
        if tables.is_empty() || dims.contains(&0) || tables.iter().any(|&at| at >= dims.len()) {
            bail!(InvalidArgument, "A collection must have features, each with a table of vectors");
        }
        let (mut features, mut by_table) = (Vec::new(), vec![Vec::new(); dims.len()]);
        let mut width = 0;
        for (feature, &table) in tables.iter().enumerate() {
            features.push((table, width..width + dims[table]));
            by_table[table].push(feature);
            width += dims[table];
        }
        let unit = dims.iter().copied().fold(0, greatest_common_divisor);
        Ok(Self { features, by_table, unit })
    }

    /// The floats in a row of the matrix.
    pub fn width(&self) -> usize {
        self.features.last().map_or(0, |(_, columns)| columns.end)
    }

    /// For each feature, the index of its table and its columns.
    pub fn features(&self) -> &[(usize, Range<usize>)] {
        &self.features
    }

    /// Fills `out`, if there is one, and gives the groupings that were requested.
    pub fn lookup(
        &self,
        tables: &[&EmbeddingTable],
        requests: &[Request],
        batch: &[FeatureKeys],
        out: Option<&mut [impl Out<u8>]>,
    ) -> Result<Vec<Option<Grouping>>, Refusal> {
        let key_count = batch.iter().map(|feature| feature.keys.len).sum();
        let jobs = tables.iter().zip(&self.by_table).zip(requests);
        let found = threads::map(key_count, jobs, |((table, features), request)| {
            let rows = rows_of(table, features, batch)?;
            let grouping =
                request.needs_grouping.then(|| self.group(table, features, batch, &rows));
            Ok((rows, grouping.transpose()?))
        });
        let (rows, groupings): (Vec<_>, _) = found.into_iter().collect::<Result<_, Refusal>>()?;
        let Some(out) = out else { return Ok(groupings) };

        let mut unread: Vec<&[Row]> = rows.iter().map(|rows| &rows[..]).collect();
        let features = self.features.iter().zip(batch).map(|((table, columns), feature)| {
            let rows;
            (rows, unread[*table]) = unread[*table].split_at(feature.keys.len);
            let source = tables[*table].vectors(feature.keys, requests[*table].on_missing);
            FeatureVectors { source, rows, bags: feature.bags.as_ref(), columns: columns.clone() }
        });
        read_matrix(&features.collect::<Vec<_>>(), self.width(), out)
            .map_err(|error| Refusal(None, error))?;
        Ok(groupings)
    }

    fn group(
        &self,
        table: &EmbeddingTable,
        features: &[usize],
        batch: &[FeatureKeys],
        rows: &[Row],
    ) -> Result<Grouping, Refusal> {
        let part = |&feature: &usize| Part {
            keys_len: batch[feature].keys.len,
            bags: batch[feature].bags.as_ref(),
            offset: self.features[feature].1.start / self.unit,
            stride: self.width() / self.unit,
        };
        let keys: Vec<_> = features.iter().map(|&feature| batch[feature].keys).collect();
        let parts: Vec<_> = features.iter().map(part).collect();
        Grouping::new(table.storage.engine(), &keys, rows, &parts, self.unit).map_err(|error| {
            let is_faulty = |&feature: &usize| table.check_storable(batch[feature].keys).is_err();
            Refusal(features.iter().copied().find(is_faulty).or(features.last().copied()), error)
        })
    }
}

/// The rows of the keys of each of a table's `features` in turn.
fn rows_of(
    table: &EmbeddingTable,
    features: &[usize],
    batch: &[FeatureKeys],
) -> Result<Buffer<Row>, Refusal> {
    let len = features.iter().map(|&feature| batch[feature].keys.len).sum();
    let mut rows = Buffer::<Row>::scratch(len).map_err(|error| Refusal(None, error))?;
    let (engine, mut rest) = (table.storage.engine_for(len), &mut rows[..]);
    for &feature in features {
        let keys = batch[feature].keys;
        let finder = table.check_zones(keys.zones).and_then(|()| engine.finder_of_cold(keys));
        let finder = finder.map_err(|error| Refusal(Some(feature), error))?;
        finder.map_into(cut::front(&mut rest, keys.len), |row| row);
    }
    Ok(rows)
}

/// The gradient of each table, given its grouping and the gradient of the lookup's whole result.
pub fn sum_gradients(groupings: &[&Grouping], gradients: &[u8]) -> Result<Vec<SparseGradient>> {
    let term_count = groupings.iter().map(|grouping| grouping.term_count()).sum();
    threads::map(term_count, groupings.iter(), |grouping| grouping.sum(gradients))
        .into_iter()
        .collect()
}

/// Whether [`update_all`] is to change the tables, or only to fail as it would.
#[derive(Clone, Copy, PartialEq)]
pub enum Run {
    Dry,
    Real,
}

/// Gives each table its one of `updates`, or changes none. An error comes with the index of its table.
pub fn update_all(
    tables: &mut [&mut EmbeddingTable],
    updates: &[(&SparseGradient, Optimizer)],
    run: Run,
) -> Result<(), (usize, Error)> {
    let key_count = updates.iter().map(|(gradient, _)| gradient.keys().view().len).sum();
    let jobs = tables.iter_mut().zip(updates);
    let prepared = threads::map(key_count, jobs, |(table, (gradient, optimizer))| {
        table.prepare_summed(gradient, optimizer)
    });
    let commits = run == Run::Real && prepared.iter().all(Result::is_ok);
    let jobs = tables.iter_mut().zip(updates).zip(prepared).enumerate();
    let outcomes = threads::map(key_count, jobs, |(index, ((table, (gradient, _)), prepared))| {
        let refusal = |error| (index, error);
        let prepared = prepared.map_err(refusal)?;
        if commits {
            table.commit(prepared);
            table.note_zones(gradient.keys().view().zones).map_err(refusal)?;
        } else {
            table.roll_back(prepared);
        }
        if table.needs_maintenance() {
            table.maintain();
        }
        Ok(())
    });
    outcomes.into_iter().collect()
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
