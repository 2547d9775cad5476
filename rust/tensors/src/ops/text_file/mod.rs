//! Keys and values from the lines of a vocabulary file.

mod csv;
mod field;
mod lines;
mod quotes;
mod reader;

pub use field::{FieldSource, TextField};
pub use reader::read;

use crate::{Buffer, OwnedElements};

pub struct TextFormat {
    pub key: TextField,
    pub value: TextField,
    pub delimiter: u8,
    /// The exact number of entries to read, or else all of them.
    pub size: Option<usize>,
    /// How many lines come before the first entry.
    pub skip_lines: u64,
    /// Whether columns are quoted as in CSV. With `None`, an entry that depends on it is an error.
    pub quoted: Option<bool>,
    /// Whether lines may have different numbers of columns.
    pub ragged: bool,
    /// What to tell someone whose blank line is refused.
    pub advice: String,
}

impl TextFormat {
    fn uses_line_numbers(&self) -> bool {
        [self.key.source, self.value.source].contains(&FieldSource::LineNumber)
    }

    /// How many columns a line must have.
    fn columns(&self) -> usize {
        self.key.columns().max(self.value.columns())
    }

    /// The columns of `line`, if quotes are plain text.
    fn split<'a>(&self, line: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let delimiter = self.delimiter;
        line.split(move |&byte| byte == delimiter)
    }

    /// Whether `line` is empty, or is white space and delimiters that cannot be an entry.
    fn is_blank(&self, line: &[u8]) -> bool {
        // Split at spaces, such a line has empty fields, and to skip it would shift line numbers.
        let numbers_spaces = self.delimiter == b' ' && self.uses_line_numbers();
        let parses_numbers = self.key.parses_a_column() || self.value.parses_a_column();
        let is_filler = |&byte: &u8| byte == self.delimiter || byte.is_ascii_whitespace();
        line.is_empty()
            || self.columns() > 1 && !numbers_spaces && line.iter().all(|&byte| byte == b' ')
            || parses_numbers && line.iter().all(is_filler)
    }
}

pub struct Entries {
    pub keys: OwnedElements,
    pub values: OwnedElements,
    /// The line of the file on which each entry starts, counted from 1.
    pub lines: Buffer<u64>,
}
