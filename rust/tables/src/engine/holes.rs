//! The rows that removal has freed in an `Index`.

use ndtable_tensors::{Buffer, Result};

/// A bitmap of free rows under two summaries, in which a bit says that a word below is not zero.
#[derive(Default)]
pub struct Holes {
    levels: [Buffer<u64>; 3],
    /// Stands in for `levels` in a mapped file: a bit for each row that is not free.
    mapped_live: Option<Buffer<u8>>,
}

pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

impl Holes {
    pub fn mapped(live: Buffer<u8>) -> Self {
        Self { mapped_live: Some(live), ..Self::default() }
    }

    /// Holes at those of the first `rows` rows that `is_hole` names.
    pub fn from_fn(rows: usize, is_hole: impl Fn(usize) -> bool) -> Result<Self> {
        let mut holes = Self::default();
        holes.cover(rows)?;
        (0..rows).filter(|&row| is_hole(row)).for_each(|row| holes.insert(row));
        Ok(holes)
    }

    pub fn try_clone(&self) -> Result<Self> {
        let [rows, middle, top] = self.levels.each_ref().map(|level| Buffer::copy_of(level));
        Ok(Self { levels: [rows?, middle?, top?], mapped_live: None })
    }

    pub fn nbytes(&self) -> usize {
        self.levels
            .iter()
            .map(Buffer::nbytes)
            .chain(self.mapped_live.as_ref().map(Buffer::nbytes))
            .sum()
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

    pub fn insert(&mut self, mut index: usize) {
        for level in &mut self.levels {
            level[index / 64] |= 1 << (index % 64);
            index /= 64;
        }
    }

    pub fn remove(&mut self, mut index: usize) {
        for level in &mut self.levels {
            level[index / 64] &= !(1 << (index % 64));
            index /= 64;
            if level[index] != 0 {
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
}
