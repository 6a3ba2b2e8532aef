//! The completion thread: it starts work that was held back, and looks after work that nobody
//! waits for. It never runs a user's code and never waits for the GPU, so one serves all devices.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hsa::Result;

use super::backlog::Revisit;
use super::context::Context;
use super::timeline::Timeline;
use crate::sync::{Condvar, Mutex, spawn};

/// How often it looks at the devices, while any has something that nobody else may look for:
/// output, traced work, memory to free, or more busy streams than queues.
const TICK: Duration = Duration::from_millis(20);
/// How often it tries again to start work for which there was no room.
const RETRY: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(super) struct Completion {
    state: Mutex<State>,
    wake: Condvar,
    is_running: AtomicBool,
    is_ticking: AtomicBool,
    /// Notified after each tick.
    ticked: Condvar,
}

#[derive(Default)]
struct State {
    /// Backlogs that may be able to go on.
    ready: Vec<&'static Timeline>,
    thread: Option<JoinHandle<()>>,
    ticks: Ticks,
    closed: bool,
}

#[derive(Default, PartialEq)]
enum Ticks {
    #[default]
    Between,
    Running,
    /// The process is exiting.
    Ended,
}

type Timelines = BTreeMap<usize, &'static Timeline>;

impl Context {
    /// Starts the completion thread and a worker, unless they are running.
    #[inline]
    pub(crate) fn start_threads(&self) -> Result<()> {
        if self.completion.is_running.load(Ordering::Acquire) {
            return Ok(());
        }
        self.spawn_threads()
    }

    #[cold]
    fn spawn_threads(&self) -> Result<()> {
        self.workers.start()?;
        let mut state = self.completion.state.lock();
        if state.thread.is_none()
            && !state.closed
            && let Some(context) = self.this.upgrade()
        {
            state.thread = Some(spawn("hsa-completion", move || context.serve())?);
            self.completion.is_running.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Has the completion thread resume a backlog.
    pub(super) fn schedule(&self, timeline: &'static Timeline) {
        if !timeline.scheduled.swap(true, Ordering::AcqRel) {
            self.completion.state.lock().ready.push(timeline);
            self.completion.wake.notify_one();
        }
    }

    /// Makes the completion thread tick until no device has anything for it to look after.
    pub(crate) fn start_ticking(&self) {
        let completion = &self.completion;
        if completion.is_ticking.swap(true, Ordering::AcqRel) {
            return;
        }
        if let Err(error) = self.start_threads() {
            tracing::warn!(%error, "finished work will be noticed only by a wait");
            completion.is_ticking.store(false, Ordering::Release);
        }
        // Under the lock, so that the thread is either asleep or has yet to read the flag.
        let _state = completion.state.lock();
        completion.wake.notify_one();
    }

    /// Waits at most `limit` for the tick that is running, and allows no more.
    pub(super) fn stop_ticking(&self, limit: Duration) {
        let mut state = self.completion.state.lock();
        if std::mem::replace(&mut state.ticks, Ticks::Ended) == Ticks::Running {
            state.wait_for(&self.completion.ticked, limit);
        }
    }

    pub(super) fn stop_completion_thread(&self) {
        let mut state = self.completion.state.lock();
        state.closed = true;
        let (thread, ready) = (state.thread.take(), std::mem::take(&mut state.ready));
        drop(state);
        self.completion.wake.notify_one();
        if let Some(thread) = thread {
            _ = thread.join();
        }
        for timeline in ready {
            timeline.scheduled.store(false, Ordering::Release);
        }
    }

    fn serve(&self) {
        let completion = &self.completion;
        let (mut soon, mut later) = (Timelines::new(), Timelines::new());
        let (mut last_retry, mut last_tick) = (Instant::now(), Instant::now());
        loop {
            let mut state = completion.state.lock();
            if state.ready.is_empty() && !state.closed {
                if !soon.is_empty() {
                    state.wait_for(&completion.wake, RETRY);
                } else if !later.is_empty() || completion.is_ticking.load(Ordering::Acquire) {
                    state.wait_for(&completion.wake, TICK.saturating_sub(last_tick.elapsed()));
                } else {
                    state.wait(&completion.wake);
                    last_tick = Instant::now();
                }
            }
            if state.closed {
                return;
            }
            let mut ready = std::mem::take(&mut state.ready);
            drop(state);
            for timeline in &ready {
                timeline.scheduled.swap(false, Ordering::AcqRel);
            }

            let now = Instant::now();
            if now - last_retry >= RETRY {
                last_retry = now;
                ready.extend(std::mem::take(&mut soon).into_values());
            }
            if now - last_tick >= TICK {
                last_tick = now;
                ready.extend(std::mem::take(&mut later).into_values());
                // Cleared first, so that a request which comes during the tick is not lost.
                if completion.is_ticking.swap(false, Ordering::AcqRel) && self.tick() {
                    completion.is_ticking.store(true, Ordering::Release);
                }
            }
            for timeline in ready {
                match timeline.resume() {
                    Revisit::Never => {}
                    Revisit::Later => _ = later.insert(timeline.id(), timeline),
                    Revisit::Soon => _ = soon.insert(timeline.id(), timeline),
                }
            }
        }
    }

    /// Returns whether another tick is needed.
    fn tick(&self) -> bool {
        let change = |from: Ticks, to: Ticks| {
            let ticks = &mut self.completion.state.lock().ticks;
            (*ticks == from).then(|| *ticks = to).is_some()
        };
        if !change(Ticks::Between, Ticks::Running) {
            return false;
        }
        let pools = self.pools();
        let is_needed = self.is_healthy() && pools.iter().filter(|pool| pool.tick()).count() > 0;
        change(Ticks::Running, Ticks::Between);
        self.completion.ticked.notify_all();
        is_needed
    }
}
