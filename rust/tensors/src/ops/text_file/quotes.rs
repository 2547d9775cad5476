//! Signs that a file is CSV, for a caller who has not said whether it is.

use std::ops::RangeInclusive;

use super::csv::{CsvRecord, Ending};
use super::{FieldSource, TextFormat};
use crate::Result;

/// Most vocabularies have a token that is one quote, and far on another that ends in one. Such
/// quotes are taken for a pair only within this many lines.
const LONE_QUOTE_REACH: u64 = 16;

/// Follows the lines of a file for quotes that would change an entry if they were read as CSV's.
pub struct QuoteDetector<'a> {
    format: &'a TextFormat,
    line: CsvRecord,
    /// A record whose quotes are still open.
    spanning: CsvRecord,
    /// From the line that opened them to the last that may close them.
    open: Option<RangeInclusive<u64>>,
    /// Once a line shows that quotes are plain text, those of two lines are not taken for a pair.
    may_be_csv: bool,
}

pub enum QuoteCheck {
    /// The quotes, if any, change no entry. Holds the number of columns, if CSV can count them.
    Harmless(Option<usize>),
    /// The line opens quotes and does not close them.
    Unclosed,
    /// The entry that starts on this line depends on how quotes are read.
    Ambiguous(u64),
}

impl<'a> QuoteDetector<'a> {
    pub fn new(format: &'a TextFormat) -> Self {
        let record = || CsvRecord::new(format.delimiter);
        Self { format, line: record(), spanning: record(), open: None, may_be_csv: true }
    }

    pub fn are_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn check(&mut self, line: &[u8], number: u64) -> Result<QuoteCheck> {
        if self.open.take_if(|open| !open.contains(&number)).is_some() {
            self.may_be_csv = false;
        }
        if !line.contains(&b'"') {
            return Ok(QuoteCheck::Harmless(None));
        }
        if let Some(open) = &self.open {
            match self.spanning.resume(line)? {
                Ending::Complete => return Ok(QuoteCheck::Ambiguous(*open.start())),
                Ending::Open => {}
                Ending::Malformed => (self.open, self.may_be_csv) = (None, false),
            }
        }
        Ok(match self.line.parse(line)? {
            Ending::Complete if self.agrees(line) => QuoteCheck::Harmless(Some(self.line.len())),
            Ending::Complete => QuoteCheck::Ambiguous(number),
            _ if self.has_quoted_field(line) => QuoteCheck::Ambiguous(number),
            Ending::Malformed => {
                self.may_be_csv = false;
                QuoteCheck::Harmless(None)
            }
            Ending::Open => {
                if self.may_be_csv && !self.are_open() {
                    std::mem::swap(&mut self.line, &mut self.spanning);
                    let is_lone = self.format.split(line).any(|column| column == b"\"");
                    let last = if is_lone { number + LONE_QUOTE_REACH } else { u64::MAX };
                    self.open = Some(number..=last);
                }
                QuoteCheck::Unclosed
            }
        })
    }

    /// Whether the key and the value are the same in both readings.
    fn agrees(&self, line: &[u8]) -> bool {
        [self.format.key.source, self.format.value.source].into_iter().all(|source| match source {
            FieldSource::Column(column) => {
                self.line.field(column) == self.format.split(line).nth(column)
            }
            FieldSource::WholeLine | FieldSource::LineNumber => true,
        })
    }

    /// Whether a used column opens a quote that closes where a column ends, however the quotes
    /// between them are escaped.
    fn has_quoted_field(&self, line: &[u8]) -> bool {
        let mut columns = self.format.split(line);
        let mut openings = columns.by_ref().take(self.format.columns());
        let Some(rest) = openings.find_map(|column| column.trim_ascii_start().strip_prefix(b"\""))
        else {
            return false;
        };
        std::iter::once(rest).chain(columns).any(|column| column.trim_ascii_end().ends_with(b"\""))
    }
}
