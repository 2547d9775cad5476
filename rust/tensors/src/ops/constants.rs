//! A store of constant tensors, grouped by type and numbered across all types.

use bytemuck::{Pod, Zeroable};

use crate::data::raw;
use crate::{Buffer, Elements, Items, OwnedElements, OwnedItems, Result, Spec, bail};

/// What an id stands for: a row among the constants of a type, or of a batch given later.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub type_id: usize,
    pub row: usize,
}

struct Stack {
    spec: Spec,
    constants: OwnedItems,
}

/// Callers pass type ids that exist, and tensors of those types.
pub struct ConstantPool {
    stacks: Vec<Stack>,
    entries: Buffer<Entry>,
}

impl ConstantPool {
    pub fn new(specs: impl IntoIterator<Item = Spec>) -> Result<Self> {
        let stack = |spec: Spec| {
            let constants = OwnedItems { len: 0, elements: OwnedElements::empty(spec.dtype())? };
            Ok(Stack { spec, constants })
        };
        let stacks = specs.into_iter().map(stack).collect::<Result<_>>()?;
        Ok(Self { stacks, entries: Buffer::default() })
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The constants of one type, in order of creation.
    pub fn stack(&self, type_id: usize) -> Items<'_> {
        self.stacks[type_id].constants.view()
    }

    pub fn add_constant(&mut self, type_id: usize, value: Elements) -> Result<usize> {
        self.entries.reserve(1)?;
        let Stack { spec, constants } = &mut self.stacks[type_id];
        let row = constants.len;
        spec.check_storable("Value", value, Some)?;
        constants.elements.append(value)?;
        if let OwnedElements::Numbers(bytes) = &mut constants.elements {
            raw::normalize_bools(spec.dtype(), &mut bytes[row * spec.width()..]);
        }
        constants.len += 1;
        self.add_entry(Entry { type_id, row })
    }

    pub fn add_entry(&mut self, entry: Entry) -> Result<usize> {
        self.entries.push(entry)?;
        Ok(self.entries.len() - 1)
    }

    /// Fills an empty pool with what [`Self::entries`] and [`Self::stack`] gave for another.
    pub fn restore(&mut self, entries: &[Entry], stacks: &[Items]) -> Result<()> {
        for (stack, stored) in self.stacks.iter_mut().zip(stacks) {
            stack.constants.elements.append(stored.elements)?;
            stack.constants.len = stored.len;
        }
        self.entries.extend(entries)
    }

    /// The type of the first id, if there is one.
    pub fn type_of_first(&self, ids: &[i64]) -> Result<Option<usize>> {
        ids.first().map(|&id| Ok(self.entry(0, id)?.type_id)).transpose()
    }

    /// The tensors that `ids` stand for, which must all be of one type, from `batch` if given.
    pub fn gather(
        &self,
        type_id: usize,
        ids: &[i64],
        batch: Option<Items>,
    ) -> Result<OwnedElements> {
        let items = batch.unwrap_or(self.stack(type_id));
        let mut rows = Buffer::with_capacity(ids.len())?;
        for (position, &id) in ids.iter().enumerate() {
            let Entry { type_id: other, row } = self.entry(position, id)?;
            if other != type_id {
                bail!(
                    InvalidArgument,
                    "Ids must be of one TypeShape, but the one at position {position} is of \
                     TypeShape {other}, not {type_id}"
                );
            }
            if row >= items.len {
                let len = items.len;
                bail!(
                    InvalidArgument,
                    "Id {id} stands for row {row}, but the batch has {len} rows"
                );
            }
            rows.push(row)?;
        }
        let spec = &self.stacks[type_id].spec;
        OwnedElements::take(items.elements, spec, rows.iter().copied())
    }

    fn entry(&self, position: usize, id: i64) -> Result<Entry> {
        match self.entries.get(id as usize) {
            Some(&entry) => Ok(entry),
            None => bail!(InvalidArgument, "Id {id} at position {position} is not in the pool"),
        }
    }
}
