//! Running a tool's code.

use std::cell::Cell;
use std::time::Duration;

use crate::sync::catch_panic;

/// How long a callback on another thread is waited for.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

// Neither has a destructor, so both still work in an exit handler.
thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
    // SAFETY: gettid has no preconditions.
    static THREAD: u32 = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
}

pub(super) fn in_callback() -> bool {
    IN_CALLBACK.get()
}

pub(super) fn this_thread() -> u32 {
    THREAD.with(|id| *id)
}

/// Runs a callback. `None` if it panicked.
pub(super) fn invoke<R>(callback: impl FnOnce() -> R) -> Option<R> {
    let outer = IN_CALLBACK.replace(true);
    let result = catch_panic("call a tool", callback);
    IN_CALLBACK.set(outer);
    result.ok()
}
