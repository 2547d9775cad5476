//! The bindings of the functions on arrays.
//!
//! Each takes its keys as the caller gave them, and declines those that need a rule of the Python
//! layer. That then calls again with a pair of a dtype and a [`PyArgument`].

use ndtable_tables::Keys;
use ndtable_tables::arrays::{self as kernels, KeyColumn, Request};
use ndtable_tensors::{Buffer, DType, Items, Nulls, bail};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::data::arrays;
use crate::data::{sorting, spec};
use crate::errors::{Failure, Result};
use crate::input::argument::{Argument, PyArgument};
use crate::input::wrappers;
use crate::results::{self, Output};
use crate::runtime::locks::{Cost, compute};
use crate::{Object, arrow};

/// One side of a call, held so that its elements can be borrowed.
enum Input<'py> {
    /// An array of numbers, or what the Python layer has converted.
    Typed {
        dtype: DType,
        object: Object<'py>,
        is_converted: bool,
    },
    Strings(Box<arrow::FlatColumn>),
}

impl<'py> Input<'py> {
    /// `object` in its own dtype.
    fn of(object: &Object<'py>) -> Result<Self> {
        if let Some(converted) = Self::converted(object)? {
            return Ok(converted);
        }
        let numbers = |object: Object<'py>, with_times: bool| {
            let dtype = arrays::exact(&object).and_then(arrays::real_dtype);
            let dtype = dtype.filter(|dtype| with_times || !dtype.is_time());
            dtype.map(|dtype| Self::Typed { dtype, object, is_converted: false })
        };
        let input = if arrays::exact(object).is_some() {
            numbers(object.clone(), true)
        } else if let Some(column) = arrow::import_if_flat(object, DType::Text, 0, false)? {
            Some(Self::Strings(Box::new(column)))
        } else {
            wrappers::contents(object)?.and_then(|contents| numbers(contents, false))
        };
        input.ok_or_else(Failure::declined)
    }

    /// `object`, to be compared with `other`. Only integers and strings are converted on the way,
    /// since a float could be rounded and a time could lose its zone.
    fn beside(object: &Object<'py>, other: &Self) -> Result<Self> {
        let dtype = other.dtype();
        let input = match Self::converted(object)? {
            Some(converted) => converted,
            None if dtype.is_string() || dtype.integer_range().is_some() => {
                Self::Typed { dtype, object: object.clone(), is_converted: false }
            }
            None => Self::of(object)?,
        };
        if input.dtype() == dtype { Ok(input) } else { Err(Failure::declined()) }
    }

    fn converted(object: &Object<'py>) -> Result<Option<Self>> {
        let Ok(pair) = object.cast_exact::<PyTuple>() else { return Ok(None) };
        let argument = pair.get_item(1).ok().filter(|own| own.is_exact_instance_of::<PyArgument>());
        let Some(object) = argument else { return Ok(None) };
        Ok(Some(Self::Typed {
            dtype: spec::dtype(&pair.get_item(0)?)?,
            object,
            is_converted: true,
        }))
    }

    fn dtype(&self) -> DType {
        match self {
            Self::Typed { dtype, .. } => *dtype,
            Self::Strings(column) => column.dtype,
        }
    }

    /// The keys, each of which is the last `key_ndim` axes.
    fn read(&self, key_ndim: usize) -> Result<Side<'_>> {
        let (source, is_converted) = match self {
            // A tuple of several vector keys may be meant as their columns.
            Self::Typed { object, .. } if key_ndim > 0 && object.is_instance_of::<PyTuple>() => {
                return Err(Failure::declined());
            }
            Self::Typed { dtype, object, is_converted } => {
                (Source::Argument(Argument::read(object, *dtype)?), *is_converted)
            }
            Self::Strings(column) => (Source::Strings(column), false),
        };
        let mut side = Side { source, dtype: self.dtype(), batch_rank: 0 };
        side.batch_rank = side.shape().len().checked_sub(key_ndim).ok_or_else(Failure::declined)?;
        let KeyColumn { dtype, count, keys } = side.column();
        let is_sound = count > 0
            && !matches!(dtype, DType::Complex64 | DType::Complex128)
            && [0, keys.len].contains(&keys.nulls.0.len())
            && (keys.codes.is_none() || count == 1 && dtype.is_string());
        match (is_sound, is_converted) {
            (true, _) => Ok(side),
            (false, false) => Err(Failure::declined()),
            (false, true) => bail!(InvalidArgument, "These {dtype} keys were not converted"),
        }
    }
}

struct Side<'a> {
    source: Source<'a>,
    dtype: DType,
    batch_rank: usize,
}

enum Source<'a> {
    Argument(Argument<'a>),
    Strings(&'a arrow::FlatColumn),
}

impl Side<'_> {
    fn shape(&self) -> &[usize] {
        match &self.source {
            Source::Argument(argument) => argument.shape(),
            Source::Strings(column) => std::slice::from_ref(&column.len),
        }
    }

    fn batch(&self) -> &[usize] {
        &self.shape()[..self.batch_rank]
    }

    fn key_shape(&self) -> &[usize] {
        &self.shape()[self.batch_rank..]
    }

    fn column(&self) -> KeyColumn<'_> {
        let len = self.batch().iter().product();
        let keys = match &self.source {
            Source::Argument(argument) => Keys { len, ..argument.scalar_keys() },
            Source::Strings(column) => {
                let items = Items { len, elements: column.flat.elements() };
                Keys { nulls: Nulls(&column.nulls), ..Keys::plain(items) }
            }
        };
        KeyColumn { dtype: self.dtype, count: self.key_shape().iter().product(), keys }
    }
}

