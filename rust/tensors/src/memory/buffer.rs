//! The one source of memory whose size a caller chooses. It reports failure and never aborts.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::slice;

use bytemuck::Pod;
use memmap2::MmapMut;

use super::pages::{self, HUGE_PAGE};
use super::recycling::{Recycled, retry_after_release};
use crate::{Error, MappedFile, Result, error};

/// From here on a buffer takes huge pages, and so at most twice what it needs.
const LARGE: usize = HUGE_PAGE / 2;
/// glibc gives a few larger blocks back to the system when they are freed together, so a loop of
/// calls would fault their pages in anew each time.
const MAX_HEAP_SCRATCH: usize = LARGE / 2;
/// Scratch memory never moves, so it need not end with a whole huge page.
const SCRATCH_UNIT: usize = 64 << 10;

#[repr(C, align(64))]
struct CacheLine([u8; 64]);

enum Allocation {
    /// Used from its first cache-line boundary on. Asking glibc for that alignment is slower.
    Heap(Vec<u8>),
    Pages(MmapMut),
    Recycled(Recycled),
    File(#[expect(dead_code, reason = "keeps the mapping alive")] MappedFile),
}

/// A growable array of plain data, aligned to a cache line, or a read-only part of a file.
///
/// Spare capacity is always zero, so growing writes nothing and commits no pages.
pub struct Buffer<T> {
    start: NonNull<T>,
    len: usize,
    /// The elements that may be written: none, for a file.
    capacity: usize,
    block: Allocation,
}

// SAFETY: `start` points into `block`, which the buffer owns, just as a `Vec` owns its elements.
unsafe impl<T: Send> Send for Buffer<T> {}
// SAFETY: as above, and a shared buffer gives only shared access.
unsafe impl<T: Sync> Sync for Buffer<T> {}

impl<T: Pod> Buffer<T> {
    pub fn zeroed(len: usize) -> Result<Self> {
        let mut buffer = Self::with_capacity(len)?;
        buffer.len = len;
        Ok(buffer)
    }

    /// `len` elements with any values, each of which must be written before it is read. This is for
    /// results and working memory: what a table holds should leave the process when it is freed.
    pub fn scratch(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let mut buffer = if bytes <= MAX_HEAP_SCRATCH {
            Self::zeroed(len)?
        } else {
            let pages = bytes.checked_next_multiple_of(SCRATCH_UNIT).and_then(Recycled::new);
            let mut block = Allocation::Recycled(pages.ok_or_else(|| refused(bytes))?);
            let start = NonNull::new(block.start().cast()).expect("a block has an address");
            Self { start, len, capacity: len, block }
        };
        if cfg!(feature = "testing") {
            bytemuck::cast_slice_mut::<T, u8>(&mut buffer).fill(0xa5); // so that nothing relies on 0
        }
        Ok(buffer)
    }

    pub fn with_capacity(capacity: usize) -> Result<Self> {
        let mut buffer = Self::default();
        buffer.reserve_total(capacity)?;
        Ok(buffer)
    }

    pub fn copy_of(elements: &[T]) -> Result<Self> {
        let mut buffer = Self::zeroed(elements.len())?;
        buffer.copy_from_slice(elements);
        Ok(buffer)
    }

