//! Calls to the system's virtual memory. Advice that it ignores only costs speed.
#![allow(unsafe_code)]

pub use system::*;

pub const HUGE_PAGE: usize = 2 << 20;

#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod system {
    use std::io;
    use std::ops::Range;

    use memmap2::{Advice, Mmap, MmapMut, RemapOptions, UncheckedAdvice};

    use super::HUGE_PAGE;
    use crate::memory::cgroups;

    pub const GROW_IN_PLACE: bool = true;
    /// A multiple of the size of a page on every machine.
    const WHOLE_PAGES: usize = 64 << 10;
    /// `MADV_FREE` interrupts the other threads. Up to about this size, that would add a tenth or
    /// more to the time of filling them.
    const MAX_UNMARKED_BYTES: usize = 5 * HUGE_PAGE;

    pub fn allocate(bytes: usize) -> io::Result<MmapMut> {
        let map = MmapMut::map_anon(bytes)?;
        let _ = map.advise(Advice::HugePage);
        Ok(map)
    }

    pub fn resize(map: &mut MmapMut, bytes: usize) -> io::Result<()> {
        // SAFETY: the mapping is anonymous, so it cannot outgrow a file.
        unsafe { map.remap(bytes, RemapOptions::new().may_move(true)) }
    }

    /// Gives back the pages that lie within `zeros`.
    pub fn discard(map: &mut MmapMut, zeros: Range<usize>) {
        let start = zeros.start.next_multiple_of(WHOLE_PAGES);
        let len = zeros.end.min(map.len()).saturating_sub(start) / WHOLE_PAGES * WHOLE_PAGES;
        if len > 0 {
            // SAFETY: it is borrowed for writing, and anonymous pages come back as zeros.
            let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, len) };
        }
    }

    /// Lets the system take the huge pages of a large mapping whenever it is short of memory, and
    /// tells whether the mapping may be kept. Small pages stay, as each would slow the next write.
    pub fn free_lazily(map: &mut MmapMut) -> bool {
        if map.len() <= MAX_UNMARKED_BYTES {
            return true;
        }
        let start = map.as_ptr().align_offset(HUGE_PAGE);
        let len = map.len().saturating_sub(start) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range lies within the mapping, which is borrowed for writing, and a page that
        // is written again is no longer free.
        unsafe { map.unchecked_advise_range(UncheckedAdvice::Free, start, len) }.is_ok()
    }

    pub fn read_singly(file: &Mmap) {
        let _ = file.advise(Advice::Random);
    }

    pub fn read_ahead(file: &Mmap) {
        let _ = file.advise(Advice::Normal);
    }

    pub fn read_huge_pages(file: &Mmap) {
        let _ = file.advise(Advice::HugePage);
    }

    /// The machine's memory, or a container's limit if that is lower.
    pub fn usable_memory() -> Option<usize> {
        physical_memory().into_iter().chain(cgroups::memory_limit()).min()
    }

    fn physical_memory() -> Option<usize> {
        // SAFETY: it only reads a setting.
        let setting = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok();
        setting(libc::_SC_PHYS_PAGES)?.checked_mul(setting(libc::_SC_PAGESIZE)?)
    }
}

#[cfg(not(all(target_os = "linux", not(feature = "portable"))))]
mod system {
    use std::io;
    use std::ops::Range;

    use memmap2::{Mmap, MmapMut};

    pub const GROW_IN_PLACE: bool = false;

    pub fn allocate(bytes: usize) -> io::Result<MmapMut> {
        MmapMut::map_anon(bytes)
    }

    pub fn resize(_: &mut MmapMut, _: usize) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn discard(_: &mut MmapMut, _: Range<usize>) {}

    pub fn free_lazily(_: &mut MmapMut) -> bool {
        false
    }

    pub fn read_singly(_: &Mmap) {}

    pub fn read_ahead(_: &Mmap) {}

    pub fn read_huge_pages(_: &Mmap) {}

    pub fn usable_memory() -> Option<usize> {
        None
    }
}
