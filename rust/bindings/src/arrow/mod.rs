//! Arrow columns, taken apart one level at a time for the Python layer.

mod ffi;
mod strings;

pub use ffi::export;

use std::ops::Range;

use arrow_buffer::BooleanBuffer;
use arrow_data::ArrayData;
use arrow_schema::DataType;
use ndtable_tensors::{Buffer, DType, bail};
use pyo3::prelude::*;

use self::ffi::malformed;
use self::strings::ArrowStrings;
use crate::arrays::{self, Array};
use crate::errors::Result;
use crate::locks::{Effort, compute};
use crate::results::{self, Object};
use crate::strings::PyStrings;

fn dtype_of(data_type: &DataType) -> Option<DType> {
    use DataType::*;
    Some(match data_type {
        Boolean => DType::Bool,
        Int8 => DType::Int8,
        Int16 => DType::Int16,
        Int32 => DType::Int32,
        Int64 => DType::Int64,
        UInt8 => DType::UInt8,
        UInt16 => DType::UInt16,
        UInt32 => DType::UInt32,
        UInt64 => DType::UInt64,
        Float16 => DType::Float16,
        Float32 => DType::Float32,
        Float64 => DType::Float64,
        Utf8 | LargeUtf8 | Utf8View => DType::Text,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => DType::Bytes,
        _ => return None,
    })
}

fn is_supported(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Dictionary(_, entries) => is_supported(entries),
        List(item) | LargeList(item) | FixedSizeList(item, _) => is_supported(item.data_type()),
        other => other.is_null() || dtype_of(other).is_some(),
    }
}

#[pyclass(frozen, module = "ndtable._core")]
pub struct ArrowColumn {
    data_type: DataType,
    /// None of them is empty.
    chunks: Vec<ArrayData>,
}

#[pymethods]
impl ArrowColumn {
    #[new]
    fn import(source: &Object) -> Result<Self> {
        ffi::import(source).map(|(data_type, chunks)| Self::new(&data_type, chunks))
    }

    fn __len__(&self) -> usize {
        self.chunks.iter().map(ArrayData::len).sum()
    }

