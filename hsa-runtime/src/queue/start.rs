//! Handing an operation to the hardware, if all that it follows is there already.

use std::sync::Arc;

use hsa::{Error, ErrorKind, Result};

use super::backlog::Running;
use super::class::QueueClass;
use super::fence::Fence;
use super::in_flight::Owner;
use super::operation::{Operation, Work};
use super::pool::{Found, QueuePool};
use super::ring::{Awaited, AwaitedList, MAX_AWAITED};
use super::timeline::{Hardware, State, SyncPoint, Timeline};
use crate::order::{Dependency, Need, Point, StreamId};

/// With so many packets in flight, a queue that has no room makes the submitting thread wait.
const DEEP_QUEUE: u64 = 2048;

/// How an attempt to start an operation ended.
pub(crate) enum Start {
    /// It is this packet of a hardware queue.
    OnQueue(SyncPoint),
    /// A copy engine has it.
    OnEngine(EngineFence),
    /// It is a callback, and may run now.
    OnHost,
    Blocked(Blocker),
}

/// The fence of a copy that an engine has.
pub(crate) struct EngineFence(pub(super) Fence);

/// What has to happen before the next attempt.
#[derive(Clone, Copy)]
pub(crate) enum Blocker {
    /// This operation, which is held back, has to start.
    Start(SyncPoint),
    /// This operation has to stop.
    Stop(SyncPoint),
    /// Something that nothing announces: room on a ring or an engine, news of which queue is idle,
    /// or the end of outside work after a failure. The completion thread keeps trying.
    Room,
    /// The same, for a hardware queue with thousands of packets in flight.
    DeepQueue,
}

/// Where an operation is now.
pub(super) enum Location {
    /// It has stopped, with this failure if any.
    Stopped(Option<Error>),
    /// It is this packet of the queue that the caller is about to use, or of any if it has none.
    SameQueue(SyncPoint),
    /// This fence fires after it.
    Behind(Awaited),
    /// Only the host can wait for it.
    Held(Blocker),
}

/// Whose packets need no fence, as seen by [`SyncPoint::locate`].
#[derive(Clone, Copy)]
pub(super) enum Waiter<'a> {
    /// The host, which needs a fence for every packet.
    Host,
    /// An operation that would like to join the point's queue, if that is one of this device.
    Follower(&'a QueuePool),
    /// An operation for this queue of this device.
    Queue(&'static Timeline, &'a QueuePool),
}

impl SyncPoint {
    /// Finds the operation, and adds the checkpoint that `waiter` needs, if there is none.
    pub(super) fn locate(self, waiter: Waiter<'_>) -> Result<Location> {
        self.locate_inline(waiter)
    }

    /// Whether this is the latest operation of its ring, and `stream`'s. That stream then has no reason
    /// to look for another queue.
    #[inline]
    fn leads_its_ring(self, stream: StreamId) -> bool {
        matches!(&self.timeline.lock().hardware, Hardware::Open(ring)
            if ring.last_stream() == Some(stream) && ring.has(self.value))
    }

    #[inline(always)]
    fn locate_inline(mut self, waiter: Waiter<'_>) -> Result<Location> {
        loop {
            if self.has_stopped() {
                return Ok(Location::Stopped(self.failure()));
            }
            let mut state = self.timeline.lock();
            self.timeline.retire(&mut state);
            if self.has_stopped() {
                continue;
            }
            if !matches!(state.hardware, Hardware::None) {
                return self.locate_on_ring(&mut state, waiter);
            }
            return Ok(match state.backlog.find(self.value) {
                Some(Running::OnQueue(packet)) => {
                    self = *packet;
                    continue;
                }
                Some(Running::OnEngine { fence, .. }) => Location::Behind(Awaited {
                    fence: fence.clone(),
                    is_external: true,
                    can_fail: false,
                    is_blocking: false,
                }),
                None if self.value > state.backlog.started => Location::Held(Blocker::Start(self)),
                _ => Location::Held(Blocker::Stop(self)),
            });
        }
    }

