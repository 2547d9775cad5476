//! A set of row numbers, whose memory and time follow its members and hardly the table's size.

use ndtable_tensors::{Buffer, Result};

use crate::sieve::set_bits;

const WORD_ROWS: usize = u64::BITS as usize;
const BLOCK_WORDS: usize = 8;
const BLOCK_ROWS: usize = BLOCK_WORDS * WORD_ROWS;

/// A bitmap, without the blocks in which no bit has ever been set.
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

    pub fn nbytes(&self) -> usize {
        self.ends.nbytes() + self.words.nbytes()
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.word_of(row).is_some_and(|word| self.words[word] & bit_of(row) != 0)
    }

    /// Takes any memory that `row` needs, after which inserting it cannot fail.
    #[inline]
    pub fn make_room(&mut self, row: usize) -> Result<usize> {
        self.word_of(row).map_or_else(|| self.add_block(row), Ok)
    }

    #[inline]
    pub fn insert(&mut self, row: usize) -> Result<()> {
        let word = self.make_room(row)?;
        self.len += usize::from(self.words[word] & bit_of(row) == 0);
        self.words[word] |= bit_of(row);
        Ok(())
    }

    /// Returns whether `row` was a member.
    pub fn remove(&mut self, row: usize) -> bool {
        let word = self.word_of(row).filter(|_| self.contains(row));
        word.inspect(|&word| self.words[word] ^= bit_of(row)).inspect(|_| self.len -= 1).is_some()
    }

    /// The members, rising.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let blocks = (0..).step_by(BLOCK_ROWS).zip(self.ends.iter()).filter(|&(_, &end)| end > 0);
        let words = blocks.flat_map(|(first, &end)| {
            (first..).step_by(WORD_ROWS).zip(&self.words[end as usize - BLOCK_WORDS..end as usize])
        });
        words.flat_map(|(first, &word)| set_bits(word).map(move |bit| first + bit))
    }

    #[inline]
    fn word_of(&self, row: usize) -> Option<usize> {
        let start = (*self.ends.get(row / BLOCK_ROWS)? as usize).checked_sub(BLOCK_WORDS)?;
        Some(start + row % BLOCK_ROWS / WORD_ROWS)
    }

    #[cold]
    fn add_block(&mut self, row: usize) -> Result<usize> {
        self.ends.grow((row / BLOCK_ROWS + 1).saturating_sub(self.ends.len()))?;
        self.words.grow(BLOCK_WORDS)?;
        self.ends[row / BLOCK_ROWS] = self.words.len() as u32;
        self.make_room(row)
    }
}

#[inline]
fn bit_of(row: usize) -> u64 {
    1 << (row % WORD_ROWS)
}
