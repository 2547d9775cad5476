//! Writing a table as a stream, with no second copy of it in memory.

use std::cmp::Reverse;
use std::io::{Cursor, Seek, Write};

use ndtable_tensors::{Buffer, DType, Elements, Result, Spec, Str, cut};

use super::header::{Header, TensorInfo};
use super::sink::Sink;
use super::training::Note;
use super::{INDEX_TAG, names, safetensors_dtype};
use crate::engine::{Bucket, Buckets, Engine};
use crate::schema::ColumnSchema;
use crate::store::{Column, RowStore, StringCell};
use crate::training::Training;

/// Writes the data and the index of `engine`.
pub fn save(
    engine: &Engine,
    training: Option<&Training>,
    lookup_note: Option<&str>,
    out: &mut (impl Write + Seek),
) -> Result<()> {
    // A table that was reserved large should not make a large file.
    let fitted = engine.fitted_buckets()?;
    let mut plan = Plan::of_data(engine.store(), training);
    lookup_note.inspect(|note| plan.header.set("lookup", note));
    plan.add_index(engine, fitted.as_ref().unwrap_or(engine.buckets()));
    plan.lay_out()?;
    plan.write(out)
}

/// The bytes of a file that holds only the data.
pub fn to_bytes(engine: &Engine, training: Option<&Training>) -> Result<Buffer<u8>> {
    let mut plan = Plan::of_data(engine.store(), training);
    let mut bytes = Buffer::zeroed(plan.lay_out()?)?;
    plan.write(&mut Cursor::new(&mut bytes[..]))?;
    Ok(bytes)
}

type Writer<'a> = Box<dyn Fn(&mut Sink) -> Result<()> + 'a>;

/// A file whose tensors are known but not yet written.
struct Plan<'a> {
    header: Header,
    parts: Vec<Part<'a>>,
}

struct Part<'a> {
    name: String,
    tensor: TensorType,
    write: Writer<'a>,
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
        Self { dtype: safetensors_dtype(dtype), shape, size }
    }

    fn of_items(spec: &Spec, batch: &[usize]) -> Self {
        Self::of(spec.dtype(), spec.batched(batch))
    }

    fn of_bytes(shape: &[usize]) -> Self {
        Self::of(DType::UInt8, shape.to_vec())
    }
}

impl<'a> Plan<'a> {
    fn of_data(store: &'a RowStore, training: Option<&'a Training>) -> Self {
        let schema = store.schema();
        let mut plan = Self { header: Header::new(schema.kind()), parts: Vec::new() };
        plan.header.set("entries", store.len());
        plan.header.set("rows", store.row_count());
        schema.columns().for_each(|(id, column)| plan.add_column(&column.name, store.column(id)));
        schema.other_columns().for_each(|(_, column)| plan.add_default(column));
        if schema.kind().leaves_holes() {
            plan.add_live(store);
        }
        training.inspect(|training| plan.add_training(training));
        plan
    }

    fn add_training(&mut self, training: &'a Training) {
        self.header.set(names::TRAINING, serde_json::json!(Note::of(training)));
        let waiting = training.waiting.0.store();
        for (id, column) in waiting.schema().columns() {
            self.add_items(
                format!("{}{}", names::WAITING, names::items(&column.name)),
                waiting.column(id),
            );
        }
    }

    fn add_column(&mut self, name: &str, column: Column<'a>) {
        self.header.set(&names::dtype_key(name), column.spec().dtype());
        self.header.set(&names::shape_key(name), serde_json::json!(column.spec().shape()));
        self.add_items(names::items(name), column);
    }

    fn add_items(&mut self, name: String, column: Column<'a>) {
        let (spec, rows) = (column.spec(), column.row_count());
        if spec.dtype().is_string() {
            let strings = move || (0..rows).flat_map(move |row| column.parts(row));
            return self.add_strings(&name, rows * spec.count(), strings);
        }
        self.add(name, TensorType::of_items(spec, &[rows]), move |sink| {
            write_numbers(column, sink)
        });
    }

    fn add_default(&mut self, column: &'a ColumnSchema) {
        let name = names::default(&column.name);
        match column.default() {
            Elements::Numbers(bytes) => {
                self.add(name, TensorType::of_items(&column.spec, &[]), |sink| sink.write(bytes));
            }
            Elements::Strings(strings) => {
                self.add_strings(&name, strings.len(), || strings.iter().map(Str::bytes));
            }
        }
    }