    pub fn collect(mut elements: impl Iterator<Item = T>) -> Result<Self> {
        let mut buffer = Self::with_capacity(elements.size_hint().0)?;
        elements.try_for_each(|element| buffer.push(element)).map(|()| buffer)
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The bytes that this buffer holds on to, used or not.
    pub fn nbytes(&self) -> usize {
        self.capacity.max(self.len) * size_of::<T>()
    }

    /// Makes room for `total` elements in all, and for no more.
    pub fn reserve_total(&mut self, total: usize) -> Result<()> {
        if total > self.capacity { self.reallocate(total) } else { Ok(()) }
    }

    /// Makes room for `extra` more elements, in amortized constant time for each.
    #[inline]
    pub fn reserve(&mut self, extra: usize) -> Result<()> {
        let total = self.len.saturating_add(extra);
        if total <= self.capacity {
            return Ok(());
        }
        // Small steps waste little, and are cheap where nothing has to be copied.
        let in_place = pages::GROW_IN_PLACE && matches!(self.block, Allocation::Pages(_));
        let step = if in_place { self.capacity / 8 } else { self.capacity };
        self.reallocate(total.max(self.capacity + step))
    }

    /// The elements and then the spare capacity, which [`Self::grow`] takes in as it finds it. So
    /// whatever is not taken in must be left zero.
    #[inline]
    pub fn with_spare(&mut self) -> &mut [T] {
        // SAFETY: `block` holds `capacity` elements at `start`, and none is a file's or unset.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.capacity) }
    }

    /// Appends `extra` zeros and returns them.
    #[inline]
    pub fn grow(&mut self, extra: usize) -> Result<&mut [T]> {
        self.reserve(extra)?;
        let old_len = self.len;
        self.len += extra;
        Ok(&mut self[old_len..])
    }

    #[inline]
    pub fn push(&mut self, element: T) -> Result<()> {
        self.grow(1).map(|tail| tail[0] = element)
    }

    #[inline]
    pub fn extend(&mut self, elements: &[T]) -> Result<()> {
        self.grow(elements.len()).map(|tail| tail.copy_from_slice(elements))
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        if let Some(tail) = self.get_mut(len..) {
            bytemuck::fill_zeroes(tail);
            self.len = len;
        }
    }

    /// Gives back capacity beyond `capacity`, or keeps it if moving out is refused.
    pub fn shrink_to(&mut self, capacity: usize) {
        if capacity.max(self.len) < self.capacity {
            let _ = self.reallocate(capacity.max(self.len));
        }
    }

    #[cold]
    fn reallocate(&mut self, capacity: usize) -> Result<()> {
        const { assert!(align_of::<T>() <= align_of::<CacheLine>() && size_of::<T>() > 0) };
        assert!(!matches!(self.block, Allocation::File(_)), "a mapped file never grows");
        let bytes = capacity.saturating_mul(size_of::<T>());
        let refused = || refused(bytes);
        #[cfg(feature = "testing")]
        if crate::memory::faults::should_fail() {
            return Err(refused());
        }
        // Any other length than whole huge pages would lose them when the mapping moves.
        let unit = if bytes <= LARGE { size_of::<CacheLine>() } else { HUGE_PAGE };
        let rounded = bytes.checked_next_multiple_of(unit).ok_or_else(refused)?;
        let memory = match &mut self.block {
            Allocation::Pages(map) if pages::GROW_IN_PLACE && unit == HUGE_PAGE => {
                retry_after_release(|| pages::resize(map, rounded).ok()).ok_or_else(refused)?;
                map.as_mut_ptr()
            }
            _ => {
                let mut block =
                    retry_after_release(|| Allocation::zeroed(rounded)).ok_or_else(refused)?;
                // SAFETY: the new block is apart from the old, and holds `len` elements or more.
                unsafe {
                    block.start().cast::<T>().copy_from_nonoverlapping(self.as_ptr(), self.len)
                };
                self.block = block;
                self.block.start()
            }
        };
        self.start = NonNull::new(memory.cast()).expect("a block has an address");
        self.capacity = rounded / size_of::<T>();
        Ok(())
    }
}

fn refused(bytes: usize) -> Error {
    error!(ResourceExhausted, "Out of memory: cannot allocate {bytes} bytes")
}

impl Allocation {
    fn zeroed(bytes: usize) -> Option<Self> {
        if bytes >= HUGE_PAGE {
            return pages::allocate(bytes).ok().map(Self::Pages);
        }
        let (mut heap, padded) = (Vec::new(), bytes + align_of::<CacheLine>() - 1);
        heap.try_reserve_exact(padded).ok()?;
        heap.resize(padded, 0);
        Some(Self::Heap(heap))
    }

