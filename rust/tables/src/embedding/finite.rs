//! Keeping NaN and infinity out of the rows.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Error, Result, bail, cut, error, prefetch_ahead, threads};

use super::Bags;
use super::floats::{Float, floats};

/// The largest absolute value among `numbers`, or NaN if there is one.
#[inline(always)]
pub fn magnitude(numbers: &[Float]) -> f32 {
    // Without their signs, floats are ordered as their bits are, and NaN comes last.
    let bits = numbers.iter().map(|number| number.get().abs().to_bits().cast_signed());
    f32::from_bits(bits.fold(0, i32::max).cast_unsigned())
}

/// As [`magnitude`], on all threads, for items of `dim` floats.
pub fn magnitude_of_all(items: &[u8], dim: usize) -> f32 {
    const FLOATS_IN_A_PART: usize = 256;
    let (numbers, largest) = (floats(items), AtomicU32::new(0));
    let step = dim * threads::task_len(numbers.len() / dim, dim * size_of::<Float>());
    threads::for_each(cut::spans(0..numbers.len(), step), |span| {
        let own = vectorized(
            #[inline(always)]
            || {
                let mut largest = 0;
                for part in numbers[span].chunks(FLOATS_IN_A_PART) {
                    prefetch_ahead(part);
                    largest = largest.max(magnitude(part).to_bits());
                }
                largest
            },
        );
        largest.fetch_max(own, Relaxed);
    });
    f32::from_bits(largest.into_inner())
}

/// Refuses the first of `items` that `is_used` and is not finite. Otherwise it gives a bound on
/// the numbers of those that are used.
fn check(name: &str, items: &[u8], dim: usize, is_used: impl Fn(usize) -> bool) -> Result<f32> {
    let largest = magnitude_of_all(items, dim);
    if largest.is_finite() {
        return Ok(largest);
    }
    let used = floats(items).chunks_exact(dim).enumerate().filter(|&(at, _)| is_used(at));
    let mut largest = 0f32;
    for (position, own) in used.map(|(position, item)| (position, magnitude(item))) {
        if !own.is_finite() {
            let fault = if own.is_nan() { "NaN" } else { "infinity" };
            bail!(
                InvalidArgument,
                "{name} at position {position} is not finite: it holds {fault}, which would ruin \
                 a row; leave it out or replace it"
            );
        }
        largest = largest.max(own);
    }
    Ok(largest)
}

/// Refuses `vectors` of `dim` floats unless all are finite.
pub fn check_vectors(vectors: &[u8], dim: usize) -> Result<()> {
    check("Vector", vectors, dim, |_| true).map(drop)
}

/// Refuses the gradients and weights of `key_count` keys unless they are finite, or only for null
/// keys. Otherwise it gives a bound on the summed gradient of any key.
pub fn check_gradients(
    gradients: &[u8],
    dim: usize,
    key_count: usize,
    bags: Option<&Bags>,
    is_null: impl Fn(usize) -> bool,
) -> Result<f64> {
    let gradient = check("Gradient", gradients, dim, |at| {
        !bags.map_or(at..at + 1, |bags| bags.positions(at)).all(&is_null)
    })?;
    let weight = match bags.and_then(Bags::weights) {
        Some(weights) => check("Weight", weights, 1, |at| !is_null(at))?,
        None => 1.0,
    };
    // Rounding at most doubles each term of a sum.
    Ok(2.0 * key_count as f64 * f64::from(gradient) * f64::from(weight))
}

/// For an update that would leave a number that is not finite in the row of a key.
pub fn overflow(position: usize) -> Error {
    error!(
        InvalidArgument,
        "The step for the key at position {position} is not finite in float32, and would ruin its \
         row; clip the gradients, lower lr or raise eps"
    )
}
