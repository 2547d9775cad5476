//! A table and a plain model of it, driven together.

use std::collections::{BTreeMap, BTreeSet};

use ndtable_tensors::{Elements, Items, MappedFile, OwnedElements, Result, Spec};

use super::samples::{contents, items};
use crate::engine::HASH_MASK;
use crate::stored::{self, Input, Verify};
use crate::{AnyTable, HashTable, Index, Keys, Op, Operand, Row, Schema, Table};

/// A column that no code outside these tests knows of.
const NOTE: &str = "note";
/// As a string, it is a long one.
const DEFAULT_NOTE: u16 = 3;

#[derive(Clone, Debug)]
pub enum Call {
    Write(Vec<(u16, u16)>),
    Max(Vec<(u16, u16)>),
    /// The sums must fit in 16 bits.
    Add(Vec<(u16, u16)>),
    Import(Vec<(u16, u16)>),
    /// Writes the column of notes alone, and adds the keys that are missing.
    Note(Vec<(u16, u16)>),
    Remove(Vec<u16>),
    Reserve(usize),
}

/// A call's arguments as tensors.
pub struct Prepared<'a> {
    call: &'a Call,
    len: usize,
    keys: OwnedElements,
    values: Option<OwnedElements>,
}

pub struct Pair {
    pub table: AnyTable,
    /// The value or the id of each key.
    model: BTreeMap<u16, u16>,
    /// The notes that have been written.
    notes: BTreeMap<u16, u16>,
    id_bound: u16,
}

impl Pair {
    /// An `Index` if there are no `values`. Only the bits of `hash_mask` tell keys apart.
    pub fn new(keys: &Spec, values: Option<&Spec>, hash_mask: u64) -> Self {
        Self::of(schema_of(keys, values), hash_mask)
    }

    /// As [`Self::new`], with a column of notes, and then one that is never written.
    pub fn with_notes(keys: &Spec, values: Option<&Spec>, notes: &Spec, hash_mask: u64) -> Self {
        let with = |schema: Schema, name| {
            schema.with_column(name, notes.clone(), items(notes, &[DEFAULT_NOTE])).unwrap()
        };
        Self::of([NOTE, "label"].into_iter().fold(schema_of(keys, values), with), hash_mask)
    }

    fn of(schema: Schema, hash_mask: u64) -> Self {
        HASH_MASK.set(hash_mask);
        let table = AnyTable::empty(schema.into());
        Self { table, model: BTreeMap::new(), notes: BTreeMap::new(), id_bound: 0 }
    }

