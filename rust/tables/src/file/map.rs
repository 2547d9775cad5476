//! Engines whose memory is a mapped file.

use std::sync::Arc;

use ndtable_tensors::{Buffer, DType, MappedFile, Result};

use super::header::Half;
use super::reader::{Reader, Verify};
use super::{MAX_REACH, damaged, names};
use crate::engine::{Bucket, Buckets, Engine};
use crate::schema::ColumnSchema;
use crate::store::{MappedColumn, RowStore, Spill, StringCell};

impl Reader<'_> {
    /// An engine that reads `file` in place, if its index is usable. It takes constant time, unless
    /// float or bool keys are to be verified.
    pub fn in_place(&self, file: &MappedFile) -> Result<Option<Engine>> {
        let header = &self.header;
        if !self.has_known_index() {
            return Ok(None);
        }
        header.check_half(Half::Index)?;
        let reach = header.json("index_reach")?;
        if reach > MAX_REACH {
            return Ok(None);
        }

        let schema = Arc::new(self.schema()?);
        let buckets = Buffer::within(file, header.locate("index.buckets", "U8", None)?);
        if !buckets.len().is_multiple_of(size_of::<Bucket>()) {
            return Err(damaged("its index ends within a bucket"));
        }
        let buckets = Buckets::over(buckets, reach);
        if buckets.capacity() < self.entries {
            return Err(damaged("its index is too small"));
        }
        let columns = schema.columns().map(|(_, column)| self.mapped_column(file, column));
        let columns = columns.collect::<Result<_>>()?;
        let live = self.live(&schema)?.map(|live| Buffer::within(file, live));
        let store = RowStore::mapped(schema, self.entries, live, columns);
        if self.verify != Verify::Header
            && store.schema().key().has_dtype(DType::has_equal_patterns)
            && !store.has_valid_keys(store.live_rows())
        {
            return Err(damaged("a key is null or not canonical"));
        }
        self.with_zones(Engine::mapped(store, buckets, header.json("index_seed")?)).map(Some)
    }

    fn mapped_column(&self, file: &MappedFile, column: &ColumnSchema) -> Result<MappedColumn> {
        let (header, ColumnSchema { name, spec, .. }) = (&self.header, column);
        if !spec.dtype().is_string() {
            let name =
                if spec.record().is_some() { names::cells(name) } else { names::items(name) };
            let cells = Buffer::within(file, self.numbers(&name, spec, self.row_count)?);
            return Ok(MappedColumn { cells, spill: Spill::default() });
        }
        let size = self.row_count * StringCell::WIDTH;
        Ok(MappedColumn {
            cells: Buffer::within(file, header.locate(&names::cells(name), "U8", Some(size))?),
            spill: Spill::mapped(
                Buffer::within(file, header.locate(&names::spill(column), "U8", None)?),
                self.row_count,
            ),
        })
    }
}
