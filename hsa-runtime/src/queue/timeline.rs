//! The numbered operations of a hardware queue or a backlog, and how far they have got.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use hsa::{Error, Result};

use super::backlog::Backlog;
use super::in_flight::{InFlight, Owner};
use super::pool::QueuePool;
use super::ring::Ring;
use super::watch::Watchers;
use crate::order::{Failures, Point, StreamId};
use crate::services::Binding;
use crate::sync::{Condvar, Guard, Mutex, Rank};

/// Timelines that no device is using.
static SPARE: Mutex<Vec<&'static Timeline>> = Mutex::new(Rank::Leaf, Vec::new());
static FAILURE_COUNT: AtomicU64 = AtomicU64::new(0);

/// A number that rises after each failure of work has been recorded, on any timeline.
#[inline(always)]
pub(crate) fn failure_count() -> u64 {
    FAILURE_COUNT.load(Ordering::Acquire)
}

/// Timelines are reused and never freed, and the next user carries on the numbers. So a
/// [`SyncPoint`] is a plain value that stays meaningful for ever, with no reference to count.
#[repr(C, align(128))] // Threads on different queues must not share a cache line.
pub(crate) struct Timeline {
    /// Operations up to here have stopped touching memory, whether they worked or not, and their
    /// output has been delivered.
    completed: AtomicU64,
    /// No operation after this one has failed.
    last_failed: AtomicU64,
    state: Mutex<State>,
    failures: Mutex<Failures<Error>>,
    /// Notified when an operation of the backlog starts, and when any completes.
    pub(super) changed: Condvar,
    /// It is on the completion thread's list.
    pub(super) scheduled: AtomicBool,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) hardware: Hardware,
    pub(super) in_flight: InFlight,
    /// The device that it serves. Absent while it is spare.
    pub(super) pool: Option<Arc<QueuePool>>,
    /// Operations up to here have stopped, but some may have output to deliver.
    pub(super) stopped: u64,
    pub(super) backlog: Backlog,
    pub(super) watchers: Watchers,
}

#[derive(Default)]
pub(super) enum Hardware {
    /// It has only a backlog.
    #[default]
    None,
    /// Its ring takes packets.
    Open(Box<Ring>),
    /// The packets after `last` wait for a fence that will never fire, and their operations have
    /// gone to the backlog. The ring is stopped once the packets up to `last` have finished.
    Cut { ring: Box<Ring>, last: u64 },
    /// A thread has taken the ring out to stop it.
    Stopping,
}

/// One operation of a timeline.
#[derive(Clone, Copy)]
pub(crate) struct SyncPoint {
    pub(super) timeline: &'static Timeline,
    pub(super) value: u64,
}

impl State {
    /// The value of the latest operation.
    pub(super) fn submitted(&self) -> u64 {
        match &self.hardware {
            Hardware::Open(ring) => ring.submitted(),
            _ => self.backlog.submitted,
        }
    }

    /// Whether some thread of the runtime is sure to notify [`Timeline::changed`] when the
    /// operation `value` completes.
    pub(super) fn announces(&self, value: u64) -> bool {
        !matches!(self.hardware, Hardware::Open(_)) || value <= self.stopped
    }

    pub(super) fn ring(&mut self) -> Option<&mut Ring> {
        match &mut self.hardware {
            Hardware::Open(ring) | Hardware::Cut { ring, .. } => Some(ring),
            Hardware::None | Hardware::Stopping => None,
        }
    }
}

