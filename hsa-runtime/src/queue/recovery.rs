//! Turning a failure into errors for the work that it takes, while all other work goes on.
//!
//! 1. A failed hardware queue completes no more signals. It is stopped, and all that it had not
//!    finished is recorded as failed.
//! 2. The fences of that work are *withdrawn*: they never fire, because dependent kernels on other
//!    queues would then run on bad data.
//! 3. A queue with a barrier for a withdrawn fence is *cut* there. What comes before the barrier
//!    runs to its end, and only then is the queue stopped. What comes after can never run, so its
//!    fences are withdrawn too, which may cut further queues.
//! 4. The operations that a ring will not run go to its timeline's backlog, with the values that
//!    they had. From there the completion thread treats them like any work that was held back: each
//!    fails if it needs a result that has failed, and otherwise starts again on another queue.
//!
//! So a failed operation counts as stopped only once all that it follows has stopped, and no point
//! that a buffer or an event holds ever has to be changed.

use std::sync::Arc;

use hsa::Error;

use super::context::Context;
use super::operation::{Operation, Work};
use super::pool::QueuePool;
use super::ring::Ring;
use super::timeline::{Hardware, State, Timeline};
use crate::services::QueueKey;

/// A ring that has been taken out of its timeline, to be stopped with no lock held.
struct Stopping {
    pool: Arc<QueuePool>,
    ring: Box<Ring>,
    /// The last packet that could run.
    last: u64,
}

/// Why a ring is stopped.
enum Reason {
    /// It has finished all that it can run.
    Drained,
    /// The GPU or a service has reported this.
    Failed(Error),
    /// A launch that had finished turned out to have failed. Later ones may have used its result.
    FailedEarlier(Error),
}

impl QueuePool {
    /// Fails the unfinished work of the queue with this key. It may run a user's sink.
    pub(super) fn fail_queue(&self, key: QueueKey, cause: &Error) {
        for queue in self.queues() {
            let mut state = queue.lock();
            let is_meant = state.ring().is_some_and(|ring| key.overlaps(ring.key));
            let stopping = is_meant.then(|| state.take_ring()).flatten();
            drop(state);
            if let Some(stopping) = stopping {
                queue.stop(stopping, Reason::Failed(cause.clone()));
            }
        }
    }

    /// Delivers what kernels printed before they failed, and adds a failed assertion's message.
    fn add_assertion(&self, error: Error, queue: QueueKey) -> Error {
        match self.services.drain(queue) {
            Some(message) => error.note(message),
            None => error,
        }
    }
}

impl State {
    fn take_ring(&mut self) -> Option<Stopping> {
        let pool = self.pool.clone()?;
        self.backlog.submitted = self.submitted();
        let (ring, last) = match std::mem::replace(&mut self.hardware, Hardware::Stopping) {
            Hardware::Open(ring) => (ring, self.backlog.submitted),
            Hardware::Cut { ring, last } => (ring, last),
            other => {
                self.hardware = other;
                return None;
            }
        };
        Some(Stopping { pool, ring, last })
    }

    fn prepend(&mut self, operations: Vec<(u64, Operation)>) {
        for operation in operations.into_iter().rev() {
            self.backlog.waiting.push_front(operation);
        }
    }
}

impl Timeline {
    /// Fails the launch `value`, whose output is being delivered, as if it had trapped.
    pub(super) fn fail_after_all(&'static self, value: u64, cause: Error) {
        let mut state = self.lock();
        self.fail(value, state.stopped, &cause);
        let stopping = state.take_ring();
        drop(state);
        if let Some(stopping) = stopping {
            self.stop(stopping, Reason::FailedEarlier(cause));
        }
    }

    /// Has a worker thread stop a ring that was cut, once it has nothing left to run.
    pub(super) fn stop_if_drained(&'static self, state: &mut State) {
        if matches!(&state.hardware, Hardware::Cut { ring, last } if ring.last_arrival() >= *last)
            && let Some(stopping) = state.take_ring()
        {
            let workers = stopping.pool.context().workers.clone();
            workers.post(move || self.stop(stopping, Reason::Drained));
        }
    }

