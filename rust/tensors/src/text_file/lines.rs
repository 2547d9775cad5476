//! The lines of a file, which must be plain text.

use std::io::{BufRead, Read};

use crate::spec::MAX_STRING_BYTES;
use crate::{Buffer, Result, bail};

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

/// Reads one line into `line`, piece by piece so that an endless one is an error, not an abort.
pub fn read(file: &mut impl BufRead, piece: &mut Vec<u8>, line: &mut Buffer<u8>) -> Result<bool> {
    line.truncate(0);
    while !line.ends_with(b"\n") {
        piece.clear();
        if file.take(1 << 16).read_until(b'\n', piece)? == 0 {
            break;
        }
        line.extend(piece)?;
        if line.len() > MAX_STRING_BYTES {
            bail!(ResourceExhausted, "A line passes the limit of 4 GiB");
        }
    }
    Ok(!line.is_empty())
}

/// `line` without its ending or byte order mark.
pub fn content(mut line: &[u8], number: u64) -> Result<&[u8]> {
    if number == 1 {
        if let Some((_, kind, remedy)) = SIGNATURES.iter().find(|known| begins_with(line, known.0))
        {
            bail!(InvalidArgument, "the file begins as {kind} does; {remedy}");
        }
        if !line.ends_with(b"\n") && line.trim_ascii_end().contains(&b'\r') {
            bail!(InvalidArgument, "the file's lines end in CR alone; save it with LF or CRLF");
        }
        line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    }
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    Ok(line.strip_suffix(b"\r").unwrap_or(line))
}

/// A `?` in `signature` stands for any byte.
fn begins_with(line: &[u8], signature: &[u8]) -> bool {
    line.len() >= signature.len()
        && line.iter().zip(signature).all(|(byte, wanted)| byte == wanted || *wanted == b'?')
}
