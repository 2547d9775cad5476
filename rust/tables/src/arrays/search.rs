//! Looking for the keys of one column in another. The two have one dtype and count, and neither a
//! null nor a NaN has a match.

use arrayvec::ArrayVec;
use bytemuck::{Pod, pod_read_unaligned};
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Out, Result};

use super::column::KeyColumn;
use super::light_pass;
use super::slots::{Slots, with_comparable, with_slots};
use super::sorting::Sorter;
use super::strategy::{self, Job, MAX_COMPARED, Strategy};
use super::tally::{NOWHERE, Tally};
use crate::batch::compress::positions_where;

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
            strategy::choose(Job::Matching, build, total, Sorter::PORTABLE)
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
            Strategy::Compare => {
                compare(keys, set, invert, out);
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

/// Compares bits at their own width, which takes the fewest vectors.
fn compare(keys: KeyColumn, set: KeyColumn, invert: u8, out: &mut [impl Out<u8>]) {
    fn of_width<T: Pod + Eq + Sync, const N: usize>(
        keys: KeyColumn,
        set: KeyColumn,
        invert: u8,
        out: &mut [impl Out<u8>],
    ) {
        let mut values = ArrayVec::<T, { MAX_COMPARED + 1 }>::new();
        let mut has_zero = false;
        for (at, bits) in set.keys.elements.numbers().as_chunks::<N>().0.iter().enumerate() {
            let is_zero = set.dtype.is_float() && set.dtype.canonical(set.dtype.widen(bits)) == 0;
            has_zero |= is_zero && !set.keys.nulls.at(at);
            values.extend(
                (!is_zero && !set.keys.nulls.at(at)).then(|| pod_read_unaligned::<T>(bits)),
            );
        }
        if has_zero {
            let negative: [u8; N] = std::array::from_fn(|at| u8::from(at == N - 1) << 7);
            values.extend([T::zeroed(), pod_read_unaligned(&negative)]);
        }
        let all = keys.keys.elements.numbers().as_chunks::<N>().0;
        light_pass(out, 1, |span, out| {
            let bits = &all[span.clone()];
            match values.len() {
                0 => out.iter_mut().for_each(|out| out.set(invert)),
                1..=2 => against::<T, N, 2>(&values, bits, invert, out),
                3..=5 => against::<T, N, 5>(&values, bits, invert, out),
                6..=8 => against::<T, N, 8>(&values, bits, invert, out),
                _ => against::<T, N, { MAX_COMPARED + 1 }>(&values, bits, invert, out),
            }
            let nulls = keys.keys.nulls.0.get(span).unwrap_or_default();
            positions_where(nulls, |null| null != 0).for_each(|at| out[at].set(invert));
        });
    }

    fn against<T: Pod + Eq, const N: usize, const COUNT: usize>(
        values: &[T],
        keys: &[[u8; N]],
        invert: u8,
        out: &mut [impl Out<u8>],
    ) {
        let values: [T; COUNT] = std::array::from_fn(|at| values[at.min(values.len() - 1)]);
        vectorized(
            #[inline(always)]
            move || {
                for (out, key) in out.iter_mut().zip(keys) {
                    let key = pod_read_unaligned::<T>(key);
                    let is_found = values.iter().fold(false, |found, &own| found | (own == key));
                    out.set(u8::from(is_found) ^ invert);
                }
            },
        );
    }

    match keys.dtype.size() {
        1 => of_width::<u8, 1>(keys, set, invert, out),
        2 => of_width::<u16, 2>(keys, set, invert, out),
        4 => of_width::<u32, 4>(keys, set, invert, out),
        _ => of_width::<u64, 8>(keys, set, invert, out),
    }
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
