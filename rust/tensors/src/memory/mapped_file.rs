//! Files that are mapped read-only, and how much of them each page fault reads.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use memmap2::Mmap;

use crate::memory::pages;

/// Fetching the few pages of one key takes about as long as reading this much in bulk.
const BYTES_WORTH_A_KEY: usize = 64 << 10;

/// At first a fault reads one page, so that a few lookups in a cold file read little. Once the
/// file is in real use faults read huge pages, which warm it sooner and are faster to probe.
#[derive(Clone)]
pub struct MappedFile(Arc<Mapping>);

struct Mapping {
    map: Mmap,
    /// If not, it never gets warm, and reading ahead for keys would only thrash.
    can_stay_in_memory: bool,
    /// How many keys may still be read page by page.
    keys_left: AtomicUsize,
    is_read_in_bulk: AtomicBool,
}

impl MappedFile {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: sound while nobody writes to the file in place. ndtable replaces files by
        // renaming, and the manual asks the same of its users.
        let map = unsafe { Mmap::map(file) }?;
        pages::read_singly(&map);
        let can_stay_in_memory =
            pages::usable_memory().is_none_or(|memory| map.len() <= memory / 2);
        let keys_left = (map.len() / BYTES_WORTH_A_KEY).into();
        Ok(Self(Arc::new(Mapping {
            map,
            can_stay_in_memory,
            keys_left,
            is_read_in_bulk: false.into(),
        })))
    }

    /// Advises that the rows of `count` keys are about to be read.
    #[inline]
    pub fn advise_keys(&self, count: usize) {
        let Mapping { map, can_stay_in_memory, keys_left, is_read_in_bulk } = &*self.0;
        match (can_stay_in_memory, is_read_in_bulk.load(Relaxed)) {
            (true, false) if keys_left.fetch_sub(count, Relaxed) <= count => self.advise_bulk(),
            (false, true) if is_read_in_bulk.swap(false, Relaxed) => pages::read_singly(map),
            _ => {}
        }
    }

    /// Advises that much of the file is about to be read.
    pub fn advise_bulk(&self) {
        if !self.0.is_read_in_bulk.swap(true, Relaxed) {
            pages::read_ahead(&self.0.map);
            if self.0.can_stay_in_memory {
                pages::read_huge_pages(&self.0.map); // which cannot be taken back
            }
        }
    }

    /// How long reading one key's row is likely to wait for the disk, in bytes that could be copied.
    #[inline]
    pub fn fault_cost(&self) -> usize {
        if self.0.is_read_in_bulk.load(Relaxed) { 0 } else { BYTES_WORTH_A_KEY }
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.map
    }
}
