//! Numbering a batch that fits the CPU cache, with no table to keep and no branch to mispredict.
//!
//! Positions are stored backwards into a direct-mapped cache, so each cell ends up with the first
//! key that maps to it. A key that equals that one has found its first occurrence. The others go
//! round again with another hash.

use std::hint::select_unpredictable;

use ndtable_tensors::{Buffer, Result};

use super::words::{Words, widen};
use crate::Row;
use crate::batch::compress::positions_where;

const CELLS_PER_KEY: usize = 2;
/// Keys that keep colliding are left to the engine, whose hash is seeded, once the later rounds
/// have taken this many times as many as the first.
const MAX_RETRIES_PER_KEY: usize = 2;
const UNKNOWN: Row = Row::MAX;
/// The hash of the first round multiplies by this, and that of each later one also by the next.
const FIRST_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
const FACTOR_RATIO: u64 = 0xbf58_476d_1ce4_e5b9;

/// The id of each pattern of `bits`, in order of first appearance, and the number of ids.
pub fn number(bits: Words) -> Result<Option<(Buffer<Row>, usize)>> {
    let firsts = match bits.dtype.size() {
        8 => first_occurrences::<8>(bits.bytes.as_chunks().0),
        4 => first_occurrences::<4>(bits.bytes.as_chunks().0),
        _ => Ok(None),
    };
    let Some(mut all) = firsts? else { return Ok(None) };
    let (ids, mut count) = (&mut all[..], 0);
    for position in 0..ids.len() {
        let first = ids[position] as usize;
        ids[position] = select_unpredictable(first == position, count, ids[first]);
        count += Row::from(first == position);
    }
    Ok(Some((all, count as usize)))
}

fn first_occurrences<const N: usize>(keys: &[[u8; N]]) -> Result<Option<Buffer<Row>>> {
    let cell_count = |keys: usize| (CELLS_PER_KEY * keys).next_power_of_two().max(2);
    let mut cells = Buffer::<Row>::scratch(cell_count(keys.len()))?;
    let mut firsts = Buffer::<Row>::scratch(keys.len())?;
    let mut factor = FIRST_FACTOR;
    let unknown = round(keys, 0..keys.len(), factor, &mut cells, &mut firsts);

    let mut pending = Buffer::<Row>::scratch(unknown)?;
    let mut places = pending.iter_mut();
    positions_where(&firsts, |first| first == UNKNOWN).for_each(|position| {
        *places.next().expect("they were counted") = position as Row;
    });
    let (mut pending, mut budget) = (&mut pending[..], MAX_RETRIES_PER_KEY * keys.len());
    while !pending.is_empty() {
        let Some(left) = budget.checked_sub(pending.len()) else { return Ok(None) };
        (budget, factor) = (left, factor.wrapping_mul(FACTOR_RATIO));
        let (positions, size) =
            (pending.iter().map(|&at| at as usize), cell_count(4 * pending.len()));
        let size = size.min(cells.len());
        round(keys, positions, factor, &mut cells[..size], &mut firsts);
        let mut kept = 0;
        for at in 0..pending.len() {
            pending[kept] = pending[at];
            kept += usize::from(firsts[pending[at] as usize] == UNKNOWN);
        }
        pending = &mut pending[..kept];
    }
    Ok(Some(firsts))
}

/// Returns how many keys are still unknown. No first occurrence lies after its key, even if the
/// keys change meanwhile.
#[inline(never)]
fn round<const N: usize>(
    keys: &[[u8; N]],
    positions: impl DoubleEndedIterator<Item = usize> + Clone,
    factor: u64,
    cells: &mut [Row],
    firsts: &mut [Row],
) -> usize {
    let (shift, mut unknown) = (cells.len().leading_zeros() + 1, 0);
    let cell = |key: u64| (key.wrapping_mul(factor) >> shift) as usize;
    positions.clone().rev().for_each(|at| cells[cell(widen(&keys[at]))] = at as Row);
    // Short loops with one scattered read each have the most reads under way at once.
    positions.clone().for_each(|at| firsts[at] = cells[cell(widen(&keys[at]))]);
    for at in positions {
        let (key, first) = (widen(&keys[at]), firsts[at] as usize);
        let is_found = (keys.get(first).map_or(!key, widen) == key) & (first <= at);
        firsts[at] = select_unpredictable(is_found, first as Row, UNKNOWN);
        unknown += usize::from(!is_found);
    }
    unknown
}

#[cfg(test)]
mod tests {
    use ndtable_tensors::{DType, Elements, Items};

    use super::*;
    use crate::Keys;
    use crate::arrays::KeyColumn;
    use crate::arrays::slots::Slots;
    use crate::arrays::strategy::Addressing;

    /// 12 keys that share the first of 32 cells in that many `rounds`, and then 4 of them again.
    fn colliding(rounds: u32) -> Vec<u64> {
        let factor = |round| FIRST_FACTOR.wrapping_mul(FACTOR_RATIO.wrapping_pow(round));
        let collides = |key: &u64| (0..rounds).all(|at| key.wrapping_mul(factor(at)) >> 59 == 0);
        let mut keys: Vec<_> = (0..u64::MAX).filter(collides).take(12).collect();
        keys.extend_from_within(3..7);
        keys
    }

    #[test]
    fn keys_that_keep_colliding_get_the_same_ids_from_the_engine() {
        let expected: Vec<Row> = (0..12).chain(3..7).collect();
        for (rounds, gives_up) in [(1, false), (3, true)] {
            let keys = colliding(rounds);
            let words = Words::of(&keys);
            assert_eq!(number(words).unwrap().is_none(), gives_up);

            let keys = Keys::plain(Items { len: 16, elements: Elements::Numbers(words.bytes) });
            let column = KeyColumn { dtype: DType::UInt64, count: 1, keys };
            let slots = Slots::of(column, Addressing::Cached).unwrap();
            assert_eq!((slots.count, slots.rows()), (12, Some(&expected[..])));
        }
    }
}
