//! A set of row numbers, whose cost depends on its members and hardly on the table's size.

use std::hint::select_unpredictable;

use ndtable_tensors::{Buffer, Result, prefetch_l2};

use crate::batch::compress::set_bits;
use crate::{MISSING, Row};

const WORD_ROWS: usize = u64::BITS as usize;
const BLOCK_WORDS: usize = 8;
const BLOCK_ROWS: usize = BLOCK_WORDS * WORD_ROWS;

/// A bitmap in blocks. An insert adds at most one block for each of its rows.
#[derive(Default)]
pub struct RowSet {
    /// For each block, where its words end, or 0 if it has none.
    ends: Buffer<u32>,
    words: Buffer<u64>,
    len: usize,
}

impl RowSet {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn try_clone(&self) -> Result<Self> {
        let (ends, words) = (Buffer::copy_of(&self.ends)?, Buffer::copy_of(&self.words)?);
        Ok(Self { ends, words, len: self.len })
    }

    pub fn nbytes(&self) -> usize {
        self.ends.nbytes() + self.words.nbytes()
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.word_of(row).is_some_and(|word| self.words[word] & bit_of(row) != 0)
    }

    /// Sets to `MISSING` each of `rows` for which `row - first_row` is a member. `meanwhile` sees
    /// them as they were, while their bits are fetched.
    #[inline]
    pub fn mask_rows(&self, rows: &mut [Row], first_row: Row, meanwhile: impl FnOnce(&[Row])) {
        let own = |row: Row| row.saturating_sub(first_row) as usize;
        for word in rows.iter().filter_map(|&row| self.word_of(own(row))) {
            prefetch_l2(self.words.as_ptr().wrapping_add(word));
        }
        meanwhile(rows);
        for row in rows {
            let is_member = self.contains(own(*row)) & (*row >= first_row);
            *row = select_unpredictable(is_member, MISSING, *row);
        }
    }

    /// Takes any memory that `rows` need, for [`Self::insert_with_room`].
    pub fn make_room(&mut self, rows: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let blocks = rows.map(|row| row / BLOCK_ROWS);
        let (count, first, end) =
            blocks.clone().fold((0, usize::MAX, 0), |(count, first, end), block| {
                (count + 1, first.min(block), end.max(block + 1))
            });
        self.ends.grow(end.saturating_sub(self.ends.len()))?;
        match (first..end).len() {
            // A pass over all the blocks between the rows is then the shorter one.
            spanned if spanned <= count => self.add_blocks(spanned, first..end),
            _ => self.add_blocks(count, blocks),
        }
    }

    /// Gives words to those of `count` `blocks` that have none.
    fn add_blocks(&mut self, count: usize, blocks: impl Iterator<Item = usize>) -> Result<()> {
        let old_end = self.words.len();
        self.words.reserve((count * BLOCK_WORDS).min(self.ends.len() * BLOCK_WORDS - old_end))?;
        let (ends, mut last_end) = (&mut self.ends[..], old_end as u32);
        for block in blocks {
            let end = &mut ends[block];
            last_end += BLOCK_WORDS as u32 * u32::from(*end == 0);
            *end = select_unpredictable(*end == 0, last_end, *end);
        }
        self.words.grow(last_end as usize - old_end).map(drop)
    }

    pub fn insert(&mut self, rows: impl Iterator<Item = usize> + Clone) -> Result<()> {
        self.make_room(rows.clone()).map(|()| self.insert_with_room(rows))
    }

    pub fn insert_with_room(&mut self, rows: impl Iterator<Item = usize>) {
        let (ends, words, mut added) = (&self.ends[..], &mut self.words[..], 0);
        for row in rows {
            let word = &mut words[word_in(ends, row).expect("room was made")];
            added += usize::from(*word & bit_of(row) == 0);
            *word |= bit_of(row);
        }
        self.len += added;
    }

    /// Returns whether `row` was a member.
    pub fn remove(&mut self, row: usize) -> bool {
        let word = self.word_of(row).filter(|_| self.contains(row));
        word.inspect(|&word| self.words[word] ^= bit_of(row)).inspect(|_| self.len -= 1).is_some()
    }

    /// The members, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let blocks = (0..).step_by(BLOCK_ROWS).zip(self.ends.iter()).filter(|&(_, &end)| end > 0);
        let words = blocks.flat_map(|(first, &end)| {
            (first..).step_by(WORD_ROWS).zip(&self.words[end as usize - BLOCK_WORDS..end as usize])
        });
        words.flat_map(|(first, &word)| set_bits(word).map(move |bit| first + bit))
    }

    #[inline]
    fn word_of(&self, row: usize) -> Option<usize> {
        word_in(&self.ends, row)
    }
}

#[inline]
fn word_in(ends: &[u32], row: usize) -> Option<usize> {
    let start = (*ends.get(row / BLOCK_ROWS)? as usize).checked_sub(BLOCK_WORDS)?;
    Some(start + row % BLOCK_ROWS / WORD_ROWS)
}

#[inline]
fn bit_of(row: usize) -> u64 {
    1 << (row % WORD_ROWS)
}
