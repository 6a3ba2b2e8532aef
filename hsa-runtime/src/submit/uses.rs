//! The memory that one operation uses, and the locking of all its hazard trackers at once.

use std::ops::Range;

use hsa::{Error, ErrorKind, Result};
use smallvec::SmallVec;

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
    /// How it counts when the operation is checked. A graph may read what it has itself
    /// overwritten, and then needs nothing of the earlier contents.
    checked_as: Option<Access>,
}

/// Uses whose trackers are all locked, so that no other operation comes between their check and
/// their commit. Two uses may share a tracker, which is why these are not ordinary guards.
pub(super) struct Locked<'u, 'a> {
    uses: &'u [Use<'a>],
    trackers: SmallVec<[&'a Tracker; 8]>,
    _held: Held,
}

/// Like [`Locked`], for a few uses and with no list.
pub(super) struct TryLocked<'u, 'a> {
    uses: &'u [Use<'a>],
    /// A bit for each use that has locked its tracker.
    lockers: u32,
    _held: Held,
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

    /// Calls `visit` with its tracker.
    ///
    /// # Safety
    ///
    /// The caller holds the tracker's lock.
    #[inline(always)]
    unsafe fn with_hazards<T>(&self, visit: impl FnOnce(&mut Hazards<SyncPoint>) -> T) -> T {
        // SAFETY: the lock is held, and the reference ends before the next begins.
        visit(unsafe { &mut *self.tracker.unranked().data_ptr() })
    }

    /// # Safety
    ///
    /// The caller holds the tracker's lock.
    #[inline(always)]
    unsafe fn commit(&self, stream: StreamId, point: SyncPoint) {
        // SAFETY: the caller makes the same promise.
        unsafe {
            self.with_hazards(
                #[inline(always)]
                |hazards| hazards.commit(stream, self.range.clone(), self.access, point),
            )
        }
    }
}

impl<'u, 'a> Locked<'u, 'a> {
    /// Locks them in the order of their addresses, which keeps two threads from a deadlock.
    #[inline]
    pub(super) fn all(uses: &'u [Use<'a>]) -> Self {
        let held = Held::new(Rank::Hazards);
        let mut trackers = SmallVec::<[&Tracker; 8]>::new();
        if !uses.is_empty() {
            trackers.extend(uses.iter().map(|used| used.tracker));
            trackers.sort_unstable_by_key(|tracker| std::ptr::from_ref(*tracker));
            trackers.dedup_by_key(|tracker| std::ptr::from_ref(*tracker));
        }
        for tracker in &trackers {
            std::mem::forget(tracker.unranked().lock());
        }
        Self {
            uses,
            trackers,
            _held: held,
        }
    }

    /// Adds the work of other streams that the uses must follow.
    #[inline]
    pub(super) fn check(
        &mut self,
        stream: StreamId,
        after: &mut Dependencies<SyncPoint>,
    ) -> Result<()> {
        let failures = failure_count();
        for used in self.uses {
            if let Some(access) = used.checked_as {
                let check = |it: &mut Hazards<SyncPoint>| {
                    it.check(stream, used.range.clone(), access, failures, after)
                };
                // SAFETY: this holds the lock of every use's tracker.
                unsafe { used.with_hazards(check) }.map_err(explain)?;
            }
        }
        Ok(())
    }

    /// Records that the operation `point` makes the uses with these indices.
    #[inline]
    pub(super) fn commit(&mut self, indices: Range<usize>, stream: StreamId, point: SyncPoint) {
        for used in &self.uses[indices] {
            // SAFETY: this holds the lock of every use's tracker.
            unsafe { used.commit(stream, point) };
        }
    }
}

impl Drop for Locked<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        for tracker in &self.trackers {
            // SAFETY: this locked the tracker, and its guard was forgotten.
            unsafe { tracker.unranked().force_unlock() };
        }
    }
}

impl<'u, 'a> TryLocked<'u, 'a> {
    /// Locks them as they come, which is safe from deadlock because it gives up rather than wait.
    /// It also gives up unless they need nothing but the order of `stream`.
    #[inline(always)]
    pub(super) fn if_clear(uses: &'u [Use<'a>], stream: StreamId) -> Option<Self> {
        debug_assert!(uses.len() <= u32::BITS as usize);
        let failures = failure_count();
        let mut locked = Self {
            uses,
            lockers: 0,
            _held: Held::new(Rank::Hazards),
        };
        for (index, used) in uses.iter().enumerate() {
            let is_same = |earlier: &Use<'_>| std::ptr::eq(earlier.tracker, used.tracker);
            if !uses[..index].iter().any(is_same) {
                std::mem::forget(used.tracker.unranked().try_lock()?);
                locked.lockers |= 1 << index;
            }
            // SAFETY: this use or an earlier one has locked the tracker.
            if !unsafe { used.with_hazards(|it| it.is_clear(stream, used.access, failures)) } {
                return None;
            }
        }
        Some(locked)
    }

    #[inline(always)]
    pub(super) fn commit(self, stream: StreamId, point: SyncPoint) {
        for used in self.uses {
            // SAFETY: this holds the lock of every use's tracker.
            unsafe { used.commit(stream, point) };
        }
    }
}

impl Drop for TryLocked<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        for (index, used) in self.uses.iter().enumerate() {
            if self.lockers & 1 << index != 0 {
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
