//! A lane is a queue or a copy engine: something that takes work in order, and can be blocked.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use hsa_sim_sanitizer::demangle;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::checks::{Kernel, Scope};
use crate::{Halted, Machine};

pub(crate) struct Lane {
    /// Its place in a vector clock. Places are reused, which can only hide a race.
    pub slot: usize,
    pub gpu: usize,
    pub name: String,
    pub thread: OnceLock<Thread>,
    stopped: AtomicBool,
}

impl Lane {
    pub fn wake(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }

    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.wake();
    }

    pub fn check(&self, machine: &Machine) -> Result<(), Halted> {
        match self.stopped.load(Acquire) || machine.is_frozen(self.gpu) {
            true => Err(Halted),
            false => Ok(()),
        }
    }
}

/// A packet or a copy, as the checks know it.
pub(crate) struct Work {
    pub lane: Arc<Lane>,
    /// The moment of its submission.
    pub order: u64,
    pub task: Task,
}

pub(crate) enum Task {
    Kernel {
        index: u64,
        object: u64,
        kernel: Option<Arc<Kernel>>,
    },
    Packet(u64),
    Copy {
        to: u64,
        from: u64,
        bytes: u64,
    },
    Command(&'static str),
}

impl Work {
    pub fn new(machine: &Machine, lane: &Arc<Lane>, task: Task) -> Arc<Self> {
        Arc::new(Self {
            lane: lane.clone(),
            order: machine.next_moment(),
            task,
        })
    }

    pub fn is_kernel(&self) -> bool {
        matches!(self.task, Task::Kernel { .. })
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.task {
            Task::Kernel {
                index,
                kernel: Some(kernel),
                ..
            } => write!(f, "kernel {} (packet {index} of ", demangle(&kernel.name)),
            Task::Kernel { index, object, .. } => {
                write!(f, "the kernel at {object:#x} (packet {index} of ")
            }
            Task::Packet(index) => write!(f, "a barrier (packet {index} of "),
            Task::Copy { to, from, bytes } => {
                write!(f, "the copy of {bytes} bytes from {from:#x} to {to:#x} (")
            }
            Task::Command(name) => write!(f, "{name} ("),
        }?;
        write!(f, "{} on GPU {})", self.lane.name, self.lane.gpu)
    }
}

/// The work at the head of a lane, and the signals that it waits for.
#[derive(Clone)]
pub(crate) struct Wait {
    pub work: Arc<Work>,
    pub signals: SmallVec<[u64; 5]>,
    /// Whether each of them must reach zero.
    pub needs_all: bool,
}

#[derive(Default)]
pub(crate) struct Lanes {
    live: Mutex<Vec<Option<Arc<Lane>>>>,
    /// By slot.
    pub waits: Mutex<BTreeMap<usize, Wait>>,
}

impl Lanes {
    pub fn open(&self, gpu: usize, name: String) -> Arc<Lane> {
        let mut live = self.live.lock();
        let slot = live.iter().position(Option::is_none).unwrap_or_else(|| {
            live.push(None);
            live.len() - 1
        });
        let lane = Lane {
            slot,
            gpu,
            name,
            thread: OnceLock::new(),
            stopped: AtomicBool::new(false),
        };
        live[slot].insert(Arc::new(lane)).clone()
    }

    pub fn wake_all(&self) {
        for lane in self.live.lock().iter().flatten() {
            lane.wake();
        }
    }

    /// Wakes the lanes that wait for this signal, or for any.
    pub fn wake_blocked(&self, signal: Option<u64>) {
        for wait in self.waits.lock().values() {
            if signal.is_none_or(|signal| wait.signals.contains(&signal)) {
                wait.work.lane.wake();
            }
        }
    }
}

impl Machine {
    /// Ends a lane. Taking a queue off the hardware drains it and writes the caches back.
    pub(crate) fn close_lane(&self, lane: &Lane) {
        self.signals.host_learns_lane(lane.slot, self.next_moment());
        self.fences.release(self, lane.gpu, Scope::System);
        self.lanes.live.lock()[lane.slot] = None;
    }
}

/// Shows a lane as blocked for as long as it lives.
pub(crate) struct Blocked {
    machine: Arc<Machine>,
    slot: usize,
    since: Instant,
}

impl Blocked {
    /// The caller must look at the signals again before it sleeps, or a wake-up may be lost.
    pub fn new(machine: &Arc<Machine>, wait: Wait) -> Self {
        let slot = wait.work.lane.slot;
        machine.lanes.waits.lock().insert(slot, wait);
        Self {
            machine: machine.clone(),
            slot,
            since: Instant::now(),
        }
    }

    /// How long to sleep. Signals also change unannounced, so the sleep has an end.
    pub fn nap(&self) -> Result<Duration, Halted> {
        let waited = self.since.elapsed();
        if waited > Duration::from_millis(50) {
            self.machine.check_deadlock(self.slot)?;
        }
        let longest = match self.machine.settings.sees_host {
            true => Duration::from_millis(50),
            false => Duration::from_millis(1),
        };
        Ok((waited / 4).clamp(Duration::from_micros(100), longest))
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        self.machine.lanes.waits.lock().remove(&self.slot);
    }
}
