//! Keys and values from the lines of a vocabulary file.

use std::io::{BufRead, Read};
use std::str::FromStr;

use half::{bf16, f16};

use crate::spec::MAX_STRING_BYTES;
use crate::{Buffer, DType, Error, OwnedElements, Result, bail, error};

/// What a field takes from a line.
#[derive(Clone, Copy, PartialEq)]
pub enum Pick {
    WholeLine,
    LineNumber,
    Column(usize),
}

#[derive(Clone, Copy)]
pub struct Field {
    pub dtype: DType,
    pub pick: Pick,
    /// Added to integers.
    pub offset: i64,
}

pub struct Format {
    pub key: Field,
    pub value: Field,
    pub delimiter: u8,
    /// The exact number of entries to read, or else all of them.
    pub size: Option<usize>,
}

pub struct Entries {
    pub keys: OwnedElements,
    pub values: OwnedElements,
    /// The line of each entry, counted from 1.
    pub lines: Buffer<u64>,
}

/// Reads the entries of `file`, which errors call `name`.
pub fn read(mut file: impl BufRead, name: &str, format: &Format) -> Result<Entries> {
    let mut entries = Entries {
        keys: OwnedElements::empty(format.key.dtype)?,
        values: OwnedElements::empty(format.value.dtype)?,
        lines: Buffer::default(),
    };
    let numbered = [format.key.pick, format.value.pick].contains(&Pick::LineNumber);
    let (mut buffer, mut piece, mut number) = (Buffer::default(), Vec::new(), 0);
    while Some(entries.lines.len()) != format.size && read_line(&mut file, &mut piece, &mut buffer)?
    {
        number += 1;
        let locate = |error| at_line(error, name, number);
        let line = content(&buffer, number).map_err(locate)?;
        if line.is_empty() {
            continue;
        }
        let first_blank = entries.lines.len() as u64 + 1;
        if numbered && number != first_blank {
            let cause =
                error!(InvalidArgument, "a blank line would shift the line numbers after it");
            return Err(at_line(cause, name, first_blank));
        }
        format.key.append(line, number, format.delimiter, &mut entries.keys).map_err(locate)?;
        format.value.append(line, number, format.delimiter, &mut entries.values).map_err(locate)?;
        entries.lines.push(number)?;
    }
    match (format.size, entries.lines.len()) {
        (Some(size), len) if len != size => {
            bail!(InvalidArgument, "{name} has only {len} entries, but vocab_size is {size}")
        }
        _ => Ok(entries),
    }
}

fn at_line(error: Error, name: &str, number: u64) -> Error {
    match error {
        Error::InvalidArgument(cause) => error!(InvalidArgument, "{name}, line {number}: {cause}"),
        other => other,
    }
}

/// Reads one line into `line`, piece by piece so that an endless one is an error, not an abort.
fn read_line(file: &mut impl BufRead, piece: &mut Vec<u8>, line: &mut Buffer<u8>) -> Result<bool> {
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
fn content(mut line: &[u8], number: u64) -> Result<&[u8]> {
    if number == 1 {
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = line {
            bail!(InvalidArgument, "the file begins as UTF-16 does; save it as UTF-8");
        }
        if !line.ends_with(b"\n") && line.trim_ascii_end().contains(&b'\r') {
            bail!(InvalidArgument, "the file's lines end in CR alone; save it with LF or CRLF");
        }
        line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    }
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    Ok(line.strip_suffix(b"\r").unwrap_or(line))
}

impl Field {
    fn append(
        &self,
        line: &[u8],
        number: u64,
        delimiter: u8,
        out: &mut OwnedElements,
    ) -> Result<()> {
        let mut digits = itoa::Buffer::new();
        let columns = || line.split(move |&byte| byte == delimiter);
        let field = match self.pick {
            Pick::WholeLine => line,
            Pick::LineNumber => digits.format(number - 1).as_bytes(),
            Pick::Column(column) => columns().nth(column).ok_or_else(|| {
                let (wanted, found) = (column + 1, columns().count());
                let delimiter = char::from(delimiter);
                error!(
                    InvalidArgument,
                    "expected {wanted} columns split by {delimiter:?}, found {found}"
                )
            })?,
        };
        match out {
            OwnedElements::Strings(strings) => {
                if self.dtype == DType::Text && str::from_utf8(field).is_err() {
                    bail!(InvalidArgument, "the text is not valid UTF-8");
                }
                strings.push(field)
            }
            OwnedElements::Numbers(numbers) => match self.number(field) {
                Some(bits) => numbers.extend(&bits.to_le_bytes()[..self.dtype.size()]),
                None => {
                    let shown = String::from_utf8_lossy(&field[..field.len().min(80)]);
                    bail!(InvalidArgument, "{shown:?} is not a valid {}", self.dtype)
                }
            },
        }
    }

    /// The bits of the number that `field` spells.
    fn number(&self, field: &[u8]) -> Option<u64> {
        fn parse<T: FromStr>(field: &[u8]) -> Option<T> {
            str::from_utf8(field.trim_ascii()).ok()?.parse().ok()
        }
        match self.dtype {
            DType::Float16 => Some(f16::from_f64(parse(field)?).to_bits().into()),
            DType::BFloat16 => Some(bf16::from_f64(parse(field)?).to_bits().into()),
            DType::Float32 => Some(parse::<f32>(field)?.to_bits().into()),
            DType::Float64 => Some(parse::<f64>(field)?.to_bits()),
            dtype => {
                let integer = parse::<i128>(field)?.checked_add(self.offset.into())?;
                dtype.integer_range()?.contains(&integer).then_some(integer as u64)
            }
        }
    }
}
