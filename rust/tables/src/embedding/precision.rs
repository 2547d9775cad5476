//! The forms in which a published file and a replica hold a vector, and the conversions.

use bytemuck::{Pod, Zeroable};
use half::f16;
use half::slice::HalfFloatSliceExt;
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{DType, Out, Result, Spec};
use serde::Deserialize;

use super::finite::magnitude;
use super::floats::{Float, add_scaled, floats, prefetch};
use super::pooling::VECTORS_AHEAD;

/// A row of int8 ends with its scale and its bias.
const TRAILER: usize = 2 * size_of::<Float>();
/// The least number that float16 rounds to infinity.
const FLOAT16_OVERFLOW: f32 = 65520.0;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Float32,
    Float16,
    Int8,
}

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Float32 => "float32",
            Self::Float16 => "float16",
            Self::Int8 => "int8",
        }
    }

    /// The spec of a row that holds a vector of `dim` floats.
    pub(crate) fn row(self, dim: usize) -> Result<Spec> {
        match self {
            Self::Float32 => Spec::new(DType::Float32, vec![dim]),
            Self::Float16 => Spec::new(DType::Float16, vec![dim]),
            Self::Int8 => Spec::new(DType::UInt8, vec![dim + TRAILER]),
        }
    }

    /// The inverse of [`Self::row`], for a `dim` of at least 1.
    pub(crate) fn dim_of(self, row: &Spec) -> Option<usize> {
        let dim = row.count().checked_sub(if self == Self::Int8 { TRAILER } else { 0 })?;
        (dim > 0 && self.row(dim).is_ok_and(|own| own == *row)).then_some(dim)
    }

    /// Fills `row` from `vector`, or gives the magnitude that is too much for it, which may be NaN.
    #[inline(always)]
    pub(crate) fn encode(self, vector: &[u8], row: &mut [u8]) -> Result<(), f32> {
        match (self, magnitude(floats(vector))) {
            (Self::Float32, _) => row.copy_from_slice(vector),
            (Self::Float16, ..FLOAT16_OVERFLOW) => encode_float16(floats(vector), row),
            (Self::Int8, ..f32::INFINITY) => encode_int8(floats(vector), row),
            (_, largest) => return Err(largest),
        }
        Ok(())
    }

    /// Writes the floats of one `row`.
    #[inline]
    pub(crate) fn decode(self, row: &[u8], out: &mut [impl Out<u8>]) {
        match self {
            Self::Float32 => Out::set_all(out, row),
            Self::Float16 => vectorized(
                #[inline(always)]
                || Half::write(bytemuck::cast_slice(row), out),
            ),
            Self::Int8 => vectorized(
                #[inline(always)]
                || Code::write(bytemuck::cast_slice(row), out),
            ),
        }
    }
}

/// What the rows of one [`Precision`] are made of.
pub trait Element: Pod + Sync {
    /// The prefetch distance in pooling. Smaller rows take less time each, and need a longer one.
    const ROWS_AHEAD: usize = VECTORS_AHEAD * size_of::<Float>() / size_of::<Self>();

    /// The length of a row that holds `dim` floats.
    #[inline(always)]
    fn row_len(dim: usize) -> usize {
        dim
    }

    /// Starts loading `row`.
    #[inline(always)]
    fn prefetch(row: &[Self]) {
        prefetch(row);
    }

    /// Adds `weight` times the floats of `row` to `sum`.
    fn add(row: &[Self], weight: f32, sum: &mut [f32]);

    /// Writes the floats of `row`.
    fn write(row: &[Self], out: &mut [impl Out<u8>]);
}

impl Element for Float {
    #[inline(always)]
    fn add(row: &[Self], weight: f32, sum: &mut [f32]) {
        add_scaled(sum, weight, row);
    }

    #[inline(always)]
    fn write(row: &[Self], out: &mut [impl Out<u8>]) {
        Out::set_all(out, bytemuck::cast_slice(row));
    }
}

/// A finite float16, at any alignment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Half([u8; 2]);

impl Half {
    /// It needs no branch, no instruction that some CPUs lack, and no subnormal float32.
    #[inline(always)]
    fn get(self) -> f32 {
        let bits = u32::from(u16::from_le_bytes(self.0));
        let normal = f32::from_bits(((bits & 0x7fff) << 13) + ((127 - 15) << 23));
        // This is the lesser of the two just if the exponent is 0.
        let subnormal = (normal + normal) - f16::MIN_POSITIVE.to_f32_const();
        let magnitude = if subnormal < normal { subnormal } else { normal };
        f32::from_bits(magnitude.to_bits() | ((bits & 0x8000) << 16))
    }
}

impl Element for Half {
    #[inline(always)]
    fn add(row: &[Self], weight: f32, sum: &mut [f32]) {
        add_each(row, sum, weight, Self::get);
    }

    #[inline(always)]
    fn write(row: &[Self], out: &mut [impl Out<u8>]) {
        write_each(row, out, Self::get);
    }
}

fn encode_float16(vector: &[Float], row: &mut [u8]) {
    // The library needs aligned numbers.
    const LANES: usize = 64;
    let (mut singles, mut halves) = ([0f32; LANES], [f16::ZERO; LANES]);
    for (part, out) in vector.chunks(LANES).zip(row.chunks_mut(LANES * size_of::<Half>())) {
        let (singles, halves) = (&mut singles[..part.len()], &mut halves[..part.len()]);
        bytemuck::cast_slice_mut::<f32, Float>(singles).copy_from_slice(part);
        halves.convert_from_f32_slice(singles);
        out.copy_from_slice(bytemuck::cast_slice(halves));
    }
}

