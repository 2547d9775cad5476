//! Eviction of the least recently, or least often, updated rows. It allocates nothing, and so cannot fail.

use std::cmp::Ordering;

use super::stamps::{Stamp, StampDictionary, column_in};
use crate::engine::Engine;

/// An overfull table evicts one part in this many of `max_rows`, which amortizes the scan.
const EVICTION_RATIO: usize = 16;

/// Removes the rows that were last written more than `ttl` updates before `now`, and counts them.
pub fn expire(engine: &mut Engine, stamps: &StampDictionary, now: Stamp, ttl: u64) -> usize {
    let (column, len) = (column_in(engine.store()), engine.store().len());
    engine.remove_where(column, |codes, row| {
        now.step.saturating_sub(stamps.of_row(codes, row).step) > ttl
    });
    len - engine.store().len()
}

/// Removes the rows written longest ago, if there are more than `max_rows`. Those written `now` go
/// only if they alone are too many. Of rows written together, the later ones go first.
///
/// With `frequencies`, one for each row, the lowest go first, and age only breaks ties. It returns
/// how many rows it removed.
#[inline]
pub fn evict(
    engine: &mut Engine,
    stamps: &StampDictionary,
    now: Stamp,
    max_rows: usize,
    frequencies: Option<&[u8]>,
) -> usize {
    let (store, len) = (engine.store(), engine.store().len());
    if len <= max_rows {
        return 0;
    }
    let earlier = stamps.of_rows(store).filter(|time| time.write < now.write).count();
    let count = (len - (max_rows - max_rows / EVICTION_RATIO)).min(earlier).max(len - max_rows);
    let Some(frequencies) = frequencies else {
        remove_oldest(engine, stamps, count, now.write, |_, write| write);
        return count;
    };
    let mut histogram = [0; 1 << u8::BITS];
    for (time, &frequency) in stamps.of_rows(store).zip(frequencies) {
        histogram[usize::from(frequency)] += usize::from(time.write < now.write);
    }
    // All the rows below the frequency `cutoff` go, and the oldest of those at it.
    let totals = histogram.iter().scan(0, |total, rows| {
        *total += rows;
        Some(*total)
    });
    let cutoff = totals.take_while(|&total| total < count).count();
    remove_oldest(engine, stamps, count, now.write, |row, write| {
        match usize::from(frequencies[row]).cmp(&cutoff) {
            Ordering::Less if write < now.write => 0,
            Ordering::Equal => write,
            _ => now.write,
        }
    });
    count
}

/// Removes the `count` rows of the lowest `rank`, which maps a row and its write to a write.
#[inline(never)]
fn remove_oldest(
    engine: &mut Engine,
    stamps: &StampDictionary,
    count: usize,
    latest: u64,
    rank: impl Fn(usize, u64) -> u64,
) {
    let (store, column) = (engine.store(), column_in(engine.store()));
    let writes =
        || stamps.of_rows(store).enumerate().map(|(row, time)| rank(row, time.write.min(latest)));
    let (last_write, mut ties) = threshold(writes, count, latest);
    engine.remove_where(column, |codes, row| {
        let write = rank(row, stamps.of_row(codes, row).write.min(latest));
        let wins_tie = write == last_write && ties > 0;
        ties -= usize::from(wins_tie);
        write < last_write || wins_tie
    });
}

/// The latest among the `count` oldest `writes`, and how many of those share it.
fn threshold<I: Iterator<Item = u64>>(
    writes: impl Fn() -> I,
    mut count: usize,
    latest: u64,
) -> (u64, usize) {
    const DIGIT_BITS: u32 = 10;
    let mut low = writes().min().unwrap_or(latest);
    // Each pass narrows the range that holds it to one part in 1,024.
    let mut bits = u64::BITS - (latest - low).leading_zeros();
    while bits > 0 {
        bits = bits.saturating_sub(DIGIT_BITS);
        let mut counts = [0u32; 1 << DIGIT_BITS];
        for distance in writes().filter_map(|write| write.checked_sub(low)) {
            counts.get_mut((distance >> bits) as usize).into_iter().for_each(|count| *count += 1);
        }
        for part in counts.map(|part| part as usize) {
            if part >= count {
                break;
            }
            (count, low) = (count - part, low + (1 << bits));
        }
    }
    (low, count)
}
