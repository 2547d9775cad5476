//! A file with a valid header: its schema, its tensors, and checking those against their checksums.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ndtable_tensors::{Buffer, Error, OwnedElements, OwnedItems, Result, Spec, Thresholds, bail};

use super::header::{Half, Header};
use super::input::{Input, TensorStream};
use super::items::ItemStream;
use super::{INDEX_TAG, damaged, names};
use crate::MAX_ENTRIES;
use crate::engine::{Engine, Zones};
use crate::schema::{ColumnSchema, Kind, Schema};

/// How much of a file is checked against its checksums.
#[derive(Clone, Copy, PartialEq)]
pub enum Verify {
    Header,
    Data,
    /// The index too, if this release can make sense of it.
    Everything,
}

/// The rows of one engine within a file.
pub(super) struct Section {
    /// What the names of its tensors begin with.
    pub prefix: &'static str,
    pub schema: Arc<Schema>,
    pub row_count: usize,
}

pub struct Reader<'a> {
    pub(super) input: Input<'a>,
    pub(super) header: Header,
    pub(super) entries: usize,
    pub(super) row_count: usize,
    pub(super) verify: Verify,
    /// The tensors that were checked as they were read, so that none is read twice.
    verified: RefCell<BTreeSet<String>>,
}

impl<'a> Reader<'a> {
    /// Gives `work` a reader of `input`, and then verifies what that has left unread.
    pub fn with<T>(
        input: Input<'a>,
        verify: Verify,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        Self::over(input, Header::read(input)?, verify, work)
    }

    /// As [`Self::with`], for a `header` that has been read from `input`: its own, or a table's.
    pub fn over<T>(
        input: Input<'a>,
        header: Header,
        verify: Verify,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let (entries, row_count) = match header.tables.is_empty() {
            true => (header.json("entries")?, header.json("rows")?),
            false => (0, 0),
        };
        if entries > row_count || row_count > MAX_ENTRIES {
            return Err(damaged("its counts are impossible"));
        }
        let reader =
            Self { input, header, entries, row_count, verify, verified: RefCell::default() };
        let outcome = work(&reader);
        // A checksum that fails names the cause of any other damage.
        if let Ok(_) | Err(Error::DataLoss(_)) = outcome {
            reader.verify_rest()?;
        }
        outcome
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The note that an `ndtable.lookup` class saved with the table.
    pub fn lookup_note(&self) -> Option<&str> {
        self.header.get("lookup")
    }

    /// Differs between files with different contents.
    pub fn checksum(&self) -> Result<&str> {
        self.header.checksum()
    }

    /// Refuses a file whose header does not count its `live_rows`.
    pub fn check_count(&self, live_rows: usize) -> Result<()> {
        if live_rows != self.entries {
            return Err(damaged("its live ids and its count disagree"));
        }
        Ok(())
    }

    pub(super) fn has_known_index(&self) -> bool {
        self.header.get("index_tag") == Some(INDEX_TAG)
    }

    /// The columns that the file's class has, and then any others that the file holds.
    pub fn schema(&self) -> Result<Schema> {
        if self.is_delta() {
            bail!(DataLoss, "This is a delta, not a whole table: apply it to an ndtable.Replica");
        }
        if !self.header.tables.is_empty() {
            bail!(DType, "The file holds an EmbeddingCollection, not a single table");
        }
        let key = self.header.spec(ColumnSchema::KEY)?;
        let kind = Kind::named(self.header.text("class")?)
            .filter(|kind| kind.leaves_holes() || self.entries == self.row_count)
            .ok_or_else(|| damaged("its counts are impossible"))?;
        let mut schema = Schema::new(kind, key).map_err(as_data_loss)?;
        let values = (kind != Kind::Index).then_some(ColumnSchema::VALUE);
        for name in values.into_iter().chain(self.header.columns()) {
            if schema.column_named(name).is_none() {
                let (spec, default) = self.spec_and_default(name)?;
                schema = schema.with_column(name, spec, default).map_err(as_data_loss)?;
            }
        }
        Ok(schema)
    }

    /// Whether the file's datetime keys, of the spec `key`, have a time zone.
    pub(crate) fn zones(&self, key: &Spec) -> Result<Zones> {
        if self.header.get(names::ZONED).is_none() {
            return Ok(Zones::default());
        }
        Zones::of(key, self.header.json(names::ZONED)?)
            .ok_or_else(|| damaged(format_args!("its {} does not suit its keys", names::ZONED)))
    }

    /// `engine`, with the file's [`Self::zones`].
    pub(crate) fn with_zones(&self, mut engine: Engine) -> Result<Engine> {
        engine.zones = self.zones(engine.store().schema().key())?;
        Ok(engine)
    }

    /// The byte range of the bitmap of live rows, if the table can have holes.
    pub(super) fn live(&self, schema: &Schema) -> Result<Option<Range<usize>>> {
        let locate = || self.header.locate(names::LIVE, "U8", Some(self.row_count.div_ceil(8)));
        schema.kind().leaves_holes().then(locate).transpose()
    }

    /// Where the numeric tensor `name` lies, which holds `len` items of `spec`.
    pub(super) fn numbers(&self, name: &str, spec: &Spec, len: usize) -> Result<Range<usize>> {
        self.header.locate(name, spec.dtype().safetensors_name(), Some(len * spec.width()))
    }

    pub(super) fn read_live(&self, schema: &Schema) -> Result<Option<Buffer<u8>>> {
        let Some(range) = self.live(schema)? else { return Ok(None) };
        let mut live = TensorStream::new(self.input, names::LIVE.to_owned(), range);
        live.advance(live.unread())?;
        self.check(&live)?;
        Ok(Some(live.into_block()))
    }

    /// The `len` items of `spec` that the file holds under `name`.
    pub(super) fn items(&self, name: &str, spec: &Spec, len: usize) -> Result<ItemStream<'a>> {
        let open = |name: String, dtype, size| {
            let range = self.header.locate(&name, dtype, size)?;
            Ok::<_, Error>(TensorStream::new(self.input, name, range))
        };
        if let Some(record) = spec.record() {
            let fields = record.fields().iter().enumerate().map(|(rank, field)| {
                self.items(&names::field(name, rank, field), &Spec::scalar(field.dtype), len)
            });
            return Ok(ItemStream::Records(record.clone(), fields.collect::<Result<_>>()?));
        }
        if !spec.dtype().is_string() {
            let tensor =
                TensorStream::new(self.input, name.to_owned(), self.numbers(name, spec, len)?);
            return Ok(ItemStream::Numbers { tensor, width: spec.width() });
        }
        let offsets = open(names::offsets(name), "I64", Some(ItemStream::offsets_size(spec, len)))?;
        ItemStream::of_strings(spec, offsets, open(names::bytes(name), "U8", None)?)
    }

