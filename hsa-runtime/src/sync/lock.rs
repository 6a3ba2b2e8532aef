//! A mutex that is cheap to take, and whose place in the lock order is checked in debug builds.
//!
//! A launch takes five locks, and atomic instructions are most of its time. An ordinary mutex needs
//! a second one to unlock, to learn whether anybody sleeps on it. This one is unlocked by a plain
//! store, and whoever finds it taken polls. Its holders never wait for the GPU or run a user's code,
//! so that is soon over.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

/// The holder of a lock that was taken without a name.
const ANYBODY: u64 = u64::MAX;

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
    /// Anything under which no other lock is taken, but the last.
    Leaf,
    /// A timeline's record of failures, which is read under any lock.
    Failures,
}

#[repr(C)] // The lock shares a cache line with the start of what it guards.
pub(crate) struct Mutex<T> {
    /// Zero while it is free.
    holder: AtomicU64,
    value: UnsafeCell<T>,
    #[cfg(debug_assertions)]
    rank: Rank,
}

// SAFETY: only the thread that holds the lock reaches the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

pub(crate) struct Guard<'a, T> {
    mutex: &'a Mutex<T>,
    _held: Held,
    /// It stays on its thread, whose ranks it is counted in.
    _not_send: PhantomData<*mut T>,
}

/// Lets the holder of a [`Mutex`] sleep until another has changed what it guards.
#[derive(Default)]
pub(crate) struct Condvar {
    sleepers: AtomicUsize,
    /// Held from before a sleeper unlocks its mutex until it is asleep.
    gate: parking_lot::Mutex<()>,
    inner: parking_lot::Condvar,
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
            holder: AtomicU64::new(0),
            value: UnsafeCell::new(value),
            #[cfg(debug_assertions)]
            rank: _rank,
        }
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        let held = Held::new(self.rank());
        self.acquire(ANYBODY);
        Guard {
            mutex: self,
            _held: held,
            _not_send: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    /// Locks it for `holder`, with no guard and no check of its rank, so that several of one rank can
    /// be taken under a single [`Held`]. It does nothing if `holder` has it already.
    #[inline]
    pub(crate) fn lock_for(&self, holder: NonZeroU64) {
        if !self.try_lock_for(holder) {
            self.wait_to_acquire(holder.get());
        }
    }

    /// Like [`lock_for`](Self::lock_for), but returns false rather than wait.
    #[inline(always)]
    pub(crate) fn try_lock_for(&self, holder: NonZeroU64) -> bool {
        self.try_acquire(holder.get()).is_ok() || self.is_held_by(holder)
    }

    /// Unlocks it, if `holder` has it.
    ///
    /// # Safety
    ///
    /// Only this thread acts as `holder`, and it is done with [`value_ptr`](Self::value_ptr).
    #[inline(always)]
    pub(crate) unsafe fn unlock_for(&self, holder: NonZeroU64) {
        if self.is_held_by(holder) {
            self.holder.store(0, Ordering::Release);
        }
    }

    #[inline(always)]
    pub(crate) fn value_ptr(&self) -> *mut T {
        self.value.get()
    }

    #[inline(always)]
    fn is_held_by(&self, holder: NonZeroU64) -> bool {
        self.holder.load(Ordering::Relaxed) == holder.get()
    }

    #[inline(always)]
    fn try_acquire(&self, holder: u64) -> Result<u64, u64> {
        (self.holder).compare_exchange(0, holder, Ordering::Acquire, Ordering::Relaxed)
    }

    #[inline(always)]
    fn acquire(&self, holder: u64) {
        if self.try_acquire(holder).is_err() {
            self.wait_to_acquire(holder);
        }
    }

    /// Spins, then lets a holder that has lost its core run, and then sleeps, since a few holders
    /// call the driver.
    #[cold]
    #[inline(never)]
    fn wait_to_acquire(&self, holder: u64) {
        for attempt in 0_u64.. {
            match attempt {
                ..64 => std::hint::spin_loop(),
                64..80 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(attempt.min(500) - 60)),
            }
            if self.holder.load(Ordering::Relaxed) == 0 && self.try_acquire(holder).is_ok() {
                return;
            }
        }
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

impl Condvar {
    /// Wakes all sleepers. The change that they wait for has been made under their mutex.
    #[inline]
    pub(crate) fn notify_all(&self) {
        if self.sleepers.load(Ordering::Relaxed) > 0 {
            drop(self.gate.lock());
            self.inner.notify_all();
        }
    }

    /// Like [`notify_all`](Self::notify_all), for one sleeper.
    pub(crate) fn notify_one(&self) {
        if self.sleepers.load(Ordering::Relaxed) > 0 {
            drop(self.gate.lock());
            self.inner.notify_one();
        }
    }
}

impl<T> Guard<'_, T> {
    /// Unlocks until `condvar` is notified.
    pub(crate) fn wait(&mut self, condvar: &Condvar) {
        self.wait_for(condvar, Duration::MAX);
    }

    /// Unlocks until `condvar` is notified or `limit` has passed. Returns false in the latter case.
    pub(crate) fn wait_for(&mut self, condvar: &Condvar, limit: Duration) -> bool {
        let mut gate = condvar.gate.lock();
        condvar.sleepers.fetch_add(1, Ordering::Relaxed);
        self.mutex.holder.store(0, Ordering::Release);
        let timed_out = condvar.inner.wait_for(&mut gate, limit).timed_out();
        condvar.sleepers.fetch_sub(1, Ordering::Relaxed);
        drop(gate);
        self.mutex.acquire(ANYBODY);
        !timed_out
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.mutex.holder.store(0, Ordering::Release);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.mutex.value_ptr() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.mutex.value_ptr() }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    fn threads_that_take_turns_through_a_condvar_lose_no_turn() {
        const THREADS: u32 = 4;
        let (count, changed) = (Mutex::<u32>::default(), Condvar::default());
        std::thread::scope(|scope| {
            for turn in 0..THREADS {
                let (count, changed) = (&count, &changed);
                scope.spawn(move || {
                    for _ in 0..500 {
                        let mut count = count.lock();
                        while *count % THREADS != turn {
                            assert!(count.wait_for(changed, Duration::from_secs(60)));
                        }
                        *count += 1;
                        drop(count);
                        changed.notify_all();
                    }
                });
            }
        });
        assert_eq!(*count.lock(), 500 * THREADS);
    }

    #[test]
    #[should_panic = "Stream is locked out of order"]
    fn locking_against_the_order_is_caught() {
        let (stream, timeline) = (Mutex::new(Rank::Stream, ()), Mutex::new(Rank::Timeline, ()));
        drop((stream.lock(), timeline.lock()));
        drop((timeline.lock(), stream.lock()));
    }
}
