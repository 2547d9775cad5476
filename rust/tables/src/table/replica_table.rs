//! One table of a replica: its rows in the full file, and in memory what deltas have changed.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndtable_tensors::{Buffer, Out, OwnedElements, OwnedItems, Result, bail, cut, threads};

use super::storage::TableStorage;
use crate::embedding::matrix::FeatureVectors;
use crate::embedding::{Bags, Precision, Vectors};
use crate::engine::{Engine, Finder, check_entries};
use crate::file::TableDelta;
use crate::schema::{ColumnId, Schema};
use crate::store::row_set::RowSet;
use crate::{CHUNK, Keys, MISSING, Row};

pub struct ReplicaTable {
    base: TableStorage,
    /// With float32 vectors, as lookups give them. The engines hold rows of `precision`.
    schema: Arc<Schema>,
    pub(super) precision: Precision,
    pub(super) overlay: Overlay,
    /// Whether most keys of the last chunk were in `overlay`, as the popular ones are.
    is_overlay_likely: AtomicBool,
}

/// What deltas have changed.
pub(super) struct Overlay {
    /// The rows of the base that deltas have removed or written anew.
    stale: RowSet,
    /// The rows that deltas have written.
    engine: Engine,
}

/// A delta for which an overlay has all the memory. Only [`Overlay::commit`] or
/// [`Overlay::roll_back`] may follow.
pub(super) struct Staged {
    old_len: usize,
    written: Buffer<Row>,
    removed: Buffer<Row>,
}

/// The two engines of a table, in the order in which one call probes them and numbers their rows.
struct Search<'a> {
    table: &'a ReplicaTable,
    is_overlay_first: bool,
    first: Finder<'a>,
    /// There is none until a delta has changed something.
    second: Option<Finder<'a>>,
    vectors: Vectors<'a>,
}

impl ReplicaTable {
    pub(super) fn over(base: TableStorage, precision: Precision) -> Result<Self> {
        let schema = base.engine().store().schema();
        let Some(dim) = schema.value().and_then(|value| {
            let is_zeros = |_: &usize| value.default().numbers().iter().all(|&byte| byte == 0);
            precision.dim_of(&value.spec).filter(is_zeros)
        }) else {
            bail!(DType, "A replica needs a table of float32 vectors whose default is zeros");
        };
        let schema_of = |precision: Precision| {
            let row = precision.row(dim)?;
            let zeros = OwnedElements::Numbers(Buffer::zeroed(row.width())?);
            Schema::hash_table(schema.key().clone(), row, zeros).map(Arc::new)
        };
        let (stored, schema) = (schema_of(precision)?, schema_of(Precision::Float32)?);
        let overlay = Overlay { stale: RowSet::default(), engine: Engine::new(stored) };
        Ok(Self { base, schema, precision, overlay, is_overlay_likely: AtomicBool::new(false) })
    }

    #[inline]
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// Whether `delta` has the keys and the rows of this table.
    pub(super) fn is_suited_by(&self, delta: &TableDelta) -> bool {
        let row = &self.overlay.engine.store().schema()[ColumnId::VALUE].spec;
        (self.schema.key(), row, self.precision) == (&delta.key, &delta.vector, delta.precision)
    }

    pub fn entries(&self) -> usize {
        self.base_len() - self.overlay.stale.len() + self.overlay.len()
    }

    /// See [`super::Table::row_cost`].
    #[inline]
    pub fn row_cost(&self) -> usize {
        match self.overlay.len() {
            0 => self.base.row_cost(),
            _ => self.base.row_cost().max(self.overlay.engine.store().largest_row_bytes()),
        }
    }

    pub fn lookup(&self, keys: Keys, bags: Option<&Bags>, out: &mut [impl Out<u8>]) -> Result<()> {
        if self.precision != Precision::Float32 {
            let ((source, rows), dim) = (self.find(keys)?, self.schema.dim());
            let feature = FeatureVectors { source, rows: &rows, bags, columns: 0..dim };
            return self.precision.read_matrix(&[feature], dim, out);
        }
        let search = self.search(keys)?;
        let (vectors, width) = (&search.vectors, search.vectors.first.spec.width());
        if bags.is_some() {
            return vectors.read(&search.find_all(keys.len)?, bags, out);
        }
        threads::for_each(threads::tasks(keys.len, out, width), |(span, out)| {
            let mut rows = [MISSING; CHUNK];
            for (chunk, out) in cut::spans(span, CHUNK).zip(out.chunks_mut(CHUNK * width)) {
                let rows = &mut rows[..chunk.len()];
                search.find(chunk.clone(), rows, |rows| vectors.copy_first(rows, out));
                vectors.copy_rest(chunk.start, rows, out);
            }
        });
        Ok(())
    }

