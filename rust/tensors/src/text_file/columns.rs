//! Signs that a file's columns are not what splitting at each delimiter makes of them.

use super::Format;

pub const QUOTES: &str = "a field is in quotes, which are kept and protect no delimiter; \
                          use a CSV reader, such as Python's csv module";

/// Watches the lines of a file, and keeps the first doubt of each kind with its line.
pub struct Columns {
    delimiter: u8,
    /// How many columns the fields reach into.
    used: usize,
    skips_spaces: bool,
    parses_numbers: bool,
    /// The number of the first line, and of its columns.
    first: Option<(u64, usize)>,
    quoted: Option<(u64, String)>,
    uneven: Option<(u64, String)>,
}

impl Columns {
    pub fn new(format: &Format) -> Self {
        let Format { key, value, delimiter, .. } = *format;
        let used = key.columns().max(value.columns());
        // Split at spaces, such a line has empty fields, and to skip it would shift line numbers.
        let numbers_spaces = delimiter == b' ' && format.uses_line_numbers();
        Self {
            delimiter,
            used,
            skips_spaces: used > 1 && !numbers_spaces,
            parses_numbers: key.parses_a_column() || value.parses_a_column(),
            first: None,
            quoted: None,
            uneven: None,
        }
    }

    /// Whether `line` is empty, or is white space that cannot be an entry.
    pub fn is_blank(&self, line: &[u8]) -> bool {
        line.is_empty()
            || self.skips_spaces && line.iter().all(|&byte| byte == b' ')
            || self.parses_numbers && line.trim_ascii().is_empty()
    }

    pub fn watch(&mut self, line: &[u8], number: u64) {
        if self.used == 0 {
            return;
        }
        // Quotes are cause enough for uneven columns, so such a line is not counted.
        if self.has_quoted_field(line) {
            self.quoted.get_or_insert_with(|| (number, QUOTES.into()));
        } else if self.uneven.is_none() {
            let count = 1 + line.iter().filter(|&&byte| byte == self.delimiter).count();
            let (first, expected) = *self.first.get_or_insert((number, count));
            if count != expected {
                let doubt = format!(
                    "the number of columns varies: it is {count} here and {expected} on line \
                     {first}, so a field that holds {:?} may have been cut there; set \
                     delimiter if the columns are split by something else",
                    char::from(self.delimiter)
                );
                self.uneven = Some((number, doubt));
            }
        }
    }

    /// Whether one of the used columns opens a quote that closes where a column ends. A token that
    /// merely is a quote, or begins with one, does not.
    pub fn has_quoted_field(&self, line: &[u8]) -> bool {
        let mut columns = line.split(|&byte| byte == self.delimiter);
        let mut openings = columns.by_ref().take(self.used).map(<[u8]>::trim_ascii_start);
        let Some(rest) = openings.find_map(|column| column.strip_prefix(b"\"")) else {
            return false;
        };
        std::iter::once(rest).chain(columns).any(|column| column.trim_ascii_end().ends_with(b"\""))
    }

    pub fn doubts(self) -> impl Iterator<Item = (u64, String)> {
        self.quoted.into_iter().chain(self.uneven)
    }
}
