//! Where the bytes of a file come from, and reading one tensor of it from end to end.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use ndtable_tensors::{Buffer, Result, Thresholds, bail};
use xxhash_rust::xxh3::Xxh3Default;

use super::checksum;
use super::received::ReceivedFile;

#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// A pickle, or a mapping.
    Memory(&'a [u8]),
    /// Unlike a mapping, it gives an error if the file shrinks or goes stale meanwhile.
    File(&'a File),
    /// It serves for one load.
    Received(&'a ReceivedFile),
}

impl Input<'_> {
    pub(super) fn len(self) -> Result<usize> {
        Ok(match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(file) => file.metadata()?.len() as usize,
            Self::Received(file) => file.len(),
        })
    }

    /// Fills `out` from `start` on. That must lie within the length that the file had.
    pub(super) fn read(self, start: usize, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Memory(bytes) => out.copy_from_slice(&bytes[start..][..out.len()]),
            Self::Received(file) => file.read(start, out)?,
            Self::File(mut file) => {
                file.seek(SeekFrom::Start(start as u64))?;
                match file.read_exact(out) {
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                        bail!(DataLoss, "The table file is cut short: it shrank while it was read")
                    }
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }

    /// The checksum of the tensor in `range`. Bytes in memory are not copied, and threads share
    /// them.
    pub(super) fn checksum(self, range: Range<usize>) -> Result<u64> {
        match self {
            Self::Memory(bytes) => return checksum::of(&bytes[range]),
            Self::Received(file) => return Ok(file.checksum(range)),
            Self::File(_) => {}
        }
        let mut tensor = TensorStream::new(self, String::new(), range);
        while tensor.unread() > 0 {
            tensor.advance(tensor.unread().min(Thresholds::current().read_bytes))?;
        }
        Ok(tensor.checksum())
    }
}

/// One tensor, read in order, with the checksum of what has been read.
pub struct TensorStream<'a> {
    pub name: String,
    input: Input<'a>,
    unread: Range<usize>,
    checksum: Box<Xxh3Default>,
    /// Holds what was read last.
    block: Buffer<u8>,
    block_len: usize,
}

impl<'a> TensorStream<'a> {
    pub fn new(input: Input<'a>, name: String, unread: Range<usize>) -> Self {
        Self {
            name,
            input,
            unread,
            checksum: Box::default(),
            block: Buffer::default(),
            block_len: 0,
        }
    }

    pub fn unread(&self) -> usize {
        self.unread.len()
    }

    /// Reads the next `len` bytes, of which there must be enough.
    pub fn advance(&mut self, len: usize) -> Result<()> {
        assert!(len <= self.unread(), "a tensor is not read past its end");
        self.block.grow(len.saturating_sub(self.block.len()))?;
        self.input.read(self.unread.start, &mut self.block[..len])?;
        if let Input::Received(file) = self.input {
            file.release(self.unread.start..self.unread.start + len);
        }
        self.checksum.update(&self.block[..len]);
        (self.unread.start, self.block_len) = (self.unread.start + len, len);
        Ok(())
    }

    /// What [`Self::advance`] read last.
    pub fn block(&self) -> &[u8] {
        &self.block[..self.block_len]
    }

    pub fn into_block(mut self) -> Buffer<u8> {
        self.block.truncate(self.block_len);
        self.block
    }

    /// The number that lies `distance` bytes ahead.
    pub fn peek(&self, distance: usize) -> Result<usize> {
        let mut number = [0; size_of::<usize>()];
        self.input.read(self.unread.start + distance, &mut number)?;
        Ok(usize::from_le_bytes(number))
    }

    pub fn checksum(&self) -> u64 {
        self.checksum.digest()
    }
}
