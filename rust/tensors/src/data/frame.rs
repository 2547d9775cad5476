//! Several strings as one. Each part follows its length, so `["ab", "c"]` differs from `["a", "bc"]`.

use crate::Str;
use crate::data::assembly::Pen;

/// A length byte that says that the real length follows, in four bytes.
const LONG_PART: u8 = u8::MAX;

#[inline(always)]
pub fn write_part(pen: &mut impl Pen, part: Str) {
    let first = part.len().min(LONG_PART.into()) as u8;
    pen.write_some([first], 1);
    if first == LONG_PART {
        pen.write_some((part.len() as u32).to_le_bytes(), 4);
    }
    pen.write(part);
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
