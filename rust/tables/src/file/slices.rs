//! One full file from the shards of a table, a slice at a time.
//!
//! A shard lists its keys at one moment, and is later asked for the rows of each slice of them.
//! Asking by row number would skip or repeat keys, as a removal moves a row. A slice travels as a
//! small file in memory, which is never stored.

use std::fs::File;
use std::io::{Read, Seek, Write};

use ndtable_tensors::{Buffer, OwnedItems, Result, Spec, bail, cut};

use super::delta::{fitted_buckets, plan_rows};
use super::header::Header;
use super::input::Input;
use super::plan::FilePlan;
use super::reader::{Reader, Verify};
use super::{damaged, names};
use crate::embedding::Precision;
use crate::engine::Engine;
use crate::schema::{ColumnId, ColumnSchema, Kind, Schema};
use crate::{Keys, MISSING, Row};

const COPY_BYTES: usize = 1 << 20;

/// The keys of `engine`, in slices of up to `len`. There is at least one, to carry the zones.
pub fn key_slices(engine: &Engine, len: usize) -> Result<Vec<Buffer<u8>>> {
    let (store, len) = (engine.store(), len.max(1));
    let slices = (0..store.len().max(1)).step_by(len).map(|start| {
        let end = store.len().min(start.saturating_add(len));
        let rows = Buffer::collect((start..end).map(|row| row as Row))?;
        let mut plan = FilePlan::new(Header::new(Kind::Index), rows.len(), rows.len());
        plan.add_column(ColumnSchema::KEY, store.column(ColumnId::KEY), Some(&rows[..]));
        plan.into_bytes()
    });
    slices.collect()
}

/// The rows that `engine` still has for one of its [`key_slices`].
pub fn row_slice(engine: &Engine, keys: &[u8], precision: Precision) -> Result<Buffer<u8>> {
    let keys = Reader::with(Input::Memory(keys), Verify::Data, |reader| {
        reader.slice_column(ColumnSchema::KEY, engine.store().schema().key())
    })?;
    let found = engine.rows_of(Keys::plain(keys.view()))?;
    let rows = Buffer::collect(found.iter().copied().filter(|&row| row != MISSING))?;
    let plan = plan_rows(Header::new(Kind::HashTable), engine, Some(&rows[..]), precision, None)?;
    plan.into_bytes()
}

/// A full file in the making. It holds the keys, and the vectors wait in a scratch file, since
/// their place in the full file depends on their number.
pub struct SlicedFile {
    keys: Engine,
    precision: Precision,
    row: Spec,
}

impl SlicedFile {
    pub fn new(key: &Spec, dim: usize, precision: Precision) -> Result<Self> {
        let keys = Engine::new(Schema::index(key.clone())?.into());
        Ok(Self { keys, precision, row: precision.row(dim)? })
    }

    /// Takes a [`row_slice`], and appends its vectors to `scratch`. After an error it must be dropped.
    pub fn add(&mut self, slice: &[u8], scratch: &mut File) -> Result<()> {
        Reader::with(Input::Memory(slice), Verify::Data, |reader| {
            let key = self.keys.store().schema().key().clone();
            let keys = reader.slice_column(ColumnSchema::KEY, &key)?;
            let vectors = reader.slice_column(ColumnSchema::VALUE, &self.row)?;
            let expected = self.keys.store().len() + keys.len;
            self.keys.write(Keys::plain(keys.view()), &[])?;
            if self.keys.store().len() != expected {
                bail!(DataLoss, "Two shards hold the same key");
            }
            self.keys.zones.note(reader.zones(&key)?.flags());
            Ok(scratch.write_all(vectors.elements.view().numbers())?)
        })
    }

    /// Writes the file, which begins `chain`. `scratch` is read from its start.
    pub fn write(&self, scratch: &File, chain: &str, out: &mut (impl Write + Seek)) -> Result<()> {
        let (store, fitted) = (self.keys.store(), fitted_buckets(&self.keys, self.precision)?);
        let mut plan = FilePlan::new(Header::new(Kind::HashTable), store.len(), store.len());
        plan.set_zones(&self.keys);
        plan.add_column(ColumnSchema::KEY, store.column(ColumnId::KEY), None);
        let size = store.len() * self.row.width();
        plan.add_encoded(self.precision, &self.row, store.len(), move |sink| {
            let (mut scratch, mut block) = (scratch, Buffer::<u8>::zeroed(size.min(COPY_BYTES))?);
            cut::spans(0..size, COPY_BYTES).try_for_each(|span| {
                scratch.read_exact(&mut block[..span.len()])?;
                sink.write(&block[..span.len()])
            })
        });
        plan.add_zero_default(ColumnSchema::VALUE, &self.row);
        plan.add_index(&self.keys, fitted.as_ref());
        plan.set(names::CHAIN, chain);
        plan.write(out).map(drop)
    }
}

impl Reader<'_> {
    fn slice_column(&self, column: &str, spec: &Spec) -> Result<OwnedItems> {
        if self.header.spec(column)? != *spec {
            return Err(damaged("it is not a slice of this table"));
        }
        self.read_items(&names::items(column), spec, self.row_count)
    }
}
