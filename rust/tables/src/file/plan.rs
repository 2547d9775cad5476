//! Writing a file as a stream, with no second copy of its table in memory.

use std::cmp::Reverse;
use std::io::{Cursor, Seek, Write};

use ndtable_tensors::data::record::Record;
use ndtable_tensors::{Buffer, DType, Elements, Result, Spec, Str};

use super::collection::Feature;
use super::header::{Header, TensorInfo};
use super::pieces::Pieces;
use super::sink::ChecksumWriter;
use super::{INDEX_TAG, names};
use crate::Row;
use crate::engine::{Bucket, Buckets, Engine};
use crate::schema::ColumnSchema;
use crate::store::{Column, RowStore, StringCell};

type WriteTensor<'a> = Box<dyn Fn(&mut ChecksumWriter) -> Result<()> + 'a>;

/// A file whose tensors are known but not yet written.
pub struct FilePlan<'a> {
    pub(super) header: Header,
    parts: Vec<PlannedTensor<'a>>,
}

struct PlannedTensor<'a> {
    /// Which of a collection's tables it belongs to.
    table: Option<usize>,
    name: String,
    tensor: TensorType,
    write: WriteTensor<'a>,
}

impl PlannedTensor<'_> {
    /// The header that describes it, within that of the file.
    fn header_in<'h>(&self, file: &'h mut Header) -> &'h mut Header {
        match self.table {
            Some(number) => &mut file.tables[number],
            None => file,
        }
    }
}

/// The safetensors dtype and shape of a tensor, and its bytes.
struct TensorType {
    dtype: &'static str,
    shape: Vec<usize>,
    size: usize,
}

impl TensorType {
    fn of(dtype: DType, mut shape: Vec<usize>) -> Self {
        let size = shape.iter().product::<usize>() * dtype.size();
        if dtype == DType::Complex128 {
            shape.push(2); // safetensors has no such dtype
        }
        Self { dtype: dtype.safetensors_name(), shape, size }
    }

    fn of_items(spec: &Spec, batch: &[usize]) -> Self {
        Self::of(spec.dtype(), spec.batched(batch))
    }

    fn of_bytes(shape: &[usize]) -> Self {
        Self::of(DType::UInt8, shape.to_vec())
    }
}

impl<'a> FilePlan<'a> {
    pub fn new(mut header: Header, entries: usize, rows: usize) -> Self {
        header.set("entries", entries);
        header.set("rows", rows);
        Self { header, parts: Vec::new() }
    }

    /// One file for a collection's `tables` or, with no `features`, that of the only table.
    pub fn of_tables(features: &[Feature], tables: impl IntoIterator<Item = Self>) -> Self {
        if features.is_empty() {
            return tables.into_iter().next().expect("a file has a table");
        }
        let (mut headers, mut parts) = (Vec::new(), Vec::new());
        for (number, plan) in tables.into_iter().enumerate() {
            headers.push(plan.header);
            let table = Some(number);
            parts.extend(plan.parts.into_iter().map(|part| PlannedTensor { table, ..part }));
        }
        let mut plan = Self { header: Header::of_tables(headers), parts };
        plan.set(names::FEATURES, serde_json::json!(features));
        plan
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.header.set(key, value);
    }

    /// No checksum covers these, so a release that does not know them still reads the file.
    pub fn set_zones(&mut self, engine: &Engine) {
        if let flags @ [_, ..] = engine.zones.flags() {
            self.set(names::ZONED, serde_json::json!(flags));
        }
    }

    /// The spec of a column, and its items in the `chosen` rows, or else in all.
    pub fn add_column(&mut self, name: &str, column: Column<'a>, chosen: Option<&'a [Row]>) {
        self.header.set_spec(name, column.spec);
        self.add_items(names::items(name), column, chosen);
    }

    pub fn add_items(&mut self, name: String, column: Column<'a>, chosen: Option<&'a [Row]>) {
        let (spec, len) = (column.spec, chosen.map_or(column.row_count, <[Row]>::len));
        let row_at = move |at: usize| chosen.map_or(at, |rows| rows[at] as usize);
        if let Some(record) = spec.record() {
            return self.add_records(&name, record, len, move |at| column.item(row_at(at)));
        }
        if spec.dtype().is_string() {
            let strings = move || (0..len).flat_map(move |at| column.parts(row_at(at)));
            return self.add_strings(&name, len * spec.count(), move || strings().map(Str::bytes));
        }
        self.add(name, TensorType::of_items(spec, &[len]), move |sink| {
            match column.packed().filter(|_| chosen.is_none()) {
                Some(cells) => sink.write(cells),
                None => write_numbers(column, len, row_at, sink),
            }
        });
    }

