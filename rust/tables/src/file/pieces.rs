//! A file in memory whose parts can be freed one by one, as they are copied elsewhere.

use std::io::{self, Seek, SeekFrom, Write};

use ndtable_tensors::{Buffer, Result, cut};

const PIECE: usize = 2 << 20;

pub struct Pieces {
    pub pieces: Vec<Buffer<u8>>,
    position: usize,
}

impl Pieces {
    pub fn zeroed(size: usize) -> Result<Self> {
        let pieces = cut::spans(0..size, PIECE).map(|span| Buffer::zeroed(span.len()));
        Ok(Self { pieces: pieces.collect::<Result<_>>()?, position: 0 })
    }
}

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = self.pieces.get_mut(self.position / PIECE);
        let room = piece.and_then(|piece| piece.get_mut(self.position % PIECE..));
        let written = room.unwrap_or_default().write(bytes)?;
        self.position += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Pieces {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = target else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        self.position = position as usize;
        Ok(position)
    }
}
