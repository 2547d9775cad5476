//! A batch of keys.

use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{Elements, Items, Nulls, OwnedElements, OwnedItems, Result, Spec};

use crate::batch::encoded::Encoded;
use crate::schema::ColumnSchema;

/// `len` keys of a table's dtype and shape.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub len: usize,
    /// The keys, or with `codes` the entries of their dictionary, in order of first use.
    /// They may lie in the caller's memory, and so change. The nulls and the codes never do.
    pub elements: Elements<'a>,
    pub nulls: Nulls<'a>,
    pub codes: Option<&'a [u32]>,
    /// Whether the datetimes, or those of each field, have a time zone. Empty if unknown.
    pub zones: &'a [Zoned],
}

/// The keys that a batch has to probe for: all of them, or each dictionary entry once.
pub(crate) struct ProbeKeys<'a> {
    pub keys: Encoded<'a>,
    pub nulls: Nulls<'a>,
}

impl ProbeKeys<'_> {
    /// The mean size of a key.
    #[inline]
    pub fn mean_bytes(&self) -> usize {
        self.keys.elements().byte_len() / self.keys.len().max(1)
    }
}

impl<'a> Keys<'a> {
    /// Keys with no nulls and no codes.
    pub fn plain(Items { len, elements }: Items<'a>) -> Self {
        Self { len, elements, nulls: Nulls::NONE, codes: None, zones: &[] }
    }

    #[inline]
    pub(crate) fn probes(&self, spec: &Spec) -> Result<ProbeKeys<'a>> {
        let (len, nulls) = match self.codes {
            None => (self.len, self.nulls),
            Some(_) => (self.elements.count(spec.dtype()) / spec.count(), Nulls::NONE),
        };
        Ok(ProbeKeys { keys: Encoded::new(spec, Items { len, elements: self.elements })?, nulls })
    }

    /// Copies of the keys at `positions`, none of which is null.
    pub(crate) fn take(&self, spec: &Spec, positions: &[usize]) -> Result<OwnedItems> {
        let item =
            |&position: &usize| self.codes.map_or(position, |codes| codes[position] as usize);
        let elements = OwnedElements::take(self.elements, spec, positions.iter().map(item))?;
        Ok(OwnedItems { len: positions.len(), elements })
    }

    #[inline]
    pub(crate) fn check_storable(&self, column: &ColumnSchema) -> Result<()> {
        column.check_storable(self.elements, |item| match self.codes {
            Some(codes) => codes.iter().position(|&code| code as usize == item),
            None => (!self.nulls.at(item)).then_some(item),
        })
    }
}
