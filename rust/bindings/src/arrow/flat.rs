//! The elements of a column that has no lists and no dictionary.

use ndtable_tensors::ops::integers::widen;
use ndtable_tensors::{Buffer, DType, Elements, OwnedElements, Result, error};
use pyo3::Python;

use super::column::ArrowColumn;
use super::strings::ArrowStrings;
use super::types::ArrowLayout;
use crate::runtime::locks::{Cost, compute};

pub enum Flat {
    Shared(SharedNumbers),
    Strings(ArrowStrings),
    /// Bools, dates, numbers that are scattered or unaligned, and what a dictionary's codes mean.
    Copied(OwnedElements),
}

impl Flat {
    pub fn elements(&self) -> Elements<'_> {
        match self {
            Self::Shared(numbers) => Elements::Numbers(numbers.as_ref()),
            Self::Copied(elements) => elements.view(),
            Self::Strings(strings) => Elements::Strings(strings),
        }
    }
}

/// Numbers that lie together in the producer's memory.
pub struct SharedNumbers {
    column: ArrowColumn,
    size: usize,
}

impl AsRef<[u8]> for SharedNumbers {
    fn as_ref(&self) -> &[u8] {
        self.column.numbers(self.size).next().unwrap_or_default()
    }
}

impl ArrowColumn {
    pub fn flat_dtype(&self) -> Result<DType> {
        self.layout().dtype().ok_or_else(|| error!(DType, "The Arrow column is not flat"))
    }

    /// The elements, which are of [`Self::flat_dtype`].
    pub fn into_flat(self, py: Python) -> Result<Flat> {
        let (dtype, cost) = (self.flat_dtype()?, Cost::of(self.len(), 0));
        let size = dtype.size();
        let is_aligned = |numbers: &[u8]| numbers.as_ptr().addr().is_multiple_of(size);
        let copy = match self.layout() {
            ArrowLayout::Bits => self.flags(true, |node| Some(node.bits))?,
            ArrowLayout::Bool8 => {
                let mut bools = self.joined(size)?;
                bools.iter_mut().for_each(|bool| *bool = (*bool).min(1));
                bools
            }
            ArrowLayout::Days => compute(py, cost, || self.widened_days())?,
            ArrowLayout::Numbers(_)
                if self.spans().len() == 1 && self.numbers(size).all(is_aligned) =>
            {
                return Ok(Flat::Shared(SharedNumbers { column: self, size }));
            }
            ArrowLayout::Numbers(_) => compute(py, cost, || self.joined(size))?,
            _ => {
                let byte_len = compute(py, cost, || self.checked_byte_len())?;
                return Ok(Flat::Strings(ArrowStrings { column: self, byte_len }));
            }
        };
        Ok(Flat::Copied(OwnedElements::Numbers(copy)))
    }

    /// The bytes of integers of 128 bits.
    pub fn wide_integers(&self) -> Result<Buffer<u8>> {
        match self.layout() {
            ArrowLayout::Wide { .. } => self.joined(size_of::<i128>()),
            _ => Err(error!(DType, "The Arrow column has no integers of 128 bits")),
        }
    }

    fn numbers(&self, size: usize) -> impl Iterator<Item = &[u8]> {
        self.spans().map(move |(span, node)| span.part(node.values, size, 0))
    }

    fn widened_days(&self) -> Result<Buffer<u8>> {
        let mut days = Buffer::<u8>::scratch(self.len().saturating_mul(size_of::<i64>()))?;
        for (span, node) in self.spans() {
            let out = &mut bytemuck::cast_slice_mut::<_, i64>(&mut days)[span.position..];
            widen(span.part(node.values, DType::Int32.size(), 0), DType::Int32, out, |day| day);
        }
        Ok(days)
    }

    fn joined(&self, size: usize) -> Result<Buffer<u8>> {
        let mut joined = Buffer::with_capacity(self.len().saturating_mul(size))?;
        self.numbers(size).try_for_each(|numbers| joined.extend(numbers))?;
        Ok(joined)
    }
}
