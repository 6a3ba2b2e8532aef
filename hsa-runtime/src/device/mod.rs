//! One GPU: its identity, limits, memory and pool of streams.

mod blit;
mod cooperation;
mod process;
mod visibility;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub(crate) use blit::{Blit, BlitLaunch, MAX_PATTERN, Rect};
use hsa::{Agent, ErrorKind, Executable, Result};
use once_cell::sync::OnceCell;
pub use process::shutdown;

use crate::heap::{Caches, Exposures, Home, MemoryStats};
use crate::queue::{Context, Deadline, QueuePool, Reclaim};
use crate::submit::Streams;
use crate::sync::may_wait;
use crate::tool;

/// How long a wait that has ended gives tools to take the records of its work.
const RECORDS_LIMIT: Duration = Duration::from_millis(250);
/// How long a shutdown waits for callbacks and destructors that are running on worker threads.
const WORKERS_LIMIT: Duration = Duration::from_secs(10);

/// A GPU: on an MI250X, one of its two dies (GCDs). Clones are the same device.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// let gpu = hsa_runtime::Device::open(0)?;
/// println!("{gpu}, {} bytes", gpu.total_memory());
/// for peer in hsa_runtime::Device::agents()? {
///     println!("{} at {}: {:?}", peer.uuid()?, peer.pci_address()?, gpu.agent().link_to(&peer)?);
/// }
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<State>);

struct State {
    index: usize,
    agent: Agent,
    cpu: Agent,
    total_memory: usize,
    context: Arc<Context>,
    queues: Arc<QueuePool>,
    caches: Arc<Caches>,
    exposures: Arc<Exposures>,
    streams: Streams,
    /// Absent inside if we have no kernels for this chip.
    blit: OnceCell<Option<Blit>>,
    barrier_init: OnceCell<cooperation::BarrierInit>,
    /// Whether ROCr copies rectangles here. Asked only where we have no kernels.
    has_rect_engine: OnceCell<bool>,
}

impl Device {
    /// Opens visible GPU number `index`. Queues and memory are set up only when they are used.
    #[doc(alias = "hipSetDevice")]
    pub fn open(index: usize) -> Result<Self> {
        process::open(index)
    }

    /// Opens the GPU for this process's rank on its node, under Slurm, Open MPI, MPICH, MVAPICH or
    /// Cray PALS: the rank modulo the number of visible GPUs. Without a launcher it is GPU 0.
    pub fn for_local_rank() -> Result<Self> {
        let rank = visibility::local_rank()?.unwrap_or(0);
        Self::open(rank.checked_rem(Self::count()?).unwrap_or(0))
    }

    /// How many GPUs are visible.
    #[doc(alias = "hipGetDeviceCount")]
    pub fn count() -> Result<usize> {
        Ok(Self::agents()?.len())
    }

    /// The visible GPUs in order, without opening any.
    ///
    /// They are those that ROCr shows (`ROCR_VISIBLE_DEVICES`), filtered by `HIP_VISIBLE_DEVICES`
    /// or, when that is not set, by `CUDA_VISIBLE_DEVICES`. An empty list hides them all.
    pub fn agents() -> Result<Vec<Agent>> {
        process::agents()
    }

    fn new(
        index: usize,
        agent: &Agent,
        context: &Arc<Context>,
        exposures: &Arc<Exposures>,
    ) -> Result<Self> {
        let total_memory = agent.pool(hsa::PoolKind::Coarse)?.size()?;
        let cpu = agent.nearest_cpu()?;
        let caches = Arc::new(Caches::new(context, index, agent, total_memory));
        exposures.add_gpu(index, agent);
        Ok(Self(Arc::new(State {
            index,
            agent: agent.clone(),
            cpu,
            total_memory,
            context: context.clone(),
            queues: QueuePool::new(context, agent, caches.clone()),
            caches,
            exposures: exposures.clone(),
            streams: Streams::default(),
            blit: OnceCell::new(),
            barrier_init: OnceCell::new(),
            has_rect_engine: OnceCell::new(),
        })))
    }

    /// Its number among the visible GPUs.
    #[inline]
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// The HSA agent: name, UUID, PCI address, NUMA node, links and limits.
    #[inline]
    #[doc(alias = "hipGetDeviceProperties")]
    pub fn agent(&self) -> &Agent {
        &self.0.agent
    }

    /// The size of its memory in bytes.
    pub fn total_memory(&self) -> usize {
        self.0.total_memory
    }

    /// Bytes that no process has allocated. Cached memory counts as allocated. Needs ROCr 5.3.
    #[doc(alias = "hipMemGetInfo")]
    pub fn free_memory(&self) -> Result<usize> {
        self.agent().available_memory()
    }

