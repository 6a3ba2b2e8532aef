//! Running a user's code: a panic becomes an error, and waits that could deadlock are refused.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use hsa::{Error, ErrorKind, Result};

thread_local! {
    // It has no destructor, so it still works in an exit handler.
    static MAY_WAIT: Cell<bool> = const { Cell::new(true) };
}

/// Runs `code`, and turns a panic into an error that says what was being tried.
pub(crate) fn catch_panic<T>(operation: &str, code: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| {
        let message = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or_else(|| panic.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        let reason = format!("the callback panicked: {message}");
        // Dropping the payload could panic again.
        std::mem::forget(panic);
        Error::new(ErrorKind::Panicked, operation, reason)
    })
}

/// Runs code that GPU work is waiting for, such as a stream's callback or a kernel's service. If
/// it waited for the GPU in turn, neither might ever go on, so each such wait returns an error.
pub(crate) fn forbid_waiting<T>(code: impl FnOnce() -> T) -> T {
    let _restore = scopeguard::guard(MAY_WAIT.replace(false), |outer| MAY_WAIT.set(outer));
    code()
}

/// Whether this thread may wait for the GPU.
pub(crate) fn may_wait() -> bool {
    MAY_WAIT.get()
}
