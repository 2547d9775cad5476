//! An index from keys to row numbers, plus the rows. Every table is built on it.

mod add;
mod buckets;
mod distinct;
mod find;
mod forms;
mod hash;
mod holes;
mod lookahead;
mod remove;
mod resize;
mod rows;

pub use buckets::{Bucket, Buckets};
pub use hash::Hasher;
pub use holes::{Holes, bit};
pub use rows::Rows;

use ndtable_tensors::{Buffer, Result, Spec};

use crate::cells::{self, Spill};
use crate::column::{Column, ColumnMut, Layout};

pub struct Engine {
    pub spec: Spec,
    pub hasher: Hasher,
    pub buckets: Buckets,
    pub rows: Rows,
    pub holes: Holes,
    /// The rows that are not holes.
    pub len: usize,
}

impl Engine {
    /// An engine that keeps `payload` bytes beside each key of `spec`, which must have elements.
    pub fn new(spec: Spec, payload: usize) -> Self {
        let rows =
            Rows::over(Buffer::default(), Spill::default(), cells::width_of(&spec) + payload);
        let (hasher, buckets, holes) = (Hasher::random(), Buckets::default(), Holes::default());
        Self { spec, hasher, buckets, rows, holes, len: 0 }
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            spec: self.spec.clone(),
            buckets: Buckets::over(Buffer::copy_of(self.buckets.bytes())?, self.buckets.reach()),
            rows: self.rows.try_clone()?,
            holes: self.holes.try_clone()?,
            ..*self
        })
    }

    pub fn nbytes(&self) -> usize {
        self.buckets.bytes().nbytes()
            + self.rows.bytes.nbytes()
            + self.rows.spill.nbytes()
            + self.holes.nbytes()
    }

    #[inline]
    pub fn is_live(&self, row: usize) -> bool {
        row < self.rows.len() && !self.holes.contains(row)
    }

    pub fn keys(&self) -> Column<'_> {
        let Rows { bytes, spill, .. } = &self.rows;
        Column { spec: &self.spec, len: self.rows.len(), layout: self.key_layout(), bytes, spill }
    }

    #[inline]
    pub fn payload_layout(&self) -> Layout {
        let Layout { stride, width, .. } = self.key_layout();
        Layout { offset: width, stride, width: stride - width }
    }

    pub fn payloads_mut(&mut self) -> ColumnMut<'_> {
        ColumnMut {
            rows: 0..self.rows.len(),
            layout: self.payload_layout(),
            bytes: &mut self.rows.bytes,
        }
    }

    #[inline]
    fn key_layout(&self) -> Layout {
        Layout { offset: 0, stride: self.rows.stride, width: cells::width_of(&self.spec) }
    }
}