    /// Stops the ring, and leaves the timeline with only a backlog.
    fn stop(&'static self, stopping: Stopping, reason: Reason) {
        let Stopping {
            pool,
            mut ring,
            last,
        } = stopping;
        let context = pool.context();
        if let Err(error) = context.start_threads().and_then(|()| ring.stop()) {
            let error = error.note("work that depends on a failure cannot be held back");
            let error = pool.name_kernels(error, &ring.kernels_in_flight());
            context.fail_for_good(error.remedy("restart the process"));
            return context.runtime.keep(ring, "its queue could not be stopped");
        }
        let stopped = self.lock().stopped;
        let proven = ring.retire(&pool).unwrap_or(stopped);
        let (finished, cause) = match reason {
            Reason::Drained => (last, None),
            Reason::FailedEarlier(cause) => (stopped, Some(cause)),
            Reason::Failed(cause) => {
                let cause = pool.name_kernels(cause, &ring.kernels_in_flight());
                let finished = ring.finished().min(last);
                (finished, Some(pool.add_assertion(cause, ring.key)))
            }
        };
        if let Some(cause) = &cause {
            tracing::error!(error = %cause, "a hardware queue's work has failed");
            self.fail(finished + 1, last, cause);
        }
        let withdrawn = ring.withdraw_after(finished);
        for (observer, cause) in withdrawn.observers.into_iter().zip(cause.iter().cycle()) {
            observer.report(Err(cause.clone()), &context.workers);
        }
        for (handover, cause) in withdrawn.handovers.iter().zip(cause.iter().cycle()) {
            handover.abandon(cause, context);
        }
        // Its last kernels may have written externally, and no checkpoint will say so.
        context.note_external_write();
        // Dropping one may run a user's sink, so no lock is held then.
        let unused = self.lock().in_flight.unbind_after(last);
        drop(unused);
        pool.services.forget(ring.key);
        context.cut_dependent_queues();

        let mut state = self.lock();
        state.prepend(withdrawn.operations);
        let next = state.backlog.waiting.front().map(|(value, _)| *value);
        let submitted = state.backlog.submitted;
        if proven < submitted {
            let value = next.map_or(submitted, |next| next - 1);
            state.prepend(vec![(value, ring.internal(Work::Release))]);
        }
        state.hardware = Hardware::None;
        (state.stopped, state.backlog.started) = (proven, proven);
        pool.remove_queue(self);
        self.complete(&mut state);
        drop(state);
        ring.wake_sleepers();
    }

    /// Cuts the ring at its first barrier that can never pass, and returns whether there was one.
    fn cut(&'static self) -> bool {
        let state = &mut *self.lock();
        self.retire(state);
        let (submitted, dead_end) = match &state.hardware {
            Hardware::Open(ring) => (ring.submitted(), ring.first_dead_end()),
            Hardware::Cut { ring, last } => {
                let earlier = ring.first_dead_end().filter(|end| end < last);
                (state.backlog.submitted, earlier)
            }
            Hardware::None | Hardware::Stopping => return false,
        };
        let Some(last) = dead_end else {
            return false;
        };
        if let Hardware::Open(mut ring) | Hardware::Cut { mut ring, .. } =
            std::mem::take(&mut state.hardware)
        {
            state.prepend(ring.withdraw_after(last).operations);
            state.backlog.submitted = submitted;
            state.hardware = Hardware::Cut { ring, last };
        }
        self.stop_if_drained(state);
        true
    }
}

impl Context {
    /// Cuts every ring that has a barrier for a withdrawn fence.
    pub(super) fn cut_dependent_queues(&self) {
        loop {
            let queues = self.pools().into_iter().flat_map(|pool| pool.queues());
            if queues.filter(|queue| queue.cut()).count() == 0 {
                return;
            }
            self.start_ticking();
        }
    }

    /// After a failure that ends all GPU work: explains it, keeps what is known to have finished,
    /// and tells everybody who waits for the rest. What that work uses is never released.
    pub(super) fn abandon_all(&self, cause: Error) {
        let pools = self.pools();
        let timelines = Vec::from_iter(pools.iter().flat_map(|pool| pool.timelines()));
        timelines.iter().for_each(|timeline| timeline.poll());
        let explained = pools.iter().fold(cause, |error, pool| {
            pool.add_assertion(pool.blame(error, &pool.queues()), QueueKey::ANY)
        });
        let lost = explained.clone();
        // After the records of the work that had finished.
        (self.workers).post_in_order(move || crate::tool::work_lost(&lost));
        let fatal = self.publish_fatal(explained);
        for timeline in timelines {
            let mut state = timeline.lock();
            state.watchers.notify_stopped(u64::MAX, self);
            for handover in state.ring().into_iter().flat_map(|ring| ring.handovers()) {
                handover.abandon(&fatal, self);
            }
            for (_, operation) in &mut state.backlog.waiting {
                if let Work::Handover(handover) = &operation.work {
                    handover.abandon(&fatal, self);
                }
                if matches!(operation.work, Work::Callback(_)) {
                    let uncalled = std::mem::replace(&mut operation.work, Work::Barrier);
                    self.workers.post(move || drop(uncalled));
                }
            }
            timeline.changed.notify_all();
        }
    }
}
