//! Integers from one dtype to another.

use bytemuck::Pod;

use crate::{Buffer, DType, Out, Result};

/// The `integers` of dtype `from` as those of `to`, if both are integer dtypes and all of them fit.
pub fn cast(integers: &[u8], from: DType, to: DType) -> Result<Option<Buffer<u8>>> {
    let Some((own, wanted)) = from.integer_range().zip(to.integer_range()) else { return Ok(None) };
    let lowest = own.start.max(wanted.start) as i64;
    let highest = (wanted.end - 1).min(i64::MAX.into()) as i64;
    let len = integers.len() / from.size();
    let (mut cast, mut all_fit) = (Buffer::<u8>::scratch(len * size_of::<i64>())?, true);
    widen(integers, from, bytemuck::cast_slice_mut::<_, i64>(&mut cast), |integer| {
        all_fit &= (lowest..=highest).contains(&integer);
        integer
    });
    match to.size() {
        1 => narrow::<1>(&mut cast),
        2 => narrow::<2>(&mut cast),
        4 => narrow::<4>(&mut cast),
        _ => {}
    }
    Ok(all_fit.then_some(cast))
}

/// Keeps the lowest `N` bytes of every `i64`.
fn narrow<const N: usize>(integers: &mut Buffer<u8>) {
    let len = integers.len() / size_of::<i64>();
    (0..len).for_each(|at| {
        integers.copy_within(at * size_of::<i64>()..at * size_of::<i64>() + N, at * N)
    });
    integers.truncate(len * N);
}

/// Writes what `map` makes of each of the `integers` of `dtype`, for as long as `out` has room.
/// One that is too large for an `i64` becomes negative.
pub fn widen(
    integers: &[u8],
    dtype: DType,
    out: &mut [impl Out<i64>],
    map: impl FnMut(i64) -> i64,
) {
    fn each<T: Pod + Into<i64>>(
        integers: &[u8],
        out: &mut [impl Out<i64>],
        mut map: impl FnMut(i64) -> i64,
    ) {
        for (out, integer) in out.iter_mut().zip(integers.chunks_exact(size_of::<T>())) {
            out.set(map(bytemuck::pod_read_unaligned::<T>(integer).into()));
        }
    }
    match dtype {
        DType::Int8 => each::<i8>(integers, out, map),
        DType::Int16 => each::<i16>(integers, out, map),
        DType::Int32 => each::<i32>(integers, out, map),
        DType::UInt8 => each::<u8>(integers, out, map),
        DType::UInt16 => each::<u16>(integers, out, map),
        DType::UInt32 => each::<u32>(integers, out, map),
        _ => each::<i64>(integers, out, map),
    }
}
