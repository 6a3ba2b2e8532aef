//! A mutex whose place in the lock order is checked in debug builds.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::Condvar;

/// The lock order: a thread takes a lock only while all that it holds have lower ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rank {
    /// A stream's tail.
    Stream,
    /// The hazard trackers of one operation. They are locked together, and count as one.
    Hazards,
    /// Lets one thread at a time add a hardware queue to a device.
    QueueCreation,
    /// Lets one thread at a time return a cache's memory to ROCr.
    Freeing,
    /// The state of one timeline. No thread ever holds two.
    Timeline,
    /// Anything under which no other lock is taken.
    Leaf,
}

pub(crate) struct Mutex<T> {
    inner: parking_lot::Mutex<T>,
    #[cfg(debug_assertions)]
    rank: Rank,
}

pub(crate) struct Guard<'a, T> {
    inner: parking_lot::MutexGuard<'a, T>,
    _held: Held,
}

/// Notes that this thread holds a rank, until it is dropped. Release builds leave it out.
pub(crate) struct Held(#[cfg(debug_assertions)] Rank);

#[cfg(debug_assertions)]
thread_local! {
    /// One bit for each rank that the thread holds.
    static RANKS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

impl Held {
    #[cfg(debug_assertions)]
    #[track_caller]
    pub(crate) fn new(rank: Rank) -> Self {
        let held = RANKS.get();
        debug_assert!(
            held >> rank as u32 == 0,
            "{rank:?} is locked out of order, while the ranks {held:#b} are held"
        );
        RANKS.set(held | 1 << rank as u32);
        Self(rank)
    }

    #[cfg(not(debug_assertions))]
    #[inline(always)]
    pub(crate) fn new(_: Rank) -> Self {
        Self()
    }
}

#[cfg(debug_assertions)]
impl Drop for Held {
    fn drop(&mut self) {
        RANKS.set(RANKS.get() & !(1 << self.0 as u32));
    }
}

impl<T> Mutex<T> {
    pub(crate) const fn new(_rank: Rank, value: T) -> Self {
        Self {
            inner: parking_lot::Mutex::new(value),
            #[cfg(debug_assertions)]
            rank: _rank,
        }
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        Guard {
            _held: Held::new(self.rank()),
            inner: self.inner.lock(),
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.inner.get_mut()
    }

    /// The mutex without the check, for taking several of one rank under a single [`Held`].
    #[inline(always)]
    pub(crate) fn unranked(&self) -> &parking_lot::Mutex<T> {
        &self.inner
    }

    #[cfg(debug_assertions)]
    fn rank(&self) -> Rank {
        self.rank
    }

    #[cfg(not(debug_assertions))]
    #[inline(always)]
    fn rank(&self) -> Rank {
        Rank::Leaf
    }
}

impl<T: Default> Default for Mutex<T> {
    /// A mutex of the rank [`Rank::Leaf`].
    fn default() -> Self {
        Self::new(Rank::Leaf, T::default())
    }
}

impl<T> Guard<'_, T> {
    /// Unlocks until `condvar` is notified.
    pub(crate) fn wait(&mut self, condvar: &Condvar) {
        condvar.wait(&mut self.inner);
    }

    /// Unlocks until `condvar` is notified or `limit` has passed. Returns false in the latter case.
    pub(crate) fn wait_for(&mut self, condvar: &Condvar, limit: Duration) -> bool {
        !condvar.wait_for(&mut self.inner, limit).timed_out()
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "Stream is locked out of order"]
    fn locking_against_the_order_is_caught() {
        let (stream, timeline) = (Mutex::new(Rank::Stream, ()), Mutex::new(Rank::Timeline, ()));
        drop((stream.lock(), timeline.lock()));
        drop((timeline.lock(), stream.lock()));
    }
}
