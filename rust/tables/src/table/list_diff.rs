//! Set difference: an `Index` of `y` that is probed with `x` and thrown away.

use half::{bf16, f16};
use ndtable_tensors::{
    Buffer, DType, Elements, Items, OwnedElements, OwnedItems, PackedStrings, Result, Spec, bail,
    cut, threads,
};

use crate::batch::compress::positions_where;
use crate::engine::Engine;
use crate::schema::Schema;
use crate::store::with_width;
use crate::{Keys, MISSING};

pub struct Difference {
    pub kept: OwnedItems,
    /// Where those stand in `x`, as integers of the dtype asked for.
    pub positions: Buffer<u8>,
}

/// The elements of `x` that are not in `y`. Both are of `dtype`, and `x` has no codes.
pub fn list_diff(dtype: DType, x: Keys, y: Keys, position_dtype: DType) -> Result<Difference> {
    Spec::scalar(dtype).check_storable("x", x.elements, Some)?;
    let index = index_of(dtype, y)?;
    let mut is_kept = Buffer::<u8>::scratch(x.len)?;
    index.finder(x)?.map_into(&mut is_kept, |row| u8::from(row == MISSING));

    let last = is_kept.iter().rposition(|&kept| kept == 1).unwrap_or(0);
    if !position_dtype.integer_range().is_some_and(|range| range.contains(&(last as i128))) {
        bail!(InvalidArgument, "The index {last} does not fit out_idx={position_dtype}");
    }
    let position_width = position_dtype.size();
    let positions = with_width!(position_width => select(&is_kept, position_width, |position, out| {
        out[..position_width].copy_from_slice(&position.to_le_bytes()[..position_width]);
    }); 4, 8)?;
    let len = positions.len() / position_width;
    let elements = match x.elements {
        Elements::Numbers(bytes) => {
            let width = dtype.size();
            OwnedElements::Numbers(with_width!(width => select(&is_kept, width, |position, out| {
                out[..width].copy_from_slice(&bytes[position * width..][..width]);
            }); 1, 2, 4, 8)?)
        }
        Elements::Strings(strings) => {
            let kept = || strings.iter().zip(is_kept.iter()).filter(|(_, kept)| **kept == 1);
            OwnedElements::Strings(PackedStrings::collect(len, || {
                kept().map(|(string, _)| string.bytes())
            })?)
        }
    };
    Ok(Difference { kept: OwnedItems { len, elements }, positions })
}

/// The bit patterns that are equal to an element of `y`.
fn index_of(dtype: DType, y: Keys) -> Result<Engine> {
    let pattern = match dtype.size() {
        _ if dtype.is_string() => DType::Bytes,
        1 => DType::UInt8,
        2 => DType::UInt16,
        4 => DType::UInt32,
        8 => DType::UInt64,
        _ => bail!(DType, "ListDiff does not support {dtype}"),
    };
    let mut index = Engine::new(Schema::index(Spec::scalar(pattern))?.into());
    let infinity: u64 = match dtype {
        DType::Float16 => f16::INFINITY.to_bits().into(),
        DType::BFloat16 => bf16::INFINITY.to_bits().into(),
        DType::Float32 => f32::INFINITY.to_bits().into(),
        DType::Float64 => f64::INFINITY.to_bits(),
        _ => return index.write(y, &[]).map(|_| index),
    };
    let (width, sign) = (dtype.size(), 1u64 << (8 * dtype.size() - 1));
    let mut patterns = Buffer::with_capacity(y.elements.byte_len())?;
    for (position, float) in y.elements.numbers().chunks_exact(width).enumerate() {
        let bits = float.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let is_nan = bits & !sign > infinity;
        if is_nan || y.nulls.at(position) {
            continue;
        }
        patterns.extend(float)?;
        if bits & !sign == 0 {
            patterns.extend(&(bits ^ sign).to_le_bytes()[..width])?; // the other zero
        }
    }
    let patterns = Items { len: patterns.len() / width, elements: Elements::Numbers(&patterns) };
    index.write(Keys::plain(patterns), &[])?;
    Ok(index)
}

/// The `width` bytes that `write` gives for each position that is kept.
#[inline]
fn select(
    is_kept: &[u8],
    width: usize,
    write: impl Fn(usize, &mut [u8]) + Sync,
) -> Result<Buffer<u8>> {
    // Sums that fit in a byte are made 16 at a time.
    let count = |flags: &[u8]| {
        flags.chunks(128).map(|run| usize::from(run.iter().sum::<u8>())).sum::<usize>()
    };
    let mut selected = Buffer::scratch(count(is_kept) * width)?;
    let mut unclaimed = &mut selected[..];
    let tasks = cut::spans(0..is_kept.len(), threads::task_len(is_kept.len(), width))
        .map(|span| (cut::front(&mut unclaimed, count(&is_kept[span.clone()]) * width), span));
    threads::for_each(tasks, |(out, span)| {
        let mut outs = out.chunks_exact_mut(width);
        positions_where(&is_kept[span.clone()], |kept| kept == 1).for_each(|at| {
            write(span.start + at, outs.next().expect("the kept ones were counted"));
        });
    });
    Ok(selected)
}
