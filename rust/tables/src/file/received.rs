//! A file that arrives in order, from a stream that cannot seek or seeks slowly.
//!
//! A load reads its columns side by side, so the data waits in memory until all of it has come.
//! Each piece is freed once the load has read it, so the table grows as the file shrinks. The
//! index is only summed.

use std::cell::RefCell;
use std::ops::Range;

use ndtable_tensors::{Buffer, Error, Result, bail};
use xxhash_rust::xxh3::Xxh3Default;

use super::header::{Half, Header, PREFIX_BYTES};
use super::names;

const PIECE: usize = 2 << 20;

#[derive(Default)]
pub struct ReceivedFile {
    /// All that comes before the tensors.
    head: Buffer<u8>,
    /// In the order of the file, once its header is known, and without the empty ones.
    tensors: Option<Vec<Tensor>>,
    received: usize,
    /// That of the tensor which is arriving.
    checksum: Box<Xxh3Default>,
}

struct Tensor {
    range: Range<usize>,
    retention: Retention,
    pieces: RefCell<Vec<Buffer<u8>>>,
    checksum: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Retention {
    Never,
    UntilRead,
    /// A default is read whenever its schema is.
    Always,
}

impl ReceivedFile {
    /// How many bytes to ask for next: never more than the file has left, and none at its end.
    pub fn wanted(&self) -> Result<usize> {
        Ok((self.known_end()? - self.received).min(PIECE))
    }

    /// Takes the next `bytes`, which are no more than were wanted. None mean that the stream ended.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.wanted()?, "no more arrives than was asked for");
        if bytes.is_empty() {
            let size = self.received;
            bail!(DataLoss, "The table file is cut short: it has only {size} bytes");
        }
        let Some(tensors) = &mut self.tensors else {
            self.head.extend(bytes)?;
            self.received += bytes.len();
            if self.received == self.known_end()? {
                self.tensors = Some(tensors_of(&Header::parse(&self.head)?)?);
            }
            return Ok(());
        };
        while !bytes.is_empty() {
            let rank = tensors.partition_point(|tensor| tensor.range.end <= self.received);
            let tensor = &mut tensors[rank];
            let (offset, left) =
                (self.received - tensor.range.start, tensor.range.end - self.received);
            let (now, later) = bytes.split_at(bytes.len().min(left).min(PIECE - offset % PIECE));
            if tensor.retention != Retention::Never {
                let pieces = tensor.pieces.get_mut();
                if offset % PIECE == 0 {
                    pieces.push(Buffer::with_capacity(left.min(PIECE))?);
                }
                pieces[offset / PIECE].extend(now)?;
            }
            self.checksum.update(now);
            if now.len() == left {
                tensor.checksum = std::mem::take(&mut *self.checksum).digest();
            }
            (self.received, bytes) = (self.received + now.len(), later);
        }
        Ok(())
    }

    /// How far the file is known to reach.
    fn known_end(&self) -> Result<usize> {
        Ok(match (&self.tensors, self.head.first_chunk()) {
            (Some(tensors), _) => tensors.last().map_or(self.head.len(), |last| last.range.end),
            (None, Some(prefix)) => Header::end(prefix)?,
            (None, None) => PREFIX_BYTES,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.received
    }

    /// Fills `out` from `start` on. That must lie within the header, or within one tensor.
    pub(super) fn read(&self, start: usize, mut out: &mut [u8]) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let Some(tensor) = self.tensor_at(start) else {
            out.copy_from_slice(&self.head[start..][..out.len()]);
            return Ok(());
        };
        let (pieces, mut offset) = (tensor.pieces.borrow(), start - tensor.range.start);
        while !out.is_empty() {
            let len = out.len().min(PIECE - offset % PIECE);
            let piece = pieces.get(offset / PIECE);
            let bytes = piece.and_then(|piece| piece.get(offset % PIECE..)?.get(..len));
            let (now, later) = out.split_at_mut(len);
            now.copy_from_slice(bytes.ok_or_else(read_twice)?);
            (offset, out) = (offset + len, later);
        }
        Ok(())
    }

    /// Frees the pieces that end within `read`, a range of one tensor.
    pub(super) fn release(&self, read: Range<usize>) {
        let tensor = self.tensor_at(read.start).filter(|_| !read.is_empty());
        if let Some(tensor) = tensor.filter(|tensor| tensor.retention == Retention::UntilRead) {
            let piece_at = |position: usize| (position - tensor.range.start) / PIECE;
            let pieces = &mut tensor.pieces.borrow_mut()[piece_at(read.start)..piece_at(read.end)];
            pieces.fill_with(Buffer::default);
        }
    }

    /// The checksum of the tensor in `range`.
    pub(super) fn checksum(&self, range: Range<usize>) -> u64 {
        let tensor = self.tensor_at(range.start).filter(|_| !range.is_empty());
        tensor.map_or_else(|| Xxh3Default::new().digest(), |tensor| tensor.checksum)
    }

    fn tensor_at(&self, position: usize) -> Option<&Tensor> {
        let tensors = self.tensors.as_deref().unwrap_or_default();
        let rank = tensors.partition_point(|tensor| tensor.range.end <= position);
        tensors.get(rank).filter(|tensor| tensor.range.contains(&position))
    }
}

fn tensors_of(header: &Header) -> Result<Vec<Tensor>> {
    header.data_size()?;
    let mut tensors = Vec::new();
    for (table, half) in
        header.with_tables().flat_map(|one| [(one, Half::Data), (one, Half::Index)])
    {
        for (name, range) in table.ranges(half).filter(|(_, range)| !range.is_empty()) {
            let retention = match half {
                Half::Index => Retention::Never,
                Half::Data if names::is_of_default(name) => Retention::Always,
                Half::Data => Retention::UntilRead,
            };
            tensors.push(Tensor { range, retention, pieces: RefCell::default(), checksum: 0 });
        }
    }
    tensors.sort_unstable_by_key(|tensor| tensor.range.start);
    Ok(tensors)
}

/// A sound file gives each column tensors of its own.
fn read_twice() -> Error {
    super::damaged("one of its tensors serves two purposes")
}