    /// Where the vectors are, and the row of each key among them.
    pub(super) fn find<'a>(&'a self, keys: Keys<'a>) -> Result<(Vectors<'a>, Buffer<Row>)> {
        let search = self.search(keys)?;
        search.find_all(keys.len).map(|rows| (search.vectors, rows))
    }

    /// Gives `found` the stored row of each key that has one. There must be no codes.
    #[inline]
    pub(super) fn find_each<'a>(
        &'a self,
        keys: &Keys,
        mut found: impl FnMut(Option<&'a [u8]>),
    ) -> Result<()> {
        let (base, Overlay { stale, engine: overlay }) = (self.base_for(keys)?, &self.overlay);
        let probes = keys.probes(self.schema().key())?;
        let vector = |engine: &'a Engine, row| engine.store().column(ColumnId::VALUE).cell(row);
        for position in 0..keys.len {
            let row_in = |engine: &Engine| engine.row_of(probes.keys.elements(), position);
            found(match probes.nulls.at(position) {
                true => None,
                false => row_in(overlay).map(|row| vector(overlay, row)).or_else(|| {
                    row_in(base).filter(|&row| !stale.contains(row)).map(|row| vector(base, row))
                }),
            });
        }
        Ok(())
    }

    /// The base, if the time zones of `keys` suit the table.
    #[inline]
    fn base_for(&self, keys: &Keys) -> Result<&Engine> {
        let base = self.base.engine_for(keys.len);
        base.zones.check(self.schema().key(), keys.zones)?;
        self.overlay.engine.zones.check(self.schema().key(), keys.zones).map(|()| base)
    }

    pub fn contains(&self, keys: Keys, found: &mut [MaybeUninit<u8>]) -> Result<()> {
        super::mark_found(&self.search(keys)?.find_all(keys.len)?, found);
        Ok(())
    }

    /// The keys and their vectors: first those of the full file, and then those of the deltas.
    pub fn export(&self) -> Result<(OwnedItems, OwnedItems)> {
        let (base, Overlay { stale, engine }) = (self.base.engine_for_all(), &self.overlay);
        let mut kept = Buffer::with_capacity(self.base_len() - stale.len())?;
        let mut rows = (0..self.base_len()).filter(|&row| !stale.contains(row));
        rows.try_for_each(|row| kept.push(row as Row))?;
        let take = |id| -> Result<OwnedItems> {
            let mut items = base.store().column(id).take(kept.len(), |at| kept[at] as usize)?;
            let changed = engine.store().column(id).take(self.overlay.len(), |row| row)?;
            items.elements.append(changed.elements.view())?;
            Ok(OwnedItems { len: items.len + changed.len, ..items })
        };
        Ok((take(ColumnId::KEY)?, self.decoded(take(ColumnId::VALUE)?)?))
    }

    /// The float32 vectors of stored `rows`.
    fn decoded(&self, rows: OwnedItems) -> Result<OwnedItems> {
        if self.precision == Precision::Float32 {
            return Ok(rows);
        }
        let (dim, stored) = (self.schema.dim(), rows.elements.view().numbers());
        let (row_width, width) = (self.precision.row(dim)?.width(), dim * size_of::<f32>());
        let mut vectors = Buffer::<u8>::scratch(rows.len * width)?;
        threads::for_each(threads::tasks(rows.len, &mut vectors, width), |(span, out)| {
            for (row, out) in span.zip(out.chunks_exact_mut(width)) {
                self.precision.decode(&stored[row * row_width..][..row_width], out);
            }
        });
        Ok(OwnedItems { len: rows.len, elements: OwnedElements::Numbers(vectors) })
    }

    #[inline]
    fn search<'a>(&'a self, keys: Keys<'a>) -> Result<Search<'a>> {
        let (base, Overlay { stale, engine: overlay }) = (self.base_for(&keys)?, &self.overlay);
        let has_changed = stale.len() + self.overlay.len() > 0;
        let is_overlay_first = has_changed && self.is_overlay_likely.load(Relaxed);
        let [first, second] = if is_overlay_first { [overlay, base] } else { [base, overlay] };
        let values = |engine: &'a Engine| engine.store().column(ColumnId::VALUE);
        Ok(Search {
            table: self,
            is_overlay_first,
            first: first.finder(keys)?,
            second: has_changed.then(|| second.finder(keys)).transpose()?,
            vectors: Vectors {
                keys,
                first: values(first),
                second: Some(values(second)),
                initial: None,
            },
        })
    }

    fn base_len(&self) -> usize {
        self.base.engine().store().len()
    }

    /// The rows of the base that `delta` writes anew or removes. This may wait for the disk.
    pub(super) fn replaced_by(&self, delta: &TableDelta) -> Result<Buffer<Row>> {
        check_entries(self.base_len() + self.overlay.len() + delta.keys.len)?;
        let mut replaced = Buffer::with_capacity(delta.keys.len + delta.removed.len)?;
        for keys in [&delta.keys, &delta.removed] {
            let rows = self.base.engine_for(keys.len).rows_of(Keys::plain(keys.view()))?;
            let mut rows = rows.iter().filter(|&&row| (row as usize) < self.base_len());
            rows.try_for_each(|&row| replaced.push(row))?;
        }
        Ok(replaced)
    }
}

