//! Building a table in parallel from integer keys that are nearly all distinct.
//!
//! Every key is appended as a row, and the buckets are filled as in a rehash. The few rows that
//! turn out to be duplicates are then removed.

use ndtable_tensors::{Buffer, Elements, Result, prefetch, threads};

use super::Engine;
use super::buckets::Duplicate;
use super::write::Placement;
use crate::batch::compress::set_bits;
use crate::batch::keys::ProbeKeys;
use crate::{MAX_ENTRIES, Row};

/// The bytes of the keys, if a bulk build supports them.
pub fn keys_for<'a>(probes: &'a ProbeKeys) -> Option<&'a [u8]> {
    let Elements::Numbers(keys) = probes.keys.elements() else { return None };
    (!probes.nulls.may_hold_any() && probes.keys.len() <= MAX_ENTRIES).then_some(keys)
}

impl Engine {
    /// Assigns rows to the `keys` from position `done` on. The table holds only the earlier ones.
    pub(super) fn bulk_build(
        &mut self,
        keys: &[u8],
        done: usize,
        placement: &mut Placement,
    ) -> Result<()> {
        let Placement { rows, new } = placement;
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
        let gaps = linked
            .and_then(|duplicates| Ok((Gaps::of(&duplicates, self.store.len())?, duplicates)));
        let (gaps, duplicates) = match gaps {
            Ok(found) => found,
            Err(error) => {
                self.store.remove_appended(old_len..old_len + left, new);
                buckets.clear();
                self.replace_buckets(buckets);
                return Err(error);
            }
        };

        if !duplicates.is_empty() {
            self.store.remove_appended(gaps.rows(), new);
            buckets.renumber(|row| gaps.prefetch(row), |row| gaps.closed(row));
        }
        self.buckets = buckets;
        self.removals.note_rehash();
        let rows = &mut rows[done..];
        threads::for_each(threads::tasks(left, rows, 1), |(span, rows)| {
            for (row, at) in rows.iter_mut().zip(span) {
                *row = gaps.closed((old_len + at) as Row);
            }
        });
        for &Duplicate { row, first } in duplicates.iter() {
            rows[row as usize - old_len] = gaps.closed(first);
        }
        Ok(())
    }
}

/// The duplicate rows, as a bitmap with ranks: for each 32 rows, their bits and the number of bits
/// set before them.
struct Gaps(Buffer<[u32; 2]>);

impl Gaps {
    fn of(duplicates: &[Duplicate], row_count: usize) -> Result<Self> {
        let len = if duplicates.is_empty() { 0 } else { row_count.div_ceil(32) };
        let mut words = Buffer::<[u32; 2]>::zeroed(len)?;
        duplicates.iter().for_each(|duplicate| {
            words[duplicate.row as usize / 32][0] |= 1 << (duplicate.row % 32)
        });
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

    /// The number of `row` after the duplicates are removed.
    #[inline]
    fn closed(&self, row: Row) -> Row {
        let [bits, before] = self.0.get(row as usize / 32).copied().unwrap_or_default();
        row - before - (bits & !(u32::MAX << (row % 32))).count_ones()
    }
}
