//! The memory that one operation uses, and the locking of all its hazard trackers at once.

use std::ops::Range;

use hsa::{Error, ErrorKind, Result};

use crate::order::{Access, Dependencies, Hazards, Refusal, StreamId};
use crate::queue::{SyncPoint, failure_count};
use crate::sync::{Held, Mutex, Rank};

/// The hazard tracker of one allocation.
pub(crate) type Tracker = Mutex<Hazards<SyncPoint>>;

/// One access to a range of bytes that is not empty.
pub(crate) struct Use<'a> {
    tracker: &'a Tracker,
    range: Range<usize>,
    access: Access,
    /// No earlier use of the operation has the same tracker, so this one locks it.
    is_first: bool,
}

/// Uses whose trackers are all locked, so that no other operation comes between their check and
/// their commit. Two uses may share a tracker, which is why these are not ordinary guards.
pub(super) struct Locked<'u, 'a> {
    uses: &'u [Use<'a>],
    _held: Held,
}

impl<'a> Use<'a> {
    #[inline(always)]
    pub(crate) fn new(tracker: &'a Tracker, range: Range<usize>, access: Access) -> Self {
        Self {
            tracker,
            range,
            access,
            is_first: false,
        }
    }

    #[inline(always)]
    fn address(&self) -> usize {
        std::ptr::from_ref(self.tracker).addr()
    }
}

impl<'u, 'a> Locked<'u, 'a> {
    /// Locks them in the order of their addresses, which keeps two threads from a deadlock.
    pub(super) fn all(uses: &'u mut [Use<'a>]) -> Self {
        let held = Held::new(Rank::Hazards);
        uses.sort_unstable_by_key(Use::address);
        let mut last = 0;
        for used in &mut *uses {
            used.is_first = std::mem::replace(&mut last, used.address()) != used.address();
            if used.is_first {
                std::mem::forget(used.tracker.unranked().lock());
            }
        }
        Self { uses, _held: held }
    }

    /// Locks a few as they come, which is safe from deadlock because it gives up rather than wait.
    #[inline(always)]
    pub(super) fn try_all(uses: &'u mut [Use<'a>]) -> Option<Self> {
        let held = Held::new(Rank::Hazards);
        uses.iter_mut().for_each(|used| used.is_first = false);
        for index in 0..uses.len() {
            let address = uses[index].address();
            if uses[..index].iter().all(|it| it.address() != address) {
                let Some(guard) = uses[index].tracker.unranked().try_lock() else {
                    // Only the uses that have locked so far are marked as first.
                    drop(Self { uses, _held: held });
                    return None;
                };
                std::mem::forget(guard);
                uses[index].is_first = true;
            }
        }
        Some(Self { uses, _held: held })
    }

    /// Calls `visit` with each use and its tracker, until it fails.
    #[inline(always)]
    fn try_each<E>(
        &mut self,
        mut visit: impl FnMut(&Use<'a>, &mut Hazards<SyncPoint>) -> Result<(), E>,
    ) -> Result<(), E> {
        for used in self.uses {
            // SAFETY: this holds the tracker's lock, and the reference ends before the next begins.
            visit(used, unsafe { &mut *used.tracker.unranked().data_ptr() })?;
        }
        Ok(())
    }

    /// Whether no use needs more than the order of `stream`.
    #[inline(always)]
    pub(super) fn are_clear(&mut self, stream: StreamId, failures: u64) -> bool {
        let outcome = self.try_each(
            #[inline(always)]
            |used, hazards| {
                let is_clear = hazards.is_clear(stream, used.access, failures);
                if is_clear { Ok(()) } else { Err(()) }
            },
        );
        outcome.is_ok()
    }

    /// Adds the work of other streams that the uses must follow.
    pub(super) fn check(
        &mut self,
        stream: StreamId,
        after: &mut Dependencies<SyncPoint>,
    ) -> Result<()> {
        let failures = failure_count();
        self.try_each(|it, hazards| {
            hazards.check(stream, it.range.clone(), it.access, failures, after)
        })
        .map_err(explain)
    }

    #[inline(always)]
    pub(super) fn commit(&mut self, stream: StreamId, point: SyncPoint) {
        let Ok(()) = self.try_each::<std::convert::Infallible>(
            #[inline(always)]
            |used, hazards| {
                hazards.commit(stream, used.range.clone(), used.access, point);
                Ok(())
            },
        );
    }
}

impl Drop for Locked<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        for used in self.uses {
            if used.is_first {
                // SAFETY: this use locked the tracker, and its guard was forgotten.
                unsafe { used.tracker.unranked().force_unlock() };
            }
        }
    }
}

/// The error for an access that is refused.
#[cold]
pub(crate) fn explain(refusal: Refusal<SyncPoint>) -> Error {
    match refusal {
        Refusal::Failed(write) => {
            let unknown = || Error::new(ErrorKind::Other, "use a buffer", "work on it has failed");
            (write.failure().unwrap_or_else(unknown))
                .note("that work wrote this buffer, which is unusable until it is overwritten")
        }
        Refusal::Borrowed => {
            let reason = "the host is reading or writing it";
            Error::new(ErrorKind::InUse, "use a host buffer", reason)
                .remedy("drop the guard from `read` or `write` first")
        }
        Refusal::ReadOnly => {
            let reason = "it is a constant, which lies in read-only memory";
            Error::new(
                ErrorKind::InvalidArgument,
                "write a global variable",
                reason,
            )
            .remedy("declare it without `const`")
        }
    }
}
