//! The one way into Rust for tensors.
//!
//! Converting an argument in Python takes longer than a whole small call. So a table's methods are
//! first called with the caller's own objects. This fast path reads what needs no conversion rule:
//! a flat array, tensor or column, or a short list, of the right shape and dtype, or of numbers
//! that all fit exactly. It *declines* anything else, by returning `NotImplemented`. Python then raises, or
//! converts it into a [`PyArgument`] and calls again.

use ndtable_tables::{Keys, Operand};
use ndtable_tensors::data::canonical::{self, Findings};
use ndtable_tensors::data::columns::InputColumn;
use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::ops::{floats, integers, time};
use ndtable_tensors::{Buffer, DType, Elements, Items, Nulls, OwnedElements, Spec, element_count};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::data::arrays::{self, Array};
use crate::data::string_arrays;
use crate::data::strings::PyStrings;
use crate::errors::{Failure, Result};
use crate::input::{objects, wrappers};
use crate::runtime::interpreter::guard_thread_exit;
use crate::runtime::locks::{Cost, compute};
use crate::{Object, Shape, arrow};

/// Inputs that need per-element work are read only up to these sizes, since they are read again if
/// another argument is declined.
const MAX_VISITED_ELEMENTS: usize = 256;
const MAX_CAST_ELEMENTS: usize = 1 << 14;

/// The result of `call`, or `NotImplemented` if it declines arguments that are still the caller's.
/// Declining converted ones is an error, as nobody would make the call a third time.
#[inline(always)]
pub fn fast_path<'py>(
    keys: &Object<'py>,
    call: impl FnOnce() -> Result<Object<'py>>,
) -> Result<Object<'py>> {
    match call() {
        Err(failure) if failure.is_declined() && !keys.is_exact_instance_of::<PyArgument>() => {
            Ok(keys.py().NotImplemented().into_bound(keys.py()))
        }
        outcome => outcome,
    }
}

#[derive(FromPyObject)]
enum Data {
    Numbers(Py<PyUntypedArray>),
    Strings(Py<PyStrings>),
}

/// A tensor that the Python layer has converted and checked.
#[pyclass(name = "Argument", frozen, module = "ndtable._core")]
pub struct PyArgument {
    data: Data,
    shape: Vec<usize>,
    nulls: Option<Py<PyUntypedArray>>,
    codes: Option<Py<PyUntypedArray>>,
    zones: Vec<Zoned>,
}

#[pymethods]
impl PyArgument {
    /// `nulls` has a flag for each item. With `codes`, `data` is a dictionary. `zones` is as in
    /// [`Keys`].
    #[new]
    #[pyo3(signature = (data, shape, nulls, codes, zones=Vec::new()))]
    fn new(
        data: Data,
        shape: Vec<usize>,
        nulls: Option<Py<PyUntypedArray>>,
        codes: Option<Py<PyUntypedArray>>,
        zones: Vec<Zoned>,
    ) -> Self {
        Self { data, shape, nulls, codes, zones }
    }
}

impl PyArgument {
    fn borrow<'a>(&'a self, py: Python<'a>, dtype: DType) -> Option<Argument<'a>> {
        let elements = match &self.data {
            Data::Numbers(array) => Elements::Numbers(arrays::numbers(array.bind(py), dtype)?),
            Data::Strings(strings) if dtype.is_string() => Elements::Strings(strings.get().view()),
            Data::Strings(_) => return None,
        };
        let codes = match &self.codes {
            Some(codes) => Some(arrays::elements(codes.bind(py), DType::UInt32).ok()?),
            None => None,
        };
        let nulls = match &self.nulls {
            Some(nulls) => Nulls(arrays::numbers(nulls.bind(py), DType::Bool)?),
            None => Nulls::NONE,
        };
        let count = codes.map_or(elements.count(dtype), <[u32]>::len);
        let storage = Storage::Borrowed { elements, nulls, codes, zones: &self.zones };
        (element_count(&self.shape) == Some(count))
            .then(|| Argument { storage, shape: self.shape[..].into() })
    }
}

/// A tensor of a known dtype, as a binding reads it.
pub struct Argument<'a> {
    storage: Storage<'a>,
    shape: Shape,
}

enum Storage<'a> {
    Borrowed {
        elements: Elements<'a>,
        nulls: Nulls<'a>,
        codes: Option<&'a [u32]>,
        zones: &'a [Zoned],
    },
    Owned(Box<OwnedElements>),
    /// One number, and its size.
    Number([u8; 8], usize),
    /// Contiguous numbers, in an array that the caller has not seen. Any instants are naive.
    Unwrapped(Array<'a>, Zoned),
    Arrow(Box<arrow::FlatColumn>),
}

