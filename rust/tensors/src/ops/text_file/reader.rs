//! Turns lines into entries, and refuses those that could be misread.

use std::io::BufRead;

use super::csv::{CsvRecord, Ending};
use super::lines::Lines;
use super::quotes::{QuoteCheck, QuoteDetector};
use super::{Entries, FieldSource, TextFormat};
use crate::{Buffer, Error, OwnedElements, Result, bail, error};

const IN_QUOTES: &str = "a field is in quotes; pass quoted=True to read the file as CSV, or \
                         quoted=False to keep quotes as text, as TensorFlow does";
const NOT_CSV: &str = "pass quoted=False if the file is not CSV";

/// Reads the entries of `file`, which errors call `name`.
pub fn read(file: impl BufRead, name: &str, format: &TextFormat) -> Result<Entries> {
    // Only columns can be quoted, and not when quotes divide them.
    let quoted =
        if format.columns() == 0 || format.delimiter == b'"' { Some(false) } else { format.quoted };
    let mut reader = EntryReader {
        format,
        lines: Lines::new(file),
        record: (quoted == Some(true)).then(|| CsvRecord::new(format.delimiter)),
        quotes: quoted.is_none().then(|| QuoteDetector::new(format)),
        first_width: None,
        next_line: format.skip_lines + 1,
        error_line: 1,
        entries: Entries {
            keys: OwnedElements::empty(format.key.dtype)?,
            values: OwnedElements::empty(format.value.dtype)?,
            lines: Buffer::default(),
        },
    };
    reader.read_all().map_err(|error| {
        reword(error, |cause| format!("{name}, line {}: {cause}", reader.error_line))
    })?;
    match (format.size, reader.entries.lines.len()) {
        (Some(size), len) if len != size => {
            bail!(InvalidArgument, "{name} has only {len} entries, but vocab_size is {size}")
        }
        _ => Ok(reader.entries),
    }
}

struct EntryReader<'a, R> {
    format: &'a TextFormat,
    lines: Lines<R>,
    /// The current entry's columns, if the file is known to be CSV.
    record: Option<CsvRecord>,
    /// Present if it is not known whether the file is CSV.
    quotes: Option<QuoteDetector<'a>>,
    /// The number of columns of the first entry.
    first_width: Option<usize>,
    /// The line after the last entry.
    next_line: u64,
    /// The line that an error names.
    error_line: u64,
    entries: Entries,
}

impl<R: BufRead> EntryReader<'_, R> {
    fn read_all(&mut self) -> Result<()> {
        while Some(self.entries.lines.len()) != self.format.size && self.lines.advance()? {
            if self.lines.count > self.format.skip_lines && !self.format.is_blank(self.lines.text())
            {
                self.read_entry()?;
            }
        }
        // The last entry that was asked for may be the start of a longer record.
        while self.quotes.as_ref().is_some_and(QuoteDetector::are_open) && self.lines.advance()? {
            self.check_quotes()?;
        }
        Ok(())
    }

    fn read_entry(&mut self) -> Result<()> {
        let start = self.lines.count;
        let verdict = self.check_quotes()?;
        let is_in_quotes = matches!(verdict, QuoteCheck::Unclosed)
            || self.quotes.as_ref().is_some_and(QuoteDetector::are_open);
        let advise = |error, is_first| match (is_in_quotes, is_first) {
            (true, _) => reword(error, |cause| {
                format!("{cause}; if a quoted field spans lines here, pass quoted=True")
            }),
            (_, true) => reword(error, |cause| {
                format!("{cause}; if this is a title or a header, pass skip_lines={start}")
            }),
            _ => error,
        };
        if self.format.uses_line_numbers() && start != self.next_line {
            self.error_line = self.next_line;
            let advice = &self.format.advice;
            bail!(InvalidArgument, "a blank line would shift the line numbers after it; {advice}");
        }
        self.error_line = start;
        self.parse_record()?;
        let width = match (&self.record, verdict) {
            (Some(record), _) => record.len(),
            (_, QuoteCheck::Harmless(Some(width))) => width,
            _ if self.format.columns() == 0 => 0,
            _ => self.format.split(self.lines.text()).count(),
        };
        let is_first = self.entries.lines.is_empty();
        self.check_width(width)
            .and_then(|()| self.append())
            .map_err(|error| advise(error, is_first))?;
        self.next_line = self.lines.count + 1;
        self.entries.lines.push(start)
    }

    fn check_quotes(&mut self) -> Result<QuoteCheck> {
        let Some(quotes) = &mut self.quotes else { return Ok(QuoteCheck::Harmless(None)) };
        let verdict = quotes.check(self.lines.text(), self.lines.count)?;
        if let QuoteCheck::Ambiguous(line) = verdict {
            self.error_line = line;
            bail!(InvalidArgument, "{IN_QUOTES}");
        }
        Ok(verdict)
    }

    /// Reads a CSV record to its end, which may be on a later line.
    fn parse_record(&mut self) -> Result<()> {
        let Some(record) = &mut self.record else { return Ok(()) };
        let mut ending = record.parse(self.lines.text())?;
        while ending == Ending::Open {
            let parsed = self.lines.text().len();
            if !self.lines.append()? {
                bail!(InvalidArgument, "a quote is never closed; {NOT_CSV}");
            }
            ending = record.resume(&self.lines.text()[parsed..])?;
        }
        if ending == Ending::Malformed {
            bail!(InvalidArgument, "a field goes on after its closing quote; {NOT_CSV}");
        }
        Ok(())
    }

    fn check_width(&mut self, width: usize) -> Result<()> {
        let (wanted, delimiter) = (self.format.columns(), char::from(self.format.delimiter));
        if width < wanted {
            bail!(
                InvalidArgument,
                "expected {wanted} columns split by {delimiter:?}, found {width}; check delimiter="
            );
        }
        let first_width = *self.first_width.get_or_insert(width);
        if width != first_width && !self.format.ragged {
            let first = self.entries.lines[0];
            bail!(
                InvalidArgument,
                "the number of columns is {width} here and {first_width} on line {first}, so a \
                 field that holds {delimiter:?} may have been cut; pass ragged=True to split at \
                 each one regardless, skip_lines= to pass over a title, or another delimiter="
            );
        }
        Ok(())
    }

    fn append(&mut self) -> Result<()> {
        let (line, mut digits) = (self.lines.text(), itoa::Buffer::new());
        let Entries { keys, values, lines } = &mut self.entries;
        for (field, out) in [(self.format.key, keys), (self.format.value, values)] {
            let text = match (field.source, &self.record) {
                (FieldSource::WholeLine, _) => Some(line),
                (FieldSource::LineNumber, _) => Some(digits.format(lines.len()).as_bytes()),
                (FieldSource::Column(column), Some(record)) => record.field(column),
                (FieldSource::Column(column), None) => self.format.split(line).nth(column),
            };
            field.append(text.unwrap_or_default(), out)?; // `check_width` has seen the column
        }
        Ok(())
    }
}

/// Changes the message of an error in the file's contents.
fn reword(error: Error, message: impl FnOnce(String) -> String) -> Error {
    let Error::InvalidArgument(cause) = error else { return error };
    error!(InvalidArgument, "{}", message(cause))
}
