//! The shape of nested sequences, and their leaves in row-major order.

use ndtable_tensors::{MAX_RANK, bail};
use pyo3::prelude::*;

use super::node::{Leaf, Sequence, has_custom_type, is_leaf_or_sequence};
use crate::data::limits::{MAX_ELEMENTS, too_many};
use crate::errors::{Failure, Result};
use crate::runtime::interpreter::{YieldCounter, guard_thread_exit, yield_to_interpreter};
use crate::runtime::stack;
use crate::{Object, Shape};

/// These take no memory at all, so nothing else would stop a walk of many minutes.
const MAX_EMPTY_LISTS: usize = 1 << 26;

pub trait Visitor {
    fn leaf(&mut self, leaf: Leaf, object: &Object) -> Result<()>;

    /// `count` nulls, which one `None` stands for.
    fn nulls(&mut self, count: usize) -> Result<()>;

    /// An object that no tensor can hold.
    fn foreign(&mut self, object: &Object) -> Result<()>;

    /// Where the walk is, as a position for a message.
    fn position(&self) -> usize;
}

pub struct Walker<'a, 'py> {
    /// Turns any other object into leaves and lists, or returns it as it is. Without it the walk
    /// runs none of the caller's code, and declines an object that has any.
    simplify: Option<&'a Object<'py>>,
    yields: YieldCounter,
}

impl<'a, 'py> Walker<'a, 'py> {
    pub fn new(py: Python, simplify: Option<&'a Object<'py>>) -> Self {
        guard_thread_exit(py);
        Self { simplify, yields: YieldCounter::default() }
    }

    /// The shape that the first rows which are not null have.
    pub fn shape_of(&self, root: &Object<'py>) -> Result<Shape> {
        let (mut shape, mut next, mut items) = (Shape::new(), self.simplified(root)?, 1usize);
        while let Some(sequence) = Sequence::of(&next) {
            shape.push(sequence.len());
            if shape.len() > MAX_RANK {
                bail!(InvalidArgument, "The lists are nested more than {MAX_RANK} deep");
            }
            // Empty lists count too: they hold no element, but each takes a visit.
            items = items.saturating_mul(sequence.len().max(1));
            next = self.first_present(root.py(), &sequence)?;
        }
        if items > MAX_ELEMENTS {
            return Err(too_many("A list of lists").into());
        }
        if shape.contains(&0) && items > MAX_EMPTY_LISTS {
            bail!(ResourceExhausted, "The nested lists pass the limit of 2^26 empty ones");
        }
        Ok(shape)
    }

    fn first_present(&self, py: Python<'py>, sequence: &Sequence<'py>) -> Result<Object<'py>> {
        for position in 0..sequence.len() {
            self.count(py, 0)?;
            let item = self.simplified(&sequence.get(py, position)?)?;
            if !item.is_none() {
                return Ok(item);
            }
        }
        Ok(py.None().into_bound(py))
    }

    fn simplified(&self, object: &Object<'py>) -> Result<Object<'py>> {
        let object = object.clone();
        match self.simplify {
            Some(simplify) if !is_leaf_or_sequence(&object)? => Ok(simplify.call1((object,))?),
            None if has_custom_type(&object) => Err(Failure::declined()),
            _ => Ok(object),
        }
    }

    /// Counts an object that holds `bytes`. No item may be borrowed, as the interpreter may run.
    #[inline(always)]
    fn count(&self, py: Python, bytes: usize) -> Result<()> {
        if self.yields.is_due_after(bytes) && self.simplify.is_some() {
            yield_to_interpreter(py)?;
        }
        Ok(())
    }

    /// Visits the leaves of `object`, which must have `shape`.
    #[inline(always)]
    pub fn walk(
        &self,
        object: &Object<'py>,
        shape: &[usize],
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let py = object.py();
        let plain = if shape.is_empty() { Leaf::of_plain(object) } else { Ok(None) };
        if let Ok(Some(leaf)) = plain {
            let bytes = leaf.byte_len();
            visitor.leaf(leaf, object)?;
            return self.count(py, bytes);
        }
        self.descend(&self.simplified(object)?, shape, visitor)?;
        drop(plain); // only now, as an error may have been all that kept `object` alive
        self.count(py, 0)
    }

    #[inline(never)]
    fn descend(
        &self,
        object: &Object<'py>,
        shape: &[usize],
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        match (shape.split_first(), Sequence::of(object), Leaf::of(object)?) {
            (Some((&len, inner)), Some(sequence), _) if sequence.len() == len => {
                if stack::is_nearly_full() {
                    bail!(
                        ResourceExhausted,
                        "The lists are nested too deep for this thread's stack"
                    );
                }
                sequence.for_each(object.py(), len, |item| self.walk(item, inner, visitor))
            }
            (_, _, Some(Leaf::Null)) => visitor.nulls(shape.iter().product()),
            (None, _, Some(leaf)) => visitor.leaf(leaf, object),
            (_, None, None) => visitor.foreign(object),
            _ => {
                let position = visitor.position();
                bail!(
                    InvalidArgument,
                    "The lists are ragged at position {position}: their rows must be of one shape; \
                     ndtable.Ragged holds rows that differ"
                )
            }
        }
    }
}