impl Overlay {
    #[inline]
    pub fn len(&self) -> usize {
        self.engine.store().len()
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { stale: self.stale.try_clone()?, engine: self.engine.try_clone()? })
    }

    /// The half of applying `delta` that can fail. If it does, nothing has changed.
    pub fn stage(&mut self, delta: &TableDelta, replaced: &[Row]) -> Result<Staged> {
        self.stale.make_room(replaced.iter().map(|&row| row as usize))?;
        let old_len = self.len();
        let removed = self.engine.rows_of(Keys::plain(delta.removed.view()))?;
        let written = self.engine.write(Keys::plain(delta.keys.view()), &[])?.rows;
        Ok(Staged { old_len, written, removed })
    }

    pub fn roll_back(&mut self, staged: Staged) {
        self.engine.truncate(staged.old_len);
    }

    pub fn commit(&mut self, delta: &TableDelta, replaced: &[Row], mut staged: Staged) {
        let (vectors, width) = (delta.vectors.elements.view().numbers(), delta.vector.width());
        self.engine.numbers_mut(ColumnId::VALUE).scatter(&staged.written, |cell, position| {
            cell.copy_from_slice(&vectors[position * width..][..width]);
        });
        self.engine.remove_rows(&mut staged.removed);
        self.stale.insert_with_room(replaced.iter().map(|&row| row as usize));
        self.engine.zones.note(delta.zones.flags());
        if self.engine.needs_maintenance() {
            self.engine.maintain();
        }
    }
}

impl Search<'_> {
    fn find_all(&self, len: usize) -> Result<Buffer<Row>> {
        let mut all = Buffer::zeroed(len)?;
        threads::for_each(threads::tasks(len, &mut all, 1), |(span, rows)| {
            for (chunk, rows) in cut::spans(span, CHUNK).zip(rows.chunks_mut(CHUNK)) {
                self.find(chunk, rows, |_| ());
            }
        });
        Ok(all)
    }

    /// Fills `rows` for a `chunk` of keys. `meanwhile` gets the rows of the first engine, including
    /// stale ones, while the stale bitmap is prefetched.
    #[inline]
    fn find(&self, chunk: Range<usize>, rows: &mut [Row], meanwhile: impl FnOnce(&[Row])) {
        self.first.find(chunk.clone(), rows);
        let Some(second) = &self.second else { return meanwhile(rows) };
        let (stale, boundary) = (&self.table.overlay.stale, self.vectors.first.row_count as Row);
        let overlay_rows = if self.is_overlay_first {
            second.fill_missing(chunk, rows, boundary);
            stale.mask_rows(rows, boundary, meanwhile);
            0..boundary
        } else {
            stale.mask_rows(rows, 0, meanwhile);
            second.fill_missing(chunk, rows, boundary);
            boundary..MISSING
        };
        let is_likely =
            rows.iter().filter(|row| overlay_rows.contains(row)).count() * 2 > rows.len();
        if is_likely != self.table.is_overlay_likely.load(Relaxed) {
            self.table.is_overlay_likely.store(is_likely, Relaxed);
        }
    }
}
