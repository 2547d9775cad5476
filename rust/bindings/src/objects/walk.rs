//! The shape of nested sequences, and their leaves in row-major order.

use ndtable_tensors::{MAX_RANK, bail, element_count};
use pyo3::prelude::*;

use super::node::{Leaf, Sequence, is_leaf_or_sequence};
use crate::errors::Result;
use crate::{Object, Shape};

/// Lists that share rows can claim more elements than any memory holds.
const MAX_ELEMENTS: usize = 1 << 33;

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
    /// Turns any other object into leaves and lists, or returns it as it is.
    pub simplify: Option<&'a Object<'py>>,
}

impl<'py> Walker<'_, 'py> {
    /// The shape that the first rows which are not null have.
    pub fn shape_of(&self, root: &Object<'py>) -> Result<Shape> {
        let (mut shape, mut next) = (Shape::new(), self.simplified(root)?);
        while let Some(sequence) = Sequence::of(&next) {
            shape.push(sequence.len());
            if shape.len() > MAX_RANK {
                bail!(InvalidArgument, "The lists are nested more than {MAX_RANK} deep");
            }
            next = self.first_present(root.py(), &sequence)?;
        }
        if element_count(&shape).is_none_or(|count| count > MAX_ELEMENTS) {
            bail!(ResourceExhausted, "Lists of shape {shape:?} pass the limit of 2^33 elements");
        }
        Ok(shape)
    }

    fn first_present(&self, py: Python<'py>, sequence: &Sequence<'py>) -> Result<Object<'py>> {
        for position in 0..sequence.len() {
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
            _ => Ok(object),
        }
    }

    /// Visits the leaves of `object`, which must have `shape`.
    #[inline(always)]
    pub fn walk(
        &self,
        object: &Object<'py>,
        shape: &[usize],
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        if shape.is_empty()
            && let Some(leaf) = Leaf::of(object)?
        {
            return visitor.leaf(leaf, object);
        }
        self.descend(&self.simplified(object)?, shape, visitor)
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
                sequence.for_each(object.py(), len, |item| self.walk(item, inner, visitor))
            }
            (_, _, Some(Leaf::Null)) => visitor.nulls(shape.iter().product()),
            (None, _, Some(leaf)) => visitor.leaf(leaf, object),
            (_, None, None) => visitor.foreign(object),
            _ => {
                let position = visitor.position();
                bail!(
                    InvalidArgument,
                    "The lists are ragged at position {position}: their rows must be of one shape"
                )
            }
        }
    }
}
