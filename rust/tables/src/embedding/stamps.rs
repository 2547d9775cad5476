//! When each row and candidate was last written.
//!
//! All the rows of a write have one stamp. So in memory the column of stamps is dictionary-encoded,
//! and a row takes 4 bytes for it. In a file, and so in a mapped table, a row has all 16.

use bytemuck::{Pod, Zeroable};
use ndtable_tensors::{Buffer, DType, Elements, Items, Result, Spec};

use super::zeroed_column;
use crate::engine::{Engine, check_entries};
use crate::schema::{ColumnId, Schema};
use crate::store::{Column, RowStore};
use crate::{Keys, Row};

/// The name of the column.
pub const STAMP: &str = "stamp";

/// The dictionary gains a stamp for every so many rows before it is compacted, which amortizes the
/// pass over them.
const ROWS_PER_NEW_STAMP: usize = 16;
const MIN_NEW_STAMPS: usize = 16;

/// The time of a write.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stamp {
    /// The table's step, by which a row expires.
    pub step: u64,
    /// The number of the write, which also orders the inserts within a step.
    pub write: u64,
}

/// The position of a stamp in the dictionary.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct StampCode(u32);

/// The stamps that the rows and the candidates of a table refer to, among some that they once did.
#[derive(Default)]
pub struct StampDictionary {
    stamps: Buffer<Stamp>,
    /// How many the last compaction kept.
    kept: usize,
}

impl Stamp {
    pub fn spec() -> Spec {
        Spec::new(DType::UInt64, vec![2]).expect("the shape is small")
    }
}

impl StampCode {
    #[inline]
    fn at(column: &Column, row: usize) -> Self {
        bytemuck::pod_read_unaligned(column.cell(row))
    }

    pub fn put(self, engine: &mut Engine, rows: &[Row]) {
        let column = column_in(engine.store());
        engine.numbers_mut(column).scatter(rows, |cell, _| {
            cell.copy_from_slice(&self.0.to_le_bytes());
        });
    }
}

impl StampDictionary {
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { stamps: Buffer::copy_of(&self.stamps)?, ..*self })
    }

    pub fn nbytes(&self) -> usize {
        self.stamps.nbytes()
    }

    /// Makes room for one [`Self::add`].
    pub fn reserve(&mut self) -> Result<()> {
        check_entries(self.stamps.len() + 1)?;
        self.stamps.reserve(1)
    }

    pub fn add(&mut self, stamp: Stamp) -> StampCode {
        self.stamps.push(stamp).expect("it was reserved");
        StampCode(self.stamps.len() as u32 - 1)
    }

    /// The stamp of `row`, given the column of codes.
    #[inline]
    pub fn of_row(&self, codes: &Column, row: usize) -> Stamp {
        self.stamps[StampCode::at(codes, row).0 as usize]
    }

    /// The stamp of each row in turn.
    pub fn of_rows(&self, store: &RowStore) -> impl Iterator<Item = Stamp> {
        let codes = store.column(column_in(store));
        (0..store.len()).map(move |row| self.of_row(&codes, row))
    }

    /// Whether [`Self::compact`] is due, for so many `rows` and candidates.
    #[inline]
    pub fn has_garbage(&self, rows: usize) -> bool {
        self.stamps.len() > self.kept.min(rows) + rows / ROWS_PER_NEW_STAMP + MIN_NEW_STAMPS
    }

    /// Drops the stamps that none of the `holders` has. If an allocation fails, nothing changes.
    pub fn compact(&mut self, holders: [&mut Engine; 2]) -> Result<()> {
        let mut new_codes = Buffer::<StampCode>::zeroed(self.stamps.len())?;
        for store in holders.iter().map(|engine| engine.store()) {
            let codes = store.column(column_in(store));
            (0..store.len()).for_each(|row| new_codes[StampCode::at(&codes, row).0 as usize].0 = 1);
        }
        self.kept = 0;
        for (old, code) in new_codes.iter_mut().enumerate() {
            let is_used = std::mem::replace(&mut code.0, self.kept as u32);
            self.stamps[self.kept] = self.stamps[old];
            self.kept += is_used as usize;
        }
        self.stamps.truncate(self.kept);
        self.stamps.shrink_to(2 * (self.kept + MIN_NEW_STAMPS));
        for engine in holders {
            let (column, len) = (column_in(engine.store()), engine.store().len());
            let mut codes = engine.numbers_mut(column);
            for row in 0..len {
                let cell = codes.cell(row);
                let old: u32 = bytemuck::pod_read_unaligned(cell);
                cell.copy_from_slice(&new_codes[old as usize].0.to_le_bytes());
            }
        }
        Ok(())
    }
}

/// Adds the stamps of a file to a dictionary, each once.
pub struct StampEncoder<'a> {
    column: ColumnId,
    dictionary: &'a mut StampDictionary,
    /// The length that the dictionary had, and the stamps that have followed.
    start: usize,
    seen: Engine,
}

impl<'a> StampEncoder<'a> {
    /// For the rows of a file with this `schema`.
    pub fn new(schema: &Schema, dictionary: &'a mut StampDictionary) -> Result<Self> {
        let column = schema.id_of(STAMP);
        let seen = Engine::new(Schema::index(schema[column].spec.clone())?.into());
        Ok(Self { column, start: dictionary.stamps.len(), dictionary, seen })
    }

    /// Gives `write` the `columns` of some rows, with codes in place of their stamps.
    pub fn encode(
        &mut self,
        columns: &[Elements],
        write: impl FnOnce(&[Elements]) -> Result<()>,
    ) -> Result<()> {
        let (elements, known) = (columns[self.column.position()], self.seen.store().len());
        let stamps = Items { len: elements.byte_len() / size_of::<Stamp>(), elements };
        let mut codes = self.seen.write(Keys::plain(stamps), &[])?.rows;
        let seen = self.seen.store().column(ColumnId::KEY);
        check_entries(self.start + seen.row_count)?;
        for row in known..seen.row_count {
            self.dictionary.stamps.push(bytemuck::pod_read_unaligned(seen.cell(row)))?;
        }
        codes.iter_mut().for_each(|code| *code += self.start as Row);
        let mut columns = columns.to_vec();
        columns[self.column.position()] = Elements::Numbers(bytemuck::cast_slice(&codes));
        write(&columns)
    }
}

pub fn column_in(store: &RowStore) -> ColumnId {
    store.schema().id_of(STAMP)
}

/// Whether the rows of `schema` have codes, as those of a mapped table do not.
pub fn has_codes(schema: &Schema) -> bool {
    schema[schema.id_of(STAMP)].spec != Stamp::spec()
}

/// `schema` with a column of codes, in place of any stamps.
pub fn with_codes(schema: &Schema) -> Result<Schema> {
    let (spec, zero) = zeroed_column(Spec::scalar(DType::UInt32))?;
    schema.without_column(STAMP)?.with_column(STAMP, spec, zero)
}

/// `schema` as a file has it, with a column of stamps in place of any codes.
pub fn with_stamps(schema: &Schema) -> Result<Schema> {
    let (spec, zeros) = zeroed_column(Stamp::spec())?;
    schema.without_column(STAMP)?.with_column(STAMP, spec, zeros)
}
