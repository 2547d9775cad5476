//! The contents of a tensor, flattened in row-major order.

use crate::data::raw;
use crate::{Buffer, DType, PackedStrings, Result, Spec, Strings};

#[derive(Clone, Copy)]
pub enum Elements<'a> {
    /// Little-endian bytes, at any alignment.
    Numbers(&'a [u8]),
    Strings(&'a dyn Strings),
}

impl<'a> Elements<'a> {
    /// The bytes of elements whose dtype is known to be numeric.
    #[inline]
    #[track_caller]
    pub fn numbers(self) -> &'a [u8] {
        let Self::Numbers(bytes) = self else { panic!("strings were taken for numbers") };
        bytes
    }

    /// Elements whose dtype is known to be a string's.
    #[inline]
    #[track_caller]
    pub fn strings(self) -> &'a dyn Strings {
        let Self::Strings(strings) = self else { panic!("numbers were taken for strings") };
        strings
    }

    /// How many there are, if they are of `dtype`.
    pub fn count(self, dtype: DType) -> usize {
        match self {
            Self::Numbers(bytes) => bytes.len() / dtype.size(),
            Self::Strings(strings) => strings.len(),
        }
    }

    #[inline]
    pub fn byte_len(self) -> usize {
        match self {
            Self::Numbers(bytes) => bytes.len(),
            Self::Strings(strings) => strings.byte_len(),
        }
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

    /// `count` copies of `scalar`, which is one element.
    pub fn broadcast(scalar: Elements, count: usize) -> Result<Self> {
        match scalar {
            Elements::Numbers(number) => {
                let mut numbers = Buffer::zeroed(count.saturating_mul(number.len()))?;
                if count > 0 && number.iter().any(|&byte| byte != 0) {
                    numbers[..number.len()].copy_from_slice(number);
                    raw::repeat_prefix(&mut numbers, number.len());
                }
                Ok(Self::Numbers(numbers))
            }
            Elements::Strings(strings) => {
                let string = strings.get(0).bytes();
                PackedStrings::collect(count, || std::iter::repeat_n(string, count))
                    .map(Self::Strings)
            }
        }
    }

    /// The items of `spec` that `rows` number.
    pub fn take(
        elements: Elements,
        spec: &Spec,
        rows: impl ExactSizeIterator<Item = usize> + Clone,
    ) -> Result<Self> {
        match elements {
            Elements::Numbers(bytes) => {
                let width = spec.width();
                let mut taken = Buffer::with_capacity(rows.len().saturating_mul(width))?;
                for row in rows {
                    taken.extend(&bytes[row * width..][..width])?;
                }
                Ok(Self::Numbers(taken))
            }
            Elements::Strings(strings) => {
                PackedStrings::take(strings, spec.count(), rows).map(Self::Strings)
            }
        }
    }

    /// Appends all of `elements` or, if memory is refused, none. They must be of the same kind.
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

    pub fn nbytes(&self) -> usize {
        match self {
            Self::Numbers(bytes) => bytes.nbytes(),
            Self::Strings(strings) => strings.byte_len() + strings.len() * size_of::<usize>(),
        }
    }

    pub fn view(&self) -> Elements<'_> {
        match self {
            Self::Numbers(bytes) => Elements::Numbers(bytes),
            Self::Strings(strings) => Elements::Strings(strings),
        }
    }
}

/// Some keys, values or constants of one spec. Their number is stored, as an item may have none.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    pub len: usize,
    pub elements: Elements<'a>,
}

pub struct OwnedItems {
    pub len: usize,
    pub elements: OwnedElements,
}

impl OwnedItems {
    pub fn copy_of(items: Items) -> Result<Self> {
        Ok(Self { len: items.len, elements: OwnedElements::copy_of(items.elements)? })
    }

    pub fn view(&self) -> Items<'_> {
        Items { len: self.len, elements: self.elements.view() }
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
