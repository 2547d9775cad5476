//! Reading the items of a column, or a default, a block at a time.

use std::sync::Arc;

use ndtable_tensors::data::canonical::invalid_keys;
use ndtable_tensors::data::columns::InputColumn;
use ndtable_tensors::data::record::Record;
use ndtable_tensors::{Buffer, Elements, OffsetStrings, OwnedElements, Result, Spec};

use super::damaged;
use super::input::TensorStream;

const OFFSET_BYTES: usize = size_of::<u64>();

pub enum ItemStream<'a> {
    Numbers {
        tensor: TensorStream<'a>,
        width: usize,
    },
    Strings(StringStream<'a>),
    /// With a stream for each field.
    Records(Arc<Record>, Vec<ItemStream<'a>>),
}

pub struct StringStream<'a> {
    offsets: TensorStream<'a>,
    bytes: TensorStream<'a>,
    /// The strings of one item.
    count: usize,
    /// The last offset that has been read.
    end: usize,
    /// The offsets of the current block, relative to its start.
    block_offsets: Buffer<usize>,
}

/// The items that were read last.
pub enum ItemBlock<'a> {
    Numbers(&'a [u8]),
    Strings(OffsetStrings<'a, OFFSET_BYTES>),
    Records(OwnedElements),
}

impl ItemBlock<'_> {
    pub fn elements(&self) -> Elements<'_> {
        match self {
            Self::Numbers(bytes) => Elements::Numbers(bytes),
            Self::Strings(strings) => Elements::Strings(strings),
            Self::Records(keys) => keys.view(),
        }
    }
}

impl<'a> ItemStream<'a> {
    /// The size of the tensor of offsets for `len` items of `spec`.
    pub fn offsets_size(spec: &Spec, len: usize) -> usize {
        (len * spec.count() + 1) * OFFSET_BYTES
    }

    pub fn of_strings(
        spec: &Spec,
        mut offsets: TensorStream<'a>,
        bytes: TensorStream<'a>,
    ) -> Result<Self> {
        offsets.advance(OFFSET_BYTES)?;
        let (count, block_offsets) = (spec.count(), Buffer::default());
        let strings = StringStream { offsets, bytes, count, end: 0, block_offsets };
        if strings.offsets.block() != [0; OFFSET_BYTES] {
            return Err(strings.bad_offsets());
        }
        Ok(Self::Strings(strings))
    }

    /// How many of the next `len` items to read so as to take about `budget` bytes: at least one.
    pub fn fit(&self, len: usize, budget: usize) -> Result<usize> {
        let within = |width: usize| len.min(budget / width.max(1)).max(1);
        let strings = match self {
            Self::Numbers { width, .. } => return Ok(within(*width)),
            Self::Strings(strings) => strings,
            Self::Records(_, fields) => {
                return fields
                    .iter()
                    .try_fold(len, |len, field| field.fit(len, budget / fields.len()));
            }
        };
        let mut len = within(strings.count * OFFSET_BYTES);
        while len > 1 && strings.bytes_of_next(len)? > budget {
            len /= 2;
        }
        Ok(len)
    }

    /// Reads the next `len` items, of which there must be enough.
    pub fn read(&mut self, len: usize) -> Result<ItemBlock<'_>> {
        match self {
            Self::Numbers { tensor, width } => {
                tensor.advance(len * *width)?;
                Ok(ItemBlock::Numbers(tensor.block()))
            }
            Self::Strings(strings) => strings.read(len).map(ItemBlock::Strings),
            Self::Records(record, fields) => {
                read_records(record, fields, len).map(ItemBlock::Records)
            }
        }
    }

    /// The tensors, once every item has been read.
    pub fn finish(self) -> Result<Vec<TensorStream<'a>>> {
        match self {
            Self::Numbers { tensor, .. } => Ok(vec![tensor]),
            Self::Strings(strings) if strings.bytes.unread() > 0 => Err(strings.bad_offsets()),
            Self::Strings(strings) => Ok(vec![strings.offsets, strings.bytes]),
            Self::Records(_, fields) => {
                fields.into_iter().try_fold(Vec::new(), |mut all, field| {
                    all.extend(field.finish()?);
                    Ok(all)
                })
            }
        }
    }
}

fn read_records(record: &Record, fields: &mut [ItemStream], len: usize) -> Result<OwnedElements> {
    let blocks = fields.iter_mut().map(|field| field.read(len)).collect::<Result<Vec<_>>>()?;
    let columns = record.fields().iter().zip(&blocks).map(|(field, block)| {
        if field.dtype.has_invalid_keys()
            && let Some((_, bits)) = invalid_keys(field.dtype, block.elements().numbers()).next()
        {
            let fault = if field.dtype.is_null_key(bits) { "null" } else { "not canonical" };
            return Err(damaged(format_args!("a key is {fault} in {field}")));
        }
        InputColumn::new(field.dtype, block.elements(), None)
    });
    record.encode(len, &columns.collect::<Result<Vec<_>>>()?)
}

impl StringStream<'_> {
    fn bytes_of_next(&self, len: usize) -> Result<usize> {
        let Some(last) = (len * self.count).checked_sub(1) else { return Ok(0) };
        Ok(self.offsets.peek(last * OFFSET_BYTES)?.wrapping_sub(self.end))
    }

    fn read(&mut self, len: usize) -> Result<OffsetStrings<'_, OFFSET_BYTES>> {
        self.offsets.advance(len * self.count * OFFSET_BYTES)?;
        let ends = self.offsets.block().as_chunks().0;
        self.block_offsets.truncate(0);
        for (offset, &end) in self.block_offsets.grow(ends.len() + 1)?[1..].iter_mut().zip(ends) {
            *offset = usize::from_le_bytes(end).wrapping_sub(self.end);
        }
        let size = self.block_offsets[ends.len()];
        if size > self.bytes.unread() || !self.block_offsets.is_sorted() {
            return Err(self.bad_offsets());
        }
        self.bytes.advance(size)?;
        self.end += size;
        Ok(OffsetStrings::new(&self.block_offsets, self.bytes.block()))
    }

    fn bad_offsets(&self) -> ndtable_tensors::Error {
        damaged(format_args!("its {} are out of order", self.offsets.name))
    }
}