    pub fn prepare<'a>(&self, call: &'a Call) -> Prepared<'a> {
        let (keys, values): (Vec<_>, Vec<_>) = match call {
            Call::Write(entries)
            | Call::Max(entries)
            | Call::Add(entries)
            | Call::Import(entries)
            | Call::Note(entries) => entries.iter().copied().unzip(),
            Call::Remove(keys) => (keys.clone(), Vec::new()),
            Call::Reserve(_) => Default::default(),
        };
        let schema = self.table.schema();
        let column = match call {
            Call::Note(_) => schema.column_named(NOTE).map(|notes| &schema[notes]),
            _ => schema.value(),
        };
        let values = column.map(|column| items(&column.spec, &values));
        Prepared { call, len: keys.len(), keys: items(schema.key(), &keys), values }
    }

    /// Makes the call on the table and, if it succeeds, on the model.
    pub fn apply(&mut self, Prepared { call, len, keys, values }: &Prepared) -> Result<()> {
        let (keys, values) = (plain(*len, keys), || values.as_ref().unwrap().view());
        match (call, &mut self.table) {
            (_, AnyTable::EmbeddingTable(_)) => unreachable!(),
            (Call::Reserve(entries), table) => table.reserve(*entries)?,
            (Call::Remove(numbers), table) => {
                let removed = table.remove(keys)?;
                assert_eq!(
                    removed,
                    numbers.iter().filter_map(|key| self.model.remove(key)).count()
                );
                self.notes.retain(|key, _| self.model.contains_key(key));
            }
            (Call::Note(entries), table) => {
                let (column, table) = (table.schema().column_named(NOTE), &mut **table);
                table
                    .parts_mut()
                    .0
                    .engine_mut()?
                    .write(keys, &[(column.unwrap(), Operand::PerKey(values()))])?;
                self.notes.extend(entries.iter().copied());
                match self.table {
                    AnyTable::Index(_) => drop(self.add_to_model(entries)),
                    _ => {
                        entries.iter().for_each(|&(key, _)| _ = self.model.entry(key).or_default())
                    }
                }
            }
            (
                Call::Write(entries)
                | Call::Max(entries)
                | Call::Add(entries)
                | Call::Import(entries),
                AnyTable::Index(index),
            ) => {
                let (mut ids, mut new) = (vec![0i64; *len], vec![7u8; *len]);
                index.add(keys, -1, &mut ids, Some(&mut new))?;
                assert_eq!((ids, new), self.add_to_model(entries));
            }
            (Call::Max(entries), AnyTable::HashTable(table))
                if !value_spec(table).dtype().is_string() =>
            {
                table.accumulate(keys, Operand::PerKey(values()), Op::Max)?;
                for &(key, value) in entries {
                    self.model.entry(key).and_modify(|old| *old = value.max(*old)).or_insert(value);
                }
            }
            (Call::Add(entries), AnyTable::HashTable(table))
                if !value_spec(table).dtype().is_string() =>
            {
                table.accumulate(keys, Operand::PerKey(values()), Op::Add)?;
                entries
                    .iter()
                    .for_each(|&(key, value)| *self.model.entry(key).or_default() += value);
            }
            (
                Call::Write(entries) | Call::Max(entries) | Call::Add(entries),
                AnyTable::HashTable(table),
            ) => {
                table.insert(keys, Operand::PerKey(values()))?;
                self.model.extend(entries.iter().copied());
            }
            (Call::Import(entries), AnyTable::HashTable(table)) => {
                table.import(keys, values())?;
                self.model = entries.iter().copied().collect();
                self.notes.clear();
            }
        }
        if self.table.needs_maintenance() {
            self.table.maintain();
        }
        Ok(())
    }

    /// Makes each call, and checks the table after it.
    pub fn play(&mut self, calls: &[Call], universe: u16) {
        for call in calls {
            self.apply(&self.prepare(call)).unwrap();
            self.check(&self.table, universe);
        }
    }

    fn add_to_model(&mut self, entries: &[(u16, u16)]) -> (Vec<i64>, Vec<u8>) {
        let used: BTreeSet<u16> = self.model.values().copied().collect();
        let mut free = (0..).filter(|id| !used.contains(id));
        let add = |&(key, _): &(u16, u16)| {
            let is_new = !self.model.contains_key(&key);
            let id = *self.model.entry(key).or_insert_with(|| free.next().unwrap());
            self.id_bound = self.id_bound.max(id + 1);
            (i64::from(id), u8::from(is_new))
        };
        entries.iter().map(add).unzip()
    }

    /// Asserts that `table` is sound, and answers as the model does for every key below `universe`.
    pub fn check(&self, table: &AnyTable, universe: u16) {
        table.check_invariants();
        let numbers: Vec<u16> = (0..universe).collect();
        let keys = items(table.schema().key(), &numbers);
        let keys = plain(numbers.len(), &keys);
        let wanted: Vec<_> = numbers.iter().map(|key| self.model.get(key).copied()).collect();
        assert_eq!(table.len(), self.model.len());
        match table {
            AnyTable::EmbeddingTable(_) => unreachable!(),
            AnyTable::Index(index) => self.check_ids(index, keys, &wanted),
            AnyTable::HashTable(table) => check_values(table, keys, &wanted),
        }
        assert!(table.schema().has_columns_of(self.table.schema()));
        self.check_notes(&**table);
    }

    /// Checks a copy of the table, a pickle, a file read and mapped, and a copy of the mapped one.
    pub fn check_stored_forms(&self, universe: u16) {
        self.check(&self.table.try_clone().unwrap(), universe);
        let pickle = stored::to_bytes(&*self.table).unwrap();
        self.check(
            &stored::load(Input::Memory(&pickle), Verify::Everything).unwrap().tables[0],
            universe,
        );

        let mut file = tempfile::tempfile().unwrap();
        stored::save(&[], &[&*self.table], None, &mut file).unwrap();
        self.check(
            &stored::load(Input::File(&file), Verify::Everything).unwrap().tables[0],
            universe,
        );
        let mapped = stored::map(MappedFile::new(&file).unwrap(), Verify::Everything).unwrap();
        assert!(mapped.is_in_place);
        self.check(&mapped.tables[0], universe);
        self.check(&mapped.tables[0].try_clone().unwrap(), universe);
    }

    fn check_ids(&self, index: &Index, keys: Keys, wanted: &[Option<u16>]) {
        let mut ids = vec![0i64; keys.len];
        let default = Operand::Shared(Elements::Numbers(&[0xff; 8]));
        index.lookup(keys, default, &mut ids, None::<&mut [u8]>).unwrap();
        assert!(ids.into_iter().eq(wanted.iter().map(|id| id.map_or(-1, i64::from))));
        assert_eq!(index.id_bound(), usize::from(self.id_bound));
        let (keys, ids): (Vec<_>, Vec<_>) =
            self.model.iter().map(|(&key, &id)| (key, i64::from(id))).unzip();
        assert_eq!(
            contents(&index.keys_at(bytemuck::cast_slice(&ids), None).unwrap().elements),
            contents(&items(index.schema().key(), &keys))
        );
    }

    fn check_notes(&self, table: &dyn Table) {
        let (schema, engine) = (self.table.schema(), table.storage().engine());
        let Some(column) = schema.column_named(NOTE) else { return };
        let note_of = |key| self.notes.get(key).copied().unwrap_or(DEFAULT_NOTE);
        let (keys, notes): (Vec<u16>, Vec<_>) =
            self.model.keys().map(|key| (key, note_of(key))).unzip();
        let mut rows = vec![0 as Row; keys.len()];
        let keys = items(schema.key(), &keys);
        engine.finder(plain(rows.len(), &keys)).unwrap().map_into(&mut rows, |row| row);
        let stored =
            engine.store().column(column).take(rows.len(), |at| rows[at] as usize).unwrap();
        assert!(contents(&stored.elements) == contents(&items(&schema[column].spec, &notes)));
    }
}

