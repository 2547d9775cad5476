//! A key or a value, from one line.

use std::str::FromStr;

use half::{bf16, f16};

use crate::{DType, OwnedElements, Result, bail, excerpt};

/// What a field takes from a line.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldSource {
    WholeLine,
    LineNumber,
    Column(usize),
}

#[derive(Clone, Copy)]
pub struct TextField {
    pub dtype: DType,
    pub source: FieldSource,
    /// Added to integers.
    pub offset: i64,
}

impl TextField {
    /// How many columns a line must have.
    pub(super) fn columns(&self) -> usize {
        if let FieldSource::Column(column) = self.source { column + 1 } else { 0 }
    }

    pub(super) fn parses_a_column(&self) -> bool {
        self.columns() > 0 && !self.dtype.is_string()
    }

    /// Parses `field`, and appends it to `out`.
    pub(super) fn append(&self, field: &[u8], out: &mut OwnedElements) -> Result<()> {
        match out {
            OwnedElements::Strings(strings) => {
                if self.dtype == DType::Text && str::from_utf8(field).is_err() {
                    bail!(InvalidArgument, "the text is not valid UTF-8");
                }
                strings.push(field)
            }
            OwnedElements::Numbers(numbers) => match self.number(field) {
                Some(bits) => numbers.extend(&bits.to_le_bytes()[..self.dtype.size()]),
                None => {
                    bail!(InvalidArgument, "{:?} is not a valid {}", excerpt(field), self.dtype)
                }
            },
        }
    }

    /// Parses `field` as a number, and returns its bits.
    fn number(&self, field: &[u8]) -> Option<u64> {
        fn parse<T: FromStr>(field: &[u8]) -> Option<T> {
            str::from_utf8(field.trim_ascii()).ok()?.parse().ok()
        }
        match self.dtype {
            DType::Float16 => Some(f16::from_f64(parse(field)?).to_bits().into()),
            DType::BFloat16 => Some(bf16::from_f64(parse(field)?).to_bits().into()),
            DType::Float32 => Some(parse::<f32>(field)?.to_bits().into()),
            DType::Float64 => Some(parse::<f64>(field)?.to_bits()),
            dtype => {
                let integer = parse::<i128>(field)?.checked_add(self.offset.into())?;
                dtype.integer_range()?.contains(&integer).then_some(integer as u64)
            }
        }
    }
}
