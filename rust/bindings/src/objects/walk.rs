//! The shape of nested sequences, and their leaves in row-major order.

use std::cell::Cell;

use ndtable_tensors::{MAX_RANK, bail, cut};
use pyo3::prelude::*;

use super::node::{Leaf, Sequence, has_custom_type, is_leaf_or_sequence};
use crate::errors::{Failure, Result};
use crate::interpreter::{STEPS_IN_A_TURN, give_a_turn, guard};
use crate::{Object, Shape};

/// Lists that share rows can claim more items than any memory holds, or any walk could visit.
const MAX_ITEMS: usize = 1 << 33;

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
    steps_since_turn: Cell<usize>,
}

impl<'a, 'py> Walker<'a, 'py> {
    pub fn new(py: Python, simplify: Option<&'a Object<'py>>) -> Self {
        guard(py);
        Self { simplify, steps_since_turn: Cell::new(0) }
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
        if items > MAX_ITEMS {
            bail!(ResourceExhausted, "The nested lists pass the limit of 2^33 items");
        }
        Ok(shape)
    }

    fn first_present(&self, py: Python<'py>, sequence: &Sequence<'py>) -> Result<Object<'py>> {
        for position in 0..sequence.len() {
            self.take_steps(py, 1)?;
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

    /// Counts `steps`, and gives the interpreter its turn when that is due.
    #[inline]
    fn take_steps(&self, py: Python, steps: usize) -> Result<()> {
        let steps = self.steps_since_turn.get() + steps;
        self.steps_since_turn.set(steps % STEPS_IN_A_TURN);
        if steps >= STEPS_IN_A_TURN && self.simplify.is_some() {
            give_a_turn(py)?;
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
        if shape.is_empty()
            && let Some(leaf) = Leaf::of_plain(object)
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
                cut::spans(0..len, STEPS_IN_A_TURN).try_for_each(|run| {
                    self.take_steps(object.py(), run.len())?;
                    sequence.for_each(object.py(), run, |item| self.walk(item, inner, visitor))
                })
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
