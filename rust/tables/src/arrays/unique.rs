//! The distinct keys of a column, with where each first stands, its id at each place, and its count.

use std::sync::atomic::Ordering::Relaxed;

use ndtable_tensors::parallel::shared::as_atomic;
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, DType, OwnedElements, OwnedItems, Result, cut, threads};

use super::column::KeyColumn;
use super::light_pass;
use super::order::{REPEAT, order};
use super::packing::Packing;
use super::slots::Slots;
use super::sorting::{Sorter, Word, sort_in_parts};
use super::strategy::{self, Addressing, Job, Strategy};
use super::tally::{Tally, by_first_appearance, transposed, used_slots};
use super::words::{self, Words, ambiguous_words};
use crate::{CHUNK, Keys};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub values: bool,
    pub index: bool,
    pub inverse: bool,
    pub counts: bool,
    /// If not, the order is that of first appearance. Keys of several strings cannot be sorted.
    pub sorted: bool,
    /// If not, all NaNs are one key, as are all `NaT`s.
    pub nan_is_null: bool,
    /// The shape of the keys, if they are the transpose of the caller's array. "First" and the
    /// index then go by that array. The inverse is laid out as the keys are.
    pub transposed: Option<&'a [usize]>,
    pub sorter: Sorter,
}

/// What was requested, and perhaps more. Nulls are left out, and their inverse is -1.
#[derive(Default)]
pub struct Uniques {
    pub values: Option<OwnedItems>,
    pub index: Option<Buffer<i64>>,
    pub inverse: Option<Buffer<i64>>,
    pub counts: Option<Buffer<i64>>,
}

pub fn unique(column: KeyColumn, request: Request) -> Result<Uniques> {
    let nulls = if request.nan_is_null { column.nans_as_nulls()? } else { None };
    let column = column.with_nulls(&nulls);
    let packing = Packing::of(column);
    let packed = packing.as_ref().map(|packing| packing.pack(column)).transpose()?;
    let keys = match (&packing, &packed) {
        (Some(packing), Some(packed)) => column.with_numbers(packing.dtype, 1, packed),
        _ => column,
    };
    let Request { index, inverse, counts, sorted, .. } = request;
    // Which of two zeros is kept goes by position too, and a word cannot tell.
    let needs_positions =
        index || column.dtype.is_float() && (packed.is_some() || inverse || counts);
    let job = match () {
        _ if !sorted || needs_positions && request.transposed.is_some() => Job::Numbering,
        _ if needs_positions || inverse || counts => Job::SortedGroups,
        _ => Job::SortedValues,
    };
    let request =
        Request { transposed: request.transposed.filter(|_| job == Job::Numbering), ..request };
    match strategy::choose(job, keys, keys.len(), request.sorter) {
        Strategy::Sort(words) if job == Job::SortedValues => {
            let sorted =
                if words.dtype.size() <= 4 { sorted_values::<u32> } else { sorted_values::<u64> };
            let values = sorted(column, words, packing.as_ref(), request.sorter)?;
            Ok(Uniques { values: Some(values), ..Uniques::default() })
        }
        Strategy::Sort(_) => from_order(column, &order(keys, request.sorter)?, request),
        Strategy::Slots(addressing) => from_slots(column, keys, addressing, request),
        Strategy::Compare => unreachable!("it serves only for membership"),
    }
}

/// Sorts the `words` of `column`, drops the repeats, and turns the rest back into keys.
fn sorted_values<W: Word>(
    column: KeyColumn,
    words: Words,
    packing: Option<&Packing>,
    sorter: Sorter,
) -> Result<OwnedItems> {
    let mut all = Buffer::<W>::scratch(words.len())?;
    light_pass(&mut all, 1, |span, mut out| {
        words.for_each_chunk(
            span,
            #[inline(always)]
            |_, words| {
                for (out, &word) in cut::front(&mut out, words.len()).iter_mut().zip(words) {
                    *out = W::truncated(word);
                }
            },
        );
    });
    let parts = sort_in_parts(&mut all, 0, sorter, without_repeats);
    let (len, width) =
        (parts.iter().map(|part| part.len()).sum(), column.count * column.dtype.size());
    let mut values = Buffer::<u8>::scratch(len * width)?;
    let mut unclaimed = &mut values[..];
    let tasks = parts.iter().map(|&part| (part, cut::front(&mut unclaimed, part.len() * width)));
    threads::for_each(tasks, |(part, out)| {
        let mut wide = [0; CHUNK];
        for (part, out) in part.chunks(CHUNK).zip(out.chunks_mut(CHUNK * width)) {
            let wide = &mut wide[..part.len()];
            wide.iter_mut().zip(part).for_each(|(wide, &word)| *wide = word.into());
            match packing {
                Some(packing) => packing.unpack(wide, out),
                None => words::decode(column.dtype, wide, out),
            }
        }
        for word in ambiguous_words(words.dtype) {
            if let Ok(rank) = part.binary_search(&W::truncated(word))
                && let Some(first) = words.position(word)
            {
                out[rank * width..][..width]
                    .copy_from_slice(&words.bytes[first * width..][..width]);
            }
        }
    });
    Ok(OwnedItems { len, elements: OwnedElements::Numbers(values) })
}

