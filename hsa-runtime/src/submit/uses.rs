//! The memory that one operation uses, and the locking of all its hazard trackers at once.

use std::ops::Range;

use hsa::{Error, ErrorKind, Result};

use crate::order::{Access, Dependencies, Hazards, Refusal, StreamId};
use crate::queue::{SyncPoint, failure_count};
use crate::sync::{Held, Mutex, Rank};

/// The hazard tracker of one allocation.
pub(crate) type Tracker = Mutex<Hazards<SyncPoint>>;

/// One access to a range of bytes that is not empty.
#[derive(Clone)]
pub(crate) struct Use<'a> {
    tracker: &'a Tracker,
    range: Range<usize>,
    access: Access,
    /// How it counts when the operation is checked. A graph may read what it has itself
    /// overwritten, and then needs nothing of the earlier contents.
    checked_as: Option<Access>,
}

/// An operation's uses, in a form that is walked without making a list.
pub(crate) trait Uses<'a> {
    /// Calls `visit` with each, until that returns nothing. They are the same at every call.
    fn try_each(&self, visit: impl FnMut(Use<'a>) -> Option<()>) -> Option<()>;
}

/// Uses whose trackers a stream has locked, so that no other operation comes between their check and
/// their commit. Two uses may share a tracker, which is why these are not ordinary guards. The
/// stream's own lock is held meanwhile, so no other thread acts in its name.
pub(super) struct Locked<'u, 'a> {
    uses: &'u [Use<'a>],
    stream: StreamId,
    _held: Held,
}

impl<'a> Uses<'a> for [Use<'a>] {
    #[inline(always)]
    fn try_each(&self, mut visit: impl FnMut(Use<'a>) -> Option<()>) -> Option<()> {
        for used in self {
            visit(used.clone())?;
        }
        Some(())
    }
}

impl<'a> Use<'a> {
    #[inline(always)]
    pub(crate) fn new(tracker: &'a Tracker, range: Range<usize>, access: Access) -> Self {
        Self {
            tracker,
            range,
            access,
            checked_as: Some(access),
        }
    }

    /// The same use, which is checked as this access, or not at all.
    #[inline]
    pub(crate) fn checked_as(self, checked_as: Option<Access>) -> Self {
        Self { checked_as, ..self }
    }

    /// # Safety
    ///
    /// The caller holds the tracker's lock, and has no other reference to what that guards.
    #[inline(always)]
    #[expect(clippy::mut_from_ref)]
    unsafe fn hazards(&self) -> &mut Hazards<SyncPoint> {
        // SAFETY: the caller makes the same promise.
        unsafe { &mut *self.tracker.value_ptr() }
    }
}

/// Has `submit` submit an operation and records its uses, if they need nothing but the order of
/// `stream`, whose lock the caller holds.
///
/// The trackers are locked as they come, which is safe from deadlock because this gives up rather than
/// wait. No guard unlocks them, since its destructor would force all the uses out of registers, so
/// `submit` must not panic.
#[inline(always)]
pub(super) fn if_clear<'a>(
    uses: &(impl Uses<'a> + ?Sized),
    stream: StreamId,
    submit: impl FnOnce() -> Option<SyncPoint>,
) -> Option<SyncPoint> {
    let (_held, failures) = (Held::new(Rank::Hazards), failure_count());
    let are_clear = uses.try_each(
        #[inline(always)]
        |used| {
            if !used.tracker.try_lock_for(stream.0) {
                return None;
            }
            // SAFETY: it has just been locked.
            let hazards = unsafe { used.hazards() };
            hazards
                .is_clear(stream, used.access, failures)
                .then_some(())
        },
    );
    let Some(point) = (if are_clear.is_some() { submit() } else { None }) else {
        unlock(uses, stream);
        return None;
    };
    uses.try_each(
        #[inline(always)]
        |used| {
            // SAFETY: every use's tracker has been locked.
            unsafe { used.hazards() }.commit_clear(stream, used.range.clone(), used.access, point);
            Some(())
        },
    );
    unlock(uses, stream);
    Some(point)
}

#[inline(always)]
fn unlock<'a>(uses: &(impl Uses<'a> + ?Sized), stream: StreamId) {
    uses.try_each(
        #[inline(always)]
        |used| {
            // SAFETY: only this thread acts for the stream, and it keeps no reference to hazards.
            unsafe { used.tracker.unlock_for(stream.0) };
            Some(())
        },
    );
}

impl<'u, 'a> Locked<'u, 'a> {
    #[inline]
    pub(super) fn all(uses: &'u [Use<'a>], stream: StreamId) -> Self {
        let locked = Self {
            uses,
            stream,
            _held: Held::new(Rank::Hazards),
        };
        if !uses.iter().all(|used| used.tracker.try_lock_for(stream.0)) {
            locked.wait_for_all();
        }
        locked
    }

    /// Starts again in the order of their addresses, which keeps two threads from a deadlock.
    #[cold]
    fn wait_for_all(&self) {
        unlock(self.uses, self.stream);
        let mut trackers = Vec::from_iter(self.uses.iter().map(|used| used.tracker));
        trackers.sort_unstable_by_key(|tracker| std::ptr::from_ref(*tracker));
        trackers.iter().for_each(|it| it.lock_for(self.stream.0));
    }

    /// Adds the work of other streams that the uses must follow.
    #[inline]
    pub(super) fn check(&mut self, after: &mut Dependencies<SyncPoint>) -> Result<()> {
        let failures = failure_count();
        for used in self.uses {
            if let Some(access) = used.checked_as {
                // SAFETY: this holds the lock of every use's tracker.
                let hazards = unsafe { used.hazards() };
                (hazards.check(self.stream, used.range.clone(), access, failures, after))
                    .map_err(explain)?;
            }
        }
        Ok(())
    }

    /// Records that the operation `point` makes the uses. If it has met the work of other streams, it
    /// is worth forgetting what it supersedes.
    #[inline]
    pub(super) fn commit(&mut self, point: SyncPoint, meets_others: bool) {
        if !meets_others {
            return self.commit_part(0..self.uses.len(), point);
        }
        for used in self.uses {
            // SAFETY: this holds the lock of every use's tracker.
            let hazards = unsafe { used.hazards() };
            hazards.commit_and_prune(self.stream, used.range.clone(), used.access, point);
        }
    }

    /// Records that the operation `point` makes the uses with these indices.
    #[inline]
    pub(super) fn commit_part(&mut self, indices: Range<usize>, point: SyncPoint) {
        for used in &self.uses[indices] {
            // SAFETY: this holds the lock of every use's tracker.
            unsafe { used.hazards() }.commit(self.stream, used.range.clone(), used.access, point);
        }
    }
}

impl Drop for Locked<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        unlock(self.uses, self.stream);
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
