//! Numbers to floats, without rounding.

use crate::{Buffer, DType, Result};

/// The `numbers` of dtype `from` as floats of `to`, if that holds every one exactly. It converts only
/// from integers, float32 and float64, and to the last two.
pub fn cast(numbers: &[u8], from: DType, to: DType) -> Result<Option<Buffer<u8>>> {
    match from {
        DType::Float32 => each(numbers, to, |float| Some(f32::from_le_bytes(float).into())),
        DType::Float64 => each(numbers, to, |float| Some(f64::from_le_bytes(float))),
        _ if from.integer_range().is_none() => Ok(None),
        _ => match from.size() {
            1 => of_integers::<1>(numbers, from, to),
            2 => of_integers::<2>(numbers, from, to),
            4 => of_integers::<4>(numbers, from, to),
            _ => of_integers::<8>(numbers, from, to),
        },
    }
}

/// It leaves those past 2⁵³ to the caller, though some of them are exact.
fn of_integers<const N: usize>(
    numbers: &[u8],
    from: DType,
    to: DType,
) -> Result<Option<Buffer<u8>>> {
    const EXACT: i64 = 1 << f64::MANTISSA_DIGITS;
    let lowest = if from == DType::UInt64 { 0 } else { -EXACT };
    each(numbers, to, |integer: [u8; N]| {
        let integer = from.widen(&integer);
        (lowest..=EXACT).contains(&integer).then_some(integer as f64)
    })
}

fn each<const N: usize>(
    numbers: &[u8],
    to: DType,
    value: impl Fn([u8; N]) -> Option<f64>,
) -> Result<Option<Buffer<u8>>> {
    fn fill<const M: usize>(
        mut floats: impl ExactSizeIterator<Item = Option<[u8; M]>>,
    ) -> Result<Option<Buffer<u8>>> {
        let mut cast = Buffer::scratch(floats.len() * M)?;
        let mut places = cast.as_chunks_mut().0.iter_mut();
        Ok(places.try_for_each(|out| floats.next()?.map(|float| *out = float)).map(|()| cast))
    }
    let values = numbers.as_chunks().0.iter().map(|&number| value(number));
    match to {
        DType::Float32 => fill(values.map(|value| {
            value.filter(|&value| to.holds_exactly(value)).map(|value| (value as f32).to_le_bytes())
        })),
        DType::Float64 => fill(values.map(|value| value.map(f64::to_le_bytes))),
        _ => Ok(None),
    }
}
