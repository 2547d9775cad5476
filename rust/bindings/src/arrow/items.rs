//! Exporting a table's keys and values, in types that every reader of Arrow takes.

use std::ops::RangeInclusive;

use ndtable_tensors::data::canonical::NOT_A_TIME;
use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{Buffer, DType, Nulls, OwnedElements, OwnedItems, Result, Spec, bail};

use super::Exported;

/// A column for the `items`, or one for each field if they are records. It takes over their memory.
pub fn columns_of(items: OwnedItems, spec: &Spec, zones: &[Zoned]) -> Result<Vec<Exported>> {
    let is_zoned = |rank: usize| zones.get(rank) == Some(&Some(true));
    let Some(record) = spec.record() else {
        let column = flat(items.elements, spec.dtype(), is_zoned(0))?;
        return Ok(vec![column.in_lists(&spec.batched(&[items.len]), FIXED_SIZES)?]);
    };
    let fields = record.fields().iter().enumerate();
    fields
        .map(|(rank, field)| flat(record.decode(items.view(), rank)?, field.dtype, is_zoned(rank)))
        .collect()
}

/// DuckDB refuses lists of any other fixed size.
const FIXED_SIZES: RangeInclusive<usize> = 1..=100_000;

fn flat(elements: OwnedElements, dtype: DType, is_zoned: bool) -> Result<Exported> {
    let mut numbers = match elements {
        OwnedElements::Numbers(numbers) => numbers,
        OwnedElements::Strings(strings) => {
            return Exported::of_strings(strings.into(), dtype, Nulls::NONE);
        }
    };
    let plain = |numbers, dtype| Exported::of_numbers(numbers, dtype, false, Nulls::NONE);
    match dtype {
        // Arrow lacks one of these, and DuckDB both.
        DType::Float16 | DType::BFloat16 => {
            let single = |half: &[u8]| dtype.float_of(dtype.widen(half)).unwrap_or_default() as f32;
            plain(
                mapped(&numbers, dtype.size(), 4, |half, out| {
                    out.copy_from_slice(&single(half).to_le_bytes())
                })?,
                DType::Float32,
            )
        }
        DType::Complex64 | DType::Complex128 => {
            let part = if dtype == DType::Complex64 { DType::Float32 } else { DType::Float64 };
            let parts = [0, part.size()].map(|start| {
                let copy =
                    |both: &[u8], out: &mut [u8]| out.copy_from_slice(&both[start..][..out.len()]);
                plain(mapped(&numbers, dtype.size(), part.size(), copy)?, part)
            });
            let parts = parts.into_iter().collect::<Result<_>>()?;
            Exported::of_fields(&["real", "imag"].map(String::from), parts)
        }
        _ if dtype.is_time() => {
            let times = numbers.as_chunks_mut().0;
            // DuckDB converts what lies under a null too, and `NaT` would overflow.
            let nulls = Buffer::collect(times.iter_mut().map(|time| {
                let is_nat = i64::from_le_bytes(*time) == NOT_A_TIME;
                *time = if is_nat { [0; 8] } else { *time };
                u8::from(is_nat)
            }))?;
            // An instant with a zone is no date, even at midnight in UTC.
            let has_type = dtype.arrow_format().is_some() || dtype == DType::DatetimeD && !is_zoned;
            let dtype = if has_type { dtype } else { to_seconds(times, dtype)? };
            Exported::of_numbers(numbers, dtype, is_zoned, Nulls(&nulls))
        }
        _ => plain(numbers, dtype),
    }
}

/// What `write` makes of each of the `numbers`: `out_size` bytes from `size`.
fn mapped(
    numbers: &[u8],
    size: usize,
    out_size: usize,
    write: impl Fn(&[u8], &mut [u8]),
) -> Result<Buffer<u8>> {
    let mut out = Buffer::scratch(numbers.len() / size * out_size)?;
    let pairs = numbers.chunks_exact(size).zip(out.chunks_exact_mut(out_size));
    pairs.for_each(|(number, out)| write(number, out));
    Ok(out)
}

/// Converts `times` of a unit that Arrow lacks, and returns their new dtype.
fn to_seconds(times: &mut [[u8; 8]], dtype: DType) -> Result<DType> {
    let to = if dtype.is_datetime() { DType::DatetimeS } else { DType::TimedeltaS };
    let factor = dtype.nanoseconds().zip(to.nanoseconds()).map_or(1, |(from, to)| from / to) as i64;
    for (position, time) in times.iter_mut().enumerate() {
        match i64::from_le_bytes(*time).checked_mul(factor) {
            Some(seconds) => *time = seconds.to_le_bytes(),
            None => bail!(InvalidArgument, "The time at position {position} is too far for Arrow"),
        }
    }
    Ok(to)
}