impl<'a> Argument<'a> {
    /// `object` as a tensor of exactly `dtype`, unless it must be declined.
    #[inline]
    pub fn read(object: &'a Object, dtype: DType) -> Result<Self> {
        match arrays::exact(object).and_then(|array| Self::of_numbers(array, dtype)) {
            Some(numbers) => Ok(numbers),
            None => Self::read_other(object, dtype)?.ok_or_else(Failure::declined),
        }
    }

    /// As [`Self::read`], for items of `spec`. Only the Python layer can have encoded a record.
    #[inline]
    pub fn read_items(object: &'a Object, spec: &Spec) -> Result<Self> {
        if spec.record().is_some() && !object.is_exact_instance_of::<PyArgument>() {
            return Err(Failure::declined());
        }
        Self::read(object, spec.dtype())
    }

    #[inline]
    fn of_numbers(array: &'a Array, dtype: DType) -> Option<Self> {
        let elements = Elements::Numbers(arrays::numbers(array, dtype)?);
        let storage = Storage::Borrowed { elements, nulls: Nulls::NONE, codes: None, zones: &[] };
        Some(Self { storage, shape: array.shape().iter().copied().collect() })
    }

    fn read_other(object: &'a Object, dtype: DType) -> Result<Option<Self>> {
        if let Some(bits) = objects::read_lone_number(object, dtype) {
            let storage = Storage::Number(bits.to_le_bytes(), dtype.size());
            return Ok(Some(Self { storage, shape: Shape::from_buf_and_len([1; 4], 1) }));
        }
        guard_thread_exit(object.py());
        if let Ok(converted) = object.cast_exact::<PyArgument>() {
            return Ok(converted.get().borrow(object.py(), dtype));
        }
        if let Some(read) = Self::read_bare(object, dtype, false)? {
            return Ok(Some(read));
        }
        let Some(contents) = wrappers::contents(object)? else {
            return Ok(None);
        };
        match arrays::exact(&contents).filter(|array| arrays::numbers(array, dtype).is_some()) {
            Some(array) => Ok(Some(Self {
                storage: Storage::Unwrapped(array.clone(), dtype.is_datetime().then_some(false)),
                shape: array.shape().into(),
            })),
            None => Self::read_bare(&contents, dtype, true),
        }
    }

    /// An array that has to be converted, a list or an Arrow column.
    fn read_bare(object: &Object, dtype: DType, is_unwrapped: bool) -> Result<Option<Self>> {
        if let Some(array) = arrays::exact(object) {
            let mut floats =
                [DType::Float64, DType::Float32].into_iter().filter(|_| dtype.is_float());
            let own = floats.find(|&float| arrays::holds(array, float));
            let own = own.or_else(|| arrays::integer_dtype(array));
            if let Some((own, numbers)) = own.zip(arrays::bytes(array)) {
                return Self::cast(numbers, own, dtype, array.shape().into());
            }
            if dtype.is_string() && string_arrays::is_flat(array) {
                let read =
                    (array.len() <= MAX_VISITED_ELEMENTS).then(|| string_arrays::read(array));
                let whole = read.transpose()?.filter(|(_, absent)| !absent.contains(&1));
                let strings = whole.map(|(strings, _)| OwnedElements::Strings(strings));
                return Ok(strings.map(|strings| Self::owned(strings, array.shape().into())));
            }
        }
        if let Some((elements, shape)) = objects::read_if_plain(object, dtype, MAX_VISITED_ELEMENTS)
        {
            return Ok(Some(Self::owned(elements, shape)));
        }
        let column = arrow::import_if_flat(object, dtype, MAX_CAST_ELEMENTS, is_unwrapped)?;
        column.map_or(Ok(None), |column| Self::of_column(column, dtype))
    }

    fn of_column(column: arrow::FlatColumn, dtype: DType) -> Result<Option<Self>> {
        let shape = [column.len][..].into();
        if column.dtype == dtype || column.dtype.is_string() {
            return Ok(Some(Self { storage: Storage::Arrow(Box::new(column)), shape }));
        }
        if !column.nulls.is_empty() {
            return Ok(None);
        }
        Self::cast(column.flat.elements().numbers(), column.dtype, dtype, shape)
    }

    fn cast(numbers: &[u8], from: DType, to: DType, shape: Shape) -> Result<Option<Self>> {
        if numbers.len() > MAX_CAST_ELEMENTS * from.size() {
            return Ok(None);
        }
        let cast = if to.is_float() { floats::cast } else { integers::cast }(numbers, from, to)?;
        Ok(cast.map(|numbers| Self::owned(OwnedElements::Numbers(numbers), shape)))
    }

