//! One GPU: its identity, limits, memory and pool of streams.

mod process;
mod visibility;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hsa::{Agent, Error, ErrorKind, Result};
use parking_lot::Mutex;
pub use process::shutdown;

use crate::heap::{Cache, Home, MemoryStats};
use crate::schedule::{Channels, Deadline, Hub, Timeline, Until};

/// Pinned memory is scarcer than a GPU's own.
const HOST_CACHE_LIMIT: usize = 256 << 20;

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
    hub: Arc<Hub>,
    channels: Arc<Channels>,
    /// Indexed by [`Home`].
    caches: [Cache; 4],
    streams: Mutex<StreamPool>,
}

#[derive(Default)]
struct StreamPool {
    all: Vec<Arc<Timeline>>,
    /// Lowest first, which spreads live streams evenly over the hardware queues.
    free: BTreeSet<usize>,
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

    fn new(index: usize, agent: &Agent, hub: &Arc<Hub>) -> Result<Self> {
        let total_memory = agent.pool(hsa::PoolKind::Coarse)?.size()?;
        let limit = hub.config.cache_limit.unwrap_or(total_memory / 8);
        let host = |home| Cache::new(home, agent, limit.min(HOST_CACHE_LIMIT));
        Ok(Self(Arc::new(State {
            index,
            agent: agent.clone(),
            cpu: agent.nearest_cpu()?,
            total_memory,
            hub: hub.clone(),
            channels: hub.add_device(agent),
            caches: [
                Cache::new(Home::Device, agent, limit),
                host(Home::Pinned),
                host(Home::FineGrained),
                host(Home::Kernarg),
            ],
            streams: Mutex::default(),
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
        self.check_process()?;
        Ok(self.cache(Home::Device).stats())
    }

    /// Returns cached memory to ROCr without waiting for work, and says how many bytes of device
    /// memory that freed. What is still in use follows later.
    #[doc(alias = "hipMemPoolTrimTo")]
    pub fn trim(&self) -> Result<usize> {
        self.hub().check()?;
        let outcomes = self.0.caches.each_ref().map(Cache::trim);
        let freed = outcomes[Home::Device as usize].clone();
        Error::all(outcomes.map(|outcome| outcome.map(drop))).and(freed)
    }

    /// Waits for the work of all its streams, dropped ones too, and reports every failure.
    #[doc(alias = "hipDeviceSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.hub().check()?;
        let timelines = self.timelines();
        // Marking all first makes one round trip to the GPU out of one per stream.
        timelines.iter().for_each(Timeline::tidy);
        let outcome = Error::all(timelines.iter().map(|t| t.synchronize(Deadline::NEVER)));
        self.hub().check()?;
        self.sweep();
        outcome
    }

    /// Waits until no work holds anything, however that work ends.
    fn quiesce(&self) -> Result<()> {
        // Twice: releasing memory can release a module, whose destructors are more work.
        for _ in 0..2 {
            self.hub().check()?;
            for timeline in self.timelines() {
                timeline.tail().wait(Until::Stopped, Deadline::NEVER)?;
            }
            self.trim()?;
        }
        Ok(())
    }

    /// Fails in a forked child, where locks may be held for ever and pinned memory is absent.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        match self.hub().runtime.check() {
            Err(error) if error.kind() == ErrorKind::Forked => Err(error),
            _ => Ok(()),
        }
    }

    /// The CPU agent whose memory is nearest.
    pub(crate) fn cpu(&self) -> &Agent {
        &self.0.cpu
    }

    #[inline]
    pub(crate) fn hub(&self) -> &Hub {
        &self.0.hub
    }

    pub(crate) fn channels(&self) -> &Channels {
        &self.0.channels
    }

    #[inline]
    pub(crate) fn cache(&self, home: Home) -> &Cache {
        &self.0.caches[home as usize]
    }

    /// Frees memory that was only waiting for its work to finish.
    pub(crate) fn sweep(&self) {
        self.0.caches.iter().for_each(Cache::sweep);
    }

    /// Gives up cached memory if ROCr may need it for `bytes` of scratch. ROCr allocates scratch
    /// when the packet is already in the queue, and a failure there cannot be retried.
    #[inline]
    pub(crate) fn make_room_for_scratch(&self, bytes: u64) -> Result<()> {
        match bytes == 0 || bytes <= self.cache(Home::Device).known_free.load(Ordering::Relaxed) {
            true => Ok(()),
            false => self.trim_for_scratch(bytes),
        }
    }

    #[cold]
    fn trim_for_scratch(&self, bytes: u64) -> Result<()> {
        self.hub().check()?;
        let cache = self.cache(Home::Device);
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

    pub(crate) fn timelines(&self) -> Vec<Arc<Timeline>> {
        self.0.streams.lock().all.clone()
    }

    /// A timeline for a new stream. One whose last stream left work behind is not reused yet.
    pub(crate) fn take_timeline(&self) -> Arc<Timeline> {
        let mut from = 0;
        loop {
            let mut pool = self.0.streams.lock();
            let Some(&number) = pool.free.range(from..).next() else {
                let timeline = self.0.hub.add_timeline(&self.0.channels, pool.all.len());
                pool.all.push(timeline.clone());
                return timeline;
            };
            let timeline = pool.all[number].clone();
            pool.free.remove(&number);
            // Looking at the hardware can run tools' callbacks.
            drop(pool);
            if matches!(timeline.tail().query(Until::Stopped), Some(Ok(()))) {
                timeline.acknowledge_failure();
                return timeline;
            }
            self.return_timeline(&timeline);
            from = number + 1;
        }
    }

    pub(crate) fn return_timeline(&self, timeline: &Timeline) {
        self.0.streams.lock().free.insert(timeline.number);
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
