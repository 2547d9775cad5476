//! Several strings as one. Each part follows its length, so `["ab", "c"]` differs from `["a", "bc"]`.

use crate::Str;
use crate::data::string_builder::StringWriter;

/// A length byte that says that the real length follows, in four bytes.
const LONG_PART: u8 = u8::MAX;

#[inline(always)]
pub fn write_part(writer: &mut impl StringWriter, part: Str) {
    let first = part.len().min(LONG_PART.into()) as u8;
    writer.write_prefix([first], 1);
    if first == LONG_PART {
        writer.write_prefix((part.len() as u32).to_le_bytes(), 4);
    }
    writer.write(part);
}

/// Takes the next part off `framed`. A damaged frame gives wrong parts, and then empty ones.
#[inline(always)]
pub fn next_part<'a>(framed: &mut Str<'a>) -> Str<'a> {
    let len = match framed.split_off_front(1).bytes() {
        [LONG_PART] => framed.split_off_front(4).bytes().try_into().map_or(0, u32::from_le_bytes),
        &[len] => len.into(),
        _ => 0,
    };
    framed.split_off_front(len as usize)
}