fn without_repeats<W: Word>(sorted: &mut [W]) -> &[W] {
    let Some(&(mut last)) = sorted.first() else { return sorted };
    let has_repeats = vectorized(
        #[inline(always)]
        || sorted.iter().zip(&sorted[1..]).fold(false, |found, (a, b)| found | (a == b)),
    );
    if !has_repeats {
        return sorted;
    }
    let mut kept = 1;
    for at in 1..sorted.len() {
        let word = sorted[at];
        sorted[kept.min(at)] = word;
        (kept, last) = (kept + usize::from(word != last), word);
    }
    &sorted[..kept]
}

/// Reads the results off the `order` of all the keys.
fn from_order(column: KeyColumn, order: &[u64], request: Request) -> Result<Uniques> {
    let len = order.len();
    let spans = cut::spans(0..len, 2 * threads::task_len(len, 1));
    let sizes = threads::map(len / 8, spans.clone(), |span| {
        order[span].iter().map(|entry| 1 - (entry >> 63) as usize).sum::<usize>()
    });
    let count = sizes.iter().sum();
    let scratch = |is_wanted: bool, len| is_wanted.then(|| Buffer::<i64>::scratch(len)).transpose();
    let mut index = Buffer::<i64>::scratch(count)?;
    let (mut inverse, mut counts) =
        (scratch(request.inverse, len)?, scratch(request.counts, count)?);

    let ids = inverse.as_deref_mut().map(as_atomic);
    let (mut free_index, mut free_counts, mut claimed) = (&mut index[..], counts.as_deref_mut(), 0);
    let tasks = spans.zip(sizes).map(|(span, size)| {
        claimed += size;
        let counts = free_counts.as_mut().map(|counts| cut::front(counts, size));
        (span, claimed - size, cut::front(&mut free_index, size), counts)
    });
    threads::for_each(tasks, |(span, before, index, counts)| {
        let mut found = 0;
        for &entry in &order[span.clone()] {
            let position = (entry & !REPEAT) as usize;
            if let Some(first) = index.get_mut(found) {
                *first = position as i64;
            }
            found += usize::from(entry & REPEAT == 0);
            if let Some(ids) = ids {
                ids[position].store((before + found) as i64 - 1, Relaxed);
            }
        }
        // The repeats at the start of a span belong to the task before.
        let starts = span.filter(|&at| order[at] & REPEAT == 0);
        for (count, start) in counts.into_iter().flatten().zip(starts) {
            *count = 1 + order[start + 1..].iter().take_while(|&entry| entry & REPEAT != 0).count()
                as i64;
        }
    });
    let values = request.values.then(|| column.take(&index)).transpose()?;
    Ok(Uniques { values, index: Some(index), inverse, counts })
}

