//! `Replica`: a mapped full file, and in memory what its deltas have changed.

use std::cmp::Ordering;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndtable_tensors::{Buffer, DType, Out, OwnedElements, Result, bail, cut, threads};

use super::storage::TableStorage;
use crate::embedding::{Bags, Vectors};
use crate::engine::{Engine, Finder, check_entries};
use crate::file::Delta;
use crate::schema::{ColumnId, Schema};
use crate::store::Version;
use crate::store::row_set::RowSet;
use crate::{CHUNK, Keys, MISSING, Operand, Row};

pub struct Replica {
    base: TableStorage,
    /// The rows of the base that deltas have removed or written anew.
    stale: RowSet,
    /// The rows that deltas have written.
    overlay: Engine,
    version: Version,
    /// Whether most keys of the last chunk were in `overlay`, as the popular ones are.
    is_overlay_likely: AtomicBool,
}

/// The base rows of the keys that a delta writes, and of those that it removes.
pub struct BaseRows([Buffer<Row>; 2]);

/// The two engines of a replica, in the order in which one call probes them and numbers their rows.
struct Search<'a> {
    replica: &'a Replica,
    is_overlay_first: bool,
    first: Finder<'a>,
    /// There is none before the first delta.
    second: Option<Finder<'a>>,
    vectors: Vectors<'a>,
}

impl Replica {
    pub(super) fn over(base: TableStorage, version: Version) -> Result<Self> {
        let schema = base.engine().store().schema();
        let Some(value) = schema.value().filter(|value| {
            value.spec.dtype() == DType::Float32
                && matches!(value.spec.shape(), &[dim] if dim > 0)
                && value.default().numbers().iter().all(|&byte| byte == 0)
        }) else {
            bail!(DType, "A replica needs a table of float32 vectors whose default is zeros");
        };
        let zeros = OwnedElements::copy_of(value.default())?;
        let schema = Schema::hash_table(schema.key().clone(), value.spec.clone(), zeros)?;
        let (stale, overlay) = (RowSet::default(), Engine::new(schema.into()));
        Ok(Self { base, stale, overlay, version, is_overlay_likely: AtomicBool::new(false) })
    }

    pub fn schema(&self) -> &Arc<Schema> {
        self.overlay.store().schema()
    }

    pub fn number(&self) -> u64 {
        self.version.number
    }

    pub fn entries(&self) -> usize {
        self.base_len() - self.stale.len() + self.overlay.store().len()
    }

    /// See [`super::Table::row_cost`].
    pub fn row_cost(&self) -> usize {
        self.base.row_cost().max(self.overlay.store().largest_row_bytes())
    }

    pub fn lookup(&self, keys: Keys, bags: Option<&Bags>, out: &mut [impl Out<u8>]) -> Result<()> {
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

    pub fn contains(&self, keys: Keys, found: &mut [MaybeUninit<u8>]) -> Result<()> {
        super::mark_found(&self.search(keys)?.find_all(keys.len)?, found);
        Ok(())
    }

    #[inline]
    fn search<'a>(&'a self, keys: Keys<'a>) -> Result<Search<'a>> {
        let (base, is_overlay_first) =
            (self.base.engine_for(keys.len), self.is_overlay_likely.load(Relaxed));
        base.zones.check(self.schema().key(), keys.zones)?;
        self.overlay.zones.check(self.schema().key(), keys.zones)?;
        let [first, second] =
            if is_overlay_first { [&self.overlay, base] } else { [base, &self.overlay] };
        let values = |engine: &'a Engine| engine.store().column(ColumnId::VALUE);
        Ok(Search {
            replica: self,
            is_overlay_first,
            first: first.finder(keys)?,
            second: (self.version.number > 0).then(|| second.finder(keys)).transpose()?,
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

    /// The part of applying `delta` that may wait for the disk. It only reads.
    pub fn prepare(&self, delta: &Delta) -> Result<BaseRows> {
        self.check_follows(delta)?;
        let [written, removed] = [&delta.keys, &delta.removed]
            .map(|keys| self.base.engine_for(keys.len).rows_of(Keys::plain(keys.view())));
        Ok(BaseRows([written?, removed?]))
    }

    /// Applies `delta` atomically. The rows come from [`Self::prepare`].
    pub fn apply(&mut self, delta: &Delta, BaseRows(in_base): &BaseRows) -> Result<()> {
        self.check_follows(delta)?;
        let base_len = self.base_len();
        check_entries(base_len + self.overlay.store().len() + delta.keys.len)?;
        let in_base = in_base.iter().flat_map(|rows| rows.iter().map(|&row| row as usize));
        let replaced = in_base.filter(|&row| row < base_len);
        self.stale.make_room(replaced.clone())?;
        let mut removed = self.overlay.rows_of(Keys::plain(delta.removed.view()))?;
        let vectors = [(ColumnId::VALUE, Operand::PerKey(delta.vectors.elements.view()))];
        self.overlay.write(Keys::plain(delta.keys.view()), &vectors)?;

        self.overlay.remove_rows(&mut removed);
        self.stale.insert_with_room(replaced);
        self.version = delta.version.clone();
        self.overlay.zones.note(delta.zones.flags());
        if self.overlay.needs_maintenance() {
            self.overlay.maintain();
        }
        Ok(())
    }

    fn check_follows(&self, delta: &Delta) -> Result<()> {
        let (own, schema) = (&self.version, self.schema());
        let is_same_chain = delta.version.chain == own.chain
            && (&delta.key, &delta.vector) == (schema.key(), &schema[ColumnId::VALUE].spec);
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
        let (stale, boundary) = (&self.replica.stale, self.vectors.first.row_count as Row);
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
        if is_likely != self.replica.is_overlay_likely.load(Relaxed) {
            self.replica.is_overlay_likely.store(is_likely, Relaxed);
        }
    }
}