    fn owned(elements: OwnedElements, shape: Shape) -> Self {
        Self { storage: Storage::Owned(Box::new(elements)), shape }
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    #[inline]
    pub fn elements(&self) -> Elements<'_> {
        match &self.storage {
            Storage::Borrowed { elements, .. } => *elements,
            Storage::Owned(elements) => elements.view(),
            Storage::Number(bytes, size) => Elements::Numbers(&bytes[..*size]),
            Storage::Unwrapped(array, _) => {
                Elements::Numbers(arrays::bytes(array).unwrap_or_default())
            }
            Storage::Arrow(column) => column.flat.elements(),
        }
    }

    #[inline]
    pub fn nulls(&self) -> Nulls<'_> {
        match &self.storage {
            Storage::Borrowed { nulls, .. } => *nulls,
            Storage::Owned(_) | Storage::Number(..) | Storage::Unwrapped(..) => Nulls::NONE,
            Storage::Arrow(column) => Nulls(&column.nulls),
        }
    }

    /// See [`Keys`].
    #[inline]
    pub fn zones(&self) -> &[Zoned] {
        match &self.storage {
            Storage::Borrowed { zones, .. } => zones,
            Storage::Unwrapped(_, zoned @ Some(_)) => std::slice::from_ref(zoned),
            Storage::Arrow(column) if column.zoned.is_some() => std::slice::from_ref(&column.zoned),
            _ => &[],
        }
    }

    fn begins_with_a_time(&self) -> bool {
        let first = self.elements().numbers().first_chunk().map(|&time| i64::from_le_bytes(time));
        first.is_some_and(|time| time != time::NOT_A_TIME) && !self.nulls().at(0)
    }

    /// The tensor as items along its first axis.
    pub fn items(&self) -> Items<'_> {
        Items { len: self.shape[0], elements: self.elements() }
    }

    /// The elements, which are of `dtype`, as one column. Its nulls are the caller's concern.
    pub fn column(&self, dtype: DType) -> Result<InputColumn<'_>> {
        Ok(InputColumn::new(dtype, self.elements(), self.codes())?)
    }

    /// Every element as a key of its own.
    pub fn scalar_keys(&self) -> Keys<'_> {
        self.as_keys(self.shape.iter().product())
    }

    #[inline]
    fn as_keys(&self, len: usize) -> Keys<'_> {
        Keys {
            len,
            elements: self.elements(),
            nulls: self.nulls(),
            codes: self.codes(),
            zones: self.zones(),
        }
    }

    #[inline]
    fn codes(&self) -> Option<&'a [u32]> {
        if let Storage::Borrowed { codes, .. } = self.storage { codes } else { None }
    }

    /// The axes before those of `spec`, if the tensor ends with those.
    #[inline]
    fn batch_of(&self, spec: &Spec) -> Option<&[usize]> {
        let rank = self.shape.len().checked_sub(spec.shape().len())?;
        let (batch, own) = self.shape.split_at(rank);
        own.iter().eq(spec.shape()).then_some(batch)
    }
}

/// The keys of a call, in a batch of any shape, and in canonical form.
///
/// Keys that are read in place can lose that form if another thread writes to them. They then miss,
/// and a table refuses to store them.
pub struct KeyArgument<'a> {
    argument: Argument<'a>,
    batch_rank: usize,
    len: usize,
    /// What replaces the argument's numbers, if those are not canonical.
    canonical: Option<Box<Buffer<u8>>>,
    holds_nan: bool,
}

impl<'a> KeyArgument<'a> {
    /// Keys among which there may be nulls. NaN and `NaT` need not be flagged as such, since no
    /// table holds or accepts them.
    #[inline]
    pub fn read(object: &'a Object, spec: &Spec) -> Result<Self> {
        let argument = Argument::read_items(object, spec)?;
        let batch = argument.batch_of(spec).ok_or_else(Failure::declined)?;
        let (batch_rank, len) = (batch.len(), batch.iter().product());
        // A tuple of several vector keys may be meant as their columns.
        if batch_rank > 0 && !spec.shape().is_empty() && object.is_instance_of::<PyTuple>() {
            return Err(Failure::declined());
        }
        // The zone of a column that holds no time is ignored, which the Python layer handles.
        if !argument.zones().is_empty()
            && !object.is_exact_instance_of::<PyArgument>()
            && !argument.begins_with_a_time()
        {
            return Err(Failure::declined());
        }
        // Codes and nulls must stand for whole keys.
        let has_codes_for_parts = argument.codes().is_some() && spec.count() != 1;
        if has_codes_for_parts || ![0, len].contains(&argument.nulls().0.len()) {
            return Err(Failure::declined());
        }
        let mut keys = Self { argument, batch_rank, len, canonical: None, holds_nan: false };
        if spec.dtype().has_equal_patterns() {
            keys.canonicalize(object.py(), spec.dtype())?;
        }
        Ok(keys)
    }

