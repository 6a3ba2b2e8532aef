//! Starting the commonest operations with everything else left out.
//!
//! The functions here serve a stream that carries on where it is, on a ring. They decline whatever
//! needs more thought, and [`QueuePool::start`] then does it.

use std::sync::Arc;

use hsa::Dispatch;

use super::context::Context;
use super::in_flight::Owner;
use super::operation::{Batch, Binder, Kernel};
use super::pool::QueuePool;
use super::ring::{Awaited, EventWait, FewAwaited};
use super::timeline::{Hardware, SyncPoint};
use crate::order::{Dependency, Point, StreamId};

/// A barrier, or prebuilt packets, for [`SyncPoint::append_after`].
pub(crate) struct Follower<'a> {
    pub(crate) stream: StreamId,
    /// All that it follows.
    pub(crate) after: &'a [Dependency<SyncPoint>],
    pub(crate) batch: Option<&'a Arc<Batch>>,
    pub(crate) owners: &'a [Owner],
}

impl SyncPoint {
    /// The short way to launch a kernel that follows nothing but this point, its stream's latest.
    /// Nothing comes back if that cannot be done at once, or if `encode` fails.
    ///
    /// # Safety
    ///
    /// As for [`QueuePool::start`].
    #[inline(always)]
    pub(crate) unsafe fn append(
        self,
        stream: StreamId,
        kernel: Kernel,
        owner: Option<&Owner>,
        epoch: u64,
        encode: impl FnOnce(&mut [u8]) -> Option<Dispatch>,
    ) -> Option<Self> {
        let state = &mut *self.timeline.lock();
        let Hardware::Open(ring) = &mut state.hardware else {
            return None;
        };
        if !ring.suits(stream, self.value) {
            return None;
        }
        let held_until = match owner {
            Some(owner) => state.in_flight.try_hold(owner)?,
            None => &mut 0,
        };
        // SAFETY: the caller makes the same promise.
        let Some(value) = (unsafe { ring.append(stream, self, kernel, epoch, encode) }) else {
            state.in_flight.forget_unused();
            return None;
        };
        *held_until = value;
        Some(self.timeline.point(value))
    }

    /// The same for a kernel whose arguments `binder` completes. Its binding must have no output.
    ///
    /// # Safety
    ///
    /// As for [`QueuePool::start`].
    pub(crate) unsafe fn append_bound(
        self,
        stream: StreamId,
        kernel: Kernel,
        (owner, binder): (&Owner, &impl Binder),
        context: &Context,
        encode: impl FnOnce(&mut [u8]) -> Option<Dispatch>,
    ) -> Option<Self> {
        let state = &mut *self.timeline.lock();
        let Hardware::Open(ring) = &mut state.hardware else {
            return None;
        };
        // Behind a barrier it may have to start again on another queue, and its backup has no binder.
        if !ring.suits(stream, self.value) || ring.has_waits() || state.in_flight.has_many_owners()
        {
            return None;
        }
        let (key, address, mut binding) = (ring.key, ring.address(), None);
        let encode = |block: &mut [u8]| {
            let packet = encode(block)?;
            binding = binder.bind(block, key, address).ok()?;
            Some(packet)
        };
        // SAFETY: the caller makes the same promise, and the owner and the binding are held below.
        let value = unsafe { ring.append(stream, self, kernel, context.epoch(), encode) }?;
        *state.in_flight.hold(owner) = value;
        if let Some(binding) = binding {
            debug_assert!(!binding.has_output());
            state.in_flight.bind(value, binding);
            context.start_ticking();
        }
        Some(self.timeline.point(value))
    }

    /// The short way to make `stream`, whose latest operation this is, wait for `event`.
    #[inline(always)]
    pub(crate) fn append_wait(
        self,
        pool: &QueuePool,
        stream: StreamId,
        event: Self,
    ) -> Option<Self> {
        let awaited = if event.timeline.id() == self.timeline.id() {
            None
        } else {
            event.fence_for(pool)?
        };
        let Hardware::Open(ring) = &mut self.timeline.lock().hardware else {
            return None;
        };
        if ring.last_stream() != Some(stream) || self.has_failed() || event.has_failed() {
            return None;
        }
        let Some(awaited) = awaited else {
            return (event == self || event.has_succeeded()).then_some(self);
        };
        // As in `try_queue`: either recovery finds the barrier, or the withdrawal shows here.
        if awaited.fence.is_withdrawn() {
            return None;
        }
        let wait = EventWait {
            stream,
            previous: self,
            event,
        };
        Some(self.timeline.point(ring.append_wait(wait, awaited)?))
    }

    /// The short way to put `follower` on the ring of this point, its stream's latest. All else that it
    /// follows must be on rings too, and be in no trouble.
    ///
    /// # Safety
    ///
    /// As for [`QueuePool::start`].
    pub(crate) unsafe fn append_after(
        self,
        pool: &QueuePool,
        follower: &Follower<'_>,
    ) -> Option<Self> {
        let mut awaited = FewAwaited::new();
        for &Dependency { point, .. } in follower.after {
            if point.timeline.id() != self.timeline.id()
                && let Some(fence) = point.fence_for(pool)?
            {
                awaited.try_push(fence).ok()?;
            }
        }

        let state = &mut *self.timeline.lock();
        let Hardware::Open(ring) = &mut state.hardware else {
            return None;
        };
        // As in `try_queue`: either recovery finds the barrier, or the withdrawal shows here.
        if ring.last_stream() != Some(follower.stream)
            || state.in_flight.has_many_owners()
            || awaited.iter().any(|it| it.fence.is_withdrawn())
            || follower.after.iter().any(|it| it.point.has_failed())
        {
            return None;
        }
        if awaited.is_empty() && follower.batch.is_none() {
            let is_over = |it: &Dependency<Self>| it.point == self || it.point.has_succeeded();
            return follower.after.iter().all(is_over).then_some(self);
        }
        // SAFETY: the caller makes the same promise, and the owners are held below.
        let value = unsafe { ring.append_after(pool, follower, &mut awaited) }?;
        for owner in follower.owners {
            *state.in_flight.hold(owner) = value;
        }
        Some(self.timeline.point(value))
    }

    /// The fence that a queue of `waiter` has to wait for, which is none once this has stopped.
    #[inline(always)]
    fn fence_for(self, waiter: &QueuePool) -> Option<Option<Awaited>> {
        if self.has_stopped() {
            return Some(None);
        }
        let state = &mut *self.timeline.lock();
        self.timeline.retire(state);
        if self.has_stopped() {
            return Some(None);
        }
        let (Hardware::Open(ring), Some(pool)) = (&mut state.hardware, &state.pool) else {
            return None;
        };
        if self.value <= state.stopped || ring.is_blocked() {
            return None;
        }
        ring.expect_wait(self.value, pool).ok()?;
        let is_external = !std::ptr::eq(waiter, &**pool) || ring.has_external_writes();
        let checkpoint = ring.checkpoint_for(self.value)?;
        checkpoint.is_awaited = true;
        Some(Some(Awaited {
            fence: checkpoint.fence.clone(),
            is_external,
            can_fail: true,
            is_blocking: false,
        }))
    }
}
