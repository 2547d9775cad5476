//! Numbers from raw bytes.

use crate::{Buffer, DType, Result, Strings, bail, threads};

/// How records are read.
#[derive(Clone, Copy)]
pub struct RawFormat {
    pub dtype: DType,
    pub little_endian: bool,
    /// Records are cut or zero-padded to this many bytes. Without it they must be of one length.
    pub fixed_length: Option<usize>,
}

impl RawFormat {
    pub fn decoded_size(self, records: &dyn Strings) -> usize {
        self.fixed_length
            .map_or_else(|| records.byte_len(), |length| length.saturating_mul(records.len()))
    }
}

pub struct DecodedRecords {
    /// The numbers that each record gave.
    pub count: usize,
    pub numbers: Buffer<u8>,
}

/// The bytes that each record will give.
fn record_width(records: &dyn Strings, format: RawFormat) -> Result<usize> {
    let RawFormat { dtype, fixed_length, .. } = format;
    let mut lengths = records.iter().map(|record| record.len());
    let width = fixed_length.or_else(|| lengths.next()).unwrap_or(0);
    if fixed_length.is_none()
        && let Some((position, len)) = (1..).zip(lengths).find(|&(_, len)| len != width)
    {
        bail!(
            InvalidArgument,
            "Records must be of one size, but the first has {width} bytes and the one at \
             position {position} has {len}; pass fixed_length to pad or cut them"
        );
    }
    if !width.is_multiple_of(dtype.size()) {
        let size = dtype.size();
        bail!(
            InvalidArgument,
            "A record of {width} bytes is not a multiple of {size}, the size of {dtype}"
        );
    }
    Ok(width)
}

pub fn decode(records: &dyn Strings, format: RawFormat) -> Result<DecodedRecords> {
    let (dtype, width) = (format.dtype, record_width(records, format)?);
    let mut decoded = Buffer::scratch(records.len().saturating_mul(width))?;
    threads::for_each(threads::tasks(records.len(), &mut decoded, width), |(span, out)| {
        for (target, record) in out.chunks_exact_mut(width.max(1)).zip(records.range(span)) {
            let len = record.len().min(width);
            target[..len].copy_from_slice(&record.bytes()[..len]);
            if len < width {
                target[len..].fill(0);
            }
        }
        if !format.little_endian {
            swap_byte_order(dtype, out);
        }
        normalize_bools(dtype, out);
    });
    Ok(DecodedRecords { count: width / dtype.size(), numbers: decoded })
}

/// Makes every true byte of a bool tensor 1, as NumPy's operations assume.
pub fn normalize_bools(dtype: DType, bytes: &mut [u8]) {
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}

/// Fills `bytes` with copies of its first `len`.
pub(crate) fn repeat_prefix(bytes: &mut [u8], mut len: usize) {
    while len < bytes.len() {
        let step = len.min(bytes.len() - len);
        bytes.copy_within(..step, len);
        len += step;
    }
}

fn swap_byte_order(dtype: DType, bytes: &mut [u8]) {
    fn each<const N: usize>(bytes: &mut [u8], swap: impl Fn([u8; N]) -> [u8; N]) {
        bytes.as_chunks_mut().0.iter_mut().for_each(|number| *number = swap(*number));
    }
    match dtype.part_size() {
        2 => each(bytes, |number| u16::from_be_bytes(number).to_le_bytes()),
        4 => each(bytes, |number| u32::from_be_bytes(number).to_le_bytes()),
        8 => each(bytes, |number| u64::from_be_bytes(number).to_le_bytes()),
        _ => {}
    }
}
