//! A batch of keys.

use ndtable_tensors::{Elements, Nulls, Result, Spec};

use crate::cells::Items;

/// `len` keys of a table's dtype and shape.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub len: usize,
    /// The keys, or with `codes` the entries of their dictionary, in order of first use.
    pub elements: Elements<'a>,
    pub nulls: Nulls<'a>,
    pub codes: Option<&'a [u32]>,
}

/// The keys that a batch has to probe for: all of them, or each dictionary entry once.
pub(crate) struct Probes<'a> {
    pub items: Items<'a>,
    pub nulls: Nulls<'a>,
}

impl<'a> Keys<'a> {
    pub fn new(len: usize, elements: Elements<'a>) -> Self {
        Self { len, elements, nulls: Nulls::NONE, codes: None }
    }

    #[inline]
    pub(crate) fn probes(&self, spec: &Spec) -> Result<Probes<'a>> {
        let (len, nulls) = match (self.codes, self.elements) {
            (None, _) => (self.len, self.nulls),
            (Some(_), Elements::Numbers(bytes)) => (bytes.len() / spec.width(), Nulls::NONE),
            (Some(_), Elements::Strings(strings)) => (strings.len() / spec.count(), Nulls::NONE),
        };
        Ok(Probes { items: Items::new(spec, len, self.elements)?, nulls })
    }

    pub(crate) fn check_storable(&self, spec: &Spec) -> Result<()> {
        spec.check_storable("Key", self.elements, |item| match self.codes {
            Some(codes) => codes.iter().position(|&code| code as usize == item),
            None => (!self.nulls.at(item)).then_some(item),
        })
    }
}
