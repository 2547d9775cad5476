//! Writing a table as a stream, with no second copy of it in memory.

use std::cmp::Reverse;
use std::io::{Cursor, Seek, Write};

use ndtable_tensors::{Buffer, Elements, Result, Spec, threads};

use super::header::{Header, Tensor};
use super::sink::Sink;
use super::{INDEX_TAG, numeric_type};
use crate::cells::Cell;
use crate::column::Column;
use crate::engine::{Bucket, Buckets};
use crate::{Kind, Table};

/// Writes `table` with its index. `lookup` is the note of an `ndtable.lookup` class, if any.
pub fn save(table: &Table, lookup: Option<&str>, out: &mut (impl Write + Seek)) -> Result<()> {
    // A table that was reserved large, or has shrunk, should not make a large file.
    let is_sparse = table.engine.buckets.count() > 4 * Buckets::count_for(table.len());
    let fitted = is_sparse.then(|| table.engine.fitted_buckets()).transpose()?;
    let mut plan = Plan::of_data(table, lookup)?;
    plan.add_index(table, fitted.as_ref().unwrap_or(&table.engine.buckets));
    plan.lay_out()?;
    plan.write(out)
}

/// The bytes of a file without an index, as a pickle holds them.
pub fn to_bytes(table: &Table) -> Result<Buffer<u8>> {
    let mut plan = Plan::of_data(table, None)?;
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
    size: usize,
    write: Writer<'a>,
}

impl<'a> Plan<'a> {
    fn of_data(table: &'a Table, lookup: Option<&str>) -> Result<Self> {
        if let Some(source) = &table.source {
            source.verify()?; // or damage would get fresh checksums
        }
        let mut plan = Self { header: Header::new(), parts: Vec::new() };
        plan.header.set("class", format!("{:?}", table.kind));
        plan.header.set("entries", table.len());
        plan.header.set("rows", table.id_bound());
        lookup.inspect(|lookup| plan.header.set("lookup", lookup));
        plan.add_column("key", table.engine.keys());
        match table.kind {
            Kind::HashTable => {
                plan.add_column("value", table.value_column());
                plan.add_default(table.value_spec(), table.default());
            }
            Kind::Index => plan.add_live(table),
        }
        Ok(plan)
    }

    fn add_column(&mut self, role: &str, column: Column<'a>) {
        let Column { spec, len, .. } = column;
        self.header.set(&format!("{role}_dtype"), spec.dtype());
        self.header.set(&format!("{role}_shape"), serde_json::json!(spec.shape()));
        let name = format!("{role}s");
        if spec.dtype().is_string() {
            return self.add_strings(&name, len * spec.count(), move || {
                (0..len).flat_map(move |row| column.parts(row))
            });
        }
        self.add(&name, numeric_type(spec, &[len]), len * spec.width(), move |sink| {
            write_numbers(column, sink)
        });
    }

    fn add_default(&mut self, spec: &Spec, default: Elements<'a>) {
        match default {
            Elements::Numbers(bytes) => {
                self.add("default", numeric_type(spec, &[]), bytes.len(), |sink| sink.write(bytes))
            }
            Elements::Strings(strings) => {
                self.add_strings("default", strings.len(), || {
                    strings.iter().map(|string| string.bytes())
                });
            }
        }
    }

