//! Numbers of any dtype as *words*: unsigned integers that are equal and ordered as the numbers are.
//!
//! Kernels read a chunk of words at a time, so they are compiled once for all dtypes. Both zeros
//! are one word. Every NaN, and `NaT`, is the highest word of its width, as NumPy sorts them last.

use std::ops::{Range, RangeInclusive};

use half::{bf16, f16};
use ndtable_tensors::data::canonical::Findings;
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, DType, Result, cut};

use super::{light_map, light_pass};
use crate::CHUNK;

#[derive(Clone, Copy)]
enum Encoding {
    Bool,
    Integer { flip: u64 },
    Time,
    Float { sign: u64, infinity: u64 },
}

impl Encoding {
    #[inline]
    fn of(dtype: DType) -> Self {
        let sign = sign_bit(dtype);
        let float = |infinity: u64| Self::Float { sign, infinity };
        match dtype {
            DType::Bool => Self::Bool,
            DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64 => {
                Self::Integer { flip: sign }
            }
            DType::Float16 => float(f16::INFINITY.to_bits().into()),
            DType::BFloat16 => float(bf16::INFINITY.to_bits().into()),
            DType::Float32 => float(f32::INFINITY.to_bits().into()),
            DType::Float64 => float(f64::INFINITY.to_bits()),
            _ if dtype.is_time() => Self::Time,
            _ => Self::Integer { flip: 0 },
        }
    }

    #[inline(always)]
    fn encode(self, bits: u64) -> u64 {
        match self {
            Self::Bool => u64::from(bits != 0),
            Self::Integer { flip } => bits ^ flip,
            Self::Time => bits.wrapping_add(i64::MAX as u64),
            Self::Float { sign, infinity } => {
                let size = bits & (sign - 1);
                let word = if bits & sign == 0 { sign + size } else { sign - size };
                if size > infinity { sign | (sign - 1) } else { word }
            }
        }
    }

    #[inline(always)]
    fn decode(self, word: u64) -> u64 {
        match self {
            Self::Bool => word,
            Self::Integer { flip } => word ^ flip,
            Self::Time => word.wrapping_sub(i64::MAX as u64),
            Self::Float { sign, .. } if word >= sign => word - sign,
            Self::Float { sign, .. } => (sign - word) | sign,
        }
    }
}

/// Compiles `$body` for each encoding and size of `$dtype`, and for each level of vectors.
macro_rules! specialized {
    ($dtype:expr, $encoding:ident, $size:ident => $body:expr) => {{
        let (size, $encoding) = ($dtype.size(), Encoding::of($dtype));
        vectorized(
            #[inline(always)]
            || match $encoding {
                Encoding::Bool => specialized!(size, $size => $body; 1),
                Encoding::Integer { .. } => specialized!(size, $size => $body; 1, 2, 4, 8),
                Encoding::Time => specialized!(size, $size => $body; 8),
                Encoding::Float { .. } => specialized!(size, $size => $body; 2, 4, 8),
            },
        )
    }};
    ($given:ident, $size:ident => $body:expr; $($known:literal),+) => {
        match $given {
            $($known => {
                const $size: usize = $known;
                $body
            })+
            _ => unreachable!("a complex number is no key"),
        }
    };
}

#[inline]
fn sign_bit(dtype: DType) -> u64 {
    1 << (8 * dtype.size() - 1)
}

/// The word of NaN or `NaT`, if `dtype` has one.
#[inline]
pub fn nan_word(dtype: DType) -> Option<u64> {
    (dtype.is_float() || dtype.is_time()).then(|| sign_bit(dtype) | (sign_bit(dtype) - 1))
}

/// The words that stand for several patterns of bits.
pub fn ambiguous_words(dtype: DType) -> impl Iterator<Item = u64> {
    nan_word(dtype)
        .filter(|_| dtype.is_float())
        .into_iter()
        .flat_map(move |nan| [sign_bit(dtype), nan])
}

/// The unsigned dtype of the same size.
pub fn unsigned(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::UInt8,
        2 => DType::UInt16,
        4 => DType::UInt32,
        _ => DType::UInt64,
    }
}