    /// "null", "dictionary", "list", or the name of a dtype.
    #[getter]
    fn kind(&self) -> &'static str {
        match &self.data_type {
            DataType::Null => "null",
            DataType::Dictionary(..) => "dictionary",
            other => dtype_of(other).map_or("list", DType::name),
        }
    }

    fn nulls<'py>(&self, py: Python<'py>) -> Result<Option<Array<'py>>> {
        if self.chunks.iter().all(|chunk| chunk.null_count() == 0) {
            return Ok(None);
        }
        self.flags(py, |chunk| chunk.nulls().map(|valid| !valid.inner())).map(Some)
    }

    /// The elements of a flat column, or the indices of a dictionary column.
    fn elements<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        let flat_type = if let DataType::Dictionary(indices, _) = &self.data_type {
            indices
        } else {
            &self.data_type
        };
        let Some(dtype) = dtype_of(flat_type) else {
            bail!(DType, "The Arrow type {flat_type} is not flat")
        };
        if dtype.is_string() {
            let strings = compute(py, Effort::of(self.__len__(), 0), || {
                ArrowStrings::new(self.chunks.clone())
            })?;
            return Ok(Bound::new(py, PyStrings::foreign(strings))?.into_any());
        }
        let size = dtype.size();
        let numbers = |chunk: &ArrayData| {
            chunk.buffers()[0].slice_with_length(chunk.offset() * size, chunk.len() * size)
        };
        let array = match &self.chunks[..] {
            _ if dtype == DType::Bool => self.flags(py, |chunk| {
                Some(BooleanBuffer::new(chunk.buffers()[0].clone(), chunk.offset(), chunk.len()))
            }),
            [chunk] => arrays::share(py, numbers(chunk), dtype),
            chunks => {
                let mut joined = Buffer::with_capacity(self.__len__() * size)?;
                chunks.iter().try_for_each(|chunk| joined.extend(&numbers(chunk)))?;
                results::vector(py, joined, dtype)
            }
        };
        Ok(array?.into_any())
    }

    /// The dictionaries end to end, and for each chunk its length and where its dictionary lies.
    fn dictionaries(&self) -> Result<(Self, Vec<[usize; 3]>)> {
        let DataType::Dictionary(_, entry_type) = &self.data_type else {
            bail!(DType, "The Arrow column has no dictionary")
        };
        let (mut dictionaries, mut places, mut end) = (Vec::<ArrayData>::new(), Vec::new(), 0);
        for chunk in &self.chunks {
            let dictionary = &chunk.child_data()[0];
            if !dictionaries.last().is_some_and(|last| last.ptr_eq(dictionary)) {
                dictionaries.push(dictionary.clone());
                end += dictionary.len();
            }
            places.push([chunk.len(), end - dictionary.len(), dictionary.len()]);
        }
        Ok((Self::new(entry_type, dictionaries), places))
    }

    /// The items of all the lists end to end, and the length of each list or, if fixed, of all.
    fn lists<'py>(&self, py: Python<'py>) -> Result<(Self, Object<'py>)> {
        let (DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) =
            &self.data_type
        else {
            bail!(DType, "The Arrow column has no lists");
        };
        let (mut items, mut lengths) = (Vec::new(), Buffer::default());
        for chunk in &self.chunks {
            let used = match self.data_type {
                DataType::FixedSizeList(_, len) => {
                    chunk.offset() * len as usize..(chunk.offset() + chunk.len()) * len as usize
                }
                DataType::List(_) => note_lengths::<i32>(chunk, &mut lengths)?,
                _ => note_lengths::<i64>(chunk, &mut lengths)?,
            };
            let child = Some(&chunk.child_data()[0]).filter(|child| used.end <= child.len());
            items.push(
                child
                    .ok_or_else(|| malformed("its lists have too few items"))?
                    .slice(used.start, used.len()),
            );
        }
        let lengths = match self.data_type {
            DataType::FixedSizeList(_, len) => pyo3::types::PyInt::new(py, len).into_any(),
            _ => results::vector(py, lengths, DType::Int64)?.into_any(),
        };
        Ok((Self::new(item.data_type(), items), lengths))
    }
}

impl ArrowColumn {
    fn new(data_type: &DataType, mut chunks: Vec<ArrayData>) -> Self {
        chunks.retain(|chunk| !chunk.is_empty());
        Self { data_type: data_type.clone(), chunks }
    }

    /// A bool vector from the bits of each chunk, which are all clear if it has none.
    fn flags<'py>(
        &self,
        py: Python<'py>,
        bits_of: impl Fn(&ArrayData) -> Option<BooleanBuffer>,
    ) -> Result<Array<'py>> {
        let mut flags = Buffer::<u8>::with_capacity(self.__len__())?;
        for chunk in &self.chunks {
            let part = flags.grow(chunk.len())?;
            bits_of(chunk).inspect(|bits| bits.set_indices().for_each(|index| part[index] = 1));
        }
        results::vector(py, flags, DType::Bool)
    }
}

/// Appends the length of each list in `chunk`, and returns the items that they cover.
fn note_lengths<O: arrow_buffer::ArrowNativeType>(
    chunk: &ArrayData,
    lengths: &mut Buffer<usize>,
) -> Result<Range<usize>> {
    let offsets = &chunk.buffer::<O>(0)[..=chunk.len()];
    for pair in offsets.windows(2) {
        let length = pair[1].as_usize().checked_sub(pair[0].as_usize());
        lengths.push(length.ok_or_else(|| malformed("its offsets are out of order"))?)?;
    }
    Ok(offsets[0].as_usize()..offsets[chunk.len()].as_usize())
}
