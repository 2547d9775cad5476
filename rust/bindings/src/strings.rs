//! A flat sequence of strings that Python passes around without looking inside.

use std::sync::Arc;

use ndtable_tensors::{
    Buffer, DType, Elements, OffsetStrings, OwnedElements, PackedStrings, Spec, Strings, bail,
};
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;

use pyo3::types::{PyBytes, PyCapsule};

use crate::arrays::{self, Array};
use crate::errors::Result;
use crate::locks::{Effort, compute};

use crate::results::{self, Object};
use crate::{arrow, string_dtype};

#[pyclass(name = "Strings", frozen, module = "ndtable._core")]
pub struct PyStrings(Storage);

enum Storage {
    Packed(Arc<PackedStrings>),
    /// Memory of the caller's, read in place.
    Foreign(Box<dyn Strings + Send>),
}

impl PyStrings {
    pub fn packed(strings: PackedStrings) -> Self {
        Self(Storage::Packed(Arc::new(strings)))
    }

    pub fn foreign(strings: impl Strings + Send + 'static) -> Self {
        Self(Storage::Foreign(Box::new(strings)))
    }

    pub fn view(&self) -> &dyn Strings {
        match &self.0 {
            Storage::Packed(strings) => &**strings,
            Storage::Foreign(strings) => &**strings,
        }
    }

    fn to_packed(&self) -> Result<Arc<PackedStrings>> {
        Ok(match &self.0 {
            Storage::Packed(strings) => strings.clone(),
            Storage::Foreign(strings) => Arc::new(PackedStrings::copy_of(&**strings)?),
        })
    }
}

/// `elements` as Python holds them before it gives them a shape: a vector, or `Strings`.
pub fn flat(py: Python<'_>, elements: OwnedElements, dtype: DType) -> Result<Object<'_>> {
    Ok(match elements {
        OwnedElements::Numbers(bytes) => results::vector(py, bytes, dtype)?.into_any(),
        OwnedElements::Strings(strings) => Bound::new(py, PyStrings::packed(strings))?.into_any(),
    })
}

#[pymethods]
impl PyStrings {
    /// The inverse of `to_parts`.
    #[new]
    fn from_parts(offsets: &[u8], bytes: &[u8]) -> Result<Self> {
        let strings = OffsetStrings::<8>::new(offsets, bytes);
        if !strings.is_sound() {
            bail!(DataLoss, "The stored strings are damaged: their offsets are out of order");
        }
        Ok(Self::packed(PackedStrings::copy_of(&strings)?))
    }

    /// The 64-bit offsets and the bytes.
    fn to_parts<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyBytes>, Bound<'py, PyBytes>)> {
        let packed = self.to_packed()?;
        Ok((
            arrays::new_bytes(py, bytemuck::cast_slice(packed.offsets()))?,
            arrays::new_bytes(py, packed.bytes())?,
        ))
    }

    fn __len__(&self) -> usize {
        self.view().len()
    }

    /// The items of `count` strings each that `rows` number.
    fn take<'py>(&self, py: Python<'py>, rows: Array<'py>, count: usize) -> Result<Object<'py>> {
        let (rows, strings) = (arrays::elements::<usize>(&rows, DType::Int64)?, self.view());
        if rows.iter().any(|row| row.saturating_add(1).saturating_mul(count) > strings.len()) {
            bail!(InvalidArgument, "An index lies outside the strings");
        }
        let take = || {
            OwnedElements::take(
                Elements::Strings(strings),
                DType::Bytes,
                count,
                rows.iter().copied(),
            )
        };
        flat(py, compute(py, Effort::of(rows.len(), 0), take)?, DType::Bytes)
    }

    /// Refuses the strings if they could not be stored as `dtype`, in items of `count`.
    fn check_storable(&self, py: Python, role: &str, dtype: &str, count: usize) -> Result<()> {
        let (spec, strings) = (Spec::new(dtype.parse()?, vec![count])?, self.view());
        let check = || spec.check_storable(role, Elements::Strings(strings), Some);
        Ok(compute(py, Effort::of(strings.len(), strings.byte_len()), check)?)
    }

    fn to_array<'py>(&self, py: Python<'py>, dtype: &str) -> Result<Array<'py>> {
        results::string_array(py, self.view(), dtype.parse()?, &[self.view().len()])
    }

    /// The capsules of the Arrow schema and array.
    fn to_arrow<'py>(
        &self,
        py: Python<'py>,
        dtype: &str,
    ) -> Result<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        arrow::export(py, self.to_packed()?, dtype.parse()?)
    }
}

/// The strings of a C-contiguous, native `U`, `S` or `StringDType` array, and where it has none:
/// at nulls or, for `U`, at code points that UTF-8 cannot encode.
#[pyfunction]
pub fn read_string_array<'py>(
    py: Python<'py>,
    array: Array<'py>,
) -> Result<(PyStrings, Option<Array<'py>>)> {
    let (dtype, len) = (array.dtype(), array.len());
    let (strings, absent) = match (dtype.kind(), arrays::bytes(&array)) {
        (b'S', Some(bytes)) => {
            compute(py, Effort::of(len, bytes.len()), || unpad(bytes, len, write_bytes))?
        }
        (b'U', Some(bytes)) => {
            compute(py, Effort::of(len, bytes.len()), || unpad(bytes, len, write_code_points))?
        }
        _ => string_dtype::read(&array)?,
    };
    Ok((PyStrings::packed(strings), results::flags(py, absent)?))
}

type Written = ndtable_tensors::Result<bool>;

/// Has `write` add each of `len` equally wide strings, less the zeros that pad it.
fn unpad<const UNIT: usize>(
    bytes: &[u8],
    len: usize,
    write: impl Fn(&[[u8; UNIT]], &mut PackedStrings) -> Written,
) -> ndtable_tensors::Result<(PackedStrings, Buffer<u8>)> {
    let units = bytes.as_chunks().0;
    let width = units.len().checked_div(len).unwrap_or(0);
    let (mut strings, mut failed) = (PackedStrings::with_capacity(len, 0)?, Buffer::zeroed(len)?);
    for (index, failed) in failed.iter_mut().enumerate() {
        let padded = &units[index * width..][..width];
        let end = padded.iter().rposition(|&unit| unit != [0; UNIT]).map_or(0, |last| last + 1);
        *failed = u8::from(!write(&padded[..end], &mut strings)?);
        strings.finish_string()?;
    }
    Ok((strings, failed))
}

fn write_bytes(units: &[[u8; 1]], strings: &mut PackedStrings) -> Written {
    strings.write(units.as_flattened()).map(|()| true)
}

fn write_code_points(units: &[[u8; 4]], strings: &mut PackedStrings) -> Written {
    let code_points = units.iter().map(|&unit| u32::from_ne_bytes(unit));
    if code_points.clone().fold(0, |all, code| all | code) < 0x80 {
        strings
            .write_zeros(units.len())?
            .iter_mut()
            .zip(code_points)
            .for_each(|(byte, code)| *byte = code as u8);
        return Ok(true);
    }
    for code in code_points {
        let Some(character) = char::from_u32(code) else { return Ok(false) };
        character.encode_utf8(strings.write_zeros(character.len_utf8())?);
    }
    Ok(true)
}
