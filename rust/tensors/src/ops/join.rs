//! Joining string tensors element by element.

use std::ops::Range;

use crate::data::string_builder::{BLOCK, Runs, StringSource, StringWriter, build_strings};
use crate::{Nulls, PackedStrings, Result, Str, Strings, cut};

/// Rows are joined in runs of this many, so that each input is read a run at a time.
const RUN: usize = 64;

pub struct JoinInput<'a> {
    pub strings: &'a dyn Strings,
    pub nulls: Nulls<'a>,
    /// Whether its one string stands in every row.
    pub is_scalar: bool,
}

impl<'a> JoinInput<'a> {
    fn read(&self, rows: Range<usize>, null: Str<'a>, run: &mut [Str<'a>]) {
        if self.is_scalar {
            return run.fill(if self.nulls.at(0) { null } else { self.strings.get(0) });
        }
        self.strings.read(rows.start, run);
        if self.nulls.may_hold_any() {
            let nulls = run.iter_mut().zip(rows).filter(|(_, row)| self.nulls.at(*row));
            nulls.for_each(|(string, _)| *string = null);
        }
    }
}

/// `len` strings, each made of one from every input, with `null` in the place of nulls.
pub fn join(
    inputs: &[JoinInput],
    len: usize,
    separator: &[u8],
    null: &[u8],
) -> Result<PackedStrings> {
    let padded_separator = [separator, &[0; BLOCK]].concat();
    let separator = Str::within(&padded_separator, 0, separator.len());
    build_strings(len, 1, &Joiner { inputs, separator, null: null.into() })
}

struct Joiner<'a> {
    inputs: &'a [JoinInput<'a>],
    separator: Str<'a>,
    null: Str<'a>,
}

impl StringSource for Joiner<'_> {
    fn measure(&self, rows: Range<usize>) -> usize {
        let separators = self.inputs.len().saturating_sub(1) * self.separator.len();
        let mut size = separators.saturating_mul(rows.len());
        let mut run = [Str::default(); RUN];
        for input in self.inputs {
            for rows in cut::spans(rows.clone(), RUN) {
                let run = &mut run[..rows.len()];
                input.read(rows, self.null, run);
                size = size.saturating_add(run.iter().map(|string| string.len()).sum());
            }
        }
        size
    }

    fn write_to(&self, rows: Range<usize>, writer: &mut impl StringWriter) {
        let mut runs = Runs::new();
        runs.resize(self.inputs.len(), [Str::default(); RUN]);
        for rows in cut::spans(rows, RUN) {
            for (input, run) in self.inputs.iter().zip(&mut runs) {
                input.read(rows.clone(), self.null, &mut run[..rows.len()]);
            }
            let Some((first, others)) = runs.split_first() else { return };
            for row in 0..rows.len() {
                writer.write(first[row]);
                for run in others {
                    writer.write(self.separator);
                    writer.write(run[row]);
                }
                writer.end_string();
            }
        }
    }
}