    #[inline(always)]
    fn locate_on_ring(self, state: &mut State, waiter: Waiter<'_>) -> Result<Location> {
        let held = Ok(Location::Held(Blocker::Stop(self)));
        let (Some(pool), hardware) = (&state.pool, &mut state.hardware) else {
            return held;
        };
        let is_own = |other: &QueuePool| std::ptr::eq(other, &**pool);
        let ring = match (hardware, waiter) {
            (Hardware::Open(_), Waiter::Follower(other)) if is_own(other) => {
                return Ok(Location::SameQueue(self));
            }
            (Hardware::Open(_), Waiter::Queue(queue, _)) if queue.id() == self.timeline.id() => {
                return Ok(Location::SameQueue(self));
            }
            // It has finished, and a worker thread is delivering its output.
            _ if self.value <= state.stopped => return held,
            (Hardware::Open(ring), _) => match ring.expect_wait(self.value, pool) {
                Ok(()) => ring,
                // A signal comes free when an earlier checkpoint fires.
                Err(_) if ring.has_checkpoints() => return Ok(Location::Held(Blocker::Room)),
                Err(error) => return Err(error),
            },
            (Hardware::Cut { ring, .. }, _) => ring,
            (Hardware::None | Hardware::Stopping, _) => return held,
        };
        let is_external = match waiter {
            Waiter::Queue(_, other) => !is_own(other) || ring.has_external_writes(),
            Waiter::Host | Waiter::Follower(_) => true,
        };
        let is_blocking = ring.is_blocked();
        let Some(checkpoint) = ring.checkpoint_for(self.value) else {
            return held;
        };
        checkpoint.is_awaited |= matches!(waiter, Waiter::Queue(..));
        Ok(Location::Behind(Awaited {
            fence: checkpoint.fence.clone(),
            is_external,
            can_fail: true,
            is_blocking,
        }))
    }

    /// Makes sure that the operation's end will be noticed without that of any later work.
    /// Returns false if it is held back, so that this has to be done when it starts.
    #[inline]
    pub(crate) fn checkpoint(self) -> Result<bool> {
        if let State {
            hardware: Hardware::Open(ring),
            pool: Some(pool),
            ..
        } = &mut *self.timeline.lock()
            && ring.has_spare_fence_for(self.value)
        {
            return ring.expect_wait(self.value, pool).map(|()| true);
        }
        Ok(!matches!(self.locate(Waiter::Host)?, Location::Held(_)))
    }
}

impl QueuePool {
    /// Starts an operation of this device, unless something is in its way. It never waits for the
    /// GPU. If it starts, it has given up its observer, or else the caller has to look after that.
    ///
    /// # Errors
    ///
    /// The failure of work whose result it needs, or a resource that cannot be had. Nothing of the
    /// operation has then been submitted.
    ///
    /// # Safety
    ///
    /// Running the work must be sound. Apart from `owners`, the caller must keep all that it
    /// touches alive until it has stopped.
    pub(crate) unsafe fn start(
        self: &Arc<Self>,
        operation: &mut Operation,
        owners: &[Owner],
    ) -> Result<Start> {
        check_results(&operation.after)?;
        let _entered = operation.ticket.as_ref().map(|ticket| ticket.enter());
        if matches!(operation.work, Work::Copy(_) | Work::Callback(_)) {
            // SAFETY: the caller makes the same promise.
            return unsafe { start_when_ready(operation) };
        }
        let mut previous = operation.previous;
        loop {
            // SAFETY: the caller makes the same promise.
            if let Some(start) = unsafe { self.try_queue(operation, &mut previous, owners) }? {
                return Ok(start);
            }
        }
    }

