//! The tensors that bindings take: the caller's own if they need no conversion, or a `Batch`.

use ndtable_tables::{Keys, Operand};
use ndtable_tensors::{DType, Elements, Nulls, OwnedElements, Spec, element_count, error};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::errors::Result;
use crate::results::Object;
use crate::strings::PyStrings;
use crate::{arrays, objects};

pub type Shape = SmallVec<[usize; 4]>;

#[derive(FromPyObject)]
enum Data {
    Numbers(Py<PyUntypedArray>),
    Strings(Py<PyStrings>),
}

/// An input that the Python layer has converted and checked.
#[pyclass(frozen, module = "ndtable._core")]
pub struct Batch {
    data: Data,
    shape: Vec<usize>,
    nulls: Option<Py<PyUntypedArray>>,
    codes: Option<Py<PyUntypedArray>>,
}

#[pymethods]
impl Batch {
    /// `nulls` has a flag for each key. With `codes`, `data` is a dictionary.
    #[new]
    fn new(
        data: Data,
        shape: Vec<usize>,
        nulls: Option<Py<PyUntypedArray>>,
        codes: Option<Py<PyUntypedArray>>,
    ) -> Self {
        Self { data, shape, nulls, codes }
    }
}

impl Batch {
    /// The tensor, which must hold `dtype`.
    pub fn of<'a>(&'a self, py: Python<'a>, dtype: DType) -> Result<Tensor<'a>> {
        self.tensor(py, dtype)
            .ok_or_else(|| error!(InvalidArgument, "Expected a batch of {dtype}").into())
    }

    fn tensor<'a>(&'a self, py: Python<'a>, dtype: DType) -> Option<Tensor<'a>> {
        let (elements, count) = match &self.data {
            Data::Numbers(array) => {
                (Elements::Numbers(arrays::numbers(array.bind(py), dtype)?), array.bind(py).len())
            }
            Data::Strings(_) if !dtype.is_string() => return None,
            Data::Strings(strings) => {
                (Elements::Strings(strings.get().view()), strings.get().view().len())
            }
        };
        let codes =
            self.codes.as_ref().map(|codes| arrays::elements(codes.bind(py), DType::UInt32));
        let codes = codes.transpose().ok()?;
        let nulls = self
            .nulls
            .as_ref()
            .map_or(Some(&[][..]), |nulls| arrays::numbers(nulls.bind(py), DType::Bool))?;
        let is_whole = element_count(&self.shape) == Some(codes.map_or(count, <[u32]>::len));
        is_whole.then(|| Tensor {
            storage: Storage::Borrowed(elements),
            shape: self.shape[..].into(),
            nulls: Nulls(nulls),
            codes,
        })
    }
}

enum Storage<'a> {
    Borrowed(Elements<'a>),
    Owned(Box<OwnedElements>),
}

pub struct Tensor<'a> {
    storage: Storage<'a>,
    pub shape: Shape,
    pub nulls: Nulls<'a>,
    codes: Option<&'a [u32]>,
}

impl<'a> Tensor<'a> {
    /// `object` as a tensor of exactly `dtype`, or `None` if Python must convert or refuse it.
    #[inline]
    pub fn accept(object: &'a Object, dtype: DType) -> Option<Self> {
        let (storage, shape) = if let Some(array) = arrays::exact(object) {
            (
                Storage::Borrowed(Elements::Numbers(arrays::numbers(array, dtype)?)),
                array.shape().iter().copied().collect(),
            )
        } else if let Ok(batch) = object.cast_exact::<Batch>() {
            return batch.get().tensor(object.py(), dtype);
        } else {
            let (elements, shape) = objects::read_if_plain(object, dtype)?;
            (Storage::Owned(Box::new(elements)), shape)
        };
        Some(Self { storage, shape, nulls: Nulls::NONE, codes: None })
    }

    #[inline]
    pub fn elements(&self) -> Elements<'_> {
        match &self.storage {
            Storage::Borrowed(elements) => *elements,
            Storage::Owned(elements) => elements.view(),
        }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Every element as a key of its own.
    pub fn scalar_keys(&self) -> Keys<'_> {
        Keys { len: self.len(), elements: self.elements(), nulls: self.nulls, codes: self.codes }
    }

    /// The keys and the shape of their batch, if the tensor ends with the shape of `spec`.
    #[inline]
    pub fn keys(&self, spec: &Spec) -> Option<(Keys<'_>, &[usize])> {
        let batch =
            batch_of(&self.shape, spec).filter(|_| self.codes.is_none() || spec.count() == 1)?;
        Some((Keys { len: batch.iter().product(), ..self.scalar_keys() }, batch))
    }

    /// The values, if there is one of `spec` for each key of `batch`, or just one.
    #[inline]
    pub fn values(&self, spec: &Spec, batch: &[usize]) -> Option<Operand<'_>> {
        let own = batch_of(&self.shape, spec).filter(|_| self.codes.is_none())?;
        let per_key = own.iter().eq(batch);
        (per_key || own.is_empty()).then(|| Operand { elements: self.elements(), per_key })
    }
}

#[inline]
fn batch_of<'a>(shape: &'a [usize], spec: &Spec) -> Option<&'a [usize]> {
    let (batch, own) = shape.split_at_checked(shape.len().checked_sub(spec.shape().len())?)?;
    own.iter().eq(spec.shape()).then_some(batch)
}
