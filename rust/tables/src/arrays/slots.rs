//! A slot for each key: a number that equal keys share. A null, or a key with no match, gets the
//! slot after the last.

use std::ops::Range;

use ndtable_tensors::data::canonical::{self, Findings};
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, DType, Nulls, Out, Result, Spec, cut, threads};

use super::column::KeyColumn;
use super::packing::Packing;
use super::strategy::Addressing;
use super::words::{Words, unsigned};
use super::{first_cache, light_task_len};
use crate::engine::{Engine, Finder};
use crate::schema::Schema;
use crate::{CHUNK, Row};

type Visitor<'v> = dyn FnMut(Range<usize>, &[u32]) + 'v;

pub struct Slots<'a> {
    /// The number of keys.
    pub len: usize,
    /// The number of slots, and so the slot of a null.
    pub count: usize,
    source: Source<'a>,
}

enum Source<'a> {
    Offsets { words: Words<'a>, lowest: u64, nulls: Nulls<'a> },
    Rows(Buffer<Row>),
    Found(Box<Finder<'a>>),
}

impl<'a> Slots<'a> {
    pub fn of(column: KeyColumn<'a>, addressing: Addressing) -> Result<Self> {
        let len = column.len();
        if let Addressing::Direct { lowest, count } = addressing {
            let words = column.words().expect("only numbers are addressed directly");
            let source = Source::Offsets { words, lowest, nulls: column.keys.nulls };
            return Ok(Self { len, count, source });
        }
        // Unlike canonical forms, words make all NaNs alike.
        let is_needed =
            |own: &Words| own.dtype.has_equal_patterns() && own.findings() != Findings::default();
        let words = column.elements().filter(is_needed).map(Words::to_buffer).transpose()?;
        let bits = as_bits(column, &words);
        if let (Addressing::Cached, Some(bits)) = (addressing, bits.words())
            && let Some((ids, count)) = first_cache::number(bits)?
        {
            return Ok(Self { len, count, source: Source::Rows(ids) });
        }
        Ok(Self::hashed(bits)?.1)
    }

    fn hashed(bits: KeyColumn) -> Result<(Engine, Self)> {
        let shape = if bits.count == 1 { Vec::new() } else { vec![bits.count] };
        let mut engine = Engine::new(Schema::index(Spec::new(bits.dtype, shape)?)?.into());
        let source = Source::Rows(engine.write(bits.keys, &[])?.rows);
        let count = engine.store().len();
        Ok((engine, Self { len: bits.len(), count, source }))
    }

    /// The slots as the engine gave them: in order of first appearance, and `MISSING` for a null.
    pub fn rows(&self) -> Option<&[Row]> {
        if let Source::Rows(rows) = &self.source { Some(rows) } else { None }
    }

    /// How many keys make one task of a pass that does little but read them.
    pub fn task_len(&self) -> usize {
        match self.source {
            Source::Found(_) => threads::task_len(self.len, 1),
            _ => light_task_len(self.len),
        }
    }

    /// Calls `visit` with each chunk of `span` and its slots.
    pub fn for_each_chunk(&self, span: Range<usize>, visit: &mut Visitor) {
        self.for_chunks(cut::spans(span, CHUNK), visit);
    }

    /// As [`Self::for_each_chunk`], for `chunks` of up to [`CHUNK`] keys in any order.
    pub fn for_chunks(&self, chunks: impl Iterator<Item = Range<usize>>, visit: &mut Visitor) {
        let (mut slots, mut read, none) = ([0; CHUNK], [0; CHUNK], self.count as u32);
        for chunk in chunks {
            let slots = &mut slots[..chunk.len()];
            vectorized(
                #[inline(always)]
                || match &self.source {
                    Source::Offsets { words, lowest, nulls } => {
                        words.read(chunk.start, &mut read[..slots.len()]);
                        for (slot, word) in slots.iter_mut().zip(&read) {
                            *slot = word.wrapping_sub(*lowest).min(none.into()) as u32;
                        }
                        let nulls = nulls.0.get(chunk.clone()).unwrap_or_default();
                        for (slot, &null) in slots.iter_mut().zip(nulls) {
                            *slot = if null == 0 { *slot } else { none };
                        }
                    }
                    Source::Rows(rows) => {
                        for (slot, &row) in slots.iter_mut().zip(&rows[chunk.clone()]) {
                            *slot = row.min(none);
                        }
                    }
                    Source::Found(finder) => {
                        finder.find(chunk.clone(), slots);
                        slots.iter_mut().for_each(|slot| *slot = none.min(*slot));
                    }
                },
            );
            visit(chunk, slots);
        }
    }

    /// Sets each element of `out` to `convert` of the slot of its key.
    #[inline]
    pub fn map_into<T: Copy>(
        &self,
        out: &mut [impl Out<T>],
        convert: impl Fn(u32) -> T + Sync + Copy,
    ) {
        threads::for_each(cut::parts(self.len, self.task_len(), out, 1), |(span, mut out)| {
            self.for_each_chunk(span, &mut |_, slots| {
                let out = cut::front(&mut out, slots.len());
                vectorized(
                    #[inline(always)]
                    move || {
                        for (out, &slot) in out.iter_mut().zip(slots) {
                            out.set(convert(slot));
                        }
                    },
                );
            });
        });
    }
}

/// Calls `work` with two columns in the form in which they are compared: the rows packed if those
/// of `build` can be, and its NaNs null, so that no NaN has a match.
pub fn with_comparable<R>(
    build: KeyColumn,
    probe: KeyColumn,
    work: impl FnOnce(KeyColumn, KeyColumn) -> Result<R>,
) -> Result<R> {
    let nulls = build.nans_as_nulls()?;
    let build = build.with_nulls(&nulls);
    let Some(packing) = Packing::of(build) else { return work(build, probe) };
    let (built, probed) = (packing.pack(build)?, packing.pack(probe)?);
    work(
        build.with_numbers(packing.dtype, 1, &built),
        probe.with_numbers(packing.dtype, 1, &probed),
    )
}

/// Calls `work` with the slots of `build`, and those that the keys of `probe` have among them.
pub fn with_slots<R>(
    build: KeyColumn,
    probe: KeyColumn,
    addressing: Addressing,
    work: impl FnOnce(&Slots, &Slots) -> Result<R>,
) -> Result<R> {
    if let Addressing::Direct { .. } = addressing {
        return work(&Slots::of(build, addressing)?, &Slots::of(probe, addressing)?);
    }
    let (built, probed) = (canonical_copy(build)?, canonical_copy(probe)?);
    let (engine, slots) = Slots::hashed(as_bits(build, &built))?;
    let source = Source::Found(Box::new(engine.finder(as_bits(probe, &probed).keys)?));
    work(&slots, &Slots { len: probe.len(), count: slots.count, source })
}

/// The numbers of `column` in canonical form, unless they have it.
fn canonical_copy(column: KeyColumn) -> Result<Option<Buffer<u8>>> {
    let is_needed = |own: &Words| own.dtype.has_equal_patterns() && own.findings().has_other_form();
    column
        .elements()
        .filter(is_needed)
        .map(|own| canonical::copy_of(own.dtype, own.bytes))
        .transpose()
}

/// `column`, or a `copy` of it, in a dtype whose keys an engine compares bit by bit and never refuses.
fn as_bits<'a>(column: KeyColumn<'a>, copy: &'a Option<Buffer<u8>>) -> KeyColumn<'a> {
    let Some(own) = column.elements() else { return KeyColumn { dtype: DType::Bytes, ..column } };
    column.with_numbers(unsigned(own.dtype), column.count, copy.as_deref().unwrap_or(own.bytes))
}
