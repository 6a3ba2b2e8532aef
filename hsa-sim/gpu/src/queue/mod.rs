//! AQL queues. `intake` notes packets as they are published, and `processor` runs them later.

mod error;
mod intake;
mod packet;
mod processor;
mod ring;
mod running;
mod share;
mod skim;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::thread::JoinHandle;

use parking_lot::Mutex;

pub use error::{QueueError, QueueErrorKind};
pub(crate) use packet::{DispatchPacket, Slot};
pub(crate) use share::{Contenders, Share};
pub use share::{HIGHEST_PRIORITY, NORMAL_PRIORITY};

use crate::Machine;
use crate::counters::count;
use crate::lane::Lane;
use intake::Intake;
use ring::Ring;
use skim::Skimmer;

/// What makes a [`Queue`]. Its memory must be mapped for the GPU.
pub struct QueueSpec {
    /// The GPU that runs it.
    pub gpu: usize,
    /// What messages call it.
    pub id: u64,
    /// The address of its [`AmdQueue`](crate::abi::AmdQueue).
    pub descriptor: u64,
    /// The address of its packets.
    pub ring: u64,
    /// How many the ring holds: a power of two.
    pub packets: u32,
    /// Called at most once, when the queue has stopped for good. If it returns false, the error's
    /// legacy code is then posted to the queue's inactive signal.
    pub on_error: Box<dyn Fn(&QueueError) -> bool + Send + Sync>,
}

struct Shared {
    machine: Arc<Machine>,
    lane: Arc<Lane>,
    ring: Ring,
    intake: Mutex<Intake>,
    suspended: AtomicBool,
    share: Mutex<Share>,
    on_error: Box<dyn Fn(&QueueError) -> bool + Send + Sync>,
}

/// A hardware queue and its packet processor. Dropping it stops it.
pub struct Queue {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
    skimmer: Mutex<Option<Skimmer>>,
}

impl Queue {
    /// Starts a queue at its descriptor's read index.
    ///
    /// The error is `InvalidInput` if its memory is not mapped, or else why no thread would start.
    pub fn new(machine: &Arc<Machine>, spec: QueueSpec) -> io::Result<Self> {
        let ring = Ring::new(machine, &spec).ok_or(io::ErrorKind::InvalidInput)?;
        let lane = machine.lanes.open(spec.gpu, format!("queue {}", spec.id));
        let first = ring.descriptor().read_index.load(Acquire);
        let shared = Arc::new(Shared {
            machine: machine.clone(),
            intake: Mutex::new(Intake::new(first, machine.settings.seed ^ spec.id << 32)),
            lane,
            ring,
            suspended: AtomicBool::new(false),
            share: Mutex::new(Share::new(machine.settings.chip)),
            on_error: spec.on_error,
        });
        let (mut thread, mut skimmer) = (None, None);
        if machine.settings.execute {
            let builder = std::thread::Builder::new().name("sim queue".into());
            let for_thread = shared.clone();
            let handle = builder.spawn(move || processor::run(&for_thread));
            let handle = handle.inspect_err(|_| machine.close_lane(&shared.lane))?;
            shared.lane.thread.get_or_init(|| handle.thread().clone());
            thread = Some(handle);
        } else {
            skimmer = Some(Skimmer::new(&shared, first));
        }
        Ok(Self {
            shared,
            thread: Mutex::new(thread),
            skimmer: Mutex::new(skimmer),
        })
    }

    /// A value has been stored to the doorbell. Unless the machine
    /// [sees the host](crate::Settings::sees_host), values may be skipped or come out of order.
    pub fn ring(&self, value: u64) {
        count(&self.shared.machine.counters.doorbells);
        if self.shared.machine.settings.execute {
            let _ = self.shared.intake.lock().ring(&self.shared, value);
            self.shared.lane.wake();
        }
    }

    /// In a machine that does not [execute](crate::Settings::execute), completes the published
    /// packets that can be, without blocking, and tells whether there were any. No doorbell is
    /// needed. In another machine it does nothing.
    pub fn poll(&self) -> bool {
        let mut skimmer = self.skimmer.lock();
        skimmer.as_mut().is_some_and(|it| it.poll(&self.shared))
    }

    /// Pauses the queue, kernels included, or lets it go on.
    pub fn suspend(&self, suspended: bool) {
        self.shared.suspended.store(suspended, SeqCst);
        self.shared.lane.wake();
    }

    /// Sets the priority of later dispatches, up to [`HIGHEST_PRIORITY`].
    pub fn set_priority(&self, priority: u32) {
        self.shared.share.lock().priority = priority.min(HIGHEST_PRIORITY);
    }

    /// Confines later dispatches to the compute units whose bits are set.
    pub fn set_compute_units(&self, mask: &[u32]) {
        let word = |unit: u32| mask.get(unit as usize / 32).copied().unwrap_or(0);
        let all = 0..self.shared.machine.settings.chip.compute_units();
        let units = all.filter(|&unit| word(unit) >> (unit % 32) & 1 != 0);
        self.shared.share.lock().units = units.collect();
    }

    /// The compute units that later dispatches may use.
    pub fn compute_units(&self) -> Arc<[u32]> {
        self.shared.share.lock().units.clone()
    }

    /// Gives it the GPU's barriers between groups (GWS), or takes them away.
    pub fn set_cooperative(&self, cooperative: bool) {
        self.shared.share.lock().barriers = cooperative.then(Arc::default);
    }

    /// Whether it has the GPU's barriers between groups.
    pub fn is_cooperative(&self) -> bool {
        self.shared.share.lock().barriers.is_some()
    }

    /// Abandons its packets and ends its kernels, leaving their signals as they are. When this
    /// returns, the queue touches no memory any more. It must not be called from a callback.
    pub fn stop(&self) {
        self.shared.lane.stop();
        // The lock is held meanwhile, so that a second caller waits too.
        let mut thread = self.thread.lock();
        if let Some(thread) = thread.take() {
            let _ = thread.join();
        }
        if self.skimmer.lock().take().is_some() {
            self.shared.machine.close_lane(&self.shared.lane);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.stop();
    }
}
