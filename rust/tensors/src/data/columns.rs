//! Columns that are read side by side, a run of rows at a time.

use std::ops::Range;

use crate::data::string_builder::{Runs, StringSource, StringWriter, build_strings};
use crate::{Buffer, DType, Elements, OwnedElements, Result, Str, cut, error, threads};

/// The number of rows that are read from each column in turn.
pub(crate) const RUN: usize = 64;

/// One element for each row. A row whose code has no entry reads zero, or an empty string.
pub struct InputColumn<'a> {
    dtype: DType,
    elements: Elements<'a>,
    /// If given, each row is the one of `elements` that its code numbers.
    codes: Option<&'a [u32]>,
    /// With codes, all the strings.
    entries: Vec<Str<'a>>,
}

impl<'a> InputColumn<'a> {
    pub fn new(dtype: DType, elements: Elements<'a>, codes: Option<&'a [u32]>) -> Result<Self> {
        let mut entries = Vec::new();
        if let (Elements::Strings(strings), Some(_)) = (elements, codes) {
            entries.try_reserve_exact(strings.len()).map_err(|_| {
                error!(ResourceExhausted, "Out of memory: no room for a dictionary")
            })?;
            entries.extend(strings.iter());
        }
        Ok(Self { dtype, elements, codes, entries })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn row_count(&self) -> usize {
        self.codes.map_or(self.elements.count(self.dtype), <[u32]>::len)
    }

    /// Fills `run` with the strings from the row `start` on.
    #[inline]
    pub(crate) fn read_strings(&self, start: usize, run: &mut [Str<'a>]) {
        let Some(codes) = self.codes else { return self.elements.strings().read(start, run) };
        for (string, &code) in run.iter_mut().zip(&codes[start..]) {
            *string = self.entries.get(code as usize).copied().unwrap_or_default();
        }
    }

    /// Fills `run` with the canonical numbers from the row `start` on. See [`DType::widen`].
    #[inline]
    pub(crate) fn read_integers(&self, start: usize, run: &mut [i64]) {
        let (dtype, run) = (self.dtype, run.iter_mut());
        let widen = |out: &mut i64, number: &[u8]| *out = dtype.widen(number);
        match dtype.size() {
            _ if dtype.has_equal_patterns() => self.each_canonical(start, run, |out, bits| {
                *out = dtype.widen(bits);
            }),
            1 => self.each::<1, _>(start, run, widen),
            2 => self.each::<2, _>(start, run, widen),
            4 => self.each::<4, _>(start, run, widen),
            _ => self.each::<8, _>(start, run, |out, number| *out = DType::Int64.widen(number)),
        }
    }

    /// Copies the canonical numbers from the row `start` on to the front of each of `places`.
    fn copy_numbers<'o>(&self, start: usize, places: impl Iterator<Item = &'o mut [u8]>) {
        #[inline(always)]
        fn copy(place: &mut [u8], number: &[u8]) {
            place[..number.len()].copy_from_slice(number);
        }
        match self.dtype.size() {
            _ if self.dtype.has_equal_patterns() => self.each_canonical(start, places, copy),
            1 => self.each::<1, _>(start, places, copy),
            2 => self.each::<2, _>(start, places, copy),
            4 => self.each::<4, _>(start, places, copy),
            8 => self.each::<8, _>(start, places, copy),
            _ => self.each::<16, _>(start, places, copy),
        }
    }

    /// As [`Self::each`], for the canonical forms of floats or bools.
    #[inline(always)]
    fn each_canonical<O>(
        &self,
        start: usize,
        outs: impl Iterator<Item = O>,
        visit: impl Fn(O, &[u8]),
    ) {
        macro_rules! of {
            ($dtype:expr) => {
                self.each::<{ $dtype.size() }, _>(start, outs, |out, number| {
                    let bits = $dtype.canonical($dtype.widen(number)).to_le_bytes();
                    visit(out, &bits[..$dtype.size()])
                })
            };
        }
        match self.dtype.size() {
            1 => of!(DType::Bool),
            2 => of!(DType::Float16), // whose zeros are those of bfloat16
            4 => of!(DType::Float32),
            _ => of!(DType::Float64),
        }
    }

    /// Pairs each of `outs` with a number of `N` bytes, from the row `start` on.
    #[inline(always)]
    fn each<const N: usize, O>(
        &self,
        start: usize,
        outs: impl Iterator<Item = O>,
        visit: impl Fn(O, &[u8]),
    ) {
        let numbers = self.elements.numbers().as_chunks::<N>().0;
        match self.codes {
            None => outs.zip(&numbers[start..]).for_each(|(out, number)| visit(out, number)),
            Some(codes) => outs.zip(&codes[start..]).for_each(|(out, &code)| {
                visit(out, numbers.get(code as usize).unwrap_or(&[0; N]));
            }),
        }
    }
}

/// The matrix of `len` rows that has these `columns`, which are all numbers or all strings.
pub fn stack(len: usize, columns: &[InputColumn]) -> Result<OwnedElements> {
    if columns.iter().any(|column| column.dtype.is_string()) {
        return build_strings(len, columns.len(), &Stacked(columns)).map(OwnedElements::Strings);
    }
    let width = columns.iter().map(|column| column.dtype.size()).sum();
    interleave(len, columns, width).map(OwnedElements::Numbers)
}

/// `len` rows of `width` bytes, each of which has a number of every column, and then zeros.
pub(crate) fn interleave(len: usize, columns: &[InputColumn], width: usize) -> Result<Buffer<u8>> {
    const ROWS_IN_THE_CACHE: usize = 8 * RUN;
    let mut matrix = Buffer::scratch(len.saturating_mul(width))?;
    threads::for_each(threads::tasks(len, &mut matrix, width), |(span, out)| {
        for (rows, out) in cut::parts(span.len(), ROWS_IN_THE_CACHE, out, width) {
            out.fill(0);
            let mut offset = 0;
            for column in columns {
                let places = out.chunks_exact_mut(width).map(|row| &mut row[offset..]);
                column.copy_numbers(span.start + rows.start, places);
                offset += column.dtype.size();
            }
        }
    });
    Ok(matrix)
}

struct Stacked<'a>(&'a [InputColumn<'a>]);

impl StringSource for Stacked<'_> {
    fn write_to(&self, rows: Range<usize>, writer: &mut impl StringWriter) {
        let mut runs = Runs::new();
        runs.resize(self.0.len(), [Str::default(); RUN]);
        for rows in cut::spans(rows, RUN) {
            for (column, run) in self.0.iter().zip(&mut runs) {
                column.read_strings(rows.start, &mut run[..rows.len()]);
            }
            for row in 0..rows.len() {
                runs.iter().for_each(|run| writer.write_string(run[row]));
            }
        }
    }
}
