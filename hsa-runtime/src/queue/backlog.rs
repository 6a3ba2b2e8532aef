//! Operations that are held back on the host until they can start.

use std::collections::VecDeque;
use std::sync::Arc;

use hsa::{Error, ErrorKind, Result};

use super::fence::Fence;
use super::in_flight::Owner;
use super::operation::{Observer, Operation, Work};
use super::pool::QueuePool;
use super::start::{Blocker, EngineFence, Start};
use super::timeline::{Hardware, State, SyncPoint, Timeline};
use crate::order::{Dependency, Point, StreamId};
use crate::sync::{Job, catch_panic, forbid_waiting};

/// With so many operations of one stream held back, the next one waits.
pub(crate) const MAX_HELD_BACK: usize = 16_384;

/// Operations start in order, each following the one before, and several may be running.
#[derive(Default)]
pub(super) struct Backlog {
    /// The stream that may add to it. One that took over from a ring has none.
    stream: Option<StreamId>,
    /// The value of the latest operation.
    pub(super) submitted: u64,
    /// The value of the latest that has started.
    pub(super) started: u64,
    /// Only the completion thread takes operations out.
    pub(super) waiting: VecDeque<(u64, Operation)>,
    running: VecDeque<(u64, Running)>,
}

pub(super) enum Running {
    /// It has become this packet of a hardware queue.
    OnQueue(SyncPoint),
    /// Like `OnQueue`, for a [`Work::Release`] that stands for all earlier values of its timeline.
    /// Some of those may have failed although the packet does not.
    Releasing(SyncPoint),
    OnEngine {
        fence: Fence,
        observer: Option<Observer>,
        /// ROCr has been asked to say when the fence fires.
        is_armed: bool,
    },
    /// A worker thread has it.
    OnHost,
    Stopped,
}

/// When the completion thread has to look at a backlog again without being told.
pub(super) enum Revisit {
    Never,
    /// At the next tick, in case a signal's handler is late.
    Later,
    /// Nothing announces the room that it waits for.
    Soon,
}

/// Adds an operation to the backlog that ends with `tail`, or to a new one, and returns its point.
/// It is `on_engine` if it has started already. The completion thread must be running.
pub(crate) fn hold_back(
    pool: &Arc<QueuePool>,
    tail: Option<SyncPoint>,
    operation: Operation,
    on_engine: Option<EngineFence>,
    owners: &[Owner],
) -> SyncPoint {
    let stream = Some(operation.stream);
    let add = |timeline: &'static Timeline, state: &mut State| {
        let backlog = &mut state.backlog;
        // While an operation is waiting, something else is going to resume the timeline.
        let is_first = backlog.started == backlog.submitted;
        backlog.stream = stream;
        backlog.submitted += 1;
        let value = backlog.submitted;
        match on_engine {
            Some(fence) => backlog.push_running(value, Running::on_engine(fence, operation)),
            None => backlog.waiting.push_back((value, operation)),
        }
        for owner in owners {
            *state.in_flight.hold(owner) = value;
        }
        if is_first {
            pool.context().schedule(timeline);
        }
        timeline.point(value)
    };
    if let Some(tail) = tail {
        let state = &mut *tail.timeline.lock();
        if state.backlog.stream == stream && state.backlog.submitted == tail.value {
            return add(tail.timeline, state);
        }
    }
    Timeline::acquire(pool, add)
}

impl Running {
    fn on_engine(EngineFence(fence): EngineFence, operation: Operation) -> Self {
        Self::OnEngine {
            fence,
            observer: operation.observer,
            is_armed: false,
        }
    }
}

impl Backlog {
    /// Readies an empty backlog for the timeline's next user.
    pub(super) fn reset(&mut self) {
        debug_assert!(self.waiting.is_empty() && self.running.is_empty());
        self.stream = None;
        self.started = self.submitted;
        self.waiting.shrink_to(4);
        self.running.shrink_to(4);
    }

    /// What has become of an operation that has started and has not been retired.
    pub(super) fn find(&self, value: u64) -> Option<&Running> {
        let index = self
            .running
            .binary_search_by_key(&value, |(value, _)| *value);
        Some(&self.running[index.ok()?].1)
    }

    /// The stream that all its operations belong to, if there is one.
    pub(super) fn stream(&self) -> Option<StreamId> {
        self.stream
    }

    /// The packet that the oldest operation has become, unless that is known to have stopped.
    pub(super) fn first_on_queue(&self) -> Option<SyncPoint> {
        match self.running.front()? {
            (_, Running::OnQueue(packet) | Running::Releasing(packet)) => {
                Some(*packet).filter(|packet| !packet.has_stopped())
            }
            _ => None,
        }
    }

