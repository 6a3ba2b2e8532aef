//! The crate's one kind of mutex, one panic guard and one pool of worker threads.

mod guard;
mod lock;
mod worker;

pub(crate) use guard::{catch_panic, forbid_waiting, may_wait};
pub(crate) use lock::{Condvar, Guard, Held, Mutex, Rank};
pub(crate) use worker::{Job, Workers, spawn};

/// The value, if this was the last reference to it. The usual case takes no atomic instruction.
#[inline]
pub(crate) fn into_last<T>(shared: triomphe::Arc<T>) -> Option<triomphe::UniqueArc<T>> {
    triomphe::Arc::try_unique(shared).map_or_else(triomphe::Arc::into_unique, Some)
}