    /// Where this block may be written.
    fn start(&mut self) -> *mut u8 {
        match self {
            Self::Heap(heap) => {
                heap.as_mut_ptr().map_addr(|start| start.next_multiple_of(align_of::<CacheLine>()))
            }
            Self::Pages(map) => map.as_mut_ptr(),
            Self::Recycled(pages) => pages.start(),
            Self::File(_) => unreachable!("a mapped file is never written"),
        }
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        let start = NonNull::<CacheLine>::dangling().cast();
        Self { start, len: 0, capacity: 0, block: Allocation::Heap(Vec::new()) }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `block` holds `len` aligned elements at `start`, and any bytes are a valid `Pod`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        assert!(self.len <= self.capacity, "a mapped file is never written");
        // SAFETY: as for `deref`, and the elements are not a file's, as that has no capacity.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Buffer<u8> {
    /// A buffer that shares the bytes in `range`, which must lie within the file.
    pub fn within(file: &MappedFile, range: Range<usize>) -> Self {
        let bytes = &file[range];
        let (start, block) = (NonNull::from(bytes).cast(), Allocation::File(file.clone()));
        Self { start, len: bytes.len(), capacity: 0, block }
    }

    /// Gives the system what pages it can from among these bytes, which must be zeros.
    pub fn discard(&mut self, zeros: Range<usize>) {
        debug_assert!(self[zeros.clone()].iter().all(|&byte| byte == 0));
        if let Allocation::Pages(map) = &mut self.block {
            pages::discard(map, zeros);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_its_elements_from_heap_to_pages_and_back() {
        let mut buffer = Buffer::default();
        (0..1_000_000u64).for_each(|n| buffer.push(n).unwrap());
        assert!(buffer.iter().copied().eq(0..1_000_000));
        buffer.truncate(3);
        buffer.shrink_to(0);
        assert_eq!((&*buffer, buffer.nbytes()), (&[0, 1, 2][..], 64));
    }

    #[test]
    fn begins_on_a_cache_line_and_ends_within_its_block() {
        let buffers: Vec<_> = (1..500).map(|len| Buffer::<u8>::zeroed(len).unwrap()).collect();
        for mut buffer in buffers {
            let end = buffer.with_spare().as_ptr_range().end;
            assert!(buffer.as_ptr().cast::<CacheLine>().is_aligned());
            assert!(
                matches!(&buffer.block, Allocation::Heap(heap) if end <= heap.as_ptr_range().end)
            );
        }
    }

    #[test]
    fn grows_into_zeros_after_truncation() {
        let mut buffer = Buffer::copy_of(&[7u8; 10]).unwrap();
        buffer.truncate(2);
        assert_eq!(buffer.grow(8).unwrap(), [0; 8]);
    }

    #[test]
    fn scratch_memory_grows_into_zeros() {
        let mut buffer = Buffer::<u8>::scratch(LARGE + 1).unwrap();
        buffer.fill(7);
        assert_eq!(buffer.grow(100).unwrap(), [0; 100]);
        assert_eq!(buffer[LARGE], 7);
    }

    #[test]
    #[should_panic(expected = "a mapped file is never written")]
    fn a_mapped_file_is_not_lent_for_writing() {
        let file = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap();
        Buffer::within(&MappedFile::new(&file).unwrap(), 0..4).fill(0);
    }

    #[test]
    fn refuses_impossible_sizes_and_stays_whole() {
        let mut buffer = Buffer::copy_of(&[1u64, 2]).unwrap();
        for extra in [1 << 50, 1 << 60, usize::MAX] {
            assert!(buffer.grow(extra).is_err());
        }
        assert_eq!(*buffer, [1, 2]);
    }
}