/// Gives slots to `keys`, which are `column` or its packed rows, and puts the slots in order.
fn from_slots(
    column: KeyColumn,
    keys: KeyColumn,
    addressing: Addressing,
    request: Request,
) -> Result<Uniques> {
    let slots = Slots::of(keys, addressing)?;
    let rows = slots.rows().filter(|_| request.transposed.is_none());
    let Tally { mut firsts, mut counts } = match rows {
        Some(rows) => Tally::of_rows(&slots, rows, request.counts)?,
        None => {
            Tally::of(&slots, Some(request.transposed.unwrap_or(&[slots.len])), request.counts)?
        }
    };
    firsts.truncate(slots.count);
    counts.truncate(slots.count);

    // The slots that have keys, in the order of the result, unless that is all of them in turn.
    let mut listed = rows.is_none().then(|| used_slots(&firsts)).transpose()?;
    if let Some(used) = listed.as_mut().filter(|_| !request.sorted) {
        *used = by_first_appearance(used, &firsts, slots.len)?;
    }
    // A direct slot is as good as its key, unless that is a row or may be either zero.
    let lowest = match addressing {
        Addressing::Direct { lowest, .. } if column.count == 1 && !column.dtype.is_float() => {
            Some(lowest)
        }
        _ => None,
    };
    if let Some(listed) = listed.as_ref().filter(|_| request.index || lowest.is_none()) {
        firsts = gather(&firsts, listed)?;
    }
    let take = |firsts: &[i64]| match request.transposed {
        None => column.take(firsts),
        Some(shape) => {
            let place = |&first| transposed(first as usize, shape.iter().rev().copied()) as i64;
            column.take(&Buffer::collect(firsts.iter().map(place))?)
        }
    };
    // Direct slots are in the order of their keys already.
    let values = if request.sorted && slots.rows().is_some() {
        let distinct = take(&firsts)?;
        let distinct = KeyColumn { keys: Keys::plain(distinct.view()), ..column };
        // Packed rows are ordered in one step.
        let is_packed = keys.count < column.count && request.transposed.is_none();
        let packed = is_packed.then(|| keys.take(&firsts)).transpose()?;
        let packed = packed.as_ref().map(|own| KeyColumn { keys: Keys::plain(own.view()), ..keys });
        let ranked = order(packed.unwrap_or(distinct), request.sorter);
        let ranked = positions(ranked?)?;
        let values = request.values.then(|| distinct.take(&ranked)).transpose()?;
        if request.index {
            firsts = gather(&firsts, &ranked)?;
        }
        listed = Some(ranked);
        values
    } else if let Some((lowest, listed)) = lowest.zip(listed.as_ref()) {
        request.values.then(|| keys_of_slots(column.dtype, lowest, listed)).transpose()?
    } else {
        request.values.then(|| take(&firsts)).transpose()?
    };

    let inverse = request.inverse.then(|| inverse(&slots, listed.as_deref())).transpose()?;
    let counts = match listed {
        Some(listed) if request.counts => gather(&counts, &listed)?,
        _ => counts,
    };
    Ok(Uniques { values, index: request.index.then_some(firsts), inverse, counts: Some(counts) })
}

fn keys_of_slots(dtype: DType, lowest: u64, slots: &[i64]) -> Result<OwnedItems> {
    let mut keys = Buffer::scratch(slots.len() * dtype.size())?;
    light_pass(&mut keys, dtype.size(), |span, out| {
        let mut words = [0; CHUNK];
        for (slots, out) in slots[span].chunks(CHUNK).zip(out.chunks_mut(CHUNK * dtype.size())) {
            words.iter_mut().zip(slots).for_each(|(word, &slot)| *word = lowest + slot as u64);
            words::decode(dtype, &words[..slots.len()], out);
        }
    });
    Ok(OwnedItems { len: slots.len(), elements: OwnedElements::Numbers(keys) })
}

/// An order without its marks. It has some only if the keys changed while they were read.
fn positions(order: Buffer<u64>) -> Result<Buffer<i64>> {
    let mut positions = Buffer::scratch(order.len())?;
    light_pass(&mut positions, 1, |span, out| {
        out.iter_mut().zip(&order[span]).for_each(|(out, entry)| *out = (entry & !REPEAT) as i64);
    });
    Ok(positions)
}

fn gather(source: &[i64], positions: &[i64]) -> Result<Buffer<i64>> {
    let mut gathered = Buffer::scratch(positions.len())?;
    light_pass(&mut gathered, 1, |span, out| {
        out.iter_mut().zip(&positions[span]).for_each(|(out, &at)| *out = source[at as usize]);
    });
    Ok(gathered)
}

/// For each key, the place of its slot among those `listed`, or else the slot itself.
fn inverse(slots: &Slots, listed: Option<&[i64]>) -> Result<Buffer<i64>> {
    let (mut inverse, none) = (Buffer::<i64>::scratch(slots.len)?, slots.count as u32);
    let Some(listed) = listed else {
        slots.map_into(&mut inverse, move |slot| if slot == none { -1 } else { i64::from(slot) });
        return Ok(inverse);
    };
    // Each is one more than the id, so that zero is left for a null.
    let mut ids = Buffer::<u32>::scratch(slots.count + 1)?;
    ids.fill(0);
    listed.iter().zip(1..=u32::MAX).for_each(|(&slot, id)| ids[slot as usize] = id);
    let ids = &ids[..];
    slots.map_into(&mut inverse, move |slot| i64::from(ids[slot as usize]) - 1);
    Ok(inverse)
}