    /// The latest operation that an engine has or that is waiting, if a trace wants its times.
    pub(super) fn last_traced(&self) -> Option<u64> {
        let is_traced = |observer: &Option<Observer>| matches!(observer, Some(Observer::Trace(_)));
        let waiting = self.waiting.iter().rfind(|(_, it)| is_traced(&it.observer));
        let running = self.running.iter().rfind(
            |(_, it)| matches!(it, Running::OnEngine { observer, .. } if is_traced(observer)),
        );
        waiting.map(|it| it.0).or(running.map(|it| it.0))
    }

    fn push_running(&mut self, value: u64, running: Running) {
        debug_assert!(self.running.back().is_none_or(|(last, _)| *last < value));
        self.started = value;
        self.running.push_back((value, running));
    }

    /// Takes the oldest operations off the record as far as they have stopped, and returns the last
    /// one's value. Those up to `retired` had stopped before.
    pub(super) fn retire(
        &mut self,
        timeline: &Timeline,
        pool: &QueuePool,
        retired: u64,
    ) -> Option<u64> {
        let (context, mut stopped) = (pool.context(), None);
        while let Some((value, running)) = self.running.front_mut() {
            match running {
                Running::OnQueue(packet) | Running::Releasing(packet) if packet.has_stopped() => {
                    if let Some(cause) = packet.failure() {
                        let before = stopped.unwrap_or(retired);
                        timeline.fail(before + 1, *value, &cause);
                    }
                }
                Running::OnEngine {
                    fence, observer, ..
                } => match fence.signal().load() {
                    0 => {
                        context.note_external_write();
                        if let Some(observer) = observer.take() {
                            observer.report(fence.signal().copy_time(), &context.workers);
                        }
                    }
                    // What waits for this signal can never be released, since it waits for zero.
                    ..0 => {
                        context.fail_for_good(engine_failed(pool));
                        break;
                    }
                    _ => break,
                },
                Running::Stopped => {}
                _ => break,
            }
            stopped = Some(*value);
            self.running.pop_front();
        }
        stopped
    }
}

impl SyncPoint {
    /// How many operations are held back on its timeline.
    pub(crate) fn held_back(self) -> usize {
        self.timeline.lock().backlog.waiting.len()
    }
}

impl Timeline {
    /// Starts as much of the backlog as can start, and arranges to be resumed for the rest. Only
    /// the completion thread calls it.
    pub(super) fn resume(&'static self) -> Revisit {
        self.poll();
        let blocker = loop {
            let mut state = self.lock();
            let (Hardware::None, Some(pool)) = (&state.hardware, state.pool.clone()) else {
                return Revisit::Never;
            };
            if !pool.context().is_healthy() {
                return Revisit::Never;
            }
            let Some((value, operation)) = state.backlog.waiting.pop_front() else {
                break None;
            };
            let previous = self.point(state.backlog.started);
            drop(state);
            if let Some(blocker) = self.start_next(&pool, previous, value, operation) {
                break Some(blocker);
            }
        };
        self.poll();
        let revisit = self.watch_oldest();
        let is_watched = match blocker {
            None => true,
            Some(Blocker::Start(point)) => point.resume_at_start(self),
            Some(Blocker::Stop(point)) => point.resume_at_stop(self),
            Some(Blocker::Room | Blocker::DeepQueue) => false,
        };
        if is_watched { revisit } else { Revisit::Soon }
    }

