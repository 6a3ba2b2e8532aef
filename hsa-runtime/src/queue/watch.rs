//! Being told when an operation starts or stops, with no thread waiting for it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use hsa::Result;

use super::context::Context;
use super::timeline::{Hardware, State, SyncPoint, Timeline};
use crate::order::Point;
use crate::sync::Job;

/// Who waits for the operations of one timeline, by the operation's value.
#[derive(Default)]
pub(super) struct Watchers {
    /// Backlogs to resume when an operation starts. The second key is the backlog's id.
    starts: BTreeMap<(u64, usize), &'static Timeline>,
    /// Likewise, when one stops.
    stops: BTreeMap<(u64, usize), &'static Timeline>,
    /// Jobs to run when one stops. The second key is the [`Watch`]'s ticket.
    jobs: BTreeMap<(u64, u64), Job>,
    /// The checkpoint whose signal has a handler.
    armed: Option<u64>,
}

/// A job that is waiting for an operation. Dropping this cancels it.
pub(crate) struct Watch {
    point: SyncPoint,
    ticket: u64,
}

impl Watchers {
    pub(super) fn is_empty(&self) -> bool {
        self.starts.is_empty() && self.stops.is_empty() && self.jobs.is_empty()
    }

    pub(super) fn notify_started(&mut self, started: u64, context: &Context) {
        take_due(&mut self.starts, started, |it| context.schedule(it));
    }

    #[inline]
    pub(super) fn notify_stopped(&mut self, stopped: u64, context: &Context) {
        if !self.is_empty() {
            self.notify_started(stopped, context);
            take_due(&mut self.stops, stopped, |it| context.schedule(it));
            take_due(&mut self.jobs, stopped, |job| context.workers.post(job));
        }
    }

    fn first_stop(&self) -> Option<u64> {
        let backlog = self.stops.first_key_value().map(|(key, _)| key.0);
        let job = self.jobs.first_key_value().map(|(key, _)| key.0);
        backlog.into_iter().chain(job).min()
    }
}

fn take_due<K: Ord, V>(watchers: &mut BTreeMap<(u64, K), V>, reached: u64, notify: impl Fn(V)) {
    while let Some(first) = watchers.first_entry().filter(|it| it.key().0 <= reached) {
        notify(first.remove());
    }
}

impl Timeline {
    /// Has ROCr say when the first watched packet of the ring has finished. Only that one gets a
    /// handler, because ROCr's event thread goes through all handlers at each interrupt. If this
    /// fails, the next tick notices instead.
    #[inline]
    pub(super) fn arm(&'static self, state: &mut State) {
        if !state.watchers.is_empty() {
            self.arm_first(state);
        }
    }

    fn arm_first(&'static self, state: &mut State) {
        let (Hardware::Open(ring) | Hardware::Cut { ring, .. }) = &mut state.hardware else {
            return;
        };
        let first = state.watchers.first_stop();
        let Some(checkpoint) = first.and_then(|value| ring.checkpoint_for(value)) else {
            return;
        };
        let value = checkpoint.value;
        if state.watchers.armed == Some(value) {
            return;
        }
        // The handler needs no clone of the fence, since a signal removes its handlers when it is
        // dropped. If another thread retires the checkpoint first, that thread tells the watchers,
        // and the handler runs in vain when the fence next fires.
        let on_fired = move || {
            let state = &mut *self.lock();
            state.watchers.armed.take_if(|armed| *armed == value);
            self.retire(state);
            self.arm(state);
        };
        if checkpoint.fence.signal().when_below(1, on_fired).is_ok() {
            state.watchers.armed = Some(value);
        }
    }
}

impl SyncPoint {
    /// Has `backlog` resumed once this operation has started. Returns false if it has already.
    pub(super) fn resume_at_start(self, backlog: &'static Timeline) -> bool {
        let mut state = self.timeline.lock();
        let is_waiting = !self.has_stopped() && self.value > state.backlog.started;
        if is_waiting {
            (state.watchers.starts).insert((self.value, backlog.id()), backlog);
        }
        is_waiting
    }

    /// Has `backlog` resumed once this operation has stopped. Returns false if that cannot be
    /// arranged now.
    pub(super) fn resume_at_stop(self, backlog: &'static Timeline) -> bool {
        let watched = self.watch_with(|watchers| {
            watchers.stops.insert((self.value, backlog.id()), backlog);
        });
        if matches!(watched, Ok(false)) {
            let context = backlog.lock().pool.as_ref().map(|it| it.context().clone());
            context.inspect(|context| context.schedule(backlog));
        }
        watched.is_ok()
    }

    /// Has a worker thread run `job` once this operation has stopped, or all GPU work has failed.
    /// Nothing comes back, and the job is dropped, if it has stopped already.
    pub(crate) fn watch(self, context: &Context, job: Job) -> Result<Option<Watch>> {
        static TICKETS: AtomicU64 = AtomicU64::new(0);
        context.start_threads()?;
        let (ticket, mut job) = (TICKETS.fetch_add(1, Ordering::Relaxed), Some(job));
        let watched = self.watch_with(|watchers| {
            (watchers.jobs).extend(job.take().map(|job| ((self.value, ticket), job)));
        })?;
        Ok(watched.then(|| Watch {
            point: self,
            ticket,
        }))
    }

    /// Lets `add` add a watcher, unless the operation has stopped. Returns whether it did.
    fn watch_with(self, add: impl FnOnce(&mut Watchers)) -> Result<bool> {
        let state = &mut *self.timeline.lock();
        self.timeline.retire(state);
        let Some(pool) = state.pool.as_ref().filter(|_| !self.has_stopped()) else {
            return Ok(false);
        };
        if let Hardware::Open(ring) = &mut state.hardware {
            ring.flush_to(self.value, pool)?;
            pool.context().start_ticking();
        }
        add(&mut state.watchers);
        self.timeline.arm(state);
        Ok(true)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let key = (self.point.value, self.ticket);
        let _dropped_after_the_lock = self.point.timeline.lock().watchers.jobs.remove(&key);
    }
}
