//! Every pair of equal keys of two columns. The right one is grouped by a counting sort, and the
//! pairs are counted before any is written.

use ndtable_tensors::memory::usable_memory;
use ndtable_tensors::{Buffer, Result, bail, cut, prefetch, threads};

use super::column::KeyColumn;
use super::search::with_common_slots;
use super::slots::Slots;
use crate::MAX_ENTRIES;
use crate::batch::compress::positions_where;

/// Up to this many pairs of one key are written as one block, with no branch on their number.
const BLOCK: usize = 4;
/// Asking the system for its limit takes too long for a smaller result.
const MAX_UNCHECKED_BYTES: u128 = 16 << 20;
const KEYS_AHEAD: usize = 16;

pub struct Pairs {
    pub left: Buffer<i64>,
    pub right: Buffer<i64>,
}

/// Where the partners of a key begin among the grouped positions, and how many there are.
type Group = [u32; 2];

/// The pairs, by left and then right position. With `keep_unmatched`, a left key with no partner
/// has -1 for one.
pub fn join(left: KeyColumn, right: KeyColumn, keep_unmatched: bool) -> Result<Pairs> {
    if right.len() > MAX_ENTRIES {
        bail!(ResourceExhausted, "The right side of a join passes the limit of {MAX_ENTRIES} keys");
    }
    let step = threads::task_len(left.len(), 1);
    let (partners, matches, sizes) = with_common_slots(left, right, |left, right| {
        let (partners, groups) = group(right, keep_unmatched)?;
        let mut matches = Buffer::<Group>::scratch(left.len)?;
        let sizes = threads::map(
            left.len,
            cut::parts(left.len, step, &mut matches, 1),
            |(span, mut out)| {
                let (mut size, groups) = (0, &groups[..]);
                left.for_each_chunk(span, &mut |_, slots| {
                    let mut pairs = 0;
                    for (out, &slot) in cut::front(&mut out, slots.len()).iter_mut().zip(slots) {
                        *out = groups[slot as usize];
                        pairs += u64::from(out[1]);
                    }
                    size += u128::from(pairs);
                });
                size
            },
        );
        Ok((partners, matches, sizes))
    })?;

    let len = checked_len(sizes.iter().sum())?;
    let mut pairs = Pairs { left: Buffer::scratch(len)?, right: Buffer::scratch(len)? };
    let (mut lefts, mut rights) = (&mut pairs.left[..], &mut pairs.right[..]);
    let tasks = cut::spans(0..left.len(), step).zip(sizes).map(|(span, size)| {
        (span, cut::front(&mut lefts, size as usize), cut::front(&mut rights, size as usize))
    });
    threads::for_each(tasks, |(span, lefts, rights)| {
        expand(span.start, &matches[span], &partners, lefts, rights);
    });
    Ok(pairs)
}

/// One more than each position, grouped by slot, and the group of each slot. The partner of an
/// unmatched key is the zero at the start.
fn group(keys: &Slots, keep_unmatched: bool) -> Result<(Buffer<u32>, Buffer<Group>)> {
    let mut slots = Buffer::<u32>::scratch(keys.len)?;
    keys.map_into(&mut slots, |slot| slot);
    let mut all_groups = Buffer::<Group>::scratch(keys.count + 1)?;
    let (groups, none) = (&mut all_groups[..], keys.count);
    groups.fill([0, 0]);
    slots.iter().for_each(|&slot| groups[slot as usize][1] += 1);
    let mut end = 1;
    for [start, count] in groups.iter_mut() {
        end += *count;
        *start = end;
    }
    let mut all_partners = Buffer::<u32>::scratch(1 + keys.len + BLOCK)?;
    let partners = &mut all_partners[..];
    partners[0] = 0;
    for (position, &slot) in slots.iter().enumerate().rev() {
        let start = &mut groups[slot as usize][0];
        *start -= 1;
        partners[*start as usize] = position as u32 + 1;
    }
    groups[none][1] = 0;
    if keep_unmatched {
        groups.iter_mut().for_each(|group| *group = if group[1] == 0 { [0, 1] } else { *group });
    }
    Ok((all_partners, all_groups))
}

/// Refuses a result that the memory cannot hold. The system may well grant its pages, and end the
/// process once they are written.
fn checked_len(pairs: u128) -> Result<usize> {
    let bytes = pairs * 2 * size_of::<i64>() as u128;
    if bytes > MAX_UNCHECKED_BYTES
        && let limit = usable_memory().unwrap_or(isize::MAX as usize)
        && bytes > limit as u128
    {
        bail!(
            ResourceExhausted,
            "The join has {pairs} pairs, which take {bytes} bytes, but this process may use only \
             {limit}; drop repeated keys, or join a part of the left side at a time"
        );
    }
    Ok(pairs as usize)
}

/// Writes the pairs of the keys from position `first` on.
fn expand(
    first: usize,
    matches: &[Group],
    partners: &[u32],
    lefts: &mut [i64],
    rights: &mut [i64],
) {
    let (mut done, len) = (0, lefts.len());
    positions_where(matches, |[_, count]| count != 0).for_each(|at| {
        if let Some(&[start, _]) = matches.get(at + KEYS_AHEAD) {
            prefetch(partners.as_ptr().wrapping_add(start as usize));
        }
        let [start, count] = matches[at].map(|number| number as usize);
        let mut write = |len: usize| {
            lefts[done..][..len].fill((first + at) as i64);
            for (right, &partner) in rights[done..][..len].iter_mut().zip(&partners[start..][..len])
            {
                *right = i64::from(partner) - 1;
            }
        };
        if count <= BLOCK && done + BLOCK <= len {
            write(BLOCK)
        } else {
            write(count)
        }
        done += count;
    });
}
