//! A copy engine with its own thread, for a runtime that has no SDMA ring to fill.

use std::sync::atomic::Ordering::*;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::backlog::{Backlog, Place};
use super::{Engine, Rect};
use crate::checks::{Claims, Clock};
use crate::lane::{Blocked, Lane, Wait, Work};
use crate::{Halted, Machine, Ticket, ticks};

/// An asynchronous copy.
pub struct Copy<'a> {
    /// What it moves.
    pub rect: Rect,
    /// Signals that must each reach zero first. Until then, later copies wait too.
    pub dependencies: &'a [u64],
    /// The signal that ends one lower than it is now.
    pub completion: u64,
    /// Whether the signal gets the copy's start and end.
    pub timed: bool,
    /// The room that it takes in the ring until it starts, in the unit of the ring's capacity.
    pub size: u64,
}

struct Job {
    rect: Rect,
    dependencies: SmallVec<[u64; 5]>,
    completion: u64,
    final_value: i64,
    timed: bool,
    work: Arc<Work>,
    ticket: Arc<Ticket>,
    host: Arc<Clock>,
    due: Instant,
    claims: Claims,
    place: Place,
}

/// A copy engine that takes copies in order. Dropping it abandons those that are left.
///
/// No runtime promises which engine a copy gets, so the checks do not count that order.
pub struct CopyQueue {
    machine: Arc<Machine>,
    lane: Arc<Lane>,
    /// Locked while a copy is queued, so that the engine's order is the order of submission.
    intake: Mutex<Option<(mpsc::Sender<Job>, fastrand::Rng)>>,
    thread: Option<JoinHandle<()>>,
    backlog: Arc<Backlog>,
}

impl CopyQueue {
    /// Starts an engine of a GPU. Messages call it "copy engine `id`".
    pub fn new(
        machine: &Arc<Machine>,
        gpu: usize,
        id: u64,
        capacity: u64,
    ) -> std::io::Result<Self> {
        let mut engine = Engine::new(machine, gpu, id);
        let lane = engine.lane.clone();
        let (sender, jobs) = mpsc::channel();
        let seed = machine.settings.seed ^ (id << 8 | gpu as u64) << 48;
        let thread = thread::Builder::new()
            .name("sim copy".into())
            .spawn(move || {
                engine.lane.thread.get_or_init(thread::current);
                let _ = jobs.iter().try_for_each(|job| run(&mut engine, job));
            })?;
        Ok(Self {
            machine: machine.clone(),
            lane,
            intake: Mutex::new(Some((sender, fastrand::Rng::with_seed(seed)))),
            thread: Some(thread),
            backlog: Backlog::new(capacity),
        })
    }

    /// Whether no copy is unfinished.
    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty()
    }

    /// Waits until the copies queued so far have finished. `caller` is for the message if they
    /// never do.
    pub fn drain(&self, caller: &str) -> Result<(), Halted> {
        self.backlog.drain(&self.machine, &self.lane, caller)
    }

    /// Queues a copy, after waiting for room in the ring. On a GPU that has faulted it never completes.
    pub fn submit(&self, copy: &Copy<'_>) -> Result<(), Halted> {
        let machine = &self.machine;
        let mut intake = self.intake.lock();
        let (sender, random) = intake.as_mut().ok_or(Halted)?;
        let place = self.backlog.enter(machine, &self.lane, copy.size)?;
        let work = Work::new(machine, &self.lane, copy.rect.task());
        let mut claims = Claims::new(machine, &work);
        claims.completion(copy.completion)?;
        claims.block(copy.rect.to.address);
        claims.block(copy.rect.from.address);
        for &signal in copy.dependencies {
            claims.dependency(signal);
        }
        let job = Job {
            rect: copy.rect,
            dependencies: copy.dependencies.into(),
            completion: copy.completion,
            final_value: machine.load_signal(&work, copy.completion)?.wrapping_sub(1),
            timed: copy.timed,
            work,
            ticket: machine.entered_ticket(),
            host: machine.signals.host_clock(),
            due: Instant::now() + machine.delay(random),
            claims,
            place,
        };
        let _ = sender.send(job);
        Ok(())
    }
}

impl Drop for CopyQueue {
    fn drop(&mut self) {
        self.lane.stop();
        *self.intake.get_mut() = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn run(engine: &mut Engine, mut job: Job) -> Result<(), Halted> {
    let machine = engine.machine.clone();
    while machine.is_held() || Instant::now() < job.due {
        engine.lane.check(&machine)?;
        match job.due.checked_duration_since(Instant::now()) {
            Some(left) => thread::park_timeout(left),
            None if machine.is_held() => thread::park(),
            None => {}
        }
    }
    engine.clock.clone_from(&job.host);
    for &signal in &job.dependencies {
        await_zero(&machine, &job.work, signal)?;
        engine.poll_succeeded(signal);
    }
    job.place.leave_ring();
    let start = ticks();
    engine.copy_as(&job.work, Some(&job.ticket), &job.rect)?;
    drop((job.claims, job.place));
    machine.publish(job.completion, &engine.clock);
    machine.change_signal(&job.work, job.completion, |signal| {
        if job.timed {
            signal.start.store(start, Relaxed);
            signal.end.store(ticks().max(start + 1), Relaxed);
        }
        // As an engine without 64-bit platform atomics does.
        signal.value.store(job.final_value, SeqCst);
    })
}

fn await_zero(machine: &Arc<Machine>, work: &Arc<Work>, signal: u64) -> Result<(), Halted> {
    let wait = Wait {
        work: work.clone(),
        signals: smallvec::smallvec![signal],
        needs_all: true,
    };
    let blocked = Blocked::new(machine, wait);
    while machine.load_signal(work, signal)? != 0 || machine.is_held() {
        work.lane.check(machine)?;
        thread::park_timeout(blocked.nap()?);
    }
    Ok(())
}