/// One byte of a row of int8. Before the trailer it stands for `code * scale + bias`.
///
/// If a vector's range passes the largest float32, so would that product. Its row then holds half
/// of each number, and says so with the sign of its scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Code(u8);

impl Code {
    /// The codes, the scale, the bias, and the factor that undoes any halving.
    #[inline(always)]
    fn split(row: &[Self]) -> (&[Self], f32, f32, f32) {
        let (codes, trailer) = row.split_at(row.len() - TRAILER);
        let trailer: &[Float] = bytemuck::cast_slice(trailer);
        let (scale, bias) = (trailer[0].get(), trailer[1].get());
        (codes, scale.abs(), bias, if scale < 0.0 { 2.0 } else { 1.0 })
    }

    #[inline(always)]
    fn get(self, scale: f32, bias: f32) -> f32 {
        f32::from(self.0) * scale + bias
    }
}

impl Element for Code {
    #[inline(always)]
    fn row_len(dim: usize) -> usize {
        dim + TRAILER
    }

    #[inline(always)]
    fn prefetch(row: &[Self]) {
        prefetch(row);
        prefetch(&row[row.len() - 1..]); // with their trailers, rows straddle cache lines
    }

    #[inline(always)]
    fn add(row: &[Self], weight: f32, sum: &mut [f32]) {
        let (codes, scale, bias, factor) = Self::split(row);
        // At a constant length this loop would be unrolled, and its conversions would stay scalar.
        let (len, weight) = (std::hint::black_box(codes.len()), weight * factor);
        for (sum, code) in sum[..len].iter_mut().zip(&codes[..len]) {
            *sum += weight * code.get(scale, bias);
        }
    }

    #[inline(always)]
    fn write(row: &[Self], out: &mut [impl Out<u8>]) {
        let (codes, scale, bias, factor) = Self::split(row);
        write_each(
            codes,
            out,
            #[inline(always)]
            |code| code.get(scale, bias) * factor,
        );
    }
}

/// `vector` must be finite.
#[inline(always)]
fn encode_int8(vector: &[Float], row: &mut [u8]) {
    // Adding this rounds to an integer, and leaves that in the low bits.
    const ROUNDER: f64 = (1u64 << 52) as f64;
    let (least, most) = bounds(vector);
    let factor = if f64::from(most) - f64::from(least) > f64::from(f32::MAX) { 2.0 } else { 1.0 };
    let bias = least / factor;
    let range = f64::from(most / factor) - f64::from(bias);
    let mut scale = (range / 255.0) as f32;
    if scale < f32::MIN_POSITIVE && f64::from(scale) * 255.0 < range {
        scale = scale.next_up(); // it has too few bits to be rounded down
    }
    while (Code(255).get(scale, bias) * factor).is_infinite() {
        scale = scale.next_down();
    }
    let (codes, trailer) = row.split_at_mut(vector.len());
    let (step, share) = (if scale > 0.0 { f64::from(scale) } else { 1.0 }, f64::from(1.0 / factor));
    for (code, number) in codes.iter_mut().zip(vector) {
        let steps = (f64::from(number.get()) * share - f64::from(bias)) / step;
        *code = (steps.min(255.0) + ROUNDER).to_bits() as u8;
    }
    trailer.copy_from_slice(bytemuck::bytes_of(&[if factor > 1.0 { -scale } else { scale }, bias]));
}

/// The least and the greatest of `vector`.
#[inline(always)]
fn bounds(vector: &[Float]) -> (f32, f32) {
    // This is its own inverse, and gives integers that are ordered as the floats are.
    let flip = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
    let (mut least, mut most) = (i32::MAX, i32::MIN);
    for number in vector {
        let rank = flip(number.get().to_bits().cast_signed());
        (least, most) = (least.min(rank), most.max(rank));
    }
    (f32::from_bits(flip(least).cast_unsigned()), f32::from_bits(flip(most).cast_unsigned()))
}

/// Runs `$body` for each run of `$lanes` positions from `$at`, which together make `0..$len`.
///
/// A body reads all of its run before it writes any, for the reason in `floats::change_each`.
macro_rules! in_runs {
    ($len:expr, $at:ident, $lanes:ident => $body:block) => {
        in_runs!($len, $at, $lanes => $body; 16, 8, 4, 1)
    };
    ($len:expr, $at:ident, $lanes:ident => $body:block; $($count:literal),+) => {{
        let mut $at = 0;
        $({
            const $lanes: usize = $count;
            while $at + $lanes <= $len {
                $body
                $at += $lanes;
            }
        })+
    }};
}

#[inline(always)]
fn add_each<E: Copy>(row: &[E], sum: &mut [f32], weight: f32, get: impl Fn(E) -> f32) {
    in_runs!(row.len(), at, LANES => {
        let (given, sum, mut run) = (&row[at..at + LANES], &mut sum[at..at + LANES], [0.0; LANES]);
        for lane in 0..LANES {
            run[lane] = sum[lane] + weight * get(given[lane]);
        }
        sum.copy_from_slice(&run);
    });
}

#[inline(always)]
fn write_each<E: Copy>(row: &[E], out: &mut [impl Out<u8>], get: impl Fn(E) -> f32) {
    in_runs!(row.len(), at, LANES => {
        let (given, mut run) = (&row[at..at + LANES], [0.0; LANES]);
        for lane in 0..LANES {
            run[lane] = get(given[lane]);
        }
        let out = &mut out[at * size_of::<f32>()..][..size_of_val(&run)];
        Out::set_all(out, bytemuck::bytes_of(&run));
    });
}
