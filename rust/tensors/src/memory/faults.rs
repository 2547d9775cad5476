//! Makes a chosen allocation fail, so that tests can walk every failure path.

use std::cell::Cell;

thread_local! {
    static COUNTDOWN: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work` with this thread's `nth` buffer allocation refused, counting from 0.
pub fn with_failing_allocation<T>(nth: usize, work: impl FnOnce() -> T) -> T {
    COUNTDOWN.set(Some(nth));
    let result = work();
    COUNTDOWN.set(None);
    result
}

pub(crate) fn should_fail() -> bool {
    let countdown = COUNTDOWN.get();
    COUNTDOWN.set(countdown.and_then(|left| left.checked_sub(1)));
    countdown == Some(0)
}
