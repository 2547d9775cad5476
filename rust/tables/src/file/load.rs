//! Building a writable engine from the data of a file. Its index is never trusted for that.

use std::ops::Range;
use std::sync::Arc;

use ndtable_tensors::{Elements, Error, OffsetStrings, OwnedElements, Result, Spec};

use super::header::{Half, Header};
use super::{INDEX_TAG, damaged, names, stored_dtype};
use crate::MAX_ENTRIES;
use crate::engine::Engine;
use crate::schema::{ColumnSchema, Kind, Schema};
use crate::store::RowStore;

/// A file with a sound header.
pub struct Reader<'a> {
    file: &'a [u8],
    header: Header,
    entries: usize,
    row_count: usize,
}

/// The elements of a tensor in a file.
enum Stored<'a> {
    Numbers(&'a [u8]),
    Strings(OffsetStrings<'a, 8>),
}

impl Stored<'_> {
    fn elements(&self) -> Elements<'_> {
        match self {
            Self::Numbers(bytes) => Elements::Numbers(bytes),
            Self::Strings(strings) => Elements::Strings(strings),
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let header = Header::parse(file)?;
        let (entries, row_count) = (header.json("entries")?, header.json("rows")?);
        if entries > row_count || row_count > MAX_ENTRIES {
            return Err(damaged("its counts are impossible"));
        }
        Ok(Self { file, header, entries, row_count })
    }

    /// Checks every byte that this release can make sense of.
    pub fn verify(&self) -> Result<()> {
        self.verify_data()?;
        if self.has_known_index() { self.header.verify(Half::Index, self.file) } else { Ok(()) }
    }

    pub fn verify_data(&self) -> Result<()> {
        self.header.verify(Half::Data, self.file)
    }

    /// The note that an `ndtable.lookup` class saved with the table.
    pub fn lookup_note(&self) -> Option<&str> {
        self.header.get("lookup")
    }

    /// Differs between files with different contents.
    pub fn checksum(&self) -> Result<&str> {
        self.header.text("header_checksum")
    }

    pub fn rebuild(&self) -> Result<Engine> {
        let schema = Arc::new(self.schema()?);
        let stored = schema.columns().map(|(_, column)| {
            self.stored(&names::items(&column.name), &column.spec, self.row_count)
        });
        let stored = stored.collect::<Result<Vec<_>>>()?;
        let columns: Vec<_> = stored.iter().map(Stored::elements).collect();
        let live = self.live(&schema)?.map(|live| &self.file[live]);
        let store =
            RowStore::restore(schema, self.row_count, live, &columns).map_err(blame_file)?;
        if store.len() != self.entries {
            return Err(damaged("its live ids and its count disagree"));
        }
        Engine::over(store)?.ok_or_else(|| damaged("it holds duplicate keys"))
    }

    pub(super) fn header(&self) -> &Header {
        &self.header
    }

    pub(super) fn entries(&self) -> usize {
        self.entries
    }

    pub(super) fn row_count(&self) -> usize {
        self.row_count
    }

    pub(super) fn has_known_index(&self) -> bool {
        self.header.get("index_tag") == Some(INDEX_TAG)
    }

    /// The columns that the file's class has, and then any others that the file holds.
    pub(super) fn schema(&self) -> Result<Schema> {
        let key = self.spec(ColumnSchema::KEY)?;
        let kind = Kind::named(self.header.text("class")?)
            .filter(|kind| kind.leaves_holes() || self.entries == self.row_count)
            .ok_or_else(|| damaged("its class or its counts are not valid"))?;
        let mut schema = match kind {
            Kind::Index => Schema::index(key),
            Kind::HashTable => {
                let (value, default) = self.spec_and_default(ColumnSchema::VALUE)?;
                Schema::hash_table(key, value, default)
            }
        }
        .map_err(blame_file)?;
        for name in self.header.columns() {
            if schema.column_named(name).is_none() {
                let (spec, default) = self.spec_and_default(name)?;
                schema = schema.with_column(name, spec, default).map_err(blame_file)?;
            }
        }
        Ok(schema)
    }

    /// Where the bits lie that tell rows from holes, if the table can have holes.
    pub(super) fn live(&self, schema: &Schema) -> Result<Option<Range<usize>>> {
        let locate = || self.header.locate("live", "U8", Some(self.row_count.div_ceil(8)));
        schema.kind().leaves_holes().then(locate).transpose()
    }

    /// Where the numeric tensor `name` lies, which holds `len` items of `spec`.
    pub(super) fn numbers(&self, name: &str, spec: &Spec, len: usize) -> Result<Range<usize>> {
        self.header.locate(name, stored_dtype(spec.dtype()), Some(len * spec.width()))
    }

    fn stored(&self, name: &str, spec: &Spec, len: usize) -> Result<Stored<'a>> {
        if !spec.dtype().is_string() {
            return Ok(Stored::Numbers(&self.file[self.numbers(name, spec, len)?]));
        }
        let size = (len * spec.count() + 1) * size_of::<u64>();
        let offsets = self.header.locate(&names::offsets(name), "I64", Some(size))?;
        let bytes = self.header.locate(&names::bytes(name), "U8", None)?;
        let strings = OffsetStrings::new(&self.file[offsets], &self.file[bytes]);
        if !strings.is_sound() {
            return Err(damaged(format_args!("the offsets of its {name} are out of order")));
        }
        Ok(Stored::Strings(strings))
    }

    fn spec(&self, column: &str) -> Result<Spec> {
        let dtype = self.header.text(&names::dtype_key(column))?.parse().map_err(damaged)?;
        Spec::new(dtype, self.header.json(&names::shape_key(column))?).map_err(damaged)
    }

    fn spec_and_default(&self, column: &str) -> Result<(Spec, OwnedElements)> {
        let spec = self.spec(column)?;
        let default = self.stored(&names::default(column), &spec, 1)?;
        Ok((spec, OwnedElements::copy_of(default.elements())?))
    }
}

/// What would be a caller's mistake is damage when it comes from a file.
fn blame_file(error: Error) -> Error {
    match error {
        Error::InvalidArgument(cause) | Error::DType(cause) => damaged(cause),
        other => other,
    }
}
