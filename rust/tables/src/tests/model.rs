//! A table and a plain model of it, driven together.

use std::collections::{BTreeMap, BTreeSet};

use ndtable_tensors::{DType, OwnedElements, PackedStrings, Result, Spec};

use crate::{Keys, Kind, Op, Operand, Table};

/// One key form for each path through the engine, and one value form for each place a value lies.
pub fn key_specs() -> Vec<Spec> {
    use DType::*;
    specs(&[
        (Int64, &[]),
        (Int16, &[]),
        (Int32, &[3]),
        (Int64, &[3]),
        (Int32, &[9]),
        (Bytes, &[]),
        (Text, &[2]),
    ])
}

pub fn value_specs() -> Vec<Spec> {
    specs(&[(DType::Int64, &[]), (DType::Int64, &[9]), (DType::Bytes, &[]), (DType::Text, &[3])])
}

fn specs(forms: &[(DType, &[usize])]) -> Vec<Spec> {
    forms.iter().map(|&(dtype, shape)| Spec::new(dtype, shape.to_vec()).unwrap()).collect()
}

/// A tensor of `spec` that differs for each of `numbers`. Its strings are short and long.
pub fn items(spec: &Spec, numbers: &[u16]) -> OwnedElements {
    let elements = numbers.iter().flat_map(|&number| std::iter::repeat_n(number, spec.count()));
    if spec.dtype().is_string() {
        let strings: Vec<_> =
            elements.map(|n| format!("{n:0width$}", width = usize::from(n % 5) * 9)).collect();
        let packed = PackedStrings::collect(strings.len(), || strings.iter().map(String::as_bytes));
        return OwnedElements::Strings(packed.unwrap());
    }
    let bytes =
        elements.flat_map(|n| u64::from(n).to_le_bytes().into_iter().take(spec.dtype().size()));
    OwnedElements::Numbers(ndtable_tensors::Buffer::copy_of(&bytes.collect::<Vec<_>>()).unwrap())
}

fn contents(elements: &OwnedElements) -> (Vec<u8>, Vec<Vec<u8>>) {
    let view = elements.view();
    (view.numbers().to_vec(), view.strings().iter().map(|string| string.bytes().to_vec()).collect())
}

#[derive(Clone, Debug)]
pub enum Call {
    Write(Vec<(u16, u16)>),
    Max(Vec<(u16, u16)>),
    Import(Vec<(u16, u16)>),
    Remove(Vec<u16>),
    Reserve(usize),
}

/// A call's arguments as tensors.
pub struct Prepared<'a> {
    call: &'a Call,
    len: usize,
    keys: OwnedElements,
    values: OwnedElements,
}

pub struct Pair {
    pub table: Table,
    /// The value or the id of each key.
    model: BTreeMap<u16, u16>,
    id_bound: u16,
}

impl Pair {
    /// An `Index` if there are no `values`. Only the bits of `hash_mask` tell keys apart.
    pub fn new(keys: &Spec, values: Option<&Spec>, hash_mask: u64) -> Self {
        let mut table = match values {
            Some(values) => {
                Table::hash_table(keys.clone(), values.clone(), items(values, &[0]).view())
            }
            None => Table::index(keys.clone()),
        }
        .unwrap();
        table.engine.hasher = crate::engine::Hasher::new(1);
        table.engine.hasher.mask = hash_mask;
        Self { table, model: BTreeMap::new(), id_bound: 0 }
    }

    pub fn prepare<'a>(&self, call: &'a Call) -> Prepared<'a> {
        let (keys, values): (Vec<_>, Vec<_>) = match call {
            Call::Write(entries) | Call::Max(entries) | Call::Import(entries) => {
                entries.iter().copied().unzip()
            }
            Call::Remove(keys) => (keys.clone(), Vec::new()),
            Call::Reserve(_) => Default::default(),
        };
        let (key_spec, value_spec) = (self.table.key_spec(), self.table.value_spec());
        Prepared {
            call,
            len: keys.len(),
            keys: items(key_spec, &keys),
            values: items(value_spec, &values),
        }
    }

    /// Makes the call on the table and, if it succeeds, on the model.
    pub fn apply(&mut self, Prepared { call, len, keys, values }: &Prepared) -> Result<()> {
        let (keys, values) = (Keys::new(*len, keys.view()), values.view());
        match call {
            Call::Reserve(entries) => self.table.reserve(*entries)?,
            Call::Remove(numbers) => {
                let removed = self.table.remove(keys)?;
                assert_eq!(
                    removed,
                    numbers.iter().filter_map(|key| self.model.remove(key)).count()
                );
            }
            Call::Write(entries) | Call::Max(entries) | Call::Import(entries)
                if self.table.kind == Kind::Index =>
            {
                let (mut ids, mut new) = (vec![0; *len], vec![7; *len]);
                self.table.add(keys, -1, &mut ids, Some(&mut new))?;
                assert_eq!((ids, new), self.add_to_model(entries));
            }
            Call::Max(entries) if !self.table.value_spec().dtype().is_string() => {
                self.table.accumulate(
                    keys,
                    Operand { elements: values, per_key: true },
                    Op::Max,
                )?;
                for &(key, value) in entries {
                    self.model.entry(key).and_modify(|old| *old = value.max(*old)).or_insert(value);
                }
            }
            Call::Write(entries) | Call::Max(entries) => {
                self.table.insert(keys, values)?;
                self.model.extend(entries.iter().copied());
            }
            Call::Import(entries) => {
                self.table.import(keys, values)?;
                self.model = entries.iter().copied().collect();
            }
        }
        Ok(())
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

    /// Asserts that `table` answers as the model does for every key below `universe`.
    pub fn check(&self, table: &Table, universe: u16) {
        let numbers: Vec<u16> = (0..universe).collect();
        let tensor = items(table.key_spec(), &numbers);
        let keys = Keys::new(numbers.len(), tensor.view());
        let wanted: Vec<_> = numbers.iter().map(|key| self.model.get(key).copied()).collect();
        assert_eq!(table.len(), self.model.len());
        if table.kind == Kind::Index {
            let mut ids = vec![0; keys.len];
            table.lookup_ids(keys, -1, &mut ids).unwrap();
            assert!(ids.into_iter().eq(wanted.iter().map(|id| id.map_or(-1, i64::from))));
            assert_eq!(table.id_bound(), usize::from(self.id_bound));
            let (keys, ids): (Vec<_>, Vec<_>) =
                self.model.iter().map(|(&key, &id)| (key, i64::from(id))).unzip();
            return assert_eq!(
                contents(&table.keys_at(&ids).unwrap()),
                contents(&items(table.key_spec(), &keys))
            );
        }
        let (spec, mut found) = (table.value_spec(), vec![7; keys.len]);
        let mut values = items(spec, &numbers);
        match &mut values {
            OwnedElements::Numbers(out) => {
                table.lookup_numbers(keys, None, out, &mut found).unwrap()
            }
            OwnedElements::Strings(out) => {
                *out = table.lookup_strings(keys, None, &mut found).unwrap()
            }
        }
        let numbers: Vec<_> = wanted.iter().map(|value| value.unwrap_or(0)).collect();
        assert!(contents(&values) == contents(&items(spec, &numbers)));
        assert!(found.into_iter().eq(wanted.iter().map(|value| u8::from(value.is_some()))));
    }
}
