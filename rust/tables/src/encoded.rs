//! Items as rows hold them: numbers as they are, and the strings of one item as a single string.
//!
//! A tensor of strings is framed, each part after its length, so that `["ab", "c"]` differs from
//! `["a", "bc"]`.

use ndtable_tensors::{Elements, Items, PackedStrings, Result, Spec, Strings};

/// A length byte that says that the real length follows, in four bytes.
const LONG_PART: u8 = u8::MAX;

pub struct Encoded<'a> {
    plain: Items<'a>,
    framed: Option<Box<PackedStrings>>,
}

impl<'a> Encoded<'a> {
    #[inline]
    pub fn new(spec: &Spec, plain: Items<'a>) -> Result<Self> {
        let framed = match plain.elements {
            Elements::Strings(parts) if spec.count() != 1 => {
                Some(Box::new(frame(parts, plain.len, spec.count())?))
            }
            _ => None,
        };
        Ok(Self { plain, framed })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.plain.len
    }

    /// The numbers of all the items, or one string for each.
    #[inline]
    pub fn elements(&self) -> Elements<'_> {
        self.framed.as_deref().map_or(self.plain.elements, |framed| Elements::Strings(framed))
    }
}

fn frame(parts: &dyn Strings, len: usize, count: usize) -> Result<PackedStrings> {
    let mut framed = PackedStrings::with_capacity(len, parts.byte_len() + parts.len())?;
    let mut parts = parts.iter();
    for _ in 0..len {
        for part in parts.by_ref().take(count) {
            let first = part.len().min(LONG_PART.into()) as u8;
            framed.write(&[first])?;
            if first == LONG_PART {
                framed.write(&(part.len() as u32).to_le_bytes())?;
            }
            framed.write(part.bytes())?;
        }
        framed.finish_string()?;
    }
    Ok(framed)
}

/// The `count` strings of one item. A damaged frame gives wrong ones, but just as many.
pub fn unframe(mut framed: &[u8], count: usize) -> impl Iterator<Item = &[u8]> {
    let mut next_part = move || {
        if count == 1 {
            return Some(framed);
        }
        let len = match *framed.split_off_first()? {
            LONG_PART => bytemuck::pod_read_unaligned(framed.split_off(..4)?),
            len => u32::from(len),
        };
        framed.split_off(..len as usize)
    };
    (0..count).map(move |_| next_part().unwrap_or_default())
}
