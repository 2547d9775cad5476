//! NumPy's arrays of strings: `U`, `S` and `StringDType`.

use ndtable_tensors::{Buffer, PackedStrings};
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};

use crate::data::arrays::{self, Array};
use crate::data::string_dtype;
use crate::errors::Result;
use crate::runtime::locks::{Cost, compute};

/// Whether `array` holds strings that [`read`] can take as they lie.
pub fn is_flat(array: &Array) -> bool {
    let dtype = array.dtype();
    let is_plain = b"SUT".contains(&dtype.kind()) && dtype.is_native_byteorder() != Some(false);
    is_plain && array.is_c_contiguous() && array.is_aligned()
}

/// The strings, and a flag for each that is null or has code points that UTF-8 cannot encode.
pub fn read(array: &Array) -> Result<(PackedStrings, Buffer<u8>)> {
    let (py, len) = (array.py(), array.len());
    Ok(match (array.dtype().kind(), arrays::bytes(array)) {
        (b'S', Some(bytes)) => {
            compute(py, Cost::of(len, bytes.len()), || unpad(bytes, len, write_bytes))?
        }
        (b'U', Some(bytes)) => {
            compute(py, Cost::of(len, bytes.len()), || unpad(bytes, len, write_code_points))?
        }
        _ => string_dtype::read(array)?,
    })
}

/// Whether a string could be written.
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
    for (position, failed) in failed.iter_mut().enumerate() {
        let padded = &units[position * width..][..width];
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
