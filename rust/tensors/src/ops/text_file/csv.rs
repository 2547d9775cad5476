//! The fields of a CSV record. CSV libraries for Rust accept a quote that never closes, and so
//! lose the rest of the file.

use crate::{Buffer, Result};

/// How the text given to a [`CsvRecord`] ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Complete,
    /// Inside quotes, so the record goes on in the next line.
    Open,
    /// With something other than a delimiter after a closing quote.
    Malformed,
}

pub struct CsvRecord {
    delimiter: u8,
    /// The fields without their quotes, end to end.
    text: Buffer<u8>,
    ends: Buffer<u64>,
}

impl CsvRecord {
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, text: Buffer::default(), ends: Buffer::default() }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn field(&self, index: usize) -> Option<&[u8]> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        Some(&self.text[start as usize..end as usize])
    }

    /// Starts a new record.
    pub fn parse(&mut self, line: &[u8]) -> Result<Ending> {
        self.text.truncate(0);
        self.ends.truncate(0);
        self.scan(line, false)
    }

    /// Goes on with a record that is [`Ending::Open`].
    pub fn resume(&mut self, more: &[u8]) -> Result<Ending> {
        self.scan(more, true)
    }

    fn scan(&mut self, mut rest: &[u8], mut in_quotes: bool) -> Result<Ending> {
        loop {
            if !in_quotes {
                match self.after_padding(rest).strip_prefix(b"\"") {
                    Some(inside) => (rest, in_quotes) = (inside, true),
                    None => rest = self.take_until(self.delimiter, rest)?,
                }
            }
            while in_quotes {
                match self.take_until(b'"', rest)? {
                    [] => return Ok(Ending::Open),
                    [b'"', b'"', after @ ..] => {
                        self.text.push(b'"')?;
                        rest = after;
                    }
                    [_, after @ ..] => (rest, in_quotes) = (self.after_padding(after), false),
                }
            }
            self.ends.push(self.text.len() as u64)?;
            match rest {
                [] => return Ok(Ending::Complete),
                [byte, after @ ..] if *byte == self.delimiter => rest = after,
                _ => return Ok(Ending::Malformed),
            }
        }
    }

    /// Adds what precedes `stop` to the last field, and gives the rest.
    fn take_until<'a>(&mut self, stop: u8, text: &'a [u8]) -> Result<&'a [u8]> {
        let (taken, rest) = text.split_at(text.iter().take_while(|&&byte| byte != stop).count());
        self.text.extend(taken)?;
        Ok(rest)
    }

    fn after_padding<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        let is_padding = |byte: &&u8| byte.is_ascii_whitespace() && **byte != self.delimiter;
        &text[text.iter().take_while(is_padding).count()..]
    }
}