impl Timeline {
    /// A timeline with nothing in flight, which now serves `pool`. `prepare` gives it its first
    /// operation or its ring before anybody else can find it idle.
    pub(super) fn acquire<T>(
        pool: &Arc<QueuePool>,
        prepare: impl FnOnce(&'static Self, &mut State) -> T,
    ) -> T {
        let spare = SPARE.lock().pop();
        let timeline = spare.unwrap_or_else(|| {
            Box::leak(Box::new(Self {
                completed: AtomicU64::new(0),
                last_failed: AtomicU64::new(0),
                state: Mutex::new(Rank::Timeline, State::default()),
                failures: Mutex::new(Rank::Failures, Failures::new()),
                changed: Condvar::default(),
                scheduled: AtomicBool::new(false),
            }))
        });
        let mut state = timeline.lock();
        debug_assert!(state.pool.is_none() && state.submitted() == timeline.completed());
        state.pool = Some(pool.clone());
        pool.add(timeline);
        prepare(timeline, &mut state)
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> Guard<'_, State> {
        self.state.lock()
    }

    #[inline(always)]
    pub(super) fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub(super) fn point(&'static self, value: u64) -> SyncPoint {
        SyncPoint {
            timeline: self,
            value,
        }
    }

    pub(super) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Records a failure of operations that have not completed.
    pub(super) fn fail(&self, first: u64, last: u64, cause: &Error) {
        debug_assert!(first > self.completed());
        if first <= last {
            let same = |one: &Error, other: &Error| one.to_string() == other.to_string();
            self.failures.lock().record(first..=last, cause, same);
            self.last_failed.fetch_max(last, Ordering::Release);
            FAILURE_COUNT.fetch_add(1, Ordering::Release);
        }
    }

    /// Looks for finished work and releases what it held. It never waits, and runs no user's code.
    pub(super) fn poll(&'static self) {
        let mut polled = None;
        loop {
            let mut state = self.lock();
            self.retire(&mut state);
            // The next operation may be on a hardware queue, whose lock is not taken under ours.
            let Some(next) = state.backlog.first_on_queue() else {
                return;
            };
            drop(state);
            if polled.replace(next.timeline.id()) == Some(next.timeline.id()) {
                return;
            }
            next.timeline.poll();
        }
    }

    /// Like [`poll`](Self::poll), but it looks only at this timeline's own signals.
    #[inline]
    pub(super) fn retire(&'static self, state: &mut State) {
        let State {
            hardware,
            pool: Some(pool),
            ..
        } = state
        else {
            return;
        };
        let stopped = match hardware {
            Hardware::Open(ring) | Hardware::Cut { ring, .. } => ring.retire(pool),
            Hardware::None => state.backlog.retire(self, pool, state.stopped),
            Hardware::Stopping => None,
        };
        if let Some(stopped) = stopped {
            state.stopped = stopped;
            self.complete(state);
        }
    }

    /// Counts as completed the work that has stopped, as far as its output has been delivered.
    pub(super) fn complete(&'static self, state: &mut State) {
        let Some(pool) = &state.pool else {
            return;
        };
        let context = pool.context();
        if let Some((value, binding)) = state.in_flight.begin_delivery(state.stopped) {
            context.workers.post(move || self.deliver(value, binding));
        }
        let completed = state.in_flight.delivered(state.stopped);
        debug_assert!(self.completed() <= completed && completed <= state.submitted());
        // First, so that whoever sees the work completed finds its module free to close.
        state.in_flight.release(completed, &context.workers);
        self.completed.store(completed, Ordering::Release);
        self.changed.notify_all();
        state.watchers.notify_stopped(completed, context);
        match state.hardware {
            Hardware::Open(_) | Hardware::Cut { .. } => self.arm(state),
            Hardware::Stopping => {}
            Hardware::None if completed < state.submitted() => context.schedule(self),
            Hardware::None => {
                pool.remove(self);
                state.pool = None;
                state.backlog.reset();
                SPARE.lock().push(self);
            }
        }
    }

    /// Hands a launch's output to the sink. A service may find that the launch failed after all.
    fn deliver(&'static self, value: u64, binding: Binding) {
        let outcome: Result<()> = binding.finish();
        if let Err(cause) = outcome
            && !self.point(value).has_failed()
        {
            self.fail_after_all(value, cause);
        }
        let mut state = self.lock();
        state.in_flight.end_delivery();
        self.complete(&mut state);
    }

    /// The latest operation, unless it has completed or the timeline has left `pool`.
    pub(super) fn tail_in(&'static self, pool: &QueuePool) -> Option<SyncPoint> {
        let state = self.lock();
        let tail = self.point(state.submitted());
        let is_in_pool = (state.pool.as_deref()).is_some_and(|own| std::ptr::eq(own, pool));
        (is_in_pool && !tail.has_stopped()).then_some(tail)
    }

    pub(super) fn last_use_of(&'static self, owner: &Owner) -> Option<SyncPoint> {
        let last = self.lock().in_flight.last_use_of(owner);
        last.map(|value| self.point(value))
    }
}

impl SyncPoint {
    /// Why the operation failed, if it is known to have.
    #[inline(always)]
    pub(crate) fn failure(self) -> Option<Error> {
        if self.value > self.timeline.last_failed.load(Ordering::Acquire) {
            return None;
        }
        self.look_up_failure()
    }

    #[cold]
    fn look_up_failure(self) -> Option<Error> {
        self.timeline.failures.lock().cause_of(self.value).cloned()
    }

    #[cold]
    fn has_cause(self) -> bool {
        self.timeline.failures.lock().cause_of(self.value).is_some()
    }

    /// A stream whose later work is sure to follow this operation.
    pub(crate) fn follower(self) -> Option<StreamId> {
        let state = self.timeline.lock();
        match &state.hardware {
            Hardware::Open(ring) => ring
                .last_stream()
                .filter(|_| ring.submitted() == self.value),
            _ => state.backlog.stream(),
        }
    }

    /// Whether it has stopped, after a look at the hardware.
    #[inline]
    pub(crate) fn poll(self) -> bool {
        self.has_stopped() || {
            self.timeline.poll();
            self.has_stopped()
        }
    }
}

impl Point for SyncPoint {
    #[inline(always)]
    fn timeline(self) -> usize {
        self.timeline.id()
    }

    #[inline(always)]
    fn value(self) -> u64 {
        self.value
    }

    #[inline(always)]
    fn has_stopped(self) -> bool {
        self.value <= self.timeline.completed()
    }

    #[inline(always)]
    fn has_failed(self) -> bool {
        self.value <= self.timeline.last_failed.load(Ordering::Acquire) && self.has_cause()
    }
}

impl PartialEq for SyncPoint {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.timeline, other.timeline) && self.value == other.value
    }
}
