//! Where the values of a table lie: beside their keys if they are small, or else apart.

use ndtable_tensors::{Buffer, OwnedElements, Result, Spec};

use crate::cells::{self, Cell, Spill};
use crate::column::{Column, ColumnMut, Layout};
use crate::engine::Engine;

/// A value up to this wide mostly shares a cache line with its key.
const MAX_WIDTH_BESIDE_KEY: usize = 32;

pub struct Values {
    pub spec: Spec,
    pub default: OwnedElements,
    pub apart: Option<Buffer<u8>>,
    pub spill: Spill,
}

impl Values {
    pub fn new(spec: Spec, default: OwnedElements) -> Self {
        let apart = (cells::width_of(&spec) > MAX_WIDTH_BESIDE_KEY).then(Buffer::default);
        Self { spec, default, apart, spill: Spill::default() }
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            spec: self.spec.clone(),
            default: OwnedElements::copy_of(self.default.view())?,
            apart: self.apart.as_deref().map(Buffer::copy_of).transpose()?,
            spill: self.spill.try_clone()?,
        })
    }

    pub fn width_beside_key(&self) -> usize {
        if self.apart.is_some() { 0 } else { cells::width_of(&self.spec) }
    }

    pub fn nbytes(&self) -> usize {
        self.apart.as_ref().map_or(0, Buffer::nbytes) + self.spill.nbytes()
    }

    #[inline]
    pub fn column<'a>(&'a self, engine: &'a Engine) -> Column<'a> {
        let (layout, bytes) = match &self.apart {
            Some(bytes) => (self.layout_apart(), bytes),
            None => (engine.payload_layout(), &engine.rows.bytes),
        };
        Column { spec: &self.spec, len: engine.rows.len(), layout, bytes, spill: &self.spill }
    }

    pub fn column_mut<'a>(&'a mut self, engine: &'a mut Engine) -> ColumnMut<'a> {
        let layout = self.layout_apart();
        match &mut self.apart {
            Some(bytes) => ColumnMut { rows: 0..engine.rows.len(), layout, bytes },
            None => engine.payloads_mut(),
        }
    }

    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        let size = rows.saturating_mul(self.spec.width());
        self.apart.as_mut().map_or(Ok(()), |bytes| bytes.reserve_total(size))
    }

    /// Keeps pace with an engine that now has `rows` rows.
    pub fn grow_to(&mut self, rows: usize) -> Result<()> {
        let size = rows.saturating_mul(self.spec.width());
        self.apart.as_mut().map_or(Ok(()), |bytes| bytes.grow(size - bytes.len()).map(drop))
    }

    /// Keeps pace with an engine that moves its last row into `row`, which holds `payload`.
    #[inline]
    pub fn swap_remove(&mut self, row: usize, payload: &[u8]) {
        if let Some(bytes) = &mut self.apart {
            let last = bytes.len() - self.spec.width();
            bytes.copy_within(last.., row * self.spec.width());
            bytes.truncate(last);
        } else if !self.spill.is_empty() {
            self.spill.release(Cell::read(payload));
        }
    }

    /// Reclaims the room of long strings that were removed or overwritten.
    pub fn tidy(&mut self, engine: &mut Engine) {
        self.spill.tidy(engine.payloads_mut().cells());
    }

    #[inline]
    fn layout_apart(&self) -> Layout {
        let width = cells::width_of(&self.spec);
        Layout { offset: 0, stride: width, width }
    }
}
