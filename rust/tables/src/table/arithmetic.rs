//! The arithmetic of `accumulate`, which is NumPy's.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use ndtable_tensors::ops::time::NOT_A_TIME;
use ndtable_tensors::{DType, Result, bail};

use super::subtotals::Subtotals;
use crate::store::ColumnMut;
use crate::{Operand, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Add,
    Min,
    Max,
}

impl Op {
    /// Refuses values that cannot be accumulated.
    #[inline]
    pub fn check_dtype(self, dtype: DType) -> Result<()> {
        fold_for(self, dtype).map(drop)
    }
}

/// Folds the value at each position into the cell of the row at that position.
type Fold = fn(Op, &mut ColumnMut, &[Row], Operand);

#[inline]
pub fn fold_for(op: Op, dtype: DType) -> Result<Fold> {
    Ok(match dtype {
        DType::Bool => fold_as::<Bool>,
        DType::Int8 => fold_integers::<i8>,
        DType::Int16 => fold_integers::<i16>,
        DType::Int32 => fold_integers::<i32>,
        DType::Int64 => fold_integers::<i64>,
        DType::UInt8 => fold_integers::<u8>,
        DType::UInt16 => fold_integers::<u16>,
        DType::UInt32 => fold_integers::<u32>,
        DType::UInt64 => fold_integers::<u64>,
        DType::Float16 => fold_as::<f16>,
        DType::BFloat16 => fold_as::<bf16>,
        DType::Float32 => fold_as::<f32>,
        DType::Float64 => fold_as::<f64>,
        DType::Complex64 => fold_as::<[f32; 2]>,
        DType::Complex128 => fold_as::<[f64; 2]>,
        DType::Text | DType::Bytes => bail!(DType, "Only numbers can be accumulated, not {dtype}"),
        _ if dtype.is_datetime() && op == Op::Add => {
            bail!(DType, "Values of {dtype} cannot be added; use op='min' or op='max'")
        }
        _ => fold_as::<TimeCount>,
    })
}

fn fold_integers<T: Number>(op: Op, column: &mut ColumnMut, rows: &[Row], values: Operand) {
    if op == Op::Add
        && column.width() == size_of::<T>()
        && let Some(subtotals) = Subtotals::<T>::of(rows, values, column.row_count())
    {
        return subtotals.add_to(column);
    }
    fold_as::<T>(op, column, rows, values);
}

fn fold_as<T: Number>(op: Op, column: &mut ColumnMut, rows: &[Row], values: Operand) {
    match op {
        Op::Add => fold_with(column, rows, values, T::plus),
        Op::Min => fold_with(column, rows, values, |a: T, b| a.unless(b, b < a)),
        Op::Max => fold_with(column, rows, values, |a: T, b| a.unless(b, b > a)),
    }
}

fn fold_with<T: Pod + Sync>(
    column: &mut ColumnMut,
    rows: &[Row],
    values: Operand,
    combine: impl Fn(T, T) -> T + Sync,
) {
    let width = column.width();
    let (bytes, stride) = (values.elements().numbers(), values.stride(width));
    let read = |bytes: &[u8]| bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()]);
    let fold_one = |stored: &mut [u8], given: T| {
        let result = combine(read(stored), given);
        stored[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&result));
    };
    if width != size_of::<T>() {
        column.scatter(rows, |cell, position| {
            let given = bytes[position * stride..].chunks_exact(size_of::<T>()).map(read);
            let stored = cell.chunks_exact_mut(size_of::<T>());
            stored.zip(given).for_each(|(stored, given)| fold_one(stored, given));
        });
    } else if let Operand::Shared(_) = values {
        let value = read(bytes);
        column.scatter(rows, move |cell, _| fold_one(cell, value));
    } else {
        column.scatter(rows, |cell, position| fold_one(cell, read(&bytes[position * width..])));
    }
}

pub(super) trait Number: Pod + Send + Sync + PartialOrd {
    fn plus(self, other: Self) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// `other` if it wins or is NaN. A NaN that is already here stays.
    fn unless(self, other: Self, other_wins: bool) -> Self {
        if !self.is_nan() && (other_wins || other.is_nan()) { other } else { self }
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
struct Bool(u8);

/// `NaT` spreads, as NaN does.
#[derive(Clone, Copy, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
struct TimeCount(i64);

impl Number for TimeCount {
    fn plus(self, other: Self) -> Self {
        Self(if self.is_nan() || other.is_nan() {
            NOT_A_TIME
        } else {
            self.0.wrapping_add(other.0)
        })
    }

    fn is_nan(self) -> bool {
        self.0 == NOT_A_TIME
    }
}

macro_rules! impl_number {
    (|$a:ident, $b:ident| $plus:expr; $($number:ty),+) => {$(
        impl Number for $number {
            fn plus(self, $b: Self) -> Self {
                let $a = self;
                $plus
            }
        }
    )+};
}

impl_number!(|a, b| Bool(u8::from(a.0 | b.0 != 0)); Bool);
impl_number!(|a, b| a.wrapping_add(b); i8, i16, i32, i64, u8, u16, u32, u64);
impl_number!(|a, b| a + b; f16, bf16, f32, f64);
// Arrays compare part by part, as NumPy's complex numbers do.
impl_number!(|a, b| [a[0] + b[0], a[1] + b[1]]; [f32; 2], [f64; 2]);
