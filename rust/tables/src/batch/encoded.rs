//! Items as rows hold them: numbers as they are, and the strings of one item as a single string.

use std::ops::Range;

use ndtable_tensors::data::frame;
use ndtable_tensors::data::string_builder::{StringSource, StringWriter, build_strings};
use ndtable_tensors::{Elements, Items, PackedStrings, Result, Spec, Str, Strings};

use crate::schema::ColumnSchema;

pub struct Encoded<'a> {
    plain: Items<'a>,
    /// The framed or copied strings, which replace those of `plain`.
    own: Option<Box<PackedStrings>>,
}

/// A copy of `elements`, if they are strings that could change after they have been checked.
#[inline]
pub fn copy_strings(elements: Elements) -> Result<Option<Box<PackedStrings>>> {
    Ok(match elements {
        Elements::Strings(strings) if strings.can_change() => {
            Some(Box::new(PackedStrings::copy_of(strings)?))
        }
        _ => None,
    })
}

impl<'a> Encoded<'a> {
    #[inline]
    pub fn new(spec: &Spec, plain: Items<'a>) -> Result<Self> {
        let framed = match plain.elements {
            Elements::Strings(parts) if spec.count() != 1 => Some(Box::new(build_strings(
                plain.len,
                1,
                &FramedStrings { parts, count: spec.count() },
            )?)),
            _ => None,
        };
        Ok(Self { plain, own: framed })
    }

    /// Validates items for `column`. Strings that another thread could change are copied first.
    #[inline]
    pub fn checked(column: &ColumnSchema, plain: Items<'a>) -> Result<Self> {
        let copy = copy_strings(plain.elements)?;
        let elements = copy.as_deref().map_or(plain.elements, |copy| Elements::Strings(copy));
        column.check_storable(elements, Some)?;
        let framed = Encoded::new(&column.spec, Items { elements, ..plain })?.own;
        Ok(Self { plain, own: framed.or(copy) })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.plain.len
    }

    /// The numbers of all the items, or one string for each.
    #[inline]
    pub fn elements(&self) -> Elements<'_> {
        self.own.as_deref().map_or(self.plain.elements, |own| Elements::Strings(own))
    }
}

/// Items of `count` strings each.
struct FramedStrings<'a> {
    parts: &'a dyn Strings,
    count: usize,
}

impl StringSource for FramedStrings<'_> {
    fn write_to(&self, items: Range<usize>, writer: &mut impl StringWriter) {
        let mut parts = self.parts.range(items.start * self.count..items.end * self.count);
        for _ in items {
            parts.by_ref().take(self.count).for_each(|part| frame::write_part(writer, part));
            writer.end_string();
        }
    }
}

/// The `count` strings of one item. A damaged frame gives wrong ones, but just as many.
#[inline]
pub fn unframe(mut framed: Str<'_>, count: usize) -> impl Iterator<Item = Str<'_>> {
    (0..count).map(move |_| if count == 1 { framed } else { frame::next_part(&mut framed) })
}