fn schema_of(keys: &Spec, values: Option<&Spec>) -> Schema {
    match values {
        Some(values) => Schema::hash_table(keys.clone(), values.clone(), items(values, &[0])),
        None => Schema::index(keys.clone()),
    }
    .unwrap()
}

fn plain(len: usize, keys: &OwnedElements) -> Keys<'_> {
    Keys::plain(Items { len, elements: keys.view() })
}

fn value_spec(table: &HashTable) -> &Spec {
    &table.schema().value().unwrap().spec
}

fn check_values(table: &HashTable, keys: Keys, wanted: &[Option<u16>]) {
    let (spec, mut found) = (value_spec(table), vec![7u8; keys.len]);
    let mut values = items(spec, &vec![7; keys.len]);
    match &mut values {
        OwnedElements::Numbers(out) => {
            table.lookup_numbers(keys, None, out, Some(&mut found)).unwrap()
        }
        strings => *strings = table.lookup_strings(keys, None, Some(&mut found)).unwrap().elements,
    }
    let numbers: Vec<_> = wanted.iter().map(|value| value.unwrap_or(0)).collect();
    assert!(contents(&values) == contents(&items(spec, &numbers)));
    assert!(found.into_iter().eq(wanted.iter().map(|value| u8::from(value.is_some()))));
}