    /// Starts the operation that was first in line, or puts it back and says why.
    fn start_next(
        &'static self,
        pool: &Arc<QueuePool>,
        previous: SyncPoint,
        value: u64,
        mut operation: Operation,
    ) -> Option<Blocker> {
        if !operation.after.iter().any(|it| it.point == previous) {
            operation.after.push(Dependency::order(previous));
        }
        if !previous.has_stopped() {
            operation.previous = Some(previous);
        }
        let point = self.point(value);
        let is_release = matches!(operation.work, Work::Release);
        let known_failure = point.failure().filter(|_| !is_release);
        let outcome = match known_failure.clone() {
            Some(cause) => Err(cause),
            // SAFETY: whoever submitted the operation has answered for it, and this timeline keeps
            // its owners until it has stopped.
            None => unsafe { pool.start(&mut operation, &[]) },
        };
        // What is left of the operation is dropped before it can complete, so that the last
        // reference to a module is never dropped on this thread.
        let mut job: Option<Job> = None;
        let running = match outcome {
            Ok(Start::Blocked(blocker)) => return self.put_back(value, operation, blocker),
            Ok(Start::OnQueue(packet)) if is_release => Running::Releasing(packet),
            Ok(Start::OnQueue(packet)) => {
                drop(operation);
                Running::OnQueue(packet)
            }
            Ok(Start::OnEngine(fence)) => Running::on_engine(fence, operation),
            Ok(Start::OnHost) => {
                job = Some(self.host_job(pool, value, operation.work, true));
                Running::OnHost
            }
            Err(cause) => {
                if known_failure.is_none() {
                    self.fail_with_followers(previous.value + 1, value, &cause);
                }
                // Whoever waits for this operation relies on all that it follows having stopped.
                let mut dependencies = operation.after.iter().map(|it| it.point);
                if let Some(running) = dependencies.find(|&it| it != previous && !it.poll()) {
                    return self.put_back(value, operation, Blocker::Stop(running));
                }
                if let Work::Handover(handover) = &operation.work {
                    handover.abandon(&cause, pool.context());
                    if handover.is_lent() {
                        return self.put_back(value, operation, Blocker::Room);
                    }
                }
                if let Some(observer) = operation.observer {
                    observer.report(Err(cause), &pool.context().workers);
                }
                match operation.work {
                    work @ Work::Callback(_) => {
                        job = Some(self.host_job(pool, value, work, false));
                        Running::OnHost
                    }
                    work => {
                        drop(work);
                        Running::Stopped
                    }
                }
            }
        };
        let mut state = self.lock();
        state.backlog.push_running(value, running);
        state.watchers.notify_started(value, pool.context());
        self.changed.notify_all();
        drop(state);
        if let Some(job) = job {
            pool.context().workers.post(job);
        }
        None
    }

    /// Records a failure. On a stream's own backlog every later operation needs this one's result.
    /// They are marked at once, so that the stream refuses more work however fast that comes.
    fn fail_with_followers(&self, first: u64, last: u64, cause: &Error) {
        let backlog = &self.lock().backlog;
        let last = backlog.stream.map_or(last, |_| backlog.submitted);
        self.fail(first, last, cause);
    }

    fn put_back(&self, value: u64, operation: Operation, blocker: Blocker) -> Option<Blocker> {
        self.lock().backlog.waiting.push_front((value, operation));
        Some(blocker)
    }

    /// The job that runs a callback, or only drops it, and then lets the backlog go on.
    fn host_job(&'static self, pool: &QueuePool, value: u64, work: Work, run: bool) -> Job {
        let (agent, workers) = (pool.agent().clone(), pool.context().workers.clone());
        Box::new(move || {
            let call = move || match work {
                Work::Callback(callback) if run => callback(),
                work => drop(work),
            };
            let guarded = || catch_panic("run a host callback", || forbid_waiting(call));
            let outcome: Result<()> = workers.run_callback(guarded);
            if let Err(panic) = outcome {
                let cause = panic.on(&agent).remedy("see the panic's own message");
                self.fail_with_followers(value, value, &cause);
            }
            let mut state = self.lock();
            let running = &mut state.backlog.running;
            if let Ok(index) = running.binary_search_by_key(&value, |(value, _)| *value) {
                running[index].1 = Running::Stopped;
            }
            self.retire(&mut state);
        })
    }

    /// Has the timeline resumed when its oldest running operation stops.
    fn watch_oldest(&'static self) -> Revisit {
        let mut state = self.lock();
        let Some(context) = state
            .pool
            .as_ref()
            .map(|pool| Arc::downgrade(pool.context()))
        else {
            return Revisit::Never;
        };
        match state.backlog.running.front_mut() {
            Some((
                _,
                Running::OnEngine {
                    fence, is_armed, ..
                },
            )) => {
                let resume = move || context.upgrade().iter().for_each(|it| it.schedule(self));
                *is_armed = *is_armed || fence.signal().when_below(1, resume).is_ok();
                Revisit::Later
            }
            Some(&mut (_, Running::OnQueue(packet) | Running::Releasing(packet))) => {
                drop(state);
                if packet.resume_at_stop(self) {
                    Revisit::Never
                } else {
                    Revisit::Soon
                }
            }
            _ => Revisit::Never,
        }
    }
}

fn engine_failed(pool: &QueuePool) -> Error {
    Error::new(ErrorKind::Other, "copy memory", "the copy engine failed")
        .on(pool.agent())
        .remedy("see `dmesg` for the cause, and restart the process")
}
