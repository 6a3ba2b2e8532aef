//! The workgroups of one dispatch, and the order in which they get their turns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use hsa_sim_isa::{Executor, Launch, Outcome, Workgroup};
use hsa_sim_sanitizer::{GroupChecker, KernelChecker, Ticket};
use parking_lot::{Condvar, Mutex};

use super::checker::{self, Stopped};
use super::view::View;
use crate::checks::{Clock, Footprint};
use crate::lane::Work;
use crate::queue::{Share, Slot};
use crate::{Halted, Machine};

/// Instructions in a group's turn.
const TURN: u64 = 20_000;
/// After this long a worker looks at its other work.
const SLICE: Duration = Duration::from_micros(500);
/// A group that never sleeps may still be waiting for one that has not started. So another is let
/// in after this many turns that did not finish.
const TURNS_PER_ADMISSION: u32 = 8;
/// Turns that end in `s_sleep`, after which a worker naps.
const SLEEPS_PER_SLICE: u32 = 256;

/// A workgroup, and what the checks know of it.
#[derive(Default)]
struct Group {
    waves: Workgroup,
    checker: GroupChecker,
}

/// What a thread keeps from one slice to the next.
#[derive(Default)]
pub(crate) struct Worker {
    executor: Executor,
    spare: Option<Box<Group>>,
}

/// How a slice ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slice {
    Worked,
    /// Its waves wait for someone else.
    Slept,
    /// No group was left to take.
    Empty,
}

pub(crate) enum Failure {
    Wave(Box<Stopped>),
    Halted,
}

#[derive(Default)]
struct State {
    next: u64,
    /// Groups that have started and not ended.
    resident: u64,
    parked: VecDeque<Box<Group>>,
    /// Earns the admission of another group.
    credit: u32,
    workers: usize,
    footprints: Vec<Footprint>,
    failure: Option<Failure>,
}

pub(crate) struct Grid {
    pub work: Arc<Work>,
    /// What is known to have finished before it.
    pub clock: Clock,
    /// As it was published.
    pub(super) packet: Slot,
    pub(super) packet_address: u64,
    pub(super) told_host: AtomicBool,
    pub(super) wrote_remote: AtomicBool,
    pub(super) polled: Mutex<Option<(u64, u32)>>,
    pub(super) share: Share,
    pub(super) launch: Launch,
    pub(super) most_resident: u64,
    checker: KernelChecker,
    state: Mutex<State>,
    left: Condvar,
}

