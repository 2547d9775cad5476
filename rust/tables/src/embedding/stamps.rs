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

/// Compaction passes over every row, so it waits for one write for each so many rows.
const ROWS_PER_WRITE: usize = 16;
/// The fewest writes between compactions, however small the table is.
const MIN_WRITES: usize = 16;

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

/// The stamps that the rows and the candidates of a table refer to. It may also hold stamps
/// that none has any more.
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
    fn read(cell: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(cell)
    }

    #[inline]
    fn write(self, cell: &mut [u8]) {
        cell.copy_from_slice(bytemuck::bytes_of(&self));
    }

    #[inline]
    fn index(self) -> usize {
        self.0 as usize
    }

    pub fn put(self, engine: &mut Engine, rows: &[Row]) {
        let column = column_in(engine.store());
        engine.numbers_mut(column).scatter(rows, |cell, _| self.write(cell));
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
        self.stamps[StampCode::read(codes.cell(row)).index()]
    }

    /// The stamp of each row in turn.
    pub fn of_rows(&self, store: &RowStore) -> impl Iterator<Item = Stamp> {
        let codes = store.column(column_in(store));
        (0..store.len()).map(move |row| self.of_row(&codes, row))
    }

    /// Whether [`Self::compact`] is due, for so many `rows` and candidates. After a removal those
    /// may be fewer than the stamps that were kept.
    #[inline]
    pub fn needs_compaction(&self, rows: usize) -> bool {
        self.stamps.len() > self.kept.min(rows) + rows / ROWS_PER_WRITE + MIN_WRITES
    }

    /// Drops the stamps that none of the `holders` has. If an allocation fails, nothing changes.
    pub fn compact(&mut self, holders: [&mut Engine; 2]) -> Result<()> {
        let mut is_used = Buffer::<u8>::zeroed(self.stamps.len())?;
        let mut new_codes = Buffer::<StampCode>::zeroed(self.stamps.len())?;
        for store in holders.iter().map(|engine| engine.store()) {
            let codes = store.column(column_in(store));
            (0..store.len()).for_each(|row| is_used[StampCode::read(codes.cell(row)).index()] = 1);
        }
        self.kept = 0;
        for old in (0..is_used.len()).filter(|&old| is_used[old] != 0) {
            (self.stamps[self.kept], new_codes[old]) =
                (self.stamps[old], StampCode(self.kept as u32));
            self.kept += 1;
        }
        self.stamps.truncate(self.kept);
        self.stamps.shrink_to(2 * (self.kept + MIN_WRITES));
        for engine in holders {
            let (column, len) = (column_in(engine.store()), engine.store().len());
            let mut codes = engine.numbers_mut(column);
            for row in 0..len {
                let cell = codes.cell(row);
                new_codes[StampCode::read(cell).index()].write(cell);
            }
        }
        Ok(())
    }

    /// Panics unless each row of `store` has a stamp.
    #[cfg(any(test, feature = "testing"))]
    pub fn check_invariants(&self, store: &RowStore) {
        let codes = store.column(column_in(store));
        assert!(
            (0..store.len())
                .all(|row| StampCode::read(codes.cell(row)).index() < self.stamps.len())
        );
    }
}

/// Adds the distinct stamps of some rows of a file to a dictionary, if it is given one.
pub struct StampEncoder<'a> {
    schema: &'a Schema,
    dictionary: Option<&'a mut StampDictionary>,
    /// The code of the first stamp that it adds.
    start: usize,
    /// The stamps that it has added.
    seen: Engine,
}

impl<'a> StampEncoder<'a> {
    /// For the rows of a file with this `schema`.
    pub fn new(schema: &'a Schema, dictionary: Option<&'a mut StampDictionary>) -> Result<Self> {
        let start = dictionary.as_ref().map_or(0, |dictionary| dictionary.stamps.len());
        let seen = Engine::new(Schema::index(Stamp::spec())?.into());
        Ok(Self { schema, dictionary, start, seen })
    }

    /// Gives `write` the `columns` of some rows: with codes in place of their stamps or, with no
    /// dictionary, as they are.
    pub fn encode(
        &mut self,
        columns: &[Elements],
        write: impl FnOnce(&[Elements]) -> Result<()>,
    ) -> Result<()> {
        let Some(dictionary) = &mut self.dictionary else { return write(columns) };
        let position = self.schema.id_of(STAMP).position();
        let (elements, known) = (columns[position], self.seen.store().len());
        let stamps = Items { len: elements.byte_len() / size_of::<Stamp>(), elements };
        let mut codes = self.seen.write(Keys::plain(stamps), &[])?.rows;
        let seen = self.seen.store().column(ColumnId::KEY);
        check_entries(self.start + seen.row_count)?;
        for row in known..seen.row_count {
            dictionary.stamps.push(bytemuck::pod_read_unaligned(seen.cell(row)))?;
        }
        codes.iter_mut().for_each(|code| *code += self.start as Row);
        let mut columns = columns.to_vec();
        columns[position] = Elements::Numbers(bytemuck::cast_slice(&codes));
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

/// `schema` and a column of codes. The default stands for no stamp, so a write must give each new
/// row a code, or remove it again.
pub fn add_code_column(schema: Schema) -> Result<Schema> {
    let (spec, zero) = zeroed_column(Spec::scalar(DType::UInt32))?;
    schema.with_column(STAMP, spec, zero)
}

/// `schema` as a writable table has it, with a column of codes in place of its stamps.
pub fn with_codes(schema: &Schema) -> Result<Schema> {
    add_code_column(schema.without_column(STAMP)?)
}

/// `schema` as a file has it, with a column of stamps in place of any codes.
pub fn with_stamps(schema: &Schema) -> Result<Schema> {
    let (spec, zeros) = zeroed_column(Stamp::spec())?;
    schema.without_column(STAMP)?.with_column(STAMP, spec, zeros)
}
