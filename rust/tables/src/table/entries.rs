//! The calls of a `HashTable`, which read and write values.

use std::ops::Range;

use ndtable_tensors::{Buffer, Elements, OwnedElements, PackedStrings, Result, bail, threads};

use super::{Op, Table, arithmetic};
use crate::cells::{Cell, Items};
use crate::column::{Column, with_width};
use crate::{Keys, MISSING, Row};

/// Values for a batch of keys.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub elements: Elements<'a>,
    /// Whether each key has its own value, or one value serves them all.
    pub per_key: bool,
}

impl Operand<'_> {
    /// The distance between the values of neighbouring keys, if each takes `size`.
    #[inline]
    pub(super) fn stride(&self, size: usize) -> usize {
        if self.per_key { size } else { 0 }
    }
}

impl Table {
    /// Fills `out` with numeric values, and `found` too unless it is empty.
    #[inline]
    pub fn lookup_numbers(
        &self,
        keys: Keys,
        default: Option<Operand>,
        out: &mut [u8],
        mut found: &mut [u8],
    ) -> Result<()> {
        let (finder, column) = (self.engine.finder(keys)?, self.value_column());
        let (default, width) = (self.or_own_default(default), column.layout.width);
        let (defaults, stride) = (default.elements.numbers(), default.stride(width));
        let tasks = threads::tasks(keys.len, out, width);
        let tasks =
            tasks.map(|(span, out)| (threads::split_off(&mut found, span.len()), span, out));
        threads::for_each(tasks, |(mut found, span, mut out)| {
            finder.for_each_chunk(span, |chunk, rows| {
                let out = threads::split_off(&mut out, rows.len() * width);
                column.gather(rows, &defaults[chunk.start * stride..], stride, out);
                mark_found(rows, threads::split_off(&mut found, rows.len()));
            });
        });
        Ok(())
    }

    /// The string values. It fills `found` unless that is empty.
    pub fn lookup_strings(
        &self,
        keys: Keys,
        default: Option<Operand>,
        found: &mut [u8],
    ) -> Result<PackedStrings> {
        let (column, count) = (self.value_column(), self.value_spec().count());
        let default = self.or_own_default(default);
        column.spec.check_storable("Default value", default.elements, Some)?;
        let mut rows = Buffer::zeroed(keys.len)?;
        self.engine.finder(keys)?.map_into(&mut rows, |row| row);
        mark_found(&rows, found);
        let parts = |(position, &row): (usize, &Row)| {
            let mut stored = ((row as usize) < column.len).then(|| column.parts(row as usize));
            (position * default.stride(count)..).take(count).map(move |index| match &mut stored {
                Some(parts) => parts.next().unwrap_or_default(),
                None => default.elements.strings().get(index).bytes(),
            })
        };
        column.pack(keys.len, || rows.iter().enumerate().flat_map(parts))
    }

    /// Inserts or overwrites. Of keys that are equal, the last one's value stays.
    pub fn insert(&mut self, keys: Keys, values: Elements) -> Result<()> {
        self.check_writable()?;
        let Elements::Numbers(values) = values else { return self.insert_strings(keys, values) };
        let mut placement = self.engine.add(keys, |rows| self.values.grow_to(rows))?;
        let mut column = self.values.column_mut(&mut self.engine);
        let width = column.layout.width;
        if placement.appended.len() == keys.len {
            column.fill(placement.appended, values, width);
        } else {
            with_width!(width => column.scatter(placement.rows(), |cell, position| {
                cell[..width].copy_from_slice(&values[position * width..][..width]);
            }));
        }
        Ok(())
    }

    fn insert_strings(&mut self, keys: Keys, values: Elements) -> Result<()> {
        self.value_spec().check_storable("Value", values, Some)?;
        let items = Items::new(self.value_spec(), keys.len, values)?;
        let strings = items.elements().strings();
        let spilled =
            strings.iter().map(|string| string.len()).filter(|&len| Cell::spills(len)).sum();
        let spill = &mut self.values.spill;
        let mut placement = self.engine.add(keys, |_| spill.reserve(spilled))?;
        let mut column = self.engine.payloads_mut();
        for (&row, string) in
            placement.rows().iter().zip(strings.iter()).filter(|(row, _)| **row != MISSING)
        {
            let cell = column.cell(row as usize);
            spill.release(Cell::read(cell));
            spill.store(string)?.write(cell); // never allocates
        }
        self.values.tidy(&mut self.engine);
        Ok(())
    }

    /// Folds each value into that of its key, in batch order.
    pub fn accumulate(&mut self, keys: Keys, values: Operand, op: Op) -> Result<()> {
        self.check_writable()?;
        let (dtype, width) = (self.value_spec().dtype(), self.value_spec().width());
        if dtype.is_string() {
            bail!(DType, "Only numbers can be accumulated, not {dtype}");
        }
        let default = Buffer::copy_of(self.default().numbers())?;
        let mut placement = self.engine.add(keys, |rows| self.values.grow_to(rows))?;
        let mut column = self.values.column_mut(&mut self.engine);
        if op == Op::Add {
            column.fill(placement.appended.clone(), &default, 0);
        } else {
            // Folding that first value in once more will change nothing.
            for (position, row) in placement.first_occurrences() {
                let first = &values.elements.numbers()[position * values.stride(width)..][..width];
                column.cell(row).copy_from_slice(first);
            }
        }
        arithmetic::fold(dtype, op, &mut column, placement.rows(), values);
        Ok(())
    }

    /// Replaces the whole contents.
    pub fn import(&mut self, keys: Keys, values: Elements) -> Result<()> {
        self.check_writable()?;
        let mut replacement = self.emptied()?;
        replacement.insert(keys, values)?;
        *self = replacement;
        Ok(())
    }

    /// How many of `rows` exist, and their keys and values.
    pub fn export(&self, rows: Range<usize>) -> Result<(usize, [OwnedElements; 2])> {
        let len = (rows.start..rows.end.min(self.id_bound())).len();
        let take = |column: Column| column.take(len, |index| rows.start + index);
        Ok((len, [take(self.engine.keys())?, take(self.value_column())?]))
    }

    #[inline]
    fn or_own_default<'a>(&'a self, default: Option<Operand<'a>>) -> Operand<'a> {
        default.unwrap_or(Operand { elements: self.default(), per_key: false })
    }
}

#[inline]
fn mark_found(rows: &[Row], found: &mut [u8]) {
    found.iter_mut().zip(rows).for_each(|(found, &row)| *found = u8::from(row != MISSING));
}