    /// One attempt to put an operation on a hardware queue. Nothing comes back if another thread
    /// has changed what it found meanwhile, or if it cannot join the queue of `previous`, which is
    /// then cleared.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start).
    #[inline(always)]
    unsafe fn try_queue(
        self: &Arc<Self>,
        operation: &mut Operation,
        previous: &mut Option<SyncPoint>,
        owners: &[Owner],
    ) -> Result<Option<Start>> {
        if let Work::Handover(handover) = &operation.work {
            handover.check()?;
        }
        // The packet behind which it stays on a queue, if there is one.
        let joined = match *previous {
            Some(previous) if previous.leads_its_ring(operation.stream) => Some(previous),
            Some(previous) => match previous.locate(Waiter::Follower(self))? {
                Location::SameQueue(packet) => Some(packet),
                Location::Held(blocker) => return Ok(Some(Start::Blocked(blocker))),
                _ => None,
            },
            None => None,
        };
        let (queue, found) = match joined {
            Some(packet) => (packet.timeline, Found::Busy),
            None => match self.pick(&operation.class, previous.map(|it| it.timeline))? {
                Some(picked) => picked,
                None => return Ok(Some(Start::Blocked(Blocker::Room))),
            },
        };

        // All streams of a device share its cooperative queues.
        let must_hold_back = |awaited: &Awaited| match operation.class {
            QueueClass::GlobalWaveSync => true,
            QueueClass::Cooperative => awaited.is_blocking,
            _ => false,
        };
        // The oldest packet of this queue that an operation from a backlog has become.
        let (mut awaited, mut oldest_here) = (AwaitedList::new(), u64::MAX);
        for &Dependency { point, need } in &operation.after {
            if point.timeline.id() == queue.id() {
                continue;
            }
            match point.locate_inline(Waiter::Queue(queue, self))? {
                Location::Stopped(Some(failure)) if need == Need::Result => return Err(failure),
                Location::Stopped(_) => {}
                Location::SameQueue(packet) => oldest_here = oldest_here.min(packet.value),
                Location::Behind(new) if awaited.iter().any(|it| it.fence.is(&new.fence)) => {}
                Location::Behind(new) if awaited.len() == MAX_AWAITED || must_hold_back(&new) => {
                    return Ok(Some(Start::Blocked(Blocker::Stop(point))));
                }
                Location::Behind(new) => awaited.push(new),
                Location::Held(blocker) => return Ok(Some(Start::Blocked(blocker))),
            }
        }

        let state = &mut *queue.lock();
        queue.retire(state);
        let (Hardware::Open(ring), Some(pool)) = (&mut state.hardware, &state.pool) else {
            return Ok(None);
        };
        // Recovery withdraws a fence first, and then looks at every ring under its lock. So either
        // it finds the barrier that is about to be written, or the withdrawal shows here.
        if !Arc::ptr_eq(pool, self)
            || (found == Found::Idle && ring.load() > 0)
            || awaited.iter().any(|it| it.fence.is_withdrawn())
            || !ring.has(oldest_here)
            || matches!(&operation.work, Work::Handover(it) if it.check().is_err())
        {
            return Ok(None);
        }
        let is_newcomer = ring.last_stream() != Some(operation.stream);
        // Another stream may have found the queue idle meanwhile, and taken it.
        let was_taken = is_newcomer && joined.is_some_and(Point::has_stopped);
        if ring.class != operation.class
            || was_taken
            || (is_newcomer && found != Found::Blocked && ring.is_blocked())
        {
            *previous = None;
            return Ok(None);
        }
        check_results(&operation.after)?;
        let needs_binding = matches!(&operation.work, Work::Launch(it) if it.binder.is_some());
        if needs_binding && let Some(value) = state.in_flight.binding_in_the_way() {
            return Ok(Some(Start::Blocked(Blocker::Stop(queue.point(value)))));
        }
        let needs_ticks = needs_binding
            || operation.observer.is_some()
            || matches!(operation.work, Work::Handover(_));
        // SAFETY: the caller makes the same promise, and the owners are held below.
        match unsafe { ring.write(self, &mut state.in_flight, operation, &mut awaited) } {
            Ok(true) => {}
            // A signal comes free when an earlier checkpoint fires.
            Err(error) if error.kind() != ErrorKind::OutOfResources || !ring.has_checkpoints() => {
                return Err(error);
            }
            _ if ring.load() >= DEEP_QUEUE => return Ok(Some(Start::Blocked(Blocker::DeepQueue))),
            _ => return Ok(Some(Start::Blocked(Blocker::Room))),
        }
        let value = ring.submitted();
        for owner in owners {
            *state.in_flight.hold(owner) = value;
        }
        if !owners.is_empty() && state.in_flight.is_long() {
            // Without it they are only released later.
            _ = ring.flush_to(value, self);
        }
        if needs_ticks {
            self.context().start_ticking();
        }
        Ok(Some(Start::OnQueue(queue.point(value))))
    }
}

/// Starts a copy for an engine or a callback.
///
/// # Safety
///
/// As for [`QueuePool::start`].
unsafe fn start_when_ready(operation: &Operation) -> Result<Start> {
    // Engines and threads are shared by all streams, so they get only work that is ready. A
    // copy may follow its stream's previous copy, which is sure to end.
    let (mut chained, previous) = (None, operation.previous);
    let is_copy = matches!(operation.work, Work::Copy(_));
    for &Dependency { point, need } in &operation.after {
        match point.locate(Waiter::Host)? {
            Location::Stopped(Some(failure)) if need == Need::Result => return Err(failure),
            Location::Stopped(_) => {}
            Location::Behind(it) if is_copy && !it.can_fail && previous == Some(point) => {
                chained = Some(it.fence);
            }
            Location::Held(blocker) => return Ok(Start::Blocked(blocker)),
            _ => return Ok(Start::Blocked(Blocker::Stop(point))),
        }
    }
    let Work::Copy(copy) = &operation.work else {
        return Ok(Start::OnHost);
    };
    // SAFETY: the caller makes the same promise, and all that the copy follows has ended or is
    // `chained`.
    let fence = unsafe { copy.start(chained, operation.observer.is_some()) }?;
    Ok(fence.map_or(Start::Blocked(Blocker::Room), |fence| {
        Start::OnEngine(EngineFence(fence))
    }))
}

/// Fails if work whose result is needed is known to have failed.
#[inline(always)]
fn check_results(dependencies: &[Dependency<SyncPoint>]) -> Result<()> {
    for dependency in dependencies {
        if let Some(failure) = dependency.point.failure()
            && dependency.need == Need::Result
        {
            return Err(failure);
        }
    }
    Ok(())
}
