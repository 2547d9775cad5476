//! `Replica`: a mapped full file, and in memory what its deltas have changed.

use std::cmp::Ordering;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndtable_tensors::{Buffer, DType, Out, OwnedElements, Result, bail, cut, threads};

use super::core::Core;
use crate::embedding::{Bags, Vectors};
use crate::engine::{Engine, Finder, check_entries};
use crate::file::Delta;
use crate::schema::{ColumnId, Schema};
use crate::store::Version;
use crate::store::row_set::RowSet;
use crate::{CHUNK, Keys, MISSING, Operand, Row};

pub struct Replica {
    base: Core,
    /// The rows of the base that deltas have removed or written anew.
    outdated: RowSet,
    /// The rows that deltas have written.
    newer: Engine,
    version: Version,
    /// Whether most keys of the last chunk were in `newer`, as the popular ones are.
    is_newer_likely: AtomicBool,
}

/// Where the keys that a delta writes, and those that it removes, lie in a replica's base.
pub struct BaseRows([Buffer<Row>; 2]);

/// The two engines of a replica, in the order in which one call asks them and numbers their rows.
struct Search<'a> {
    replica: &'a Replica,
    is_newer_first: bool,
    first: Finder<'a>,
    /// There is none before the first delta.
    second: Option<Finder<'a>>,
    vectors: Vectors<'a>,
}

impl Replica {
    pub(super) fn over(base: Core, version: Version) -> Result<Self> {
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
        let (outdated, newer) = (RowSet::default(), Engine::new(schema.into()));
        Ok(Self { base, outdated, newer, version, is_newer_likely: AtomicBool::new(false) })
    }

    pub fn schema(&self) -> &Arc<Schema> {
        self.newer.store().schema()
    }

    pub fn place(&self) -> u64 {
        self.version.place
    }

    pub fn entries(&self) -> usize {
        self.base_len() - self.outdated.len() + self.newer.store().len()
    }

    /// See [`super::Table::row_cost`].
    pub fn row_cost(&self) -> usize {
        self.base.row_cost().max(self.newer.store().largest_row_bytes())
    }

    pub fn lookup(&self, keys: Keys, bags: Option<&Bags>, out: &mut [impl Out<u8>]) -> Result<()> {
        let search = self.search(keys)?;
        let (vectors, width) = (&search.vectors, search.vectors.first.spec().width());
        if bags.is_some() {
            return vectors.read(keys, &search.find_all(keys.len)?, bags, out);
        }
        threads::for_each(threads::tasks(keys.len, out, width), |(span, out)| {
            let mut rows = [MISSING; CHUNK];
            for (chunk, out) in cut::spans(span, CHUNK).zip(out.chunks_mut(CHUNK * width)) {
                let rows = &mut rows[..chunk.len()];
                search.find(chunk.clone(), rows, |rows| vectors.copy_first(rows, keys.len, out));
                vectors.copy_rest(&keys, chunk.start, rows, out);
            }
        });
        Ok(())
    }

    pub fn contains(&self, keys: Keys, found: &mut [MaybeUninit<u8>]) -> Result<()> {
        for (found, &row) in found.iter_mut().zip(self.search(keys)?.find_all(keys.len)?.iter()) {
            found.write(u8::from(row != MISSING));
        }
        Ok(())
    }

    #[inline]
    fn search<'a>(&'a self, keys: Keys<'a>) -> Result<Search<'a>> {
        let (base, is_newer_first) =
            (self.base.engine_for(keys.len), self.is_newer_likely.load(Relaxed));
        base.zones.check(self.schema().key(), keys.zones)?;
        self.newer.zones.check(self.schema().key(), keys.zones)?;
        let [first, second] =
            if is_newer_first { [&self.newer, base] } else { [base, &self.newer] };
        let values = |engine: &'a Engine| engine.store().column(ColumnId::VALUE);
        Ok(Search {
            replica: self,
            is_newer_first,
            first: first.finder(keys)?,
            second: (self.version.place > 0).then(|| second.finder(keys)).transpose()?,
            vectors: Vectors { first: values(first), more: Some(values(second)), initial: None },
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

    /// Takes all of `delta` or, if it fails, none. The rows are those of [`Self::prepare`].
    pub fn apply(&mut self, delta: &Delta, BaseRows(in_base): &BaseRows) -> Result<()> {
        self.check_follows(delta)?;
        let base_len = self.base_len();
        check_entries(base_len + self.newer.store().len() + delta.keys.len)?;
        let in_base = in_base.iter().flat_map(|rows| rows.iter().map(|&row| row as usize));
        let replaced = in_base.filter(|&row| row < base_len);
        self.outdated.make_room(replaced.clone())?;
        let mut removed = self.newer.rows_of(Keys::plain(delta.removed.view()))?;
        let vectors = [(ColumnId::VALUE, Operand::PerKey(delta.vectors.elements.view()))];
        self.newer.write(Keys::plain(delta.keys.view()), &vectors)?;

        self.newer.remove_rows(&mut removed);
        self.outdated.insert_with_room(replaced);
        self.version = delta.version.clone();
        self.newer.zones.note(delta.zones.told());
        if self.newer.is_untidy() {
            self.newer.tidy();
        }
        Ok(())
    }

    fn check_follows(&self, delta: &Delta) -> Result<()> {
        let (own, schema) = (&self.version, self.schema());
        let is_akin = delta.version.chain == own.chain
            && (&delta.key, &delta.vector) == (schema.key(), &schema[ColumnId::VALUE].spec);
        let cause = match (delta.version.place - 1).cmp(&own.place) {
            Ordering::Less if is_akin => "it is repeated",
            Ordering::Greater if is_akin => "it is early, as a delta between them is missing",
            Ordering::Equal if is_akin && delta.follows == own.checksum => return Ok(()),
            _ => "it is of another chain, whose full file must come first",
        };
        let places = (delta.version.place, own.place);
        bail!(FailedPrecondition, "Delta {} cannot follow version {}: {cause}", places.0, places.1)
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

    /// Fills `rows` for a `chunk` of keys. `meanwhile` sees the rows of the first engine, outdated
    /// ones too, while the bits that tell those apart are fetched.
    #[inline]
    fn find(&self, chunk: Range<usize>, rows: &mut [Row], meanwhile: impl FnOnce(&[Row])) {
        self.first.find(chunk.clone(), rows);
        let Some(second) = &self.second else { return meanwhile(rows) };
        let (outdated, boundary) = (&self.replica.outdated, self.vectors.first.row_count() as Row);
        let newer_rows = if self.is_newer_first {
            second.fill_missing(chunk, rows, boundary);
            outdated.strike_from(rows, boundary, meanwhile);
            0..boundary
        } else {
            outdated.strike_from(rows, 0, meanwhile);
            second.fill_missing(chunk, rows, boundary);
            boundary..MISSING
        };
        let is_likely = rows.iter().filter(|row| newer_rows.contains(row)).count() * 2 > rows.len();
        if is_likely != self.replica.is_newer_likely.load(Relaxed) {
            self.replica.is_newer_likely.store(is_likely, Relaxed);
        }
    }
}