    fn canonicalize(&mut self, py: Python, dtype: DType) -> Result<()> {
        let (numbers, findings) = (self.argument.elements().numbers(), self.findings(py, dtype));
        self.holds_nan = findings.has_null();
        if findings.has_other_form() {
            let copy = || canonical::copy_of(dtype, numbers);
            self.canonical = Some(compute(py, Cost::of(0, numbers.len()), copy)?.into());
        }
        Ok(())
    }

    fn findings(&self, py: Python, dtype: DType) -> Findings {
        /// So few take less time than the fork gate, and no thread or allocation.
        const FEW_BYTES: usize = 1 << 10;
        match self.argument.elements().numbers() {
            few if few.len() <= FEW_BYTES => Findings::of(dtype, few),
            many => compute(py, Cost::of(0, many.len()), || Findings::of(dtype, many)),
        }
    }

    /// Keys for a call that treats a null otherwise than a miss or an error.
    #[inline]
    pub fn read_with_nulls_flagged(object: &'a Object, spec: &Spec) -> Result<Self> {
        let keys = Self::read(object, spec)?;
        let holds_nat =
            || spec.dtype().is_time() && keys.findings(object.py(), spec.dtype()).has_null();
        if !object.is_exact_instance_of::<PyArgument>() && (keys.holds_nan || holds_nat()) {
            return Err(Failure::declined());
        }
        Ok(keys)
    }

    #[inline]
    pub fn read_without_nulls(object: &'a Object, spec: &Spec) -> Result<Self> {
        let keys = Self::read(object, spec)?;
        if keys.argument.nulls().may_hold_any() { Err(Failure::declined()) } else { Ok(keys) }
    }

    #[inline]
    pub fn batch(&self) -> &[usize] {
        &self.argument.shape[..self.batch_rank]
    }

    #[inline]
    pub fn keys(&self) -> Keys<'_> {
        let keys = self.argument.as_keys(self.len);
        match &self.canonical {
            Some(numbers) => Keys { elements: Elements::Numbers(numbers), ..keys },
            None => keys,
        }
    }
}

/// What a call broadcasts to all keys, in place of one value per key.
#[derive(Clone, Copy, PartialEq)]
pub enum Broadcast {
    Nothing,
    Scalar,
    ScalarOrValue,
}

/// The values of a call.
pub struct ValueArgument<'a> {
    argument: Argument<'a>,
    is_per_key: bool,
}

impl<'a> Argument<'a> {
    /// Values of `spec` for keys of the shape `batch`. A scalar is broadcast to fill one value.
    #[inline]
    pub fn into_values(
        mut self,
        py: Python,
        spec: &Spec,
        batch: &[usize],
        broadcast: Broadcast,
    ) -> Result<ValueArgument<'a>> {
        let own_batch = self.batch_of(spec);
        let is_per_key = own_batch.is_some_and(|own| own.iter().eq(batch));
        let is_scalar = self.shape.is_empty();
        let fits = is_per_key
            || is_scalar && broadcast != Broadcast::Nothing
            || own_batch.is_some_and(<[usize]>::is_empty) && broadcast == Broadcast::ScalarOrValue;
        if !fits || self.codes().is_some() || self.nulls().may_hold_any() {
            return Err(Failure::declined());
        }
        if is_scalar && spec.count() != 1 {
            let scalar = self.elements();
            let bytes = scalar.byte_len().max(spec.dtype().size());
            let cost = Cost::of(0, bytes.saturating_mul(spec.count()));
            let value = compute(py, cost, || OwnedElements::broadcast(scalar, spec.count()))?;
            self.storage = Storage::Owned(Box::new(value));
        }
        Ok(ValueArgument { argument: self, is_per_key })
    }
}

impl ValueArgument<'_> {
    #[inline]
    pub fn elements(&self) -> Elements<'_> {
        self.argument.elements()
    }

    #[inline]
    pub fn operand(&self) -> Operand<'_> {
        if self.is_per_key {
            Operand::PerKey(self.elements())
        } else {
            Operand::Shared(self.elements())
        }
    }

    pub fn into_owned(self, py: Python) -> Result<OwnedElements> {
        if let Storage::Owned(elements) = self.argument.storage {
            return Ok(*elements);
        }
        let elements = self.elements();
        Ok(compute(py, Cost::of(0, elements.byte_len()), || OwnedElements::copy_of(elements))?)
    }
}
