//! Buffered output that keeps a checksum of what passes through it.

use std::io::Write;
use std::ops::Range;

use ndtable_tensors::{Buffer, Result, cut};
use xxhash_rust::xxh3::Xxh3Default;

/// Whole, aligned huge pages let the page cache hold the file in them, which speeds up mapping.
const BLOCK: usize = 2 << 20;

pub struct ChecksumWriter<'a> {
    out: &'a mut dyn Write,
    block: Buffer<u8>,
    filled: usize,
    /// How much of the block the checksum has seen.
    summed: usize,
    checksum: Xxh3Default,
}

impl<'a> ChecksumWriter<'a> {
    /// A sink for about `size` bytes.
    pub fn new(out: &'a mut dyn Write, size: usize) -> Result<Self> {
        let block = Buffer::zeroed(size.clamp(1, BLOCK))?;
        Ok(Self { out, block, filled: 0, summed: 0, checksum: Xxh3Default::new() })
    }

    #[inline]
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.filled == self.block.len() {
                self.flush()?;
            }
            let (now, later) = bytes.split_at(bytes.len().min(self.block.len() - self.filled));
            self.block[self.filled..][..now.len()].copy_from_slice(now);
            self.filled += now.len();
            bytes = later;
        }
        Ok(())
    }

    /// Writes `len` items of `width` bytes, which `fill` makes a run at a time.
    pub fn write_in_runs(
        &mut self,
        len: usize,
        width: usize,
        mut fill: impl FnMut(Range<usize>, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        const RUN_BYTES: usize = 1 << 16;
        let step = RUN_BYTES.div_ceil(width);
        let mut run = Buffer::zeroed(step.min(len) * width)?;
        cut::spans(0..len, step).try_for_each(|span| {
            let run = &mut run[..span.len() * width];
            fill(span, run)?;
            self.write(run)
        })
    }

    /// The checksum of the bytes written since this was last called.
    pub fn take_checksum(&mut self) -> u64 {
        self.sum();
        std::mem::take(&mut self.checksum).digest()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.sum();
        self.out.write_all(&self.block[..self.filled])?;
        (self.filled, self.summed) = (0, 0);
        Ok(())
    }

    fn sum(&mut self) {
        self.checksum.update(&self.block[self.summed..self.filled]);
        self.summed = self.filled;
    }
}