    fn add_strings<I>(&mut self, stem: &str, count: usize, strings: impl Fn() -> I + Copy + 'a)
    where
        I: Iterator<Item = &'a [u8]>,
    {
        self.add(
            names::offsets(stem),
            TensorType::of(DType::Int64, vec![count + 1]),
            move |sink| {
                let mut end = 0usize;
                sink.write(&end.to_le_bytes())?;
                strings().try_for_each(|string| {
                    end += string.len();
                    sink.write(&end.to_le_bytes())
                })
            },
        );
        self.add_bytes(names::bytes(stem), strings);
    }

    fn add_bytes<I>(&mut self, name: String, strings: impl Fn() -> I + 'a)
    where
        I: Iterator<Item = &'a [u8]>,
    {
        let tensor = TensorType::of_bytes(&[strings().map(<[u8]>::len).sum()]);
        self.add(name, tensor, move |sink| strings().try_for_each(|string| sink.write(string)));
    }

    fn add_live(&mut self, store: &'a RowStore) {
        let size = store.row_count().div_ceil(8);
        let byte = |at: usize| (0..8).map(|bit| u8::from(store.is_live(8 * at + bit)) << bit).sum();
        self.add(names::LIVE.to_owned(), TensorType::of_bytes(&[size]), move |sink| {
            (0..size).try_for_each(|at| sink.write(&[byte(at)]))
        });
    }

    fn add_index(&mut self, engine: &'a Engine, buckets: &'a Buckets) {
        self.header.set("index_tag", INDEX_TAG);
        self.header.set("index_seed", engine.seed());
        self.header.set("index_reach", buckets.reach());
        let tensor = TensorType::of_bytes(&[buckets.count(), size_of::<Bucket>()]);
        self.add("index.buckets".to_owned(), tensor, |sink| sink.write(buckets.bytes()));
        for (id, column) in engine.store().schema().columns() {
            if column.spec.dtype().is_string() {
                self.add_cells(column, engine.store().column(id));
            }
        }
    }

    /// The cells of a string column and, unless its data can serve as that, their spill area.
    fn add_cells(&mut self, schema: &ColumnSchema, column: Column<'a>) {
        let is_framed = schema.spec.count() != 1;
        let strings = move || (0..column.row_count()).map(move |row| column.string(row));
        let takes_room = move |string: &Str| !is_framed || StringCell::spills(string.len());
        let tensor = TensorType::of_bytes(&[column.row_count(), StringCell::WIDTH]);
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
        write: impl Fn(&mut Sink) -> Result<()> + 'a,
    ) {
        self.header.set_checksum(&name, 0);
        self.parts.push(Part { name, tensor, write: Box::new(write) });
    }

    /// Gives each tensor its place, and returns the size of the file.
    fn lay_out(&mut self) -> Result<usize> {
        // In this order each tensor starts as well aligned as its size is, with no padding.
        self.parts.sort_by_key(|part| Reverse(part.tensor.size.trailing_zeros().min(6)));
        let mut end = 0;
        for Part { name, tensor, .. } in &self.parts {
            let (dtype, shape) = (tensor.dtype.to_owned(), tensor.shape.clone());
            self.header.describe(
                name,
                TensorInfo { dtype, shape, data_offsets: [end, end + tensor.size] },
            );
            end += tensor.size;
        }
        Ok(self.header.seal()?.len() + end)
    }

    /// The header is written twice, since its checksums are known only at the end.
    fn write(mut self, out: &mut (impl Write + Seek)) -> Result<()> {
        let draft = self.header.seal()?;
        let mut sink = Sink::new(
            out,
            draft.len() + self.parts.iter().map(|part| part.tensor.size).sum::<usize>(),
        )?;
        sink.write(&draft)?;
        sink.take_checksum();
        for part in &self.parts {
            (part.write)(&mut sink)?;
            self.header.set_checksum(&part.name, sink.take_checksum());
        }
        sink.flush()?;
        out.rewind()?;
        Ok(out.write_all(&self.header.seal()?)?)
    }
}

fn write_numbers(column: Column, sink: &mut Sink) -> Result<()> {
    const RUN_BYTES: usize = 1 << 16;
    if let Some(cells) = column.packed() {
        return sink.write(cells);
    }
    let width = column.spec().width();
    let step = RUN_BYTES.div_ceil(width);
    let mut run = Buffer::zeroed(step.min(column.row_count()) * width)?;
    cut::spans(0..column.row_count(), step).try_for_each(|rows| {
        let run = &mut run[..rows.len() * width];
        column.copy(rows, run);
        sink.write(run)
    })
}
