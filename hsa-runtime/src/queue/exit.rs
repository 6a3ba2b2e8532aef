//! Keeps the runtime's own threads out of ROCr while the process exits.
//!
//! They free memory, unload modules and destroy signals after the handles have been dropped, which is
//! often just before `main` returns. `exit` then runs ROCr's static destructors, and a call that is
//! under way crashes. Exit handlers run last first, so one that is registered once ROCr has been
//! loaded comes before those destructors.

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use super::context::Context;
use crate::sync::{Mutex, Rank};

/// How long the exit waits. A module's destructors, or a user's, may never end.
const LIMIT: Duration = Duration::from_secs(2);

static CONTEXT: Mutex<Weak<Context>> = Mutex::new(Rank::Leaf, Weak::new());

/// Has the exit wait for the threads of `context`.
pub(super) fn watch(context: &Arc<Context>) {
    static AT_EXIT: Once = Once::new();
    *CONTEXT.lock() = Arc::downgrade(context);
    // SAFETY: the handler takes no arguments, and runs no user's code.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(settle) });
}

/// The threads live on, since a later exit handler may still use the GPU.
extern "C" fn settle() {
    let context = CONTEXT.lock().upgrade();
    if let Some(context) = context.filter(|it| it.check_process().is_ok()) {
        context.stop_ticking(LIMIT);
        context.workers.wait_for_own_jobs(LIMIT);
    }
}
