//! Building a writable table from the data of a file. Its index is never trusted for that.

use std::ops::Range;

use ndtable_tensors::{Elements, Error, OffsetStrings, Result, Spec};

use super::header::{Half, Header};
use super::{INDEX_TAG, damaged, numeric_type};
use crate::engine::bit;
use crate::{Keys, Kind, MAX_ENTRIES, Table};

pub struct Loaded {
    pub table: Table,
    /// The note that an `ndtable.lookup` class saved with it.
    pub lookup: Option<String>,
    /// Differs between files with different contents.
    pub checksum: String,
    /// Whether the table reads the file in place.
    pub is_in_place: bool,
}

pub fn load(file: &[u8], verify: bool) -> Result<Loaded> {
    let reader = Reader::new(file, verify)?;
    reader.finish(reader.rebuild()?, false)
}

/// A file with a sound header.
pub(super) struct Reader<'a> {
    file: &'a [u8],
    pub header: Header,
    pub entries: usize,
    pub rows: usize,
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
    pub fn new(file: &'a [u8], verify: bool) -> Result<Self> {
        let header = Header::parse(file)?;
        let reader =
            Self { file, entries: header.json("entries")?, rows: header.json("rows")?, header };
        if reader.entries > reader.rows || reader.rows > MAX_ENTRIES {
            return Err(damaged("its counts are impossible"));
        }
        if verify {
            reader.header.verify(Half::Data, file)?;
            if reader.has_known_index() {
                reader.header.verify(Half::Index, file)?;
            }
        }
        Ok(reader)
    }

    pub fn has_known_index(&self) -> bool {
        self.header.get("index_tag") == Some(INDEX_TAG)
    }

    pub fn finish(&self, table: Table, is_in_place: bool) -> Result<Loaded> {
        let lookup = self.header.get("lookup").map(str::to_owned);
        Ok(Loaded {
            table,
            lookup,
            checksum: self.header.text("header_checksum")?.to_owned(),
            is_in_place,
        })
    }

    /// A table of the saved kind, dtypes, shapes and default, with no entries.
    pub fn empty_table(&self) -> Result<Table> {
        let keys = self.spec("key")?;
        match self.header.text("class")? {
            "Index" => Table::index(keys),
            "HashTable" if self.entries == self.rows => {
                let values = self.spec("value")?;
                let default = self.stored("default", &values, &[])?;
                Table::hash_table(keys, values, default.elements())
            }
            _ => Err(damaged("its class or its counts are not valid")),
        }
        .map_err(blame_file)
    }

    pub fn rebuild(&self) -> Result<Table> {
        let mut table = self.empty_table()?;
        let stored_keys = self.stored("keys", table.key_spec(), &[self.rows])?;
        let keys = Keys::new(self.rows, stored_keys.elements());
        match table.kind {
            Kind::HashTable => {
                let values = self.stored("values", table.value_spec(), &[self.rows])?;
                table.reserve(self.entries)?;
                table.insert(keys, values.elements())
            }
            Kind::Index => {
                let live = &self.file[self.live()?];
                if (0..self.rows).filter(|&row| bit(live, row)).count() != self.entries {
                    return Err(damaged("its live ids and its count disagree"));
                }
                table.engine.restore(keys, live, self.entries)
            }
        }
        .map_err(blame_file)?;
        if table.len() != self.entries {
            return Err(damaged("it holds duplicate keys"));
        }
        Ok(table)
    }

    pub fn live(&self) -> Result<Range<usize>> {
        self.header.locate("live", "U8", Some(self.rows.div_ceil(8)))
    }

    /// Where the numeric tensor `name` lies, which holds a `batch` of items of `spec`.
    pub fn numbers(&self, name: &str, spec: &Spec, batch: &[usize]) -> Result<Range<usize>> {
        let size = batch.iter().product::<usize>() * spec.width();
        self.header.locate(name, numeric_type(spec, batch).0, Some(size))
    }

    fn stored(&self, name: &str, spec: &Spec, batch: &[usize]) -> Result<Stored<'a>> {
        if !spec.dtype().is_string() {
            return Ok(Stored::Numbers(&self.file[self.numbers(name, spec, batch)?]));
        }
        let count = batch.iter().product::<usize>() * spec.count();
        let offsets =
            self.header.locate(&format!("{name}.offsets"), "I64", Some((count + 1) * 8))?;
        let bytes = self.header.locate(&format!("{name}.bytes"), "U8", None)?;
        let strings = OffsetStrings::new(&self.file[offsets], &self.file[bytes]);
        if !strings.is_sound() {
            return Err(damaged(format_args!("the offsets of its {name} are out of order")));
        }
        Ok(Stored::Strings(strings))
    }

    fn spec(&self, role: &str) -> Result<Spec> {
        let dtype = self.header.text(&format!("{role}_dtype"))?.parse().map_err(damaged)?;
        Spec::new(dtype, self.header.json(&format!("{role}_shape"))?).map_err(damaged)
    }
}

/// What would be a caller's mistake is damage when it comes from a file.
fn blame_file(error: Error) -> Error {
    match error {
        Error::InvalidArgument(cause) | Error::DType(cause) => damaged(cause),
        other => other,
    }
}
