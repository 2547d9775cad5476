//! Grouping a batch by key, for callers that sum its gradients and update later.

use std::sync::Arc;

use ndtable_tensors::{Buffer, DType, OwnedElements, OwnedItems, Result, Spec};

use super::Bags;
use super::gradients::{GradientTerms, Part, are_few};
use super::sparse_gradient::{DistinctKeys, SparseGradient};
use crate::batch::compress::positions_where;
use crate::engine::{Engine, Zones, check_entries};
use crate::schema::{ColumnId, Schema};
use crate::{Keys, MISSING, Row};

/// Maps each distinct key of a lookup to the outputs that it contributed to. It borrows nothing and
/// trusts no row number, so the table may change meanwhile.
pub struct Grouping {
    terms: GradientTerms,
    keys: Arc<DistinctKeys>,
}

impl Grouping {
    /// The grouping of some batches of `keys`, which have these `rows` in `engine`. There is one of
    /// `parts` for each batch, and `unit` is as in [`GradientTerms::of_parts`].
    ///
    /// The keys that have rows come first. If they are many, they are in the order of their rows,
    /// in which an update of them will be fastest.
    pub(crate) fn new(
        engine: &Engine,
        keys: &[Keys],
        rows: &[Row],
        parts: &[Part],
        unit: usize,
    ) -> Result<Self> {
        let (store, mut zones) = (engine.store(), Zones::default());
        let schema = store.schema();
        for keys in keys {
            keys.check_storable(&schema[ColumnId::KEY])?;
            zones.check(schema.key(), keys.zones).map(|()| zones.note(keys.zones))?;
        }
        let missing = MissingKeys::among(schema.key(), keys, rows)?;
        let mut terms = match &missing {
            None => GradientTerms::of_parts(rows, parts, unit)?,
            Some(missing) => {
                check_entries(store.len() + missing.keys.len)?;
                let mut rows = Buffer::copy_of(rows)?;
                missing.assign(&mut rows, |index| (store.len() + index) as Row);
                GradientTerms::of_parts(&rows, parts, unit)?
            }
        };
        let known = if are_few(terms.count(), schema.dim()) {
            terms.renumber_by_hash(store.len() as Row)?
        } else {
            terms = terms.sorted()?;
            let mut rows = terms.rows()?;
            terms.renumber();
            rows.truncate(rows.partition_point(|&row| (row as usize) < store.len()));
            rows
        };
        let mut items = store.column(ColumnId::KEY).take_scattered(&known)?;
        let mut starts = Buffer::<Row>::zeroed(keys.len().saturating_sub(1))?;
        if let Some(MissingKeys { positions, inverse, .. }) = &missing {
            let ends = keys[..starts.len()].iter().scan(0, |end, keys| {
                *end += keys.len;
                Some(positions.partition_point(|&position| position < *end))
            });
            starts = distinct_before(inverse, ends)?;
        }
        starts.iter_mut().for_each(|start| *start += known.len() as Row);
        if let Some(MissingKeys { keys, .. }) = missing {
            items.elements.append(keys.elements.view())?;
            items.len += keys.len;
        }
        let keys = DistinctKeys { schema: schema.clone(), items, zones, hints: known, starts };
        Ok(Self { terms, keys: Arc::new(keys) })
    }

    /// The grouping of a batch that is given as indices, `inverse`, into the distinct `keys`.
    pub(crate) fn of_inverse(
        inverse: &[Row],
        keys: Arc<DistinctKeys>,
        bags: Option<&Bags>,
    ) -> Result<Self> {
        Ok(Self { terms: GradientTerms::new(inverse, bags, keys.schema.dim())?, keys })
    }

    pub fn keys(&self) -> &Arc<DistinctKeys> {
        &self.keys
    }

    /// The number of keys in the lookup that are not null.
    pub fn term_count(&self) -> usize {
        self.terms.count()
    }

    /// The gradient of the table, given that of the lookup's whole result.
    pub fn sum(&self, gradients: &[u8]) -> Result<SparseGradient> {
        SparseGradient::of_terms(self.keys.clone(), &self.terms, gradients)
    }
}

/// The keys of a batch that have no row, and are not null.
pub struct MissingKeys {
    /// Each once, in order of first appearance.
    pub keys: OwnedItems,
    positions: Buffer<usize>,
    /// For each position, the index of its key in `keys`.
    inverse: Buffer<Row>,
}

impl MissingKeys {
    /// Those of some `batches`, if there are any. `rows` has the rows of each batch in turn.
    pub fn among(spec: &Spec, batches: &[Keys], rows: &[Row]) -> Result<Option<Self>> {
        if !rows.contains(&MISSING) {
            return Ok(None);
        }
        let (mut positions, mut start) = (Buffer::default(), 0);
        let mut taken = OwnedElements::empty(spec.dtype())?;
        for keys in batches {
            let first = positions.len();
            let missing = positions_where(&rows[start..][..keys.len], |row| row == MISSING);
            missing.filter(|&at| !keys.nulls.at(at)).try_for_each(|at| positions.push(at))?;
            let own = keys.take(spec, &positions[first..])?.elements;
            match first {
                0 => taken = own,
                _ => taken.append(own.view())?,
            }
            positions[first..].iter_mut().for_each(|position| *position += start);
            start += keys.len;
        }
        if positions.is_empty() {
            return Ok(None);
        }
        let taken = OwnedItems { len: positions.len(), elements: taken };
        let (keys, inverse) = distinct(spec, Keys::plain(taken.view()))?;
        Ok(Some(Self { keys, positions, inverse }))
    }

    /// Sets the row at each of their positions to `row_of` the key's index.
    pub fn assign(&self, rows: &mut [Row], row_of: impl Fn(usize) -> Row) {
        for (&position, &index) in self.positions.iter().zip(self.inverse.iter()) {
            rows[position] = row_of(index as usize);
        }
    }
}

/// For each of the ascending `ends`, how many distinct keys come before it. `inverse` is as
/// [`distinct`] gives it.
pub(crate) fn distinct_before(
    inverse: &[Row],
    ends: impl Iterator<Item = usize>,
) -> Result<Buffer<Row>> {
    let (mut start, mut count): (usize, Row) = (0, 0);
    Buffer::collect(ends.map(|end| {
        count = inverse[start..end].iter().fold(count, |count, &index| count.max(index + 1));
        start = end;
        count
    }))
}

/// The distinct `keys` in order of first appearance, and the index of each key among them.
pub fn distinct(spec: &Spec, keys: Keys) -> Result<(OwnedItems, Buffer<Row>)> {
    // As bytes, since text that is not UTF-8 is for the table to refuse.
    let dtype = if spec.dtype().is_string() { DType::Bytes } else { spec.dtype() };
    let mut seen = Engine::new(Schema::index(Spec::new(dtype, spec.shape().to_vec())?)?.into());
    let inverse = seen.write(keys, &[])?.rows;
    Ok((seen.store().column(ColumnId::KEY).take(seen.store().len(), |row| row)?, inverse))
}
