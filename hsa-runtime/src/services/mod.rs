//! What a running kernel asks of the host: `printf`, `assert`, `malloc`, the calls of LLVM's GPU
//! libc, and functions of your own.
//!
//! Nothing has to be turned on. A kernel whose metadata asks for a service gets it, from one thread
//! per device that starts with the first such kernel. Output goes to the process's stdout and
//! stderr unless [`set_sink`] takes it, and is complete when `synchronize` returns, even after a
//! trap, and at a normal exit. [`Service`] lets a kernel call a Rust closure.
//!
//! `HSA_RS_SERVICES=0` turns all of this off; launching a kernel that asks for a service is then an
//! error.

mod attachment;
mod exit;
mod format;
mod heap;
mod hostcall;
mod messages;
mod output;
mod printf_buffer;
mod printf_records;
mod rpc;
mod server;
mod shared_memory;
mod user;
mod worker;

pub use output::{Channel, Output, reset_sink, set_sink};
pub use printf_buffer::set_printf_buffer_size;
pub use user::{Request, Service};

pub(crate) use attachment::{Attachment, Needs};
pub(crate) use exit::wait_at_exit_with;
pub(crate) use server::{Binding, Services};

use std::time::Duration;

use hsa::{Agent, Error, ErrorKind, Result};

use crate::sync::{catch_panic, forbid_waiting};

/// How long cleanup waits for a thread that is inside a user's sink or service.
const PATIENCE: Duration = Duration::from_millis(250);

/// Names a hardware queue. Keys are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct QueueKey(pub u64);

impl QueueKey {
    /// Every queue of the device.
    pub(crate) const ANY: Self = Self(u64::MAX);

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self == other || self == Self::ANY || other == Self::ANY
    }
}

/// What requests are served with, whichever protocol brings them.
struct Host {
    agent: Agent,
    console: output::Console,
    heap: heap::Heap,
}

/// The error for a request that no compiler's device library would send.
fn malformed(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, "serve a kernel's request", what)
        .remedy("look for a stray write in the kernel, or a device library with another protocol")
}

/// Runs a user's closure that a kernel or a stream is waiting for.
fn guarded<T>(operation: &str, callback: impl FnOnce() -> T) -> Result<T> {
    catch_panic(operation, || forbid_waiting(callback))
}

/// The positions of the set bits of a wave's lane mask.
fn lanes(mask: u64) -> impl Iterator<Item = usize> {
    (0..64).filter(move |lane| mask >> lane & 1 == 1)
}