fn cost_of(columns: &[KeyColumn]) -> Cost {
    let len = columns.iter().map(|column| column.keys.len).sum();
    Cost::of(len, columns.iter().map(|column| column.keys.elements.byte_len()).sum())
}

fn or_declined<'py>(py: Python<'py>, result: Result<Object<'py>>) -> Result<Object<'py>> {
    match result {
        Err(failure) if failure.is_declined() => Ok(py.NotImplemented().into_bound(py)),
        outcome => outcome,
    }
}

/// Calls `work` with both sides, if they have keys of one shape.
fn with_sides<'py>(
    (first, second): (&Object<'py>, &Object<'py>),
    key_ndim: usize,
    work: impl FnOnce(&Side, &Side) -> Result<Object<'py>>,
) -> Result<Object<'py>> {
    let call = || {
        let one = Input::of(first)?;
        let other = Input::beside(second, &one)?;
        // Reading the second may run Python code, so the first is not borrowed until then.
        let other = other.read(key_ndim)?;
        let one = one.read(key_ndim)?;
        if one.key_shape() == other.key_shape() {
            work(&one, &other)
        } else {
            Err(Failure::declined())
        }
    };
    or_declined(first.py(), call())
}

/// Those that are `wanted` of the values, the index, the inverse and the counts. See [`Request`].
#[pyfunction]
pub fn unique<'py>(
    keys: &Object<'py>,
    key_ndim: usize,
    wanted: (bool, bool, bool, bool),
    sorted: bool,
    nan_is_null: bool,
    is_transposed: bool,
) -> Result<Object<'py>> {
    let (py, (values, index, inverse, counts)) = (keys.py(), wanted);
    let call = || {
        let input = Input::of(keys)?;
        let side = input.read(key_ndim)?;
        let (column, sorter) = (side.column(), sorting::sorter());
        if sorted && column.dtype.is_string() && column.count > 1 {
            return Err(Failure::declined());
        }
        let transposed = (is_transposed && side.batch_rank > 1).then(|| side.batch());
        let request =
            Request { values, index, inverse, counts, sorted, nan_is_null, transposed, sorter };
        let found = compute(py, cost_of(&[column]), || kernels::unique(column, request))?;
        let mut arrays = smallvec::SmallVec::<[_; 4]>::new();
        if let Some(found) = found.values.filter(|_| values) {
            let shape = [&[found.len], side.key_shape()].concat();
            arrays.push(results::array(py, found.elements, column.dtype, &shape)?);
        }
        let vector = |numbers: Buffer<i64>| results::vector(py, numbers, DType::Int64);
        arrays.extend(found.index.filter(|_| index).map(vector).transpose()?);
        if let Some(ids) = found.inverse {
            arrays.push(results::adopt(py, ids, DType::Int64, side.batch())?);
        }
        arrays.extend(found.counts.filter(|_| counts).map(vector).transpose()?);
        Ok(PyTuple::new(py, arrays)?.into_any())
    };
    or_declined(py, call())
}

#[pyfunction]
pub fn isin<'py>(
    keys: &Object<'py>,
    set: &Object<'py>,
    key_ndim: usize,
    invert: bool,
) -> Result<Object<'py>> {
    let py = keys.py();
    with_sides((keys, set), key_ndim, |keys, set| {
        let mut result = Output::new(py, DType::Bool, keys.batch())?;
        let (keys, set, out) = (keys.column(), set.column(), result.elements());
        compute(py, cost_of(&[keys, set]), || kernels::isin(keys, set, invert, out))?;
        Ok(result.into_array().into_any())
    })
}

/// It declines a `haystack` that is no vector of keys.
#[pyfunction]
pub fn index_of<'py>(
    keys: &Object<'py>,
    haystack: &Object<'py>,
    key_ndim: usize,
    default: i64,
) -> Result<Object<'py>> {
    let py = keys.py();
    with_sides((keys, haystack), key_ndim, |keys, haystack| {
        if haystack.batch_rank != 1 {
            return Err(Failure::declined());
        }
        let mut result = Output::of_int64(py, keys.batch())?;
        let (keys, haystack, out) = (keys.column(), haystack.column(), result.elements());
        let cost = cost_of(&[keys, haystack]);
        compute(py, cost, || kernels::index_of(keys, haystack, default, out))?;
        result.finish()
    })
}

/// It declines sides that are no vectors of keys.
#[pyfunction]
pub fn join<'py>(
    left: &Object<'py>,
    right: &Object<'py>,
    key_ndim: usize,
    keep_unmatched: bool,
) -> Result<Object<'py>> {
    let py = left.py();
    with_sides((left, right), key_ndim, |left, right| {
        if left.batch_rank != 1 || right.batch_rank != 1 {
            return Err(Failure::declined());
        }
        let (left, right) = (left.column(), right.column());
        // Any two keys may be a pair, and a small call writes up to 64 of those for each item.
        let most_pairs = left.keys.len.saturating_mul(right.keys.len);
        let cost = cost_of(&[left, right]).max(Cost::of(most_pairs / 64, 0));
        let pairs = compute(py, cost, || kernels::join(left, right, keep_unmatched))?;
        let vector = |positions| results::vector(py, positions, DType::Int64);
        Ok((vector(pairs.left)?, vector(pairs.right)?).into_pyobject(py)?.into_any())
    })
}
