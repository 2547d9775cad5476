//! Looking for the keys of one column in another. The two have one dtype and count, and neither a
//! null nor a NaN has a match.

use arrayvec::ArrayVec;
use ndtable_tensors::{Buffer, Out, Result, cut};

use super::column::KeyColumn;
use super::light_pass;
use super::slots::{Slots, with_comparable, with_slots};
use super::sorting::Sorter;
use super::strategy::{self, Job, MAX_COMPARED, Strategy};
use super::tally::{NOWHERE, Tally};
use super::words::Words;

/// Calls `work` with the slots of both columns. Only the keys of the shorter are indexed.
pub(super) fn with_common_slots<R>(
    left: KeyColumn,
    right: KeyColumn,
    work: impl FnOnce(&Slots, &Slots) -> Result<R>,
) -> Result<R> {
    let (is_swapped, total) = (left.len() < right.len(), left.len() + right.len());
    let (build, probe) = if is_swapped { (left, right) } else { (right, left) };
    with_comparable(build, probe, |build, probe| {
        let Strategy::Slots(addressing) =
            strategy::choose(Job::Numbering, build, total, Sorter::PORTABLE)
        else {
            unreachable!("only slots number keys")
        };
        with_slots(build, probe, addressing, |built, probed| {
            if is_swapped { work(built, probed) } else { work(probed, built) }
        })
    })
}

/// Fills `out` with whether each of `keys` is in `set` or, with `invert`, is not.
pub fn isin(keys: KeyColumn, set: KeyColumn, invert: bool, out: &mut [impl Out<u8>]) -> Result<()> {
    let invert = u8::from(invert);
    if keys.len() < set.len() && set.len() > MAX_COMPARED {
        return with_common_slots(keys, set, |keys, set| test_bitmap(keys, set, invert, out));
    }
    with_comparable(set, keys, |set, keys| {
        match strategy::choose(Job::Membership, set, keys.len() + set.len(), Sorter::PORTABLE) {
            Strategy::Compare(words) => {
                let mut values: ArrayVec<_, MAX_COMPARED> = (0..words.len())
                    .filter(|&at| !set.keys.nulls.at(at))
                    .map(|at| at as u64)
                    .collect();
                words.pick(&mut values);
                compare(keys, &values, invert, out);
                Ok(())
            }
            Strategy::Slots(addressing) => with_slots(set, keys, addressing, |set, keys| {
                if set.rows().is_none() {
                    return test_bitmap(keys, set, invert, out);
                }
                let none = set.count as u32;
                keys.map_into(out, move |slot| u8::from(slot != none) ^ invert);
                Ok(())
            }),
            Strategy::Sort(_) => unreachable!("membership needs no order"),
        }
    })
}

fn compare(keys: KeyColumn, values: &[u64], invert: u8, out: &mut [impl Out<u8>]) {
    #[inline(always)]
    fn against<const N: usize>(values: &[u64], words: &[u64], flags: &mut [u8]) {
        let values: [u64; N] = std::array::from_fn(|at| values[at.min(values.len() - 1)]);
        for (flag, word) in flags.iter_mut().zip(words) {
            *flag = u8::from(values.iter().fold(false, |found, value| found | (value == word)));
        }
    }
    let words: Words = keys.words().expect("only numbers are compared");
    light_pass(out, 1, |span, mut out| {
        let mut flags = [0; crate::CHUNK];
        words.for_each_chunk(
            span,
            #[inline(always)]
            |chunk, words| {
                match values.len() {
                    0 => {}
                    1..=3 => against::<3>(values, words, &mut flags),
                    4..=6 => against::<6>(values, words, &mut flags),
                    _ => against::<MAX_COMPARED>(values, words, &mut flags),
                }
                for (flag, &null) in
                    flags.iter_mut().zip(keys.keys.nulls.0.get(chunk).unwrap_or_default())
                {
                    *flag &= u8::from(null == 0);
                }
                for (out, flag) in cut::front(&mut out, words.len()).iter_mut().zip(&flags) {
                    out.set(flag ^ invert);
                }
            },
        );
    });
}

fn test_bitmap(keys: &Slots, set: &Slots, invert: u8, out: &mut [impl Out<u8>]) -> Result<()> {
    let mut bitmap = Buffer::<u32>::zeroed(set.count / 32 + 1)?;
    let bits = &mut bitmap[..];
    set.for_each_chunk(0..set.len, &mut |_, slots| {
        slots.iter().for_each(|&slot| bits[slot as usize / 32] |= 1 << (slot % 32));
    });
    bits[set.count / 32] &= !(1 << (set.count % 32));
    let bits = &*bits;
    keys.map_into(out, move |slot| (bits[slot as usize / 32] >> (slot % 32)) as u8 & 1 ^ invert);
    Ok(())
}

/// Fills `out` with the first position in `haystack` of each of `keys`, or with `default`.
pub fn index_of(
    keys: KeyColumn,
    haystack: KeyColumn,
    default: i64,
    out: &mut [impl Out<i64>],
) -> Result<()> {
    with_common_slots(keys, haystack, |keys, haystack| {
        let mut firsts = Tally::of(haystack, Some(&[haystack.len]), false)?.firsts;
        firsts[haystack.count] = NOWHERE;
        firsts
            .iter_mut()
            .for_each(|first| *first = if *first == NOWHERE { default } else { *first });
        let firsts = &firsts[..];
        keys.map_into(out, move |slot| firsts[slot as usize]);
        Ok(())
    })
}
