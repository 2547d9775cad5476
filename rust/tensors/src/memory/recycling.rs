//! A few freed blocks, kept for the next large result. The system must clear every new page, and
//! that takes longer than most kernels do to fill it.

use std::sync::Mutex;

use memmap2::MmapMut;

use crate::memory::pages;

const MAX_BLOCKS: usize = 8;
const MAX_BYTES: usize = 256 << 20;

/// The oldest first. Nobody waits for this lock, so it does no harm if a fork finds it held.
static FREED: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

/// Pages with any contents, which are kept for another use once they are dropped.
pub struct Recycled(Option<MmapMut>);

impl Recycled {
    /// At least `bytes`, and at most a quarter more.
    pub fn new(bytes: usize) -> Option<Self> {
        let fits =
            |block: &MmapMut| (bytes..=bytes.saturating_add(bytes / 4)).contains(&block.len());
        let kept = FREED.try_lock().ok().and_then(|mut freed| {
            freed.iter().rposition(fits).map(|position| freed.remove(position))
        });
        kept.or_else(|| retry_after_release(|| pages::allocate(bytes).ok()))
            .map(|block| Self(Some(block)))
    }

    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut().expect("only dropping takes the block").as_mut_ptr()
    }
}

impl Drop for Recycled {
    fn drop(&mut self) {
        if let Some(mut block) = self.0.take().filter(|block| block.len() <= MAX_BYTES)
            && pages::free_lazily(&mut block)
            && let Ok(mut freed) = FREED.try_lock()
            && freed.try_reserve(1).is_ok()
        {
            freed.push(block);
            let bytes = |freed: &[MmapMut]| freed.iter().map(|block| block.len()).sum::<usize>();
            while freed.len() > MAX_BLOCKS || bytes(&freed) > MAX_BYTES {
                freed.remove(0);
            }
        }
    }
}

/// Gives the blocks that are kept back to the system.
pub fn release_recycled() {
    if let Ok(mut freed) = FREED.try_lock() {
        freed.clear();
    }
}

/// Tries to `allocate` and, if that is refused, once more without the blocks that are kept.
pub fn retry_after_release<T>(mut allocate: impl FnMut() -> Option<T>) -> Option<T> {
    allocate().or_else(|| {
        release_recycled();
        allocate()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_stays_within_its_bounds() {
        for megabytes in [2, 4, 6, 8, 12, 16, 22, 30, 40, 100, 200, 300] {
            drop(Recycled::new(megabytes << 20).unwrap());
            let freed = FREED.lock().unwrap();
            assert!(freed.len() <= MAX_BLOCKS);
            assert!(freed.iter().map(|block| block.len()).sum::<usize>() <= MAX_BYTES);
        }
    }
}
