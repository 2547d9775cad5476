//! A table: the engine, a value for each key, and a policy for the rows of removed keys.

mod arithmetic;
mod entries;
mod ids;
mod values;

pub use arithmetic::Op;
pub use entries::Operand;
pub(crate) use values::Values;

use ndtable_tensors::{DType, Elements, OwnedElements, Result, Spec, bail};

use crate::column::Column;
use crate::engine::Engine;
use crate::file::Source;
use crate::{Keys, MISSING};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Keys to values. Removal moves the last row into the gap, so the rows stay dense.
    HashTable,
    /// Keys to their row numbers, with values of no width. Removal leaves a hole.
    Index,
}

/// Every call takes tensors of the table's own dtypes and shapes, and outputs of the right size.
/// A write is applied whole or, if it fails, not at all.
pub struct Table {
    pub(crate) kind: Kind,
    pub(crate) engine: Engine,
    pub(crate) values: Values,
    /// The mapped file behind a read-only table.
    pub(crate) source: Option<Source>,
}

impl Table {
    pub fn hash_table(keys: Spec, values: Spec, default: Elements) -> Result<Self> {
        values.check_storable("Default value", default, Some)?;
        Self::new(Kind::HashTable, keys, Values::new(values, OwnedElements::copy_of(default)?))
    }

    pub fn index(keys: Spec) -> Result<Self> {
        let values =
            Values::new(Spec::new(DType::UInt8, vec![0])?, OwnedElements::empty(DType::UInt8)?);
        Self::new(Kind::Index, keys, values)
    }

    fn new(kind: Kind, keys: Spec, values: Values) -> Result<Self> {
        let dtype = keys.dtype();
        if !dtype.is_string() && dtype.integer_range().is_none() {
            bail!(DType, "Keys must be integers or strings, not {dtype}");
        }
        if keys.count() == 0 {
            bail!(InvalidArgument, "A key must have at least one element, but key_shape holds a 0");
        }
        Ok(Self {
            kind,
            engine: Engine::new(keys, values.width_beside_key()),
            values,
            source: None,
        })
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn key_spec(&self) -> &Spec {
        &self.engine.spec
    }

    pub fn value_spec(&self) -> &Spec {
        &self.values.spec
    }

    pub fn default(&self) -> Elements<'_> {
        self.values.default.view()
    }

    pub fn len(&self) -> usize {
        self.engine.len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The entries that fit before a write has to rebuild the index.
    pub fn capacity(&self) -> usize {
        self.engine.capacity()
    }

    pub fn nbytes(&self) -> usize {
        self.engine.nbytes() + self.values.nbytes()
    }

    pub fn is_read_only(&self) -> bool {
        self.source.is_some()
    }

    pub fn contains(&self, keys: Keys, found: &mut [u8]) -> Result<()> {
        self.engine.finder(keys)?.map_into(found, |row| u8::from(row != MISSING));
        Ok(())
    }

    /// Removes the keys that are present, and returns how many entries went.
    pub fn remove(&mut self, keys: Keys) -> Result<usize> {
        self.check_writable()?;
        let old_len = self.len();
        match self.kind {
            Kind::Index => self.engine.remove_leaving_holes(keys)?,
            Kind::HashTable => {
                self.engine.remove_keeping_dense(keys, |row, payload| {
                    self.values.swap_remove(row, payload)
                })?;
                self.values.tidy(&mut self.engine);
            }
        }
        Ok(old_len - self.len())
    }

    pub fn reserve(&mut self, entries: usize) -> Result<()> {
        self.check_writable()?;
        self.engine.reserve(entries, || self.values.reserve(entries))
    }

    pub fn clear(&mut self) -> Result<()> {
        self.check_writable()?;
        *self = self.emptied()?;
        Ok(())
    }

    /// A writable copy.
    pub fn try_clone(&self) -> Result<Self> {
        match &self.source {
            Some(source) => source.rebuild(),
            None => Ok(Self {
                kind: self.kind,
                engine: self.engine.try_clone()?,
                values: self.values.try_clone()?,
                source: None,
            }),
        }
    }

    pub(crate) fn value_column(&self) -> Column<'_> {
        self.values.column(&self.engine)
    }

    /// An empty table with the same dtypes, shapes and default.
    fn emptied(&self) -> Result<Self> {
        let values =
            Values::new(self.value_spec().clone(), OwnedElements::copy_of(self.default())?);
        Self::new(self.kind, self.key_spec().clone(), values)
    }

    fn check_writable(&self) -> Result<()> {
        if self.is_read_only() {
            bail!(
                FailedPrecondition,
                "The table is read-only, as it is mapped from a file; copy() gives a writable one"
            );
        }
        Ok(())
    }
}
