//! Cutting ranges and slices into parts.

use std::ops::Range;

/// `range` in consecutive parts of at most `step`.
#[inline]
pub fn spans(
    range: Range<usize>,
    step: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range.step_by(step).map(move |start| start..end.min(start + step))
}

/// `0..len` in spans of `step`, each with its part of `out`, which has `width` elements an item.
#[inline]
pub fn parts<T>(
    len: usize,
    step: usize,
    mut out: &mut [T],
    width: usize,
) -> impl ExactSizeIterator<Item = (Range<usize>, &mut [T])> {
    spans(0..len, step).map(move |span| {
        let part = front(&mut out, span.len() * width);
        (span, part)
    })
}

/// Takes the first `len` elements off `slice`, which must have enough.
#[inline]
pub fn front<'a, T>(slice: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    let (front, rest) = std::mem::take(slice).split_at_mut(len);
    *slice = rest;
    front
}
