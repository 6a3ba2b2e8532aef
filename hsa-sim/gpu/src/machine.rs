//! The node as a whole: what its queues and engines share, and how it fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*};
use std::time::Duration;

use hsa_sim_sanitizer::CodeObject;
use parking_lot::Mutex;

use crate::checks::{Annotations, Fences, Images, Signals};
use crate::compute::Helpers;
use crate::counters::Counters;
use crate::lane::Lanes;
use crate::queue::Contenders;
use crate::{AddressSpace, Block, Check, Counts, Settings, TICK_NANOS, Violation};

/// Later violations are dropped: the first ones say what went wrong.
const KEPT_VIOLATIONS: usize = 256;

/// What a machine tells the runtime or driver above it. Calls come from any thread.
pub trait FrontEnd: Send + Sync {
    /// A signal with this event has changed.
    fn interrupt(&self, event_id: u32);

    /// A GPU has faulted, and none of its work will ever complete. Called once for each GPU.
    fn memory_fault(&self, violation: &Violation);

    /// The loaded code object that holds an address, for the lines of source in a report.
    fn code_object(&self, _address: u64) -> Option<CodeObject> {
        None
    }
}

/// The work was not done: it faulted, its GPU had faulted before, or its engine was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the simulated GPU has halted")]
pub struct Halted;

/// A node of GPUs that share one address space.
pub struct Machine {
    pub(crate) settings: Settings,
    pub(crate) front_end: Box<dyn FrontEnd>,
    pub(crate) memory: AddressSpace,
    pub(crate) lanes: Lanes,
    pub(crate) signals: Signals,
    pub(crate) fences: Fences,
    pub(crate) images: Images,
    pub(crate) buffers: Annotations,
    pub(crate) helpers: Helpers,
    pub(crate) contenders: Contenders,
    pub(crate) counters: Counters,
    moment: AtomicU64,
    frozen: AtomicU32,
    holds: AtomicUsize,
    violations: Mutex<Vec<Violation>>,
}

impl Machine {
    /// Makes a machine. It starts no thread until it has a queue.
    pub fn new(settings: Settings, front_end: impl FrontEnd + 'static) -> Arc<Self> {
        Arc::new(Self {
            settings,
            front_end: Box::new(front_end),
            memory: AddressSpace::default(),
            lanes: Lanes::default(),
            signals: Signals::default(),
            fences: Fences::default(),
            images: Images::default(),
            buffers: Annotations::default(),
            helpers: Helpers::default(),
            contenders: Contenders::default(),
            counters: Counters::default(),
            moment: AtomicU64::new(1),
            frozen: AtomicU32::new(0),
            holds: AtomicUsize::new(0),
            violations: Mutex::default(),
        })
    }

    /// What it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Its memory.
    pub fn memory(&self) -> &AddressSpace {
        &self.memory
    }

    /// What it has done so far.
    pub fn counts(&self) -> Counts {
        self.counters.read()
    }

    /// Unmaps a block from every GPU and forgets it. No access is under way when this returns.
    /// If unfinished work names the block, that is a violation, and the block goes all the same.
    pub fn free(&self, block: &Block) -> Result<(), Halted> {
        let result = match block.user() {
            Some(work) => {
                let message = format!("{block} was freed while {work} is in flight");
                let (gpu, address) = (work.lane.gpu, block.address());
                self.raise(Violation::new(Check::InFlight, gpu, address, message))
            }
            None => Ok(()),
        };
        self.memory.remove(block);
        let range = block.address()..block.end();
        self.buffers.registry.unmapped(range, self.next_moment());
        result
    }

    /// Checks that the host may read what kernels wrote to a block of its memory.
    pub fn host_takes_back(&self, block: &Block) -> Result<(), Halted> {
        match block.shadow.lock().unreleased(block, &self.fences) {
            Some(violation) => self.raise(violation),
            None => Ok(()),
        }
    }

    /// Records a violation and faults its GPU, unless its check is off.
    pub fn raise(&self, violation: Violation) -> Result<(), Halted> {
        if self.record(violation.clone()).is_ok() {
            return Ok(());
        }
        let bit = 1 << violation.gpu;
        if self.frozen.fetch_or(bit, SeqCst) & bit == 0 {
            self.lanes.wake_all();
            self.front_end.memory_fault(&violation);
        }
        Err(Halted)
    }

    /// Records a violation that the caller will report itself. `Ok` means that its check is off.
    pub fn record(&self, violation: Violation) -> Result<(), Halted> {
        if !self.settings.checks(violation.check) {
            return Ok(());
        }
        let mut violations = self.violations.lock();
        if violations.len() < KEPT_VIOLATIONS {
            violations.push(violation);
        }
        Err(Halted)
    }

    /// The violations so far, oldest first.
    pub fn violations(&self) -> Vec<Violation> {
        self.violations.lock().clone()
    }

    /// Whether a GPU has faulted.
    pub fn is_frozen(&self, gpu: usize) -> bool {
        self.frozen.load(Acquire) >> gpu & 1 != 0
    }

    /// Keeps all work from executing or completing until the guard is dropped. Packets are still
    /// launched, so read indices advance.
    pub fn hold(self: &Arc<Self>) -> Hold {
        self.holds.fetch_add(1, SeqCst);
        Hold(self.clone())
    }

    /// Whether a [`Hold`] is alive.
    pub fn is_held(&self) -> bool {
        self.holds.load(Acquire) != 0
    }

    /// Makes blocked work look at its signals again. Without it, that happens within a millisecond.
    pub fn wake(&self) {
        self.lanes.wake_blocked(None);
    }

    /// A number above every earlier one: the order in which things really happened.
    pub(crate) fn next_moment(&self) -> u64 {
        self.moment.fetch_add(1, SeqCst)
    }

    /// It stays the same for as long as nothing is submitted, runs or ends.
    pub(crate) fn moment(&self) -> u64 {
        self.moment.load(SeqCst)
    }

    /// How long newly submitted work is left alone.
    pub(crate) fn delay(&self, random: &mut fastrand::Rng) -> Duration {
        self.settings.latency.mul_f32(1.0 + 2.0 * random.f32())
    }
}

/// Keeps work from executing. See [`Machine::hold`].
#[must_use = "work goes on when this is dropped"]
pub struct Hold(Arc<Machine>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, SeqCst);
        self.0.lanes.wake_all();
    }
}

/// The GPUs' clock: `CLOCK_BOOTTIME`, in ticks of [`TICK_NANOS`].
pub fn ticks() -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut now) };
    (now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64) / TICK_NANOS
}
