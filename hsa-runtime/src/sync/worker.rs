//! The threads on which users' code runs: callbacks, wakers, sinks, tools and module destructors.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use hsa::{Error, ErrorKind, Result};

use super::guard::catch_panic;
use super::lock::{Condvar, Mutex};

/// A thread ends after so long without a job, unless it is the last.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// Starts a thread of the runtime.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name(name.into());
    builder.spawn(body).map_err(|error| {
        Error::caused_by(ErrorKind::OutOfResources, "start a thread", error)
            .remedy("raise the limit on threads (`ulimit -u`)")
    })
}

/// A pool that grows whenever a job finds every thread busy, so that a job which blocks delays no
/// other. Clones are the same pool.
#[derive(Clone, Default)]
pub(crate) struct Workers(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    job_posted: Condvar,
    job_finished: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    /// The threads that are running a job.
    busy: HashSet<ThreadId>,
    in_callbacks: HashSet<ThreadId>,
    /// Jobs that run one after another. One job of the pool works through them.
    ordered: VecDeque<Job>,
    ordered_posted: u64,
    ordered_finished: u64,
    /// The thread that is working through `ordered`.
    ordered_thread: Option<ThreadId>,
    has_warned: bool,
    closed: bool,
}

impl Workers {
    /// Makes sure that there is a thread, so that jobs posted from now on are sure to run.
    pub(crate) fn start(&self) -> Result<()> {
        let mut state = self.0.state.lock();
        if state.threads == 0 {
            self.add_thread(&mut state)?;
        }
        Ok(())
    }

    /// Runs `job` on a thread of the pool. A panic ends only the job.
    pub(crate) fn post(&self, job: impl FnOnce() + Send + 'static) {
        self.push(&mut self.0.state.lock(), Box::new(job));
    }

    /// Runs `job` once the jobs that were posted in this way before it have finished.
    pub(crate) fn post_in_order(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.0.state.lock();
        state.ordered.push_back(Box::new(job));
        state.ordered_posted += 1;
        if state.ordered_posted == state.ordered_finished + 1 {
            let workers = self.clone();
            self.push(&mut state, Box::new(move || workers.run_ordered()));
        }
    }

    /// Waits at most `limit` until no more than `backlog` of the ordered jobs posted so far are
    /// left. One of those jobs does not wait, since it would be waiting for itself.
    pub(crate) fn wait_for_ordered(&self, backlog: u64, limit: Duration) {
        let this_thread = Some(thread::current().id());
        let goal = self.0.state.lock().ordered_posted.saturating_sub(backlog);
        self.wait_until(limit, |state| {
            state.ordered_finished >= goal || state.ordered_thread == this_thread
        });
    }

    /// Waits at most `limit` until no other thread has a job.
    pub(crate) fn wait_until_idle(&self, limit: Duration) {
        let this_thread = thread::current().id();
        self.wait_until(limit, |state| {
            state.jobs.is_empty() && state.busy.iter().all(|&busy| busy == this_thread)
        });
    }

    /// Like [`wait_until_idle`](Self::wait_until_idle), but not for jobs that are in a callback.
    pub(crate) fn wait_for_own_jobs(&self, limit: Duration) {
        let this_thread = thread::current().id();
        self.wait_until(limit, |state| {
            let is_exempt =
                |busy: &ThreadId| *busy == this_thread || state.in_callbacks.contains(busy);
            state.jobs.is_empty() && state.busy.iter().all(is_exempt)
        });
    }

    /// Runs a user's callback, which may take any time, on this thread of the pool. It must not unwind.
    pub(crate) fn run_callback<T>(&self, callback: impl FnOnce() -> T) -> T {
        let this_thread = thread::current().id();
        self.0.state.lock().in_callbacks.insert(this_thread);
        self.0.job_finished.notify_all();
        let outcome = callback();
        self.0.state.lock().in_callbacks.remove(&this_thread);
        outcome
    }

    /// Lets the threads end once no job is left.
    pub(crate) fn close(&self) {
        self.0.state.lock().closed = true;
        self.0.job_posted.notify_all();
    }

    fn wait_until(&self, limit: Duration, condition: impl Fn(&State) -> bool) {
        let (mut state, start) = (self.0.state.lock(), Instant::now());
        while !condition(&state) && start.elapsed() < limit {
            let left = limit.saturating_sub(start.elapsed());
            state.wait_for(&self.0.job_finished, left.min(IDLE_LIMIT));
        }
    }

    fn push(&self, state: &mut State, job: Job) {
        state.jobs.push_back(job);
        self.staff(state);
    }

    /// Sees to it that some thread will take the next job. That thread does the same for the job
    /// after, so a burst of short jobs starts few threads.
    fn staff(&self, state: &mut State) {
        if state.threads > state.busy.len() {
            self.0.job_posted.notify_one();
        } else if let Err(error) = self.add_thread(state)
            && !std::mem::replace(&mut state.has_warned, true)
        {
            // As a job, since a subscriber is a user's code.
            let warn = move || tracing::warn!(%error, "callbacks will wait for one another");
            state.jobs.push_back(Box::new(warn));
        }
    }

    fn add_thread(&self, state: &mut State) -> Result<()> {
        let workers = self.clone();
        spawn("hsa-worker", move || workers.serve())?;
        state.threads += 1;
        Ok(())
    }

    fn serve(&self) {
        let this_thread = thread::current().id();
        let (mut state, mut is_spare) = (self.0.state.lock(), false);
        loop {
            if let Some(job) = state.jobs.pop_front() {
                state.busy.insert(this_thread);
                if !state.jobs.is_empty() {
                    self.staff(&mut state);
                }
                drop(state);
                run(job);
                state = self.0.state.lock();
                state.busy.remove(&this_thread);
                self.0.job_finished.notify_all();
                is_spare = false;
            } else if state.closed || (is_spare && state.threads > 1) {
                state.threads -= 1;
                return;
            } else {
                is_spare = !state.wait_for(&self.0.job_posted, IDLE_LIMIT);
            }
        }
    }

    fn run_ordered(&self) {
        let mut state = self.0.state.lock();
        state.ordered_thread = Some(thread::current().id());
        while let Some(job) = state.ordered.pop_front() {
            drop(state);
            run(job);
            state = self.0.state.lock();
            state.ordered_finished += 1;
            self.0.job_finished.notify_all();
        }
        state.ordered_thread = None;
    }
}

fn run(job: Job) {
    // The panic hook has shown the message, and nobody waits for this job's result.
    _ = catch_panic("run a job", job);
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn jobs_that_block_or_panic_delay_no_other() {
        let (workers, (done, finished)) = (Workers::default(), channel());
        let blockers = Vec::from_iter((0..5).map(|_| {
            let (release, released) = channel::<()>();
            workers.post(move || released.recv().unwrap_or(()));
            release
        }));
        workers.post(|| std::panic::resume_unwind(Box::new(())));
        workers.post(move || done.send(()).unwrap());
        finished.recv_timeout(PATIENCE).unwrap();
        drop(blockers);
        workers.close();
    }

    #[test]
    fn ordered_jobs_keep_their_order() {
        let (workers, (send, received)) = (Workers::default(), channel());
        for number in 0..1000 {
            let send = send.clone();
            workers.post_in_order(move || send.send(number).unwrap());
        }
        workers.wait_for_ordered(0, PATIENCE);
        assert!(received.try_iter().eq(0..1000));
        workers.close();
    }
}