    /// A tensor for each field of `len` keys.
    fn add_records(
        &mut self,
        stem: &str,
        record: &'a Record,
        len: usize,
        key_at: impl Fn(usize) -> Str<'a> + Copy + 'a,
    ) {
        for (rank, field) in record.fields().iter().enumerate() {
            let (name, size) = (names::field(stem, rank, field), field.dtype.size());
            let parts = move || (0..len).map(move |at| record.part(key_at(at), rank));
            if field.dtype.is_string() {
                self.add_strings(&name, len, move || parts().map(|part| part.string().bytes()));
            } else {
                self.add(name, TensorType::of(field.dtype, vec![len]), move |sink| {
                    parts().try_for_each(|part| sink.write(&part.integer().to_le_bytes()[..size]))
                });
            }
        }
    }

    pub fn add_default(&mut self, column: &'a ColumnSchema) {
        self.add_elements(&names::default(&column.name), &column.spec, &[], column.default());
    }

    pub fn add_elements(
        &mut self,
        name: &str,
        spec: &'a Spec,
        batch: &[usize],
        items: Elements<'a>,
    ) {
        if let Some(record) = spec.record() {
            let len = batch.iter().product();
            return self.add_records(name, record, len, move |at| record.key_at(items, at));
        }
        match items {
            Elements::Numbers(bytes) => {
                self.add_numbers(name.to_owned(), spec.dtype(), spec.batched(batch), bytes);
            }
            Elements::Strings(strings) => {
                self.add_strings(name, strings.len(), || strings.iter().map(Str::bytes));
            }
        }
    }

    pub fn add_numbers(&mut self, name: String, dtype: DType, shape: Vec<usize>, bytes: &'a [u8]) {
        self.add(name, TensorType::of(dtype, shape), |sink| sink.write(bytes));
    }

    /// Numeric items of `spec`, whose bytes `write` gives.
    pub(super) fn add_written(
        &mut self,
        name: String,
        spec: &Spec,
        batch: &[usize],
        write: impl Fn(&mut ChecksumWriter) -> Result<()> + 'a,
    ) {
        self.add(name, TensorType::of_items(spec, batch), write);
    }