#[inline(always)]
pub fn widen<const N: usize>(bytes: &[u8; N]) -> u64 {
    let mut wide = [0; 8];
    wide[..N].copy_from_slice(bytes);
    u64::from_le_bytes(wide)
}

/// Writes the numbers of `dtype` that `words` stand for.
pub fn decode(dtype: DType, words: &[u64], out: &mut [u8]) {
    specialized!(dtype, encoding, N => {
        for (out, &word) in out.as_chunks_mut::<N>().0.iter_mut().zip(words) {
            out.copy_from_slice(&encoding.decode(word).to_le_bytes()[..N]);
        }
    });
}

/// A run of numbers, to be read as words.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub dtype: DType,
    pub bytes: &'a [u8],
}

impl<'a> Words<'a> {
    pub fn of(words: &'a [u64]) -> Self {
        Self { dtype: DType::UInt64, bytes: bytemuck::cast_slice(words) }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.bytes.len() >> self.dtype.size().trailing_zeros()
    }

    /// Fills `out` with the words from `start` on.
    pub fn read(self, start: usize, out: &mut [u64]) {
        specialized!(self.dtype, encoding, N => {
            for (out, bits) in out.iter_mut().zip(&self.bytes.as_chunks::<N>().0[start..]) {
                *out = encoding.encode(widen(bits));
            }
        });
    }

    /// Replaces each of `positions` by the word that stands there.
    pub fn pick(self, positions: &mut [u64]) {
        specialized!(self.dtype, encoding, N => {
            let numbers = self.bytes.as_chunks::<N>().0;
            for place in positions.iter_mut() {
                *place = encoding.encode(widen(&numbers[*place as usize]));
            }
        });
    }

    /// Calls `visit` with each chunk of `span` and its words. Mark it `#[inline(always)]` to have
    /// it vectorized.
    #[inline(always)]
    pub fn for_each_chunk(self, span: Range<usize>, mut visit: impl FnMut(Range<usize>, &[u64])) {
        let mut words = [0; CHUNK];
        vectorized(
            #[inline(always)]
            || {
                for chunk in cut::spans(span, CHUNK) {
                    let words = &mut words[..chunk.len()];
                    self.read(chunk.start, words);
                    visit(chunk, words);
                }
            },
        );
    }

    /// The lowest and the highest word. It is empty if there are none.
    pub fn range(self) -> RangeInclusive<u64> {
        let ranges = light_map(self.len(), |span| {
            specialized!(self.dtype, encoding, N => {
                let (mut lowest, mut highest) = (u64::MAX, 0);
                for bits in &self.bytes.as_chunks::<N>().0[span.clone()] {
                    let word = encoding.encode(widen(bits));
                    (lowest, highest) = (lowest.min(word), highest.max(word));
                }
                (lowest, highest)
            })
        });
        let ends = ranges.into_iter().fold((u64::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        ends.0..=ends.1
    }

    /// Where `word` first stands.
    pub fn position(self, word: u64) -> Option<usize> {
        let mut words = [0; CHUNK];
        cut::spans(0..self.len(), CHUNK).find_map(|chunk| {
            let words = &mut words[..chunk.len()];
            self.read(chunk.start, words);
            let search = || words.iter().position(|&own| own == word);
            words.contains(&word).then(search).flatten().map(|at| chunk.start + at)
        })
    }

    /// Whether there is a NaN or a `NaT`, and whether there is a number that is not canonical.
    pub fn findings(self) -> Findings {
        let may_find = self.dtype.has_equal_patterns() || self.dtype.is_time();
        if may_find { Findings::of(self.dtype, self.bytes) } else { Findings::default() }
    }

    /// The words, each at the width of its number.
    pub fn to_buffer(self) -> Result<Buffer<u8>> {
        let (size, mut copy) = (self.dtype.size(), Buffer::scratch(self.bytes.len())?);
        light_pass(&mut copy, size, |span, mut out| {
            self.for_each_chunk(span, |_, words| {
                decode(unsigned(self.dtype), words, cut::front(&mut out, words.len() * size));
            });
        });
        Ok(copy)
    }
}