    /// The state of the allocator of device memory.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// let gpu = hsa_runtime::Device::open(0)?;
    /// let stream = gpu.stream()?;
    /// for _ in 0..10 {
    ///     stream.alloc::<u8>(1 << 20)?;
    /// }
    /// let stats = gpu.memory_stats()?;
    /// assert_eq!((stats.misses, stats.hits), (1, 9));
    /// assert_eq!(gpu.trim()?, stats.cached);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        self.context().check_process()?;
        Ok(self.caches().of(Home::Device).stats())
    }

    /// Returns cached memory to ROCr without waiting for work, and says how many bytes of device
    /// memory that freed. What is still in use follows later.
    #[doc(alias = "hipMemPoolTrimTo")]
    pub fn trim(&self) -> Result<usize> {
        self.context().check()?;
        self.caches().trim()
    }

    /// Waits for the work of all its streams, dropped ones too, and reports every failure that has
    /// not been reported. A stream that had failed then takes work again, and its own
    /// [`synchronize`](crate::Stream::synchronize) still returns the error once.
    #[doc(alias = "hipDeviceSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let context = self.context();
        context.check()?;
        let waited = context.wait_for_all(&self.queues().tails(), Deadline::NEVER);
        self.after_wait();
        waited.and_then(|()| context.check())?;
        self.streams().report_failures()
    }

    /// Frees the memory that was only waiting for work to stop, and lets tools catch up.
    pub(crate) fn after_wait(&self) {
        if self.context().check_process().is_ok() {
            self.caches().sweep();
            if tool::active() && may_wait() {
                self.context().workers.wait_for_ordered(0, RECORDS_LIMIT);
            }
        }
    }

    /// Waits until no work holds anything, however that work ends.
    fn quiesce(&self) -> Result<()> {
        let context = self.context();
        loop {
            context.check()?;
            // Releasing a module can start more work: its destructors.
            context.workers.wait_until_idle(WORKERS_LIMIT);
            let tails = self.queues().tails();
            if tails.is_empty() {
                context.workers.wait_until_idle(WORKERS_LIMIT);
                return self.trim().map(drop);
            }
            context.wait_for_all(&tails, Deadline::NEVER)?;
        }
    }

    /// The CPU agent whose memory is nearest.
    pub(crate) fn cpu(&self) -> &Agent {
        &self.0.cpu
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn queues(&self) -> &Arc<QueuePool> {
        &self.0.queues
    }

    #[inline(always)]
    pub(crate) fn caches(&self) -> &Caches {
        &self.0.caches
    }

    pub(crate) fn exposures(&self) -> &Exposures {
        &self.0.exposures
    }

    pub(crate) fn streams(&self) -> &Streams {
        &self.0.streams
    }

    /// Our own kernels for fills and copies, unless there are none for this chip.
    #[inline]
    pub(crate) fn blit(&self) -> Result<Option<&Blit>> {
        let load = || self.context().check().and_then(|()| Blit::load(self));
        Ok(self.0.blit.get_or_try_init(load)?.as_ref())
    }

    /// Loads kernels of our own, from the first of `files` that has code for this chip.
    fn load_builtin(&self, files: &[&[u8]]) -> Result<Option<Executable>> {
        let agent = self.agent();
        let targets = Vec::from_iter(agent.isas()?.iter().map(|isa| isa.target().clone()));
        let version = agent.runtime().max_code_object_version();
        let select = |file: &&[u8]| hsa_object::select(file, &targets, version).ok()?.pop();
        let load = |object| self.with_memory(|| Executable::load(agent, &object));
        files.iter().find_map(select).map(load).transpose()
    }

    pub(crate) fn has_rect_engine(&self) -> &OnceCell<bool> {
        &self.0.has_rect_engine
    }

    /// Runs `attempt`, and once more with the caches emptied if it ran out of memory.
    pub(crate) fn with_memory<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.caches().reclaim() => {
                attempt()
            }
            outcome => outcome,
        }
    }

    /// Gives up cached memory if ROCr may need it for `bytes` of scratch. ROCr allocates scratch
    /// when the packet is already in the queue, and a failure there cannot be retried.
    #[inline(always)]
    pub(crate) fn make_room_for_scratch(&self, bytes: u64) -> Result<()> {
        let known_free = || {
            self.caches()
                .of(Home::Device)
                .known_free
                .load(Ordering::Relaxed)
        };
        if bytes == 0 || bytes <= known_free() {
            return Ok(());
        }
        self.trim_for_scratch(bytes)
    }

    #[cold]
    fn trim_for_scratch(&self, bytes: u64) -> Result<()> {
        self.context().check()?;
        let cache = self.caches().of(Home::Device);
        let stats = cache.stats();
        let held = stats.in_use + stats.cached + stats.awaiting_release;
        let free = match self.free_memory() {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.total_memory().saturating_sub(held)
            }
            outcome => outcome?,
        };
        cache.known_free.store(free as u64, Ordering::Relaxed);
        if (free as u64) < bytes {
            cache.trim()?;
        }
        Ok(())
    }
}

impl tool::RegionBuilder {
    /// Makes the region an event of this device, so that its begin and end are also in the
    /// device's trace. The device must be open.
    pub fn device(self, device: &Device) -> Self {
        self.device_number(device.index())
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.agent(), f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}: {self})", self.index())
    }
}
