//! The lines of a file, which must be plain text.

use std::io::{BufRead, Read};

use crate::data::spec::MAX_STRING_BYTES;
use crate::{Buffer, Result, bail};

const UTF8_MARK: &[u8] = "\u{feff}".as_bytes();
const UNPACK: &str = "unpack it first";
const RECODE: &str = "save it as UTF-8";

/// How files begin that are not plain text, and what to do about them.
const SIGNATURES: [(&[u8], &str, &str); 10] = [
    (b"\xff\xfe\0\0", "UTF-32", RECODE),
    (b"\0\0\xfe\xff", "UTF-32", RECODE),
    (b"\xff\xfe", "UTF-16", RECODE),
    (b"\xfe\xff", "UTF-16", RECODE),
    (b"\x1f\x8b\x08", "gzip", UNPACK),
    (b"BZh?1AY&SY", "bzip2", UNPACK),
    (b"\xfd7zXZ\0", "xz", UNPACK),
    (b"\x28\xb5\x2f\xfd", "zstd", UNPACK),
    (b"\x04\x22\x4d\x18", "lz4", UNPACK),
    (b"PK\x03\x04", "zip", UNPACK),
];

pub struct Lines<R> {
    file: R,
    piece: Vec<u8>,
    bytes: Buffer<u8>,
    /// The length of the byte order mark that `bytes` begins with.
    mark: usize,
    /// How many lines have been read.
    pub count: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(file: R) -> Self {
        Self { file, piece: Vec::new(), bytes: Buffer::default(), mark: 0, count: 0 }
    }

    /// What was last read, without its final line ending or a byte order mark.
    pub fn text(&self) -> &[u8] {
        let text = &self.bytes[self.mark..];
        let text = text.strip_suffix(b"\n").unwrap_or(text);
        text.strip_suffix(b"\r").unwrap_or(text)
    }

    /// Replaces the text with the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        self.bytes.truncate(0);
        self.mark = 0;
        let has_line = self.append()?;
        if has_line && self.count == 1 {
            check_first(&self.bytes)?;
            self.mark = if self.bytes.starts_with(UTF8_MARK) { UTF8_MARK.len() } else { 0 };
        }
        Ok(has_line)
    }

    /// Adds the next line to the text, in pieces so that an endless one is an error, not an abort.
    pub fn append(&mut self) -> Result<bool> {
        let start = self.bytes.len();
        while !self.bytes[start..].ends_with(b"\n") {
            self.piece.clear();
            if (&mut self.file).take(1 << 16).read_until(b'\n', &mut self.piece)? == 0 {
                break;
            }
            self.bytes.extend(&self.piece)?;
            if self.bytes.len() > MAX_STRING_BYTES {
                bail!(ResourceExhausted, "A line passes the limit of 4 GiB");
            }
        }
        let has_line = self.bytes.len() > start;
        self.count += u64::from(has_line);
        Ok(has_line)
    }
}

fn check_first(line: &[u8]) -> Result<()> {
    if let Some((_, kind, remedy)) = SIGNATURES.iter().find(|known| begins_with(line, known.0)) {
        bail!(InvalidArgument, "the file begins as {kind} does; {remedy}");
    }
    if !line.ends_with(b"\n") && line.trim_ascii_end().contains(&b'\r') {
        bail!(InvalidArgument, "the file's lines end in CR alone; save it with LF or CRLF");
    }
    Ok(())
}

/// A `?` in `signature` stands for any byte.
fn begins_with(line: &[u8], signature: &[u8]) -> bool {
    line.len() >= signature.len()
        && line.iter().zip(signature).all(|(byte, wanted)| byte == wanted || *wanted == b'?')
}
