//! AMD's HIP in the same process, as far as [`Stream::with_hip`](crate::Stream::with_hip) needs it.
//!
//! Each call puts this on the two sides, and the host waits for none of it:
//!
//! | Our hardware queue | HIP's stream |
//! |---|---|
//! | earlier work | |
//! | release at system scope, and take `ready` to 0 | `hipStreamWaitValue64(ready == 0)` |
//! | | the user's library calls |
//! | a barrier packet waits for `done` | `hipStreamWriteValue64(done, 0)`, which releases first |
//! | later work | |
//!
//! Nothing of HIP's is ever freed, since `hipFree` and `hipStreamDestroy` wait for the GPU. Signals
//! and streams are used again instead.

mod device;
mod library;
mod signals;
mod stream;

pub use stream::HipStream;
pub(crate) use stream::StreamSlot;

/// In a forked child the signals' memory is gone, and a lock may be held for ever.
fn is_forked(runtime: &hsa::Runtime) -> bool {
    matches!(runtime.check(), Err(error) if error.kind() == hsa::ErrorKind::Forked)
}
