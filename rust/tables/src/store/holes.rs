//! The rows that removal has freed.

use std::ops::Range;

use ndtable_tensors::{Buffer, Result};

pub const ROWS_IN_A_WORD: usize = u64::BITS as usize;

/// A bitmap of free rows under two summaries, in which a bit says that a word below is not zero.
#[derive(Default)]
pub struct Holes {
    levels: [Buffer<u64>; 3],
    /// Replaces `levels` in a mapped file: a bit for each row that is not free.
    mapped_live: Option<Buffer<u8>>,
}

pub fn bit(bitmap: &[u8], position: usize) -> bool {
    bitmap.get(position / 8).is_some_and(|byte| byte >> (position % 8) & 1 == 1)
}

impl Holes {
    pub fn mapped(live: Buffer<u8>) -> Self {
        Self { mapped_live: Some(live), ..Self::default() }
    }

    /// A bitmap in which all `rows` are holes.
    pub fn all(mut rows: usize) -> Result<Self> {
        let mut holes = Self::default();
        holes.cover(rows)?;
        for level in &mut holes.levels {
            level.fill(u64::MAX);
            let unused = rows.next_multiple_of(64) - rows;
            level.last_mut().into_iter().for_each(|last| *last >>= unused);
            rows = level.len();
        }
        Ok(holes)
    }

    pub fn try_clone(&self) -> Result<Self> {
        assert!(self.mapped_live.is_none(), "a mapped table is copied from its file");
        let [rows, middle, top] = self.levels.each_ref().map(|level| Buffer::copy_of(level));
        Ok(Self { levels: [rows?, middle?, top?], mapped_live: None })
    }

    pub fn nbytes(&self) -> usize {
        let live = self.mapped_live.as_ref().map(Buffer::nbytes);
        self.levels.iter().map(Buffer::nbytes).chain(live).sum()
    }

    /// Makes room for holes in the first `rows` rows.
    pub fn cover(&mut self, mut rows: usize) -> Result<()> {
        self.levels.iter_mut().try_for_each(|level| {
            rows = rows.div_ceil(64);
            level.grow(rows.saturating_sub(level.len())).map(drop)
        })
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        match &self.mapped_live {
            Some(live) => !bit(live, row),
            None => bit(bytemuck::cast_slice(&self.levels[0]), row),
        }
    }

    /// Whether every word of the bitmap that `rows` touch is all holes.
    #[inline]
    pub fn fill_words_of(&self, rows: Range<usize>) -> bool {
        if let Some(live) = &self.mapped_live {
            let bytes = live.get(rows.start / 8..rows.end.div_ceil(8));
            return bytes.is_some_and(|bytes| bytes.iter().fold(0, |any, byte| any | byte) == 0);
        }
        let words =
            self.levels[0].get(rows.start / ROWS_IN_A_WORD..rows.end.div_ceil(ROWS_IN_A_WORD));
        words.is_some_and(|words| words.iter().all(|&word| word == u64::MAX))
    }

    /// The runs of holes that fill whole words of the bitmap.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        let runs = self.levels[0].chunk_by(|&a, &b| (a == u64::MAX) == (b == u64::MAX));
        runs.filter_map(move |words| {
            end += ROWS_IN_A_WORD * words.len();
            (words[0] == u64::MAX).then(|| end - ROWS_IN_A_WORD * words.len()..end)
        })
    }

    pub fn insert(&mut self, mut position: usize) {
        for level in &mut self.levels {
            level[position / 64] |= 1 << (position % 64);
            position /= 64;
        }
    }

    pub fn remove(&mut self, mut position: usize) {
        for level in &mut self.levels {
            level[position / 64] &= !(1 << (position % 64));
            position /= 64;
            if level[position] != 0 {
                break;
            }
        }
    }

    pub fn lowest(&self) -> Option<usize> {
        let top = self.levels[2].iter().position(|&word| word != 0)?;
        let descend =
            |word: usize, level: &Buffer<u64>| word * 64 + level[word].trailing_zeros() as usize;
        Some(self.levels.iter().rev().fold(top, descend))
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn check_invariants(&self, rows: usize) {
        if self.mapped_live.is_none() {
            assert!(!(rows..self.levels[0].len() * 64).any(|row| self.contains(row)));
        }
        for (level, summary) in self.levels.iter().zip(&self.levels[1..]) {
            for (position, &word) in level.iter().enumerate() {
                assert_eq!(word != 0, bit(bytemuck::cast_slice(summary), position));
            }
        }
    }
}
