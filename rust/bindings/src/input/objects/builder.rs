//! Gathering Python values into the elements of one dtype, with no detour through float.

use std::ops::Range;

use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{Buffer, DType, Elements, OwnedElements, PackedStrings, bail};
use pyo3::prelude::*;
use pyo3::types::PyFloat;

use super::node::{Leaf, is_numpy_float};
use super::times::Time;
use super::walk::Visitor;
use crate::data::spec::PySpec;
use crate::errors::Result;
use crate::{Object, Shape};

pub struct Built {
    pub elements: OwnedElements,
    /// Most floats are kept wide, for NumPy to round. Strings are text unless one is `bytes`.
    pub dtype: DType,
    pub shape: Shape,
    /// Flags for the elements that are null or do not fit. It is empty unless there is one.
    pub absent: Buffer<u8>,
    /// The same for those that do not fit alone.
    pub misfits: Buffer<u8>,
    pub zoned: Zoned,
}

pub struct Builder<'a> {
    spec: &'a PySpec,
    pub built: Built,
    /// The integers that the dtype holds: none, unless it is an integer dtype.
    range: Range<i128>,
    len: usize,
    total: usize,
}

/// The dtype in which items of `spec` are gathered.
pub fn gathered_as(spec: &PySpec) -> DType {
    match spec.dtype {
        DType::Float32 if spec.is_exact() => DType::Float32,
        DType::Complex64 => DType::Complex128,
        dtype if dtype.is_float() => DType::Float64,
        dtype => dtype,
    }
}

impl<'a> Builder<'a> {
    pub fn new(spec: &'a PySpec, shape: Shape) -> Result<Self> {
        let (dtype, total) = (gathered_as(spec), shape.iter().product());
        let (dtype, elements) = match dtype.is_string() {
            true => (
                DType::Text,
                OwnedElements::Strings(PackedStrings::with_capacity(total, 16 * total)?),
            ),
            false => (dtype, OwnedElements::Numbers(Buffer::with_capacity(total * dtype.size())?)),
        };
        let (absent, misfits) = Default::default();
        let built = Built { elements, dtype, shape, absent, misfits, zoned: None };
        Ok(Self { spec, built, range: dtype.integer_range().unwrap_or_default(), len: 0, total })
    }

    fn number(&mut self, leaf: Leaf) -> Result<()> {
        let (real, imaginary) = match (leaf, self.built.dtype) {
            (Leaf::Null, _) => return self.nulls(1),
            (Leaf::Bool(bool), DType::Bool) => return self.push(bool.into()),
            (Leaf::Bool(bool), _) if !self.spec.is_key && !self.built.dtype.is_time() => {
                return self.number(Leaf::Int(bool.into()));
            }
            (Leaf::Int(integer), _) if self.range.contains(&integer) => {
                return self.push(integer as u128);
            }
            (Leaf::Int(_) | Leaf::HugeInt(_), _) if !self.range.is_empty() => return self.misfit(),
            (Leaf::HugeInt(None) | Leaf::HugeFloat, DType::Float64 | DType::Complex128) => {
                return self.misfit();
            }
            (Leaf::Int(integer), DType::Float64 | DType::Complex128) => (integer as f64, 0.0),
            (Leaf::Float(real) | Leaf::HugeInt(Some(real)), DType::Float64 | DType::Complex128) => {
                (real, 0.0)
            }
            (Leaf::Complex(real, imaginary), DType::Complex128) => (real, imaginary),
            _ => return self.refuse(type_name(leaf)),
        };
        self.push(u128::from(imaginary.to_bits()) << 64 | u128::from(real.to_bits()))
    }

    /// A Python float takes the dtype. Any other number is its value, and fits exactly or not at all.
    fn float_key(&mut self, leaf: Leaf, object: &Object) -> Result<()> {
        let dtype = self.spec.dtype;
        let exact = |float: f64| Some(float).filter(|&float| dtype.holds_exactly(float));
        let float = match leaf {
            Leaf::Float(float)
                if object.is_exact_instance_of::<PyFloat>() || !is_numpy_float(object) =>
            {
                let overflows = float.is_finite() && (float as f32).is_infinite();
                Some(float).filter(|_| !overflows || dtype == DType::Float64)
            }
            // A long double, or an integer of over 64 bits, may have been rounded already.
            Leaf::Float(float) | Leaf::HugeInt(Some(float)) => {
                if float.is_nan() || object.eq(float)? { exact(float) } else { None }
            }
            Leaf::Int(integer) => exact(integer as f64).filter(|&float| float as i128 == integer),
            Leaf::HugeInt(None) | Leaf::HugeFloat => None,
            _ => return self.number(leaf),
        };
        match (float, self.built.dtype) {
            (None, _) => self.misfit(),
            (Some(float), DType::Float32) => self.push((float as f32).to_bits().into()),
            (Some(float), _) => self.push(float.to_bits().into()),
        }
    }

