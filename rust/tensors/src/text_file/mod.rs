//! Keys and values from the lines of a vocabulary file.

mod columns;
mod field;
mod lines;

pub use field::{Field, Pick};

use std::io::BufRead;

use self::columns::{Columns, QUOTES};
use crate::{Buffer, Error, OwnedElements, Result, bail, error};

pub struct Format {
    pub key: Field,
    pub value: Field,
    pub delimiter: u8,
    /// The exact number of entries to read, or else all of them.
    pub size: Option<usize>,
    /// What to tell someone whose blank line is refused.
    pub advice: String,
}

impl Format {
    fn uses_line_numbers(&self) -> bool {
        [self.key.pick, self.value.pick].contains(&Pick::LineNumber)
    }
}

pub struct Entries {
    pub keys: OwnedElements,
    pub values: OwnedElements,
    /// The line of each entry, counted from 1.
    pub lines: Buffer<u64>,
    /// Why the entries may not be what the file's author meant.
    pub warnings: Vec<String>,
}

/// Reads the entries of `file`, which errors call `name`.
pub fn read(mut file: impl BufRead, name: &str, format: &Format) -> Result<Entries> {
    let mut entries = Entries {
        keys: OwnedElements::empty(format.key.dtype)?,
        values: OwnedElements::empty(format.value.dtype)?,
        lines: Buffer::default(),
        warnings: Vec::new(),
    };
    let mut columns = Columns::new(format);
    let (mut buffer, mut piece, mut number) = (Buffer::default(), Vec::new(), 0);
    while Some(entries.lines.len()) != format.size
        && lines::read(&mut file, &mut piece, &mut buffer)?
    {
        number += 1;
        let line =
            lines::content(&buffer, number).map_err(|error| at_line(error, name, number, None))?;
        if columns.is_blank(line) {
            continue;
        }
        let first_blank = entries.lines.len() as u64 + 1;
        if format.uses_line_numbers() && number != first_blank {
            let cause =
                error!(InvalidArgument, "a blank line would shift the line numbers after it");
            return Err(at_line(cause, name, first_blank, Some(&format.advice)));
        }
        columns.watch(line, number);
        let locate =
            |error| at_line(error, name, number, columns.has_quoted_field(line).then_some(QUOTES));
        format.key.append(line, number, format.delimiter, &mut entries.keys).map_err(locate)?;
        format.value.append(line, number, format.delimiter, &mut entries.values).map_err(locate)?;
        entries.lines.push(number)?;
    }
    entries
        .warnings
        .extend(columns.doubts().map(|(number, doubt)| format!("{name}, line {number}: {doubt}")));
    match (format.size, entries.lines.len()) {
        (Some(size), len) if len != size => {
            bail!(InvalidArgument, "{name} has only {len} entries, but vocab_size is {size}")
        }
        _ => Ok(entries),
    }
}

fn at_line(error: Error, name: &str, number: u64, advice: Option<&str>) -> Error {
    let Error::InvalidArgument(cause) = error else { return error };
    let advice = advice.map(|advice| format!("; {advice}")).unwrap_or_default();
    error!(InvalidArgument, "{name}, line {number}: {cause}{advice}")
}
