//! Waiting on the host, in slices that look for a failure in between.

use std::time::{Duration, Instant};

use hsa::{Error, ErrorKind, Result};

use super::context::Context;
use super::fence::Fence;
use super::start::{Blocker, Location, Waiter};
use super::timeline::{Hardware, SyncPoint};
use crate::order::Point;
use crate::sync::may_wait;

/// How long a failure can go unnoticed by a sleeping waiter.
const SLICE: Duration = Duration::from_millis(50);

/// When to give up waiting.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) const NEVER: Self = Self(None);

    pub(crate) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    /// How long the caller may sleep now, at most `wanted`.
    fn allow(self, wanted: Duration) -> Result<Duration> {
        let operation = "wait for GPU work";
        let left = self
            .0
            .map(|end| end.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            let error = Error::new(ErrorKind::Timeout, operation, "it did not finish in time");
            return Err(error.remedy("the work goes on: wait again, or end the process"));
        }
        if !may_wait() {
            let reason = "a service, sink, `with_hip` or host callback may not wait, since the GPU \
                          may be waiting for it";
            let error = Error::new(ErrorKind::InvalidArgument, operation, reason);
            return Err(error.remedy("hand the work to another thread"));
        }
        Ok(left.map_or(wanted, |left| left.min(wanted)))
    }
}

/// Waits for something that no signal announces, such as room in a ring.
pub(crate) struct Backoff {
    deadline: Deadline,
    pauses: u32,
}

impl Backoff {
    const YIELDS: u32 = 16;

    #[inline]
    pub(crate) fn new(deadline: Deadline) -> Self {
        Self {
            deadline,
            pauses: 0,
        }
    }

    pub(crate) fn pause(&mut self) -> Result<()> {
        let doublings = self.pauses.saturating_sub(Self::YIELDS).min(7);
        let nap = self
            .deadline
            .allow(Duration::from_micros(20 << doublings))?;
        if self.pauses < Self::YIELDS {
            std::thread::yield_now();
        } else {
            std::thread::sleep(nap);
        }
        self.pauses = self.pauses.saturating_add(1);
        Ok(())
    }
}

impl SyncPoint {
    /// Whether the operation has stopped, however it ended. It never waits, but sees to it that a
    /// later call will find out.
    ///
    /// # Errors
    ///
    /// Fails if that will never be known, as after a memory fault.
    pub(crate) fn query(self, context: &Context) -> Result<bool> {
        context.check_process()?;
        if self.poll() {
            return Ok(true);
        }
        context.check()?;
        self.checkpoint()?;
        Ok(self.has_stopped())
    }

    /// Waits until the operation has stopped, and returns its failure.
    #[inline]
    pub(crate) fn wait(self, context: &Context, deadline: Deadline) -> Result<()> {
        self.wait_until_stopped(context, deadline)?;
        self.failure().map_or(Ok(()), Err)
    }

    /// Waits until the operation has stopped, however it ended.
    pub(crate) fn wait_until_stopped(self, context: &Context, deadline: Deadline) -> Result<()> {
        context.check_process()?;
        self.note_wait();
        let mut backoff = Backoff::new(deadline);
        while !self.poll() {
            context.check()?;
            let slept = match self.locate(Waiter::Host)? {
                Location::Behind(it) if it.fence.signal().load() > 0 => {
                    sleep_on(&it.fence, context, deadline)
                }
                // Its fence has fired, so the next poll will most likely find it stopped.
                Location::Behind(_) | Location::Stopped(_) if self.poll() => Ok(()),
                Location::Held(Blocker::Room) => backoff.pause(),
                _ => self.sleep_until_changed(deadline),
            };
            slept.map_err(|error| self.explain_timeout(error))?;
        }
        Ok(())
    }

    /// A wait that finds its work over asks the ring for nothing, but shows the same habit.
    fn note_wait(self) {
        if let Hardware::Open(ring) = &mut self.timeline.lock().hardware
            && ring.submitted() == self.value
        {
            ring.note_wait();
        }
    }

    /// Sleeps until something happens on the timeline. It may have happened just before, so this
    /// also ends after a moment unless the operation is sure to be announced.
    fn sleep_until_changed(self, deadline: Deadline) -> Result<()> {
        const MOMENT: Duration = Duration::from_millis(1);
        let slice = deadline.allow(SLICE)?;
        let mut state = self.timeline.lock();
        if !self.has_stopped() {
            let limit = if state.announces(self.value) {
                slice
            } else {
                slice.min(MOMENT)
            };
            state.wait_for(&self.timeline.changed, limit);
        }
        Ok(())
    }

    /// Says where a wait was stuck.
    #[cold]
    fn explain_timeout(self, error: Error) -> Error {
        let pool = self.timeline.lock().pool.clone();
        let Some(pool) = pool.filter(|_| error.kind() == ErrorKind::Timeout) else {
            return error;
        };
        let error = error.on(pool.agent());
        match self.locate(Waiter::Follower(&pool)) {
            Ok(Location::SameQueue(packet)) => pool.blame(error, &[packet.timeline]),
            _ => pool.blame(error, &pool.queues()),
        }
    }
}

impl Context {
    /// Waits until all these operations have stopped, however they ended.
    pub(crate) fn wait_for_all(&self, points: &[SyncPoint], deadline: Deadline) -> Result<()> {
        // Asking about all of them first makes one round trip to the GPU out of one for each.
        for point in points.iter().skip(1) {
            point.query(self)?;
        }
        (points.iter()).try_for_each(|point| point.wait_until_stopped(self, deadline))
    }
}

fn sleep_on(fence: &Fence, context: &Context, deadline: Deadline) -> Result<()> {
    let slice = deadline.allow(SLICE)?;
    if context.spins() {
        let start = Instant::now();
        while fence.signal().load() > 0 && start.elapsed() < slice {
            std::thread::yield_now();
        }
    } else {
        // A timeout ends the slice, and the caller explains a fault better than this would.
        _ = fence.signal().wait_below(1, Some(slice));
    }
    Ok(())
}
