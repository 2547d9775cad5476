//! Dictionary-encoded columns, cut down to the entries that they use.

use std::hash::{BuildHasher, RandomState};

use crate::{Buffer, Nulls, Result, bail};

/// The code of a null.
pub const NULL_CODE: u32 = u32::MAX;

/// With more entries than this for each row, a cell for every entry costs more than hashing.
const MAX_CELLS_PER_ROW: usize = 16;

/// The positions at which `codes` first use one of the `entries`, and new codes that count those.
///
/// Working on those entries in turn is then the same as working on the column in turn. Time and
/// memory follow the number of codes, however many entries there are.
pub fn first_uses(
    codes: &[i64],
    nulls: Nulls,
    entries: usize,
) -> Result<(Buffer<u64>, Buffer<u32>)> {
    if entries / MAX_CELLS_PER_ROW <= codes.len() {
        return renumber(codes, nulls, entries, entries, |code, _, _| code as usize);
    }
    let cells = (2 * codes.len()).next_power_of_two().max(2);
    let multiplier = RandomState::new().hash_one(0) | 1;
    renumber(codes, nulls, entries, cells, |code, ranks, firsts| {
        let hash = (code as u64).wrapping_mul(multiplier);
        let mut cell =
            ((hash ^ hash >> 32).wrapping_mul(multiplier) >> (64 - cells.ilog2())) as usize;
        while ranks[cell] != 0 && codes[firsts[ranks[cell] as usize - 1] as usize] != code {
            cell = (cell + 1) & (cells - 1);
        }
        cell
    })
}

/// Keeps the rank of each code in the one of `cells` that `cell_of` finds for it.
fn renumber(
    codes: &[i64],
    nulls: Nulls,
    entries: usize,
    cells: usize,
    cell_of: impl Fn(i64, &[u32], &[u64]) -> usize,
) -> Result<(Buffer<u64>, Buffer<u32>)> {
    let mut firsts = Buffer::default();
    let mut new_codes = Buffer::zeroed(codes.len())?;
    let mut ranks = Buffer::<u32>::zeroed(cells)?; // from 1, so that 0 is unused
    let ranks = &mut ranks[..];
    for (position, (&code, new_code)) in codes.iter().zip(new_codes.iter_mut()).enumerate() {
        if nulls.at(position) {
            *new_code = NULL_CODE;
            continue;
        }
        if code as usize >= entries {
            bail!(InvalidArgument, "The dictionary index at position {position} is out of range");
        }
        let cell = cell_of(code, ranks, &firsts);
        if ranks[cell] == 0 {
            firsts.push(position as u64)?;
            if firsts.len() >= NULL_CODE as usize {
                bail!(ResourceExhausted, "A column uses more than 2^32 - 2 dictionary entries");
            }
            ranks[cell] = firsts.len() as u32;
        }
        *new_code = ranks[cell] - 1;
    }
    Ok((firsts, new_codes))
}
