//! Values for a batch of keys.

use ndtable_tensors::Elements;

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    PerKey(Elements<'a>),
    /// One value for all the keys.
    Shared(Elements<'a>),
}

impl<'a> Operand<'a> {
    #[inline]
    pub fn elements(self) -> Elements<'a> {
        let (Self::PerKey(elements) | Self::Shared(elements)) = self;
        elements
    }

    /// The same kind of operand, of other `elements`.
    pub(crate) fn with(self, elements: Elements<'a>) -> Self {
        if let Self::PerKey(_) = self { Self::PerKey(elements) } else { Self::Shared(elements) }
    }

    /// The distance between the values of neighbouring keys, if each takes `size`.
    #[inline]
    pub(crate) fn stride(self, size: usize) -> usize {
        if let Self::PerKey(_) = self { size } else { 0 }
    }

    /// The `width` bytes of the numeric value for the key at `position`.
    #[inline]
    pub(crate) fn number_at(self, position: usize, width: usize) -> &'a [u8] {
        &self.elements().numbers()[position * self.stride(width)..][..width]
    }
}