    fn add_strings<I>(&mut self, stem: &str, count: usize, strings: impl Fn() -> I + Copy + 'a)
    where
        I: Iterator<Item = &'a [u8]>,
    {
        let offsets = TensorType::of(DType::Int64, vec![count + 1]);
        self.add(names::offsets(stem), offsets, move |sink| {
            let mut end = 0usize;
            sink.write(&end.to_le_bytes())?;
            strings().try_for_each(|string| {
                end += string.len();
                sink.write(&end.to_le_bytes())
            })
        });
        self.add_bytes(names::bytes(stem), strings);
    }

    fn add_bytes<I>(&mut self, name: String, strings: impl Fn() -> I + 'a)
    where
        I: Iterator<Item = &'a [u8]>,
    {
        let tensor = TensorType::of_bytes(&[strings().map(<[u8]>::len).sum()]);
        self.add(name, tensor, move |sink| strings().try_for_each(|string| sink.write(string)));
    }

    pub fn add_live(&mut self, store: &'a RowStore) {
        let size = store.row_count().div_ceil(8);
        let byte = |at: usize| (0..8).map(|bit| u8::from(store.is_live(8 * at + bit)) << bit).sum();
        self.add(names::LIVE.to_owned(), TensorType::of_bytes(&[size]), move |sink| {
            (0..size).try_for_each(|at| sink.write(&[byte(at)]))
        });
    }

    /// The index of `engine`, with any `fitted` buckets in place of its own.
    pub fn add_index(&mut self, engine: &'a Engine, fitted: Option<&'a Buckets>) {
        let buckets = fitted.unwrap_or(engine.buckets());
        self.header.set("index_tag", INDEX_TAG);
        self.header.set("index_seed", engine.seed());
        self.header.set("index_reach", buckets.reach());
        let tensor = TensorType::of_bytes(&[buckets.count(), size_of::<Bucket>()]);
        self.add("index.buckets".to_owned(), tensor, |sink| sink.write(buckets.bytes()));
        for (id, column) in engine.store().schema().columns() {
            let cells = engine.store().column(id);
            if column.spec.dtype().is_string() {
                self.add_cells(column, cells);
            } else if column.spec.record().is_some() {
                let (len, name) = (cells.row_count, names::cells(&column.name));
                let tensor = TensorType::of_items(&column.spec, &[len]);
                self.add(name, tensor, move |sink| write_numbers(cells, len, |row| row, sink));
            }
        }
    }

    /// The cells of a string column and, unless its data can serve as that, their spill area.
    fn add_cells(&mut self, schema: &ColumnSchema, column: Column<'a>) {
        let is_framed = names::is_framed(&schema.spec);
        let strings = move || (0..column.row_count).map(move |row| column.string(row));
        let takes_room = move |string: &Str| !is_framed || StringCell::spills(string.len());
        let tensor = TensorType::of_bytes(&[column.row_count, StringCell::WIDTH]);
        self.add(names::cells(&schema.name), tensor, move |sink| {
            let mut start = 0;
            strings().try_for_each(|string| {
                let cell = StringCell::new(string, start);
                start += if takes_room(&string) { string.len() } else { 0 };
                sink.write(bytemuck::bytes_of(&cell))
            })
        });
        if is_framed {
            self.add_bytes(names::spill(schema), move || {
                strings().filter(takes_room).map(Str::bytes)
            });
        }
    }

    fn add(
        &mut self,
        name: String,
        tensor: TensorType,
        write: impl Fn(&mut ChecksumWriter) -> Result<()> + 'a,
    ) {
        self.header.set_checksum(&name, 0);
        self.parts.push(PlannedTensor { table: None, name, tensor, write: Box::new(write) });
    }

    /// Gives each tensor its offset, and returns the size of the file.
    fn lay_out(&mut self) -> Result<usize> {
        // In this order each tensor starts as well aligned as its size is, with no padding.
        self.parts.sort_by_key(|part| Reverse(part.tensor.size.trailing_zeros().min(6)));
        let mut end = 0;
        for part @ PlannedTensor { name, tensor, .. } in &self.parts {
            let (dtype, shape) = (tensor.dtype.to_owned(), tensor.shape.clone());
            let data_offsets = [end, end + tensor.size];
            part.header_in(&mut self.header)
                .describe(name, TensorInfo { dtype, shape, data_offsets });
            end += tensor.size;
        }
        Ok(self.header.seal()?.len() + end)
    }

    pub fn into_bytes(mut self) -> Result<Buffer<u8>> {
        let mut bytes = Buffer::zeroed(self.lay_out()?)?;
        self.write(&mut Cursor::new(&mut bytes[..])).map(|_| bytes)
    }

    pub fn into_pieces(mut self) -> Result<Vec<Buffer<u8>>> {
        let mut pieces = Pieces::zeroed(self.lay_out()?)?;
        self.write(&mut pieces).map(|_| pieces.pieces)
    }

    /// Returns the file's checksum. The header is written twice, as that is known only at the end.
    pub fn write(mut self, out: &mut (impl Write + Seek)) -> Result<String> {
        self.write_once(out)?;
        out.rewind()?;
        out.write_all(&self.header.seal()?)?;
        Ok(self.header.checksum()?.to_owned())
    }

    /// As [`Self::write`], without a seek. A first pass over the tensors finds their checksums.
    pub fn write_in_order(mut self, out: &mut impl Write) -> Result<()> {
        self.write_once(&mut std::io::sink())?;
        self.write_once(out)
    }

    /// Writes the header with the checksums that it has, and then puts the right ones in it.
    fn write_once(&mut self, out: &mut impl Write) -> Result<()> {
        let mut sink = ChecksumWriter::new(out, self.lay_out()?)?;
        let draft = self.header.seal()?;
        sink.write(&draft)?;
        sink.take_checksum();
        for part in &self.parts {
            (part.write)(&mut sink)?;
            part.header_in(&mut self.header).set_checksum(&part.name, sink.take_checksum());
        }
        sink.flush()
    }
}

/// Writes the cells of `len` rows, which `row_at` numbers.
fn write_numbers(
    column: Column,
    len: usize,
    row_at: impl Fn(usize) -> usize,
    sink: &mut ChecksumWriter,
) -> Result<()> {
    sink.write_in_runs(len, column.spec.width(), |span, run| {
        column.copy(span.map(&row_at), run);
        Ok(())
    })
}