    /// All of [`Self::items`] at once.
    pub(super) fn read_items(&self, name: &str, spec: &Spec, len: usize) -> Result<OwnedItems> {
        let mut stream = self.items(name, spec, len)?;
        let mut read = OwnedItems { len: 0, elements: OwnedElements::empty(spec.dtype())? };
        while read.len < len {
            let count = stream.fit(len - read.len, Thresholds::current().read_bytes)?;
            read.elements.append(stream.read(count)?.elements())?;
            read.len += count;
        }
        self.finish_items(stream).map(|()| read)
    }

    pub(super) fn finish_items(&self, items: ItemStream) -> Result<()> {
        items.finish()?.iter().try_for_each(|tensor| self.check(tensor))
    }

    /// Checks a tensor that has been read to its end.
    fn check(&self, tensor: &TensorStream) -> Result<()> {
        if self.verify != Verify::Header {
            self.header.check_tensor(&tensor.name, tensor.checksum())?;
            self.verified.borrow_mut().insert(tensor.name.clone());
        }
        Ok(())
    }

    fn verify_rest(&self) -> Result<()> {
        let halves = match self.verify {
            Verify::Header => &[][..],
            Verify::Everything if self.has_known_index() => &[Half::Data, Half::Index],
            Verify::Everything | Verify::Data => &[Half::Data],
        };
        for &half in halves {
            self.header.check_half(half)?;
            let is_unread = |name: &String| !self.verified.borrow().contains(name);
            for (name, range) in self.header.ranges(half).filter(|(name, _)| is_unread(name)) {
                self.header.check_tensor(name, self.input.checksum(range)?)?;
            }
        }
        Ok(())
    }

    fn spec_and_default(&self, column: &str) -> Result<(Spec, OwnedElements)> {
        let spec = self.header.spec(column)?;
        self.read_items(&names::default(column), &spec, 1).map(|default| (spec, default.elements))
    }
}

/// Reports invalid data as damage, since it comes from the file and not from the caller.
pub fn as_data_loss(error: Error) -> Error {
    match error {
        Error::InvalidArgument(cause) | Error::DType(cause) => damaged(cause),
        other => other,
    }
}