    fn add_strings<I>(&mut self, name: &str, count: usize, strings: impl Fn() -> I + Copy + 'a)
    where
        I: Iterator<Item = &'a [u8]>,
    {
        self.add(
            &format!("{name}.offsets"),
            ("I64", vec![count + 1]),
            (count + 1) * 8,
            move |sink| {
                let mut end = 0usize;
                sink.write(&end.to_le_bytes())?;
                strings().try_for_each(|string| {
                    end += string.len();
                    sink.write(&end.to_le_bytes())
                })
            },
        );
        self.add_bytes(&format!("{name}.bytes"), strings);
    }

    fn add_bytes<I>(&mut self, name: &str, strings: impl Fn() -> I + 'a)
    where
        I: Iterator<Item = &'a [u8]>,
    {
        let size = strings().map(<[u8]>::len).sum();
        self.add(name, ("U8", vec![size]), size, move |sink| {
            strings().try_for_each(|string| sink.write(string))
        });
    }

    fn add_live(&mut self, table: &'a Table) {
        let size = table.id_bound().div_ceil(8);
        let byte = |index: usize| {
            (0..8).map(|bit| u8::from(table.engine.is_live(8 * index + bit)) << bit).sum()
        };
        self.add("live", ("U8", vec![size]), size, move |sink| {
            (0..size).try_for_each(|index| sink.write(&[byte(index)]))
        });
    }

    fn add_index(&mut self, table: &'a Table, buckets: &'a Buckets) {
        self.header.set("index_tag", INDEX_TAG);
        self.header.set("index_seed", table.engine.hasher.seed());
        self.header.set("index_reach", buckets.reach());
        let (bytes, shape) = (buckets.bytes(), vec![buckets.count(), size_of::<Bucket>()]);
        self.add("index.buckets", ("U8", shape), bytes.len(), |sink| sink.write(bytes));
        self.add_cells("keys", table.engine.keys());
        self.add_cells("values", table.value_column());
    }

    /// The cells of a string column. Single strings spill into their data tensor, and framed
    /// ones, which that does not hold, into a tensor of their own.
    fn add_cells(&mut self, name: &str, column: Column<'a>) {
        if !column.spec.dtype().is_string() {
            return;
        }
        let is_framed = column.spec.count() != 1;
        let strings = move || (0..column.len).map(move |row| column.string(row));
        let takes_room = move |len: usize| !is_framed || Cell::spills(len);
        let (shape, size) = (vec![column.len, Cell::WIDTH], column.len * Cell::WIDTH);
        self.add(&format!("index.{name}.cells"), ("U8", shape), size, move |sink| {
            let mut start = 0;
            strings().try_for_each(|string| {
                let cell = Cell::new(string, start);
                start += if takes_room(string.len()) { string.len() } else { 0 };
                sink.write(bytemuck::bytes_of(&cell))
            })
        });
        if is_framed {
            let spilled = move || {
                strings().map(|string| string.bytes()).filter(move |bytes| takes_room(bytes.len()))
            };
            self.add_bytes(&format!("index.{name}.spill"), spilled);
        }
    }

    fn add(
        &mut self,
        name: &str,
        (dtype, shape): (&str, Vec<usize>),
        size: usize,
        write: impl Fn(&mut Sink) -> Result<()> + 'a,
    ) {
        self.header.tensors.insert(
            name.to_owned(),
            Tensor { dtype: dtype.to_owned(), shape, data_offsets: [0; 2] },
        );
        self.header.set_checksum(name, 0);
        self.parts.push(Part { name: name.to_owned(), size, write: Box::new(write) });
    }

    /// Gives each tensor its place, and returns the size of the file.
    fn lay_out(&mut self) -> Result<usize> {
        // In this order each tensor starts as well aligned as its size is, with no padding.
        self.parts.sort_by_key(|part| Reverse(part.size.trailing_zeros().min(6)));
        let mut end = 0;
        for part in &self.parts {
            self.header
                .tensors
                .entry(part.name.clone())
                .and_modify(|tensor| tensor.data_offsets = [end, end + part.size]);
            end += part.size;
        }
        Ok(self.header.seal()?.len() + end)
    }

    /// The header is written twice, since its checksums are known only at the end.
    fn write(mut self, out: &mut (impl Write + Seek)) -> Result<()> {
        let draft = self.header.seal()?;
        let mut sink =
            Sink::new(out, draft.len() + self.parts.iter().map(|part| part.size).sum::<usize>())?;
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
    let width = column.layout.width;
    if column.layout.stride == width || width == 0 {
        return sink.write(&column.bytes[..column.len * width]);
    }
    let step = RUN_BYTES.div_ceil(width);
    let mut run = Buffer::zeroed(step.min(column.len) * width)?;
    threads::spans(0..column.len, step).try_for_each(|rows| {
        let run = &mut run[..rows.len() * width];
        column.copy(rows, run);
        sink.write(run)
    })
}
