//! Building a table on all threads, from integer keys that nearly all differ.
//!
//! Every key gets a row at once, and the buckets are filled as after a load. The few rows that turn
//! out to repeat a key are then squeezed out.

use ndtable_tensors::{Buffer, Elements, Result, prefetch, threads};

use super::Engine;
use super::add::Placement;
use super::buckets::Repeat;
use crate::keys::Probes;
use crate::sieve::set_bits;
use crate::{MAX_ENTRIES, Row};

/// The keys of `probes`, if a table can be built from them in this way.
pub fn keys_for<'a>(probes: &'a Probes) -> Option<&'a [u8]> {
    let Elements::Numbers(keys) = probes.keys.elements() else { return None };
    (!probes.nulls.may_hold_any() && probes.keys.len() <= MAX_ENTRIES).then_some(keys)
}

impl Engine {
    /// Places the `keys` that are not yet `done`, in a table that holds only those that are.
    pub(super) fn build_rest(
        &mut self,
        keys: &[u8],
        done: usize,
        placement: &mut Placement,
    ) -> Result<()> {
        let Placement { rows, is_unlisted, new } = placement;
        let (old_len, left) = (self.store.len(), rows.len() - done);
        let larger = self.buckets_for(old_len + left)?;
        self.store.reserve_keys(old_len + left)?;
        self.store.append_keys(&keys[done * self.key_spec().width()..], left, new)?;
        let mut buckets = std::mem::take(&mut self.buckets);
        match larger {
            Some(larger) => buckets = larger,
            None => buckets.clear(),
        }
        let linked = self.link_distinct(&mut buckets);
        let gaps = linked.and_then(|repeats| Ok((Gaps::of(&repeats, self.store.len())?, repeats)));
        let (gaps, repeats) = match gaps {
            Ok(found) => found,
            Err(error) => {
                self.store.squeeze_out(old_len..old_len + left, new);
                buckets.clear();
                self.replace_buckets(buckets);
                return Err(error);
            }
        };

        if !repeats.is_empty() {
            self.store.squeeze_out(gaps.rows(), new);
            buckets.renumber(|row| gaps.prefetch(row), |row| gaps.closed(row));
        }
        self.buckets = buckets;
        self.wear.note_fresh_buckets();
        *is_unlisted = self.store.len() == rows.len();
        if !*is_unlisted {
            let rows = &mut rows[done..];
            threads::for_each(threads::tasks(left, rows, 1), |(span, rows)| {
                for (row, at) in rows.iter_mut().zip(span) {
                    *row = gaps.closed((old_len + at) as Row);
                }
            });
            for &Repeat { row, first } in repeats.iter() {
                rows[row as usize - old_len] = gaps.closed(first);
            }
        }
        Ok(())
    }
}

/// The rows that have to go. For each 32 rows it has a bit each, and the count of those before.
struct Gaps(Buffer<[u32; 2]>);

impl Gaps {
    fn of(repeats: &[Repeat], row_count: usize) -> Result<Self> {
        let len = if repeats.is_empty() { 0 } else { row_count.div_ceil(32) };
        let mut words = Buffer::<[u32; 2]>::zeroed(len)?;
        repeats
            .iter()
            .for_each(|repeat| words[repeat.row as usize / 32][0] |= 1 << (repeat.row % 32));
        words.iter_mut().fold(0, |count, [bits, before]| {
            *before = count;
            count + bits.count_ones()
        });
        Ok(Self(words))
    }

    fn rows(&self) -> impl Iterator<Item = usize> {
        let words = self.0.iter().enumerate();
        words.flat_map(|(word, &[bits, _])| set_bits(bits.into()).map(move |bit| 32 * word + bit))
    }

    #[inline]
    fn prefetch(&self, row: Row) {
        prefetch(self.0.as_ptr().wrapping_add(row as usize / 32));
    }

    /// Where `row` lies once the gaps are closed.
    #[inline]
    fn closed(&self, row: Row) -> Row {
        let [bits, before] = self.0.get(row as usize / 32).copied().unwrap_or_default();
        row - before - (bits & !(u32::MAX << (row % 32))).count_ones()
    }
}