    #[inline(never)]
    fn time(&mut self, object: &Object) -> Result<()> {
        let dtype = self.built.dtype;
        if !dtype.is_time() {
            return self.foreign(object);
        }
        let time = Time::of(object)?;
        if let Some(got) = time.mismatch(dtype) {
            return self.refuse(got);
        }
        if time.zoned.is_some_and(|own| *self.built.zoned.get_or_insert(own) != own) {
            let (name, position) = (&self.spec.name, self.position());
            bail!(
                DType,
                "{name} at position {position} mixes zoned and naive times; give all a zone, or none"
            );
        }
        match time.count_in(dtype) {
            Some(count) => self.push(count as u128),
            None => self.misfit(),
        }
    }

    /// Adds the low bytes of `bits` as one number.
    fn push(&mut self, bits: u128) -> Result<()> {
        self.len += 1;
        let bytes = &bits.to_le_bytes()[..self.built.dtype.size()];
        Ok(self.built.elements.append(Elements::Numbers(bytes))?)
    }

    fn misfit(&mut self) -> Result<()> {
        self.built.misfits.grow(self.total - self.built.misfits.len())?;
        self.built.misfits[self.len] = 1;
        self.nulls(1)
    }

    fn refuse(&self, got: &str) -> Result<()> {
        let PySpec { name, dtype, .. } = self.spec;
        if self.total == 1 {
            bail!(DType, "{name} must be type {dtype} but got {got}");
        }
        bail!(DType, "{name} must be type {dtype} but got {got} at position {}", self.position())
    }
}

impl Visitor for Builder<'_> {
    #[inline(always)]
    fn leaf(&mut self, leaf: Leaf, object: &Object) -> Result<()> {
        if let Leaf::Time = leaf {
            return self.time(object);
        }
        let OwnedElements::Strings(strings) = &mut self.built.elements else {
            return if self.spec.is_exact() {
                self.float_key(leaf, object)
            } else {
                self.number(leaf)
            };
        };
        match leaf {
            Leaf::Text(bytes) | Leaf::Bytes(bytes) => {
                if let Leaf::Bytes(_) = leaf {
                    self.built.dtype = DType::Bytes;
                }
                self.len += 1;
                Ok(strings.push(bytes)?)
            }
            Leaf::Unencodable => self.misfit(),
            Leaf::Null => self.nulls(1),
            Leaf::Float(float) if float.is_nan() => self.nulls(1), // pandas' missing string
            _ => self.refuse(type_name(leaf)),
        }
    }

    fn nulls(&mut self, count: usize) -> Result<()> {
        self.built.absent.grow(self.total - self.built.absent.len())?;
        self.built.absent[self.len..][..count].fill(1);
        self.len += count;
        Ok(match &mut self.built.elements {
            OwnedElements::Numbers(bytes) => bytes.grow(count * self.built.dtype.size()).map(drop),
            OwnedElements::Strings(strings) => (0..count).try_for_each(|_| strings.finish_string()),
        }?)
    }

    fn foreign(&mut self, object: &Object) -> Result<()> {
        self.refuse(&object.get_type().name()?.to_string())
    }

    fn position(&self) -> usize {
        self.len / self.spec.count().max(1)
    }
}

/// The dtype that NumPy would give `leaf`.
fn type_name(leaf: Leaf) -> &'static str {
    let dtype = match leaf {
        Leaf::Null => return "None",
        Leaf::Time => return "a time",
        Leaf::Bool(_) => DType::Bool,
        Leaf::Int(_) | Leaf::HugeInt(_) => DType::Int64,
        Leaf::Float(_) | Leaf::HugeFloat => DType::Float64,
        Leaf::Complex(..) => DType::Complex128,
        Leaf::Text(_) | Leaf::Unencodable => DType::Text,
        Leaf::Bytes(_) => DType::Bytes,
    };
    dtype.name()
}
