//! Tensors from Python scalars, nested lists and object arrays.

mod builder;
mod node;
mod walk;

pub use node::Sequence;

use ndtable_tensors::{DType, OwnedElements};
use pyo3::prelude::*;
use pyo3::types::PyType;

use self::builder::{Builder, Target};
use self::node::Leaf;
use self::walk::{Visitor, Walker};
use crate::arrays::Array;
use crate::batch::Shape;
use crate::errors::Result;
use crate::results::{self, Object};
use crate::strings::flat;

/// A longer list is not tried before Python has seen it, as declining it would cost too much.
const MAX_PLAIN_ELEMENTS: usize = 256;

/// The elements and shape of `object`, if it is small and holds only values of exactly `dtype`.
pub fn read_if_plain(object: &Object, dtype: DType) -> Option<(OwnedElements, Shape)> {
    let walker = Walker { simplify: None };
    let shape = walker.shape_of(object).ok()?;
    let total =
        Some(shape.iter().product()).filter(|total| (1..=MAX_PLAIN_ELEMENTS).contains(total))?;
    let target = Target { role: "", dtype, count: 1, takes_bools: false };
    let mut builder = Builder::new(target, total).ok().filter(|builder| builder.dtype == dtype)?;
    walker.walk(object, &shape, &mut builder).ok()?;
    builder.absent.is_empty().then_some((builder.elements, shape))
}

#[derive(IntoPyObject)]
pub struct Read<'py>(
    /// The elements, and the name of their dtype: for strings, text unless one is `bytes`.
    Object<'py>,
    &'static str,
    /// The shape.
    Vec<usize>,
    /// Which elements are null or do not fit, and the first that does not fit.
    Option<Array<'py>>,
    Option<usize>,
);

/// Reads `object` for a tensor of `dtype`, in which one `role` has `count` elements.
#[pyfunction]
pub fn read_objects<'py>(
    object: &Object<'py>,
    role: &str,
    dtype: &str,
    count: usize,
    takes_bools: bool,
    simplify: &Object<'py>,
) -> Result<Read<'py>> {
    let (py, walker) = (object.py(), Walker { simplify: Some(simplify) });
    let shape = walker.shape_of(object)?;
    let target = Target { role, dtype: dtype.parse()?, count, takes_bools };
    let mut builder = Builder::new(target, shape.iter().product())?;
    walker.walk(object, &shape, &mut builder)?;
    let dtype = match builder.dtype {
        dtype if !dtype.is_string() => dtype,
        _ if builder.saw_bytes => DType::Bytes,
        _ => DType::Text,
    };
    let (data, absent) = (flat(py, builder.elements, dtype)?, results::flags(py, builder.absent)?);
    Ok(Read(data, dtype.name(), shape.to_vec(), absent, builder.first_misfit))
}

/// The types of the leaves of `object` that are not null, in order of first appearance.
#[pyfunction]
pub fn leaf_types<'py>(object: &Object<'py>, simplify: &Object<'py>) -> Result<Vec<Py<PyType>>> {
    let (walker, mut survey) = (Walker { simplify: Some(simplify) }, Survey::default());
    walker.walk(object, &walker.shape_of(object)?, &mut survey)?;
    Ok(survey.types)
}

#[derive(Default)]
struct Survey {
    types: Vec<Py<PyType>>,
    len: usize,
}

impl Visitor for Survey {
    fn leaf(&mut self, leaf: Leaf, object: &Object) -> Result<()> {
        if matches!(leaf, Leaf::Null) { self.nulls(1) } else { self.foreign(object) }
    }

    fn nulls(&mut self, count: usize) -> Result<()> {
        self.len += count;
        Ok(())
    }

    fn foreign(&mut self, object: &Object) -> Result<()> {
        if !self.types.iter().any(|seen| seen.as_ptr() == object.get_type_ptr().cast()) {
            self.types.push(object.get_type().unbind());
        }
        self.nulls(1)
    }

    fn position(&self) -> usize {
        self.len
    }
}
