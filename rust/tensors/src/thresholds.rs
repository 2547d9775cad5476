//! The sizes at which one kernel gives way to another. No result depends on them.
//!
//! They are constants, but tests and fuzzers can shrink them, so that small inputs take the paths
//! of large ones. Read them on the calling thread, never inside a task.

#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// The least work that pays for waking a thread, in items and in bytes.
    pub task_items: usize,
    pub task_bytes: usize,
    /// This many bytes of rows and long keys count as cached, and probed without prefetching.
    pub cached_bytes: usize,
    /// A write of fewer keys is not worth a direct cache.
    pub direct_cache_keys: usize,
    /// A table of fewer entries grows by the rate at which a batch brings new keys.
    pub small_entries: usize,
    /// If a larger one has to grow for more keys than this, they are counted first.
    pub counted_keys: usize,
    /// The buckets that a large table moves at a time as it grows.
    pub segment_buckets: usize,
    /// The fewest new keys in a block for which inserting them in parallel pays.
    pub parallel_keys: usize,
    /// The keys that are looked for together, before those that are missing are added: at first,
    /// and once a write is well under way.
    pub first_block_keys: usize,
    pub block_keys: usize,
    /// A table whose rows took fewer bytes is not worth shrinking.
    pub shrunk_bytes: usize,
    /// Gradients of up to this many floats in all are summed and applied without being sorted.
    pub unsorted_floats: usize,
    /// About how much of a file is read at once: little enough to stay in the cache until used.
    pub read_bytes: usize,
}

impl Thresholds {
    pub const TUNED: Self = Self {
        task_items: 8192,
        task_bytes: 2 << 20,
        cached_bytes: 2 << 20,
        direct_cache_keys: 256,
        small_entries: 1 << 14,
        counted_keys: 1 << 17,
        segment_buckets: 1 << 14,
        parallel_keys: 1 << 14,
        first_block_keys: 128,
        block_keys: 1 << 16,
        shrunk_bytes: 64 << 10,
        unsorted_floats: 1 << 18,
        read_bytes: 1 << 20,
    };

    #[cfg(not(feature = "testing"))]
    #[inline(always)]
    pub fn current() -> Self {
        Self::TUNED
    }
}

#[cfg(feature = "testing")]
thread_local! {
    static CURRENT: std::cell::Cell<Thresholds> = const { std::cell::Cell::new(Thresholds::TUNED) };
}

#[cfg(feature = "testing")]
impl Thresholds {
    pub const SHRUNK: Self = Self {
        task_items: 96,
        task_bytes: 4096,
        cached_bytes: 0,
        direct_cache_keys: 2,
        small_entries: 6,
        counted_keys: 4,
        segment_buckets: 2,
        parallel_keys: 12,
        first_block_keys: 3,
        block_keys: 200,
        shrunk_bytes: 0,
        unsorted_floats: 800,
        read_bytes: 300,
    };

    /// Each probing kernel, both alone and among the threads and strategies of a large batch.
    pub const VARIANTS: [Self; 4] = [
        Self::TUNED,
        Self { cached_bytes: 0, ..Self::TUNED },
        Self { cached_bytes: usize::MAX, ..Self::SHRUNK },
        Self::SHRUNK,
    ];

    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Runs `work` with these thresholds on this thread.
    pub fn apply<T>(self, work: impl FnOnce() -> T) -> T {
        let before = CURRENT.replace(self);
        let result = work();
        CURRENT.set(before);
        result
    }
}
