//! The machine's limit for a lookup: one prefetched random read a key.
//!
//! `random_reads BYTES KEYS` prints the median seconds for so many reads over this many bytes.

use std::time::Instant;

use ndtable_tensors::{Buffer, prefetch, threads};

const AHEAD: usize = 32;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments =
        std::env::args().skip(1).map(|text| text.parse()).collect::<Result<Vec<usize>, _>>()?;
    let [bytes, keys] = arguments[..] else { return Err("usage: random_reads BYTES KEYS".into()) };
    let mut table = Buffer::<usize>::zeroed(bytes / size_of::<usize>())?;
    table.fill(1);
    let scatter =
        |n: usize| (n as u128 * 0x9e37_79b9_7f4a_7c15 * 0x2545_f491) as usize % table.len();
    let places: Vec<_> = (0..keys + AHEAD).map(scatter).collect();

    let mut seconds = Vec::new();
    for _ in 0..5 {
        let start = Instant::now();
        let mut out = Buffer::zeroed(keys)?;
        threads::for_each(threads::tasks(keys, &mut out, 1), |(span, out)| {
            for (slot, key) in out.iter_mut().zip(span) {
                prefetch(&table[places[key + AHEAD]]);
                *slot = table[places[key]];
            }
        });
        seconds.push(start.elapsed().as_secs_f64());
        assert!(out.iter().all(|&value| value == 1));
    }
    seconds.sort_by(f64::total_cmp);
    println!("{}", seconds[2]);
    Ok(())
}
