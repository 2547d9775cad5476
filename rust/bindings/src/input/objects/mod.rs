//! Tensors from Python scalars, nested lists and object arrays.

mod builder;
mod node;
mod times;
mod walk;

pub use node::Sequence;
pub use times::set_up;

use std::collections::BTreeSet;

use ndtable_tensors::{DType, OwnedElements};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList, PyString, PyType};

use self::builder::{Builder, Built, gathered_as};
use self::node::{Leaf, has_custom_type, is_leaf_or_sequence};
use self::times::Time;
use self::walk::{Visitor, Walker};
use crate::data::spec::PySpec;
use crate::errors::Result;
use crate::{Object, Shape};

/// The bits in `dtype` of a list of one plain number, which is what each column of a one-row request
/// is.
#[inline]
pub fn read_lone_number(object: &Object, dtype: DType) -> Option<u64> {
    let list = object.cast_exact::<PyList>().ok().filter(|list| list.len() == 1)?;
    let is_plain = |item: &Object| {
        item.is_exact_instance_of::<PyInt>() || item.is_exact_instance_of::<PyFloat>()
    };
    let item = list.get_item(0).ok().filter(is_plain)?;
    match (Leaf::of_plain(&item).ok()??, dtype) {
        (Leaf::Int(value), _) => dtype.integer_range()?.contains(&value).then_some(value as u64),
        (Leaf::Float(value), DType::Float64) => Some(value.to_bits()),
        (Leaf::Float(value), DType::Float32) => Some(value as f32)
            .filter(|single| single.is_finite())
            .map(|single| single.to_bits().into()),
        _ => None,
    }
}

/// The elements and shape of `object`, if it holds from 1 to `most` values, all exactly of `dtype`.
pub fn read_if_plain(object: &Object, dtype: DType, most: usize) -> Option<(OwnedElements, Shape)> {
    let spec = PySpec::strict(dtype);
    if gathered_as(&spec) != dtype
        || dtype.is_time() // whose zones may run any code
        || has_custom_type(object)
        || !is_leaf_or_sequence(object).ok()?
    {
        return None;
    }
    let walker = Walker::new(object.py(), None);
    let shape = walker.shape_of(object).ok()?;
    let shape = Some(shape).filter(|shape| (1..=most).contains(&shape.iter().product()))?;
    let built = build(&walker, object, &spec, shape).ok()?;
    built.absent.is_empty().then_some((built.elements, built.shape))
}

/// Reads `object` as items of `spec`. `simplify` turns other objects into leaves and lists.
pub fn read<'py>(object: &Object<'py>, spec: &PySpec, simplify: &Object<'py>) -> Result<Built> {
    let walker = Walker::new(object.py(), Some(simplify));
    build(&walker, object, spec, walker.shape_of(object)?)
}

fn build<'py>(
    walker: &Walker<'_, 'py>,
    object: &Object<'py>,
    spec: &PySpec,
    shape: Shape,
) -> Result<Built> {
    let mut builder = Builder::new(spec, shape.clone())?;
    walker.walk(object, &shape, &mut builder)?;
    Ok(builder.built)
}

/// The types of the leaves of `object` that are not null, in order of first appearance. For a
/// time it is the name of its dtype.
#[pyfunction]
pub fn leaf_types<'py>(object: &Object<'py>, simplify: &Object<'py>) -> Result<Vec<Object<'py>>> {
    let (py, mut seen) = (object.py(), TypeCollector::default());
    let walker = Walker::new(py, Some(simplify));
    walker.walk(object, &walker.shape_of(object)?, &mut seen)?;
    let times = seen.times.iter().map(|dtype| PyString::new(py, dtype.name()).into_any());
    Ok(seen.types.into_iter().map(|class| class.into_bound(py).into_any()).chain(times).collect())
}

#[derive(Default)]
struct TypeCollector {
    types: Vec<Py<PyType>>,
    times: BTreeSet<DType>,
    len: usize,
}

impl Visitor for TypeCollector {
    fn leaf(&mut self, leaf: Leaf, object: &Object) -> Result<()> {
        match leaf {
            Leaf::Null => {}
            Leaf::Time => _ = self.times.insert(Time::of(object)?.dtype()),
            _ => return self.foreign(object),
        }
        self.nulls(1)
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
