//! Dictionary-encoded columns, cut down to the entries that they use.

use crate::{Buffer, Nulls, Result, bail};

/// The code of a null.
pub const NULL_CODE: u32 = u32::MAX;

/// The entries that `codes` use, in order of first use, and new codes that count in that order.
///
/// Working on those entries in turn is then the same as working on the column in turn.
pub fn first_uses(
    codes: &[i64],
    nulls: Nulls,
    entries: usize,
) -> Result<(Buffer<i64>, Buffer<u32>)> {
    if entries >= NULL_CODE as usize {
        bail!(ResourceExhausted, "A dictionary of {entries} entries passes the limit of 2^32 - 2");
    }
    let mut used = Buffer::default();
    let mut new_codes = Buffer::zeroed(codes.len())?;
    let mut ranks = Buffer::<u32>::zeroed(entries)?; // from 1, so that 0 is unused
    for (position, (&code, new_code)) in codes.iter().zip(new_codes.iter_mut()).enumerate() {
        if nulls.at(position) {
            *new_code = NULL_CODE;
            continue;
        }
        let Some(rank) = ranks.get_mut(code as usize) else {
            bail!(InvalidArgument, "The dictionary index at position {position} is out of range");
        };
        if *rank == 0 {
            used.push(code)?;
            *rank = used.len() as u32;
        }
        *new_code = *rank - 1;
    }
    Ok((used, new_codes))
}
