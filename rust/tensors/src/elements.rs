//! The contents of a tensor, flattened in row-major order.

use crate::{Buffer, DType, PackedStrings, Result, Strings};

#[derive(Clone, Copy)]
pub enum Elements<'a> {
    /// Little-endian bytes, at any alignment.
    Numbers(&'a [u8]),
    Strings(&'a dyn Strings),
}

impl<'a> Elements<'a> {
    /// The bytes of the numbers. Strings have none.
    #[inline]
    pub fn numbers(self) -> &'a [u8] {
        match self {
            Self::Numbers(bytes) => bytes,
            Self::Strings(_) => &[],
        }
    }

    /// The strings. Numbers have none.
    #[inline]
    pub fn strings(self) -> &'a dyn Strings {
        match self {
            Self::Numbers(_) => &crate::FixedStrings::NONE,
            Self::Strings(strings) => strings,
        }
    }

    pub fn byte_len(self) -> usize {
        self.numbers().len() + self.strings().byte_len()
    }
}

pub enum OwnedElements {
    Numbers(Buffer<u8>),
    Strings(PackedStrings),
}

impl OwnedElements {
    pub fn empty(dtype: DType) -> Result<Self> {
        Ok(if dtype.is_string() {
            Self::Strings(PackedStrings::with_capacity(0, 0)?)
        } else {
            Self::Numbers(Buffer::default())
        })
    }

    pub fn copy_of(elements: Elements) -> Result<Self> {
        Ok(match elements {
            Elements::Numbers(bytes) => Self::Numbers(Buffer::copy_of(bytes)?),
            Elements::Strings(strings) => Self::Strings(PackedStrings::copy_of(strings)?),
        })
    }

    /// The items numbered by `rows`, of `count` elements each, from `elements` of `dtype`.
    pub fn take(
        elements: Elements,
        dtype: DType,
        count: usize,
        rows: impl ExactSizeIterator<Item = usize> + Clone,
    ) -> Result<Self> {
        match elements {
            Elements::Numbers(bytes) => {
                let width = count * dtype.size();
                let mut taken = Buffer::with_capacity(rows.len().saturating_mul(width))?;
                for row in rows {
                    taken.extend(&bytes[row * width..][..width])?;
                }
                Ok(Self::Numbers(taken))
            }
            Elements::Strings(strings) => {
                let indices = || rows.clone().flat_map(|row| row * count..(row + 1) * count);
                let picked = || indices().map(|index| strings.get(index).bytes());
                Ok(Self::Strings(PackedStrings::collect(rows.len().saturating_mul(count), picked)?))
            }
        }
    }

    /// Appends all of `elements`, which must be of the same kind, or none.
    #[inline]
    pub fn append(&mut self, elements: Elements) -> Result<()> {
        match self {
            Self::Numbers(bytes) => bytes.extend(elements.numbers()),
            Self::Strings(packed) => {
                let strings = elements.strings();
                packed.reserve(strings.len(), strings.byte_len())?;
                strings.iter().try_for_each(|string| packed.push(string.bytes()))
            }
        }
    }

    pub fn view(&self) -> Elements<'_> {
        match self {
            Self::Numbers(bytes) => Elements::Numbers(bytes),
            Self::Strings(strings) => Elements::Strings(strings),
        }
    }
}

/// Which items are null: a non-zero byte for each, or no bytes at all if none is.
#[derive(Clone, Copy)]
pub struct Nulls<'a>(pub &'a [u8]);

impl Nulls<'_> {
    pub const NONE: Self = Self(&[]);

    #[inline]
    pub fn at(self, position: usize) -> bool {
        self.0.get(position).is_some_and(|&null| null != 0)
    }

    #[inline]
    pub fn may_hold_any(self) -> bool {
        !self.0.is_empty()
    }
}