impl Grid {
    pub fn new(
        machine: &Machine,
        work: Arc<Work>,
        clock: Clock,
        launch: Launch,
        (packet, packet_address): (Slot, u64),
        share: Share,
        ticket: Option<Arc<Ticket>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            checker: checker::for_dispatch(machine, &work, launch, ticket),
            work,
            clock,
            packet,
            packet_address,
            told_host: AtomicBool::new(false),
            wrote_remote: AtomicBool::new(false),
            polled: Mutex::new(None),
            most_resident: share.units.len() as u64 * u64::from(launch.groups_per_unit()),
            launch,
            share,
            state: Mutex::default(),
            left: Condvar::new(),
        })
    }

    /// Gives groups their turns for a while.
    pub fn run_slice(&self, machine: &Machine, worker: &mut Worker) -> Slice {
        let mut state = self.state.lock();
        let Some(mut group) = self.take(&mut state, worker) else {
            return Slice::Empty;
        };
        // A running kernel is progress, to whoever watches for a stall.
        machine.next_moment();
        state.workers += 1;
        let mut footprint = state.footprints.pop().unwrap_or_default();
        drop(state);

        let mut view = View::new(machine, self, &mut footprint);
        let (start, mut sleeps) = (Instant::now(), 0);
        loop {
            let outcome = self.take_turn(machine, &mut worker.executor, &mut group, &mut view);
            let mut state = self.state.lock();
            match outcome {
                Outcome::Done => {
                    state.resident -= 1;
                    worker.spare = Some(group);
                }
                Outcome::Yielded { sleeping } => {
                    sleeps += u32::from(sleeping);
                    let earned = if sleeping { TURNS_PER_ADMISSION } else { 1 };
                    state.credit = state.credit.saturating_add(earned);
                    state.parked.push_back(group);
                }
                Outcome::Fault(fault) => {
                    let stopped = Stopped::new(fault, &mut group.checker, &self.checker);
                    state
                        .failure
                        .get_or_insert(Failure::Wave(Box::new(stopped)));
                }
            }
            let urgent = !view.interrupts.is_empty() || view.violation.is_some();
            if urgent || sleeps == SLEEPS_PER_SLICE || start.elapsed() > SLICE {
                break;
            }
            match self.take(&mut state, worker) {
                Some(next) => group = next,
                None => break,
            }
        }
        let (interrupts, violation) = (std::mem::take(&mut view.interrupts), view.violation.take());
        drop(view);

        for event in interrupts {
            machine.interrupt(event);
            machine.wake();
        }
        let raised = violation.map_or(Ok(()), |violation| machine.raise(violation));
        let mut state = self.state.lock();
        if let Err(Halted) = raised.and(self.work.lane.check(machine)) {
            state.failure.get_or_insert(Failure::Halted);
        }
        state.footprints.push(footprint);
        state.workers -= 1;
        self.left.notify_all();
        match sleeps {
            SLEEPS_PER_SLICE => Slice::Slept,
            _ => Slice::Worked,
        }
    }

    fn take_turn(
        &self,
        machine: &Machine,
        executor: &mut Executor,
        group: &mut Group,
        view: &mut View,
    ) -> Outcome {
        if !self.checker.has_checks() {
            return executor.run(&mut group.waves, view, TURN);
        }
        let gpu = self.work.lane.gpu;
        let code = |address, bytes: &mut [u8]| machine.memory.read(gpu, address, bytes);
        let mut observer = group.checker.observer(&self.checker, &code);
        let outcome = executor.run_observed(&mut group.waves, view, &mut observer, TURN);
        drop(observer);
        group.checker.end_turn(&self.checker, outcome)
    }

    fn take(&self, state: &mut State, worker: &mut Worker) -> Option<Box<Group>> {
        if state.failure.is_some() {
            return None;
        }
        let room = state.next < self.launch.group_count() && state.resident < self.most_resident;
        if !room || !state.parked.is_empty() && state.credit < TURNS_PER_ADMISSION {
            return state.parked.pop_front();
        }
        let mut group = worker.spare.take().unwrap_or_default();
        group.waves.start(&self.launch, state.next);
        group.checker.start(&self.checker, state.next);
        let units = &self.share.units;
        group
            .waves
            .place_on(units[(state.next % units.len() as u64) as usize]);
        state.next += 1;
        state.resident += 1;
        state.credit = 0;
        Some(group)
    }

    /// Whether every group has started.
    pub fn is_fully_started(&self) -> bool {
        self.state.lock().next == self.launch.group_count()
    }

    /// Whether a group has yet to start, and its compute units have room for it.
    pub fn can_start_a_group(&self) -> bool {
        let state = self.state.lock();
        state.next < self.launch.group_count() && state.resident < self.most_resident
    }

    /// Whether a second thread would find a group to run.
    pub fn wants_help(&self) -> bool {
        let state = self.state.lock();
        state.failure.is_none() && state.resident + (self.launch.group_count() - state.next) > 1
    }

    /// What it touched or how it failed, once no thread works on it and none will.
    pub fn result(&self) -> Option<Result<Footprint, Failure>> {
        let mut state = self.state.lock();
        if state.workers != 0 {
            return None;
        }
        if let Some(failure) = &mut state.failure {
            return Some(Err(std::mem::replace(failure, Failure::Halted)));
        }
        (state.resident == 0 && state.next == self.launch.group_count()).then(|| {
            let footprints = state.footprints.drain(..);
            Ok(footprints.reduce(Footprint::merge).unwrap_or_default())
        })
    }

    /// Ends it. No wave runs when this returns.
    pub fn cancel(&self) {
        let mut state = self.state.lock();
        state.failure.get_or_insert(Failure::Halted);
        self.left.wait_while(&mut state, |state| state.workers != 0);
    }
}
