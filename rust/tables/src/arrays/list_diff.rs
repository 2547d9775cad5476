//! Set difference: the keys that `isin` does not find, and their positions.

use ndtable_tensors::{
    Buffer, DType, Elements, OwnedElements, OwnedItems, PackedStrings, Result, Spec, bail, cut,
    threads,
};

use super::column::KeyColumn;
use super::search::isin;
use crate::Keys;
use crate::batch::compress::positions_where;
use crate::store::with_width;

pub struct Difference {
    pub kept: OwnedItems,
    /// Where those stand in `x`, as integers of the dtype asked for.
    pub positions: Buffer<u8>,
}

/// The elements of `x` that are not in `y`. Both are of `dtype`, and `x` has no codes.
pub fn list_diff(dtype: DType, x: Keys, y: Keys, position_dtype: DType) -> Result<Difference> {
    Spec::scalar(dtype).check_storable("x", x.elements, Some)?;
    if matches!(dtype, DType::Complex64 | DType::Complex128) {
        bail!(DType, "ListDiff does not support {dtype}");
    }
    let column = |keys| KeyColumn { dtype, count: 1, keys };
    let mut is_kept = Buffer::<u8>::scratch(x.len)?;
    isin(column(x), column(y), true, &mut is_kept)?;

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
