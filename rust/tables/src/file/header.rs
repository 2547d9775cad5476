//! The header of a table file: what the tensors are, what they mean, and their checksums.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;

use ndtable_tensors::data::record::{Field, Record};
use ndtable_tensors::{Buffer, DType, Result, Spec, bail, excerpt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::input::Input;
use super::{damaged, names, too_new};
use crate::schema::{ColumnSchema, Kind};

const FORMAT: &str = "ndtable";
/// The newest that is read. A file has the oldest that can hold its table.
const VERSION: u64 = 3;
const DELTA_CLASS: &str = "Delta";
const COLLECTION_CLASS: &str = "EmbeddingCollection";
const MAX_HEADER_BYTES: usize = 16 << 20;
const LENGTH_BYTES: usize = size_of::<u64>();
/// The length of the header, and its first byte.
pub(super) const PREFIX_BYTES: usize = LENGTH_BYTES + 1;

/// The two halves of a file. Each has a checksum of what the header says about it, so that
/// a reader can trust the data without understanding the index.
#[derive(Clone, Copy, PartialEq)]
pub enum Half {
    Data,
    Index,
}

impl Half {
    fn of(tensor: &str) -> Self {
        if tensor.starts_with("index.") { Self::Index } else { Self::Data }
    }

    fn checksum_key(self) -> &'static str {
        match self {
            Self::Data => "header_checksum",
            Self::Index => "index_checksum",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TensorInfo {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub data_offsets: [usize; 2],
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Header {
    #[serde(rename = "__metadata__", default)]
    metadata: BTreeMap<String, String>,
    #[serde(flatten)]
    tensors: BTreeMap<String, TensorInfo>,
    #[serde(skip)]
    data_start: usize,
    /// Those of a collection's tables. In the file their entries are among its own, with a prefix.
    #[serde(skip)]
    pub(super) tables: Vec<Header>,
}

impl Header {
    pub fn new(kind: Kind) -> Self {
        Self::of_class(kind.name(), if kind == Kind::EmbeddingTable { 2 } else { 1 })
    }

    pub fn of_delta() -> Self {
        Self::of_class(DELTA_CLASS, 2)
    }

    /// That of a collection, or of its delta, with the headers of its `tables`.
    pub fn of_tables(tables: Vec<Self>) -> Self {
        let is_delta = tables.iter().any(Self::is_delta);
        let mut header = Self::of_class(if is_delta { DELTA_CLASS } else { COLLECTION_CLASS }, 3);
        tables.iter().for_each(|table| header.require_version(table.version()));
        Self { tables, ..header }
    }

    fn of_class(class: &str, version: u64) -> Self {
        let mut header = Self::default();
        header.set("format", FORMAT);
        header.set("version", version);
        header.set("class", class);
        header
    }

    pub fn is_delta(&self) -> bool {
        self.get("class") == Some(DELTA_CLASS)
    }

    fn version(&self) -> u64 {
        self.json("version").unwrap_or_default()
    }

    /// Makes the releases that read only earlier versions call the file too new.
    pub fn require_version(&mut self, version: u64) {
        self.set("version", self.version().max(version));
    }

    /// Whether there is the metadata `key`. In an earlier version it would be another tool's.
    pub fn has_since_version_3(&self, key: &str) -> bool {
        self.version() >= 3 && self.get(key).is_some()
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.metadata.insert(key.to_owned(), value.to_string());
    }

    /// Says what the items of `column` are.
    pub fn set_spec(&mut self, column: &str, spec: &Spec) {
        let (mut dtype, mut shape) = (spec.dtype().name(), spec.shape());
        if let Some(record) = spec.record() {
            let fields = record.fields().iter().map(|field| (&field.name, field.dtype.name()));
            self.set(names::FIELDS, serde_json::json!(fields.collect::<Vec<_>>()));
            (dtype, shape) = (names::RECORD, &[]);
        }
        self.set(&names::dtype_key(column), dtype);
        self.set(&names::shape_key(column), serde_json::json!(shape));
        if spec.record().is_some() || spec.dtype().is_time() {
            self.require_version(2);
        }
        if column == ColumnSchema::KEY && spec.has_dtype(DType::has_equal_patterns) {
            self.require_version(3);
        }
    }

    pub fn spec(&self, column: &str) -> Result<Spec> {
        let dtype = self.text(&names::dtype_key(column))?;
        if (column, dtype) != (ColumnSchema::KEY, names::RECORD) {
            let dtype = known_dtype(column, dtype)?;
            return Spec::new(dtype, self.json(&names::shape_key(column))?).map_err(damaged);
        }
        let fields = self.extensible_json::<Vec<(String, String)>>(names::FIELDS)?.into_iter();
        let fields =
            fields.map(|(name, dtype)| Ok(Field { name, dtype: known_dtype(column, &dtype)? }));
        Record::new(fields.collect::<Result<_>>()?).map(Spec::of_record).map_err(damaged)
    }

    pub fn describe(&mut self, tensor: &str, info: TensorInfo) {
        self.tensors.insert(tensor.to_owned(), info);
    }

    pub fn set_checksum(&mut self, tensor: &str, checksum: u64) {
        self.set(&format!("checksum.{tensor}"), hex(checksum));
    }

    /// Adds the header's own checksums, and gives the bytes that come before the data.
    pub fn seal(&mut self) -> Result<Vec<u8>> {
        self.set_own_checksums();
        let mut bytes = vec![0; LENGTH_BYTES];
        serde_json::to_writer(&mut bytes, &self.joined()).map_err(std::io::Error::from)?;
        bytes.resize(bytes.len().next_multiple_of(64), b' ');
        let len = bytes.len() - LENGTH_BYTES;
        if len > MAX_HEADER_BYTES {
            bail!(ResourceExhausted, "A header of {len} bytes passes the limit of 16 MiB");
        }
        bytes[..LENGTH_BYTES].copy_from_slice(&len.to_le_bytes());
        Ok(bytes)
    }

    fn set_own_checksums(&mut self) {
        self.tables.iter_mut().for_each(Self::set_own_checksums);
        for half in [Half::Data, Half::Index] {
            if half == Half::Data || self.get("index_tag").is_some() {
                self.set(half.checksum_key(), self.checksum_of(half));
            }
        }
    }

    /// This header with the entries of its tables among its own.
    fn joined(&self) -> Self {
        let (mut metadata, mut tensors) = (self.metadata.clone(), self.tensors.clone());
        for (number, table) in self.tables.iter().cloned().enumerate() {
            let prefixed = |name: String| names::in_table(number, &name);
            metadata.extend(table.metadata.into_iter().map(|(key, text)| (prefixed(key), text)));
            tensors.extend(table.tensors.into_iter().map(|(name, info)| (prefixed(name), info)));
        }
        Self { metadata, tensors, ..Self::default() }
    }

    /// The inverse of [`Self::joined`].
    fn split(&mut self) {
        let has_table = |&number: &usize| self.get(&names::in_table(number, "class")).is_some();
        let empty = Self { data_start: self.data_start, ..Self::default() };
        let mut tables = vec![empty; (0..).take_while(has_table).count()];
        self.metadata.retain(|key, text| {
            let moved = |(number, key): (usize, &str)| {
                tables.get_mut(number).map(|table| table.set(key, text))
            };
            names::table_of(key).and_then(moved).is_none()
        });
        self.tensors.retain(|name, info| {
            let moved = |(number, name): (usize, &str)| {
                tables.get_mut(number).map(|table| table.describe(name, info.clone()))
            };
            names::table_of(name).and_then(moved).is_none()
        });
        self.tables = tables;
    }

    /// The header of `file`, whose tensors then lie within the file and whose data half is intact.
    pub fn read(file: Input) -> Result<Self> {
        let (size, mut prefix) = (file.len()?, [0; PREFIX_BYTES]);
        if size < prefix.len() {
            bail!(DataLoss, "The table file is cut short: it has only {size} bytes");
        }
        file.read(0, &mut prefix)?;
        let end = Self::end(&prefix)?;
        let Some(available) = size.checked_sub(end) else {
            bail!(DataLoss, "The table file is cut short: it ends within its header");
        };
        let mut head = Buffer::zeroed(end)?;
        file.read(0, &mut head)?;
        let header = Self::parse(&head)?;
        match header.data_size()? {
            size if size > available => {
                let missing = size - available;
                bail!(DataLoss, "The table file is cut short: {missing} bytes are missing")
            }
            size if size < available => Err(damaged("it has bytes after its last tensor")),
            _ => Ok(header),
        }
    }

    /// Where the header of a file that begins with `prefix` ends.
    pub(super) fn end(&[len @ .., first]: &[u8; PREFIX_BYTES]) -> Result<usize> {
        let len = usize::from_le_bytes(len);
        if !(1..=MAX_HEADER_BYTES).contains(&len) || first != b'{' {
            bail!(
                DataLoss,
                "This is not an ndtable file: it does not begin with a safetensors header"
            );
        }
        Ok(LENGTH_BYTES + len)
    }

    /// The header in `head`, which is a file up to its [`Self::end`].
    pub(super) fn parse(head: &[u8]) -> Result<Self> {
        let json = &head[LENGTH_BYTES..];
        check_version(json)?;
        let mut header: Self = serde_json::from_slice(json)
            .map_err(|cause| damaged(format_args!("its header is not valid: {cause}")))?;
        header.data_start = head.len();
        if header.get("format") != Some(FORMAT) {
            bail!(DataLoss, "This is not an ndtable file: it is a safetensors file from elsewhere");
        }
        header.json::<u64>("version")?;
        if header.has_since_version_3(names::FEATURES) {
            header.split();
        }
        header.with_tables().try_for_each(|header| header.check_half(Half::Data))?;
        header.with_tables().try_for_each(Self::check_class)?;
        Ok(header)
    }

    pub(super) fn with_tables(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.tables)
    }

    fn check_class(&self) -> Result<()> {
        let class = self.text("class")?;
        let is_known = match self.tables.is_empty() {
            true => Kind::named(class).is_some(),
            false => class == COLLECTION_CLASS,
        };
        if !is_known && !self.is_delta() {
            let class = excerpt(class.as_bytes());
            return Err(too_new(format_args!("it has the unknown class {class}")));
        }
        Ok(())
    }

    /// Differs between files with different contents.
    pub fn checksum(&self) -> Result<&str> {
        self.text(Half::Data.checksum_key())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    pub fn text(&self, key: &str) -> Result<&str> {
        self.get(key).ok_or_else(|| damaged(format_args!("its header has no {key}")))
    }

    /// The metadata at `key`, which is a number or a list of them.
    pub fn json<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        serde_json::from_str(self.text(key)?)
            .map_err(|_| damaged(format_args!("its {key} is not valid")))
    }

    /// As [`Self::json`], for a structure that later releases may give other members or values.
    pub fn extensible_json<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        serde_json::from_str(self.text(key)?).map_err(|cause| match cause.is_data() {
            true => too_new(format_args!("its {key} has an unknown form")),
            false => damaged(format_args!("its {key} is not valid")),
        })
    }

    /// The name of each column that has a tensor of items and a dtype, in order.
    pub fn columns(&self) -> BTreeSet<&str> {
        let columns = self.tensors_of(Half::Data).filter_map(|(name, _)| names::column_of(name));
        columns.filter(|column| self.get(&names::dtype_key(column)).is_some()).collect()
    }

    /// The byte range of the tensor `name` in the file. It must have this dtype and, if given, this
    /// size.
    pub fn locate(&self, name: &str, dtype: &str, size: Option<usize>) -> Result<Range<usize>> {
        let missing = || damaged(format_args!("it has no tensor {name}"));
        let tensor = self.tensors.get(name).ok_or_else(missing)?;
        let range = self.range_of(tensor);
        if tensor.dtype != dtype || size.is_some_and(|size| size != range.len()) {
            return Err(damaged(format_args!("its tensor {name} has the wrong dtype or size")));
        }
        Ok(range)
    }

    /// Checks what the header says about `half`.
    pub fn check_half(&self, half: Half) -> Result<()> {
        // A fuzzer could never guess a checksum, and would test nothing that lies behind it.
        if self.text(half.checksum_key())? != self.checksum_of(half) && !cfg!(fuzzing) {
            return Err(damaged("its header does not match its checksum"));
        }
        Ok(())
    }

    pub fn check_tensor(&self, name: &str, checksum: u64) -> Result<()> {
        if self.text(&format!("checksum.{name}"))? != hex(checksum) && !cfg!(fuzzing) {
            return Err(damaged(format_args!("its tensor {name} does not match its checksum")));
        }
        Ok(())
    }

    /// The name of each tensor of `half`, and where it lies.
    pub fn ranges(&self, half: Half) -> impl Iterator<Item = (&String, Range<usize>)> {
        self.tensors_of(half).map(|(name, tensor)| (name, self.range_of(tensor)))
    }

    fn range_of(&self, tensor: &TensorInfo) -> Range<usize> {
        self.data_start + tensor.data_offsets[0]..self.data_start + tensor.data_offsets[1]
    }

    fn tensors_of(&self, half: Half) -> impl Iterator<Item = (&String, &TensorInfo)> {
        self.tensors.iter().filter(move |(name, _)| Half::of(name) == half)
    }

    /// The metadata that the checksum of `half` covers, in order.
    fn covered_keys(&self, half: Half) -> Vec<String> {
        if half == Half::Index {
            return ["index_tag", "index_seed", "index_reach"].map(String::from).into();
        }
        let mut keys: Vec<_> = ["format", "version", "class"].map(String::from).into();
        for column in self.columns() {
            keys.extend([names::dtype_key(column), names::shape_key(column)]);
        }
        keys.extend(["entries", "rows", "lookup"].map(String::from));
        if self.get("version") != Some("1") {
            keys.extend([names::TRAINING, names::DELTA, names::FIELDS].map(String::from));
        }
        if self.version() >= 3 {
            keys.extend([names::FEATURES, names::ARRAYS, names::QUANTIZED].map(String::from));
        }
        keys
    }

    /// It covers meaning, not bytes, so other tools may reorder a file or add metadata to it.
    fn checksum_of(&self, half: Half) -> String {
        let mut text = String::new();
        for (key, value) in
            self.covered_keys(half).iter().filter_map(|key| Some((key, self.get(key)?)))
        {
            let _ = writeln!(text, "{key}={value}");
        }
        for (number, table) in self.tables.iter().enumerate() {
            let key = names::in_table(number, half.checksum_key());
            let _ = writeln!(text, "{key}={}", table.get(half.checksum_key()).unwrap_or_default());
        }
        for (name, TensorInfo { dtype, shape, .. }) in self.tensors_of(half) {
            let checksum = self.get(&format!("checksum.{name}")).unwrap_or_default();
            let _ = writeln!(text, "{name} {dtype} {} {checksum}", serde_json::json!(shape));
        }
        hex(xxh3_64(text.as_bytes()))
    }

    /// The bytes that the tensors fill, which they must with no gap and no overlap.
    pub(super) fn data_size(&self) -> Result<usize> {
        let tensors = self.with_tables().flat_map(|header| header.tensors.values());
        let mut extents: Vec<_> = tensors.map(|tensor| tensor.data_offsets).collect();
        extents.sort_unstable();
        let follow =
            |end, &[start, next]: &[usize; 2]| (start == end && next >= start).then_some(next);
        match extents.iter().try_fold(0, follow) {
            None => Err(damaged("its tensors overlap or leave a gap")),
            Some(end) if isize::try_from(end).is_err() => Err(damaged("its tensors are too large")),
            Some(end) => Ok(end),
        }
    }
}

/// Refuses a later version, whatever form the rest of its header has.
fn check_version(json: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Outline {
        #[serde(rename = "__metadata__")]
        metadata: Label,
    }
    #[derive(Deserialize)]
    struct Label {
        format: String,
        version: String,
    }
    if let Ok(Outline { metadata: Label { format, version } }) = serde_json::from_slice(json)
        && format == FORMAT
        && let Ok(version) = version.parse::<u64>()
        && version > VERSION
    {
        return Err(too_new(format_args!(
            "it has format version {version}, and this ndtable reads up to {VERSION}"
        )));
    }
    Ok(())
}

/// Later releases may have more dtypes, and allow more of them as keys.
fn known_dtype(column: &str, name: &str) -> Result<DType> {
    let dtype = name.parse::<DType>().ok();
    dtype.filter(|dtype| column != ColumnSchema::KEY || dtype.is_key_dtype()).ok_or_else(|| {
        let name = excerpt(name.as_bytes());
        too_new(format_args!("it has {column}s of the unsupported dtype {name}"))
    })
}

fn hex(checksum: u64) -> String {
    format!("{checksum:016x}")
}
