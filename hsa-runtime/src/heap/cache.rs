//! The stream-ordered caching allocator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use hsa::{Agent, Error, ErrorKind, MemoryPool, PoolKind, Result};
use once_cell::sync::OnceCell;

use super::bins::{Bins, MemoryStats};
use super::block::{Backing, Block, Home, NO_GPU, OwnedBlock, Requester, latest_unfinished};
use crate::queue::{Context, Deadline, Reclaim, SyncPoint};
use crate::sync::{Mutex, Rank, may_wait};

/// ROCr's own granule: rounding to it wastes nothing, and makes sizes recur.
const GRANULE: usize = 4096;
/// Pinned memory is scarcer than a GPU's own.
const HOST_CACHE_LIMIT: usize = 256 << 20;
const HOST_PENDING_LIMIT: usize = 1 << 30;
/// So many dropped blocks may await release whatever their size, so that a stream which drops a
/// huge buffer and allocates the next does not wait.
const FREE_PENDING: usize = 2;
/// How many busy blocks a drop looks at. The completion thread looks at the rest.
const LOOKS_PER_DROP: usize = 4;

/// One device's caches.
pub(crate) struct Caches([Cache; 4]);

/// Recycles one kind of memory of one device.
///
/// A block comes back while work may still use it. It goes to a new owner on the same stream at
/// once, to anyone else when that work has stopped, and never back to ROCr before that.
pub(crate) struct Cache {
    bins: Mutex<Bins>,
    /// Off together with caching, so that the simulator can check bounds to the byte.
    rounds: bool,
    home: Home,
    /// What its blocks have as [`Block::local_to`].
    local_to: u32,
    gpu: Agent,
    context: Arc<Context>,
    pool: OnceCell<MemoryPool>,
    /// With more bytes than this awaiting release, whoever dropped them waits before allocating.
    pending_limit: usize,
    /// Held while blocks are out of `bins` and not yet back with ROCr.
    freeing: Mutex<()>,
    /// How many blocks have gone back to ROCr.
    freed: AtomicU64,
    /// A sweep has something to do.
    needs_sweep: AtomicBool,
    /// Bytes known to be free in the pool; 0 once we have allocated since.
    pub(crate) known_free: AtomicU64,
}

impl Caches {
    pub(crate) fn new(
        context: &Arc<Context>,
        index: usize,
        gpu: &Agent,
        total_memory: usize,
    ) -> Self {
        let homes = [Home::Device, Home::Pinned, Home::FineGrained, Home::Kernarg];
        Self(homes.map(|home| {
            let (bins, pending_limit) = match (home, context.config.cache_limit) {
                (Home::Device, None) => (
                    Bins::new(total_memory / 8, total_memory / 2),
                    total_memory / 8,
                ),
                (Home::Device, Some(limit)) => (Bins::new(limit, limit), total_memory / 8),
                (_, limit) => {
                    let limit = limit.unwrap_or(total_memory / 8).min(HOST_CACHE_LIMIT);
                    (Bins::new(limit, limit), HOST_PENDING_LIMIT)
                }
            };
            Cache {
                bins: Mutex::new(Rank::Leaf, bins),
                rounds: context.config.cache_limit != Some(0),
                home,
                local_to: if home == Home::Device {
                    index as u32
                } else {
                    NO_GPU
                },
                gpu: gpu.clone(),
                context: context.clone(),
                pool: OnceCell::new(),
                pending_limit,
                freeing: Mutex::new(Rank::Freeing, ()),
                freed: AtomicU64::new(0),
                needs_sweep: AtomicBool::new(false),
                known_free: AtomicU64::new(0),
            }
        }))
    }

    #[inline(always)]
    pub(crate) fn of(&self, home: Home) -> &Cache {
        &self.0[home as usize]
    }

    /// Frees every idle block, and returns how many bytes of device memory that was.
    pub(crate) fn trim(&self) -> Result<usize> {
        let outcomes = self.0.each_ref().map(Cache::trim);
        let freed = outcomes[Home::Device as usize].clone();
        Error::all(outcomes.map(|outcome| outcome.map(drop))).and(freed)
    }
}

impl Reclaim for Caches {
    fn reclaim(&self) -> bool {
        let freed = self.0.iter().map(|cache| cache.trim().unwrap_or(0));
        freed.sum::<usize>() > 0
    }

    fn sweep(&self) -> bool {
        let needy = self
            .0
            .iter()
            .filter(|it| it.needs_sweep.load(Ordering::Relaxed));
        needy.filter(|cache| cache.sweep(usize::MAX)).count() > 0
    }
}

impl Cache {
    pub(crate) fn stats(&self) -> MemoryStats {
        self.bins.lock().stats
    }

    /// A block of at least `size` bytes, whose earlier work the requester is ordered after.
    #[inline]
    pub(crate) fn take(&self, size: usize, requester: Requester) -> Result<OwnedBlock> {
        let rounded = size
            .checked_next_multiple_of(GRANULE)
            .filter(|_| self.rounds);
        let size = rounded.unwrap_or(size);
        let latest = self.bins.lock().take_latest(size, requester);
        let mut block = latest.map_or_else(|| self.take_other(size, requester), Ok)?;
        block.requester = requester;
        *block.local_to.get_mut() = self.local_to;
        Ok(block)
    }

    #[inline(never)]
    fn take_other(&self, size: usize, requester: Requester) -> Result<OwnedBlock> {
        let cached = self.bins.lock().take(size, requester);
        cached.map_or_else(|| self.take_slowly(size, requester), Ok)
    }

    #[cold]
    fn take_slowly(&self, size: usize, requester: Requester) -> Result<OwnedBlock> {
        loop {
            // Work may have finished without anybody having looked.
            let busy = self.bins.lock().oldest_for(size).map(unfinished);
            self.have_stopped(&busy.unwrap_or_default());
            let mut bins = self.bins.lock();
            let reused = bins.take(size, requester);
            if let Some(block) = reused.or_else(|| bins.take_pending(size, requester)) {
                return Ok(block);
            }
            drop(bins);
            self.sweep(LOOKS_PER_DROP);
            if let Some(excess) = self.excess_of(requester) {
                self.context.wait_for_all(&excess, Deadline::NEVER)?;
                self.sweep(usize::MAX);
                continue;
            }
            let freed = self.freed.load(Ordering::Acquire);
            match self.pool()?.allocate(size) {
                Ok(allocation) => return Ok(self.adopt(allocation)),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    self.reclaim(error, freed)?
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn adopt(&self, allocation: hsa::Allocation) -> OwnedBlock {
        let (address, size) = (allocation.address(), allocation.len());
        self.known_free.store(0, Ordering::Relaxed);
        if self.bins.lock().count_miss(size) {
            self.needs_sweep.store(true, Ordering::Relaxed);
            self.context.start_ticking();
        }
        Block::new(
            address,
            size,
            self.home,
            Backing::Pool(Arc::new(allocation)),
        )
    }

    /// Takes memory from the pool that will be no block of this cache. Cached memory gives way to it
    /// as it does to a block.
    pub(super) fn allocate_beside<T>(&self, allocate: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let freed = self.freed.load(Ordering::Acquire);
            match allocate() {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    self.reclaim(error, freed)?
                }
                outcome => {
                    self.known_free.store(0, Ordering::Relaxed);
                    return outcome;
                }
            }
        }
    }

    /// The work that the requester has to wait for, because too much of what it dropped is in use.
    fn excess_of(&self, requester: Requester) -> Option<Vec<SyncPoint>> {
        let mut bins = self.bins.lock();
        if bins.stats.awaiting_release <= self.pending_limit
            || requester == Requester::Runtime
            || !may_wait()
        {
            return None;
        }
        let pending = bins.pending_free.iter_mut();
        let mut own = pending.filter(|block| block.is_pooled && block.requester == requester);
        let oldest = own.next()?;
        own.nth(FREE_PENDING - 1).map(|_| unfinished(oldest))
    }

    /// Makes it worth trying again after `shortage`, or returns that. `freed` is the count of freed
    /// blocks from before the attempt, since another thread may have freed some meanwhile.
    fn reclaim(&self, shortage: Error, freed: u64) -> Result<()> {
        self.trim()?;
        let freeing = self.freeing.lock();
        let mut bins = self.bins.lock();
        let stats = bins.stats;
        if self.freed.load(Ordering::Acquire) != freed || stats.cached > 0 {
            return Ok(());
        }
        let pending = bins
            .pending_free
            .iter_mut()
            .find(|block| block.takes_from_pool());
        let busy = pending.map(unfinished).filter(|_| may_wait());
        drop((bins, freeing));
        match busy {
            Some(busy) => self.context.wait_for_all(&busy, Deadline::NEVER),
            None => Err(shortage.note(format_args!(
                "this process's buffers hold {} bytes of it",
                stats.in_use + stats.awaiting_release
            ))),
        }
    }

    pub(crate) fn pool(&self) -> Result<&MemoryPool> {
        self.pool.get_or_try_init(|| match self.home {
            Home::Device => {
                // Once memory is full it would be too late, and emptying the cache would not help.
                hsa::Queue::prepare(&self.gpu)?;
                self.gpu.pool(PoolKind::Coarse)
            }
            Home::Pinned => self.gpu.nearest_cpu()?.pool(PoolKind::Coarse),
            Home::FineGrained => self.gpu.nearest_cpu()?.pool(PoolKind::Fine),
            Home::Kernarg => self.gpu.nearest_cpu()?.pool(PoolKind::Kernarg),
        })
    }

    /// Takes a block back, ours or not. It never waits for the GPU.
    #[inline]
    pub(crate) fn give_back(&self, block: OwnedBlock) {
        let must_free = self.bins.lock().put(block);
        if must_free {
            self.sweep_after_drop();
        }
    }

    /// Like [`give_back`](Self::give_back), for a block of the pool that must never be reused.
    pub(crate) fn retire(&self, block: OwnedBlock) {
        self.bins.lock().retire(block);
        self.sweep_after_drop();
    }

    #[cold]
    fn sweep_after_drop(&self) {
        if self.sweep(LOOKS_PER_DROP) {
            self.context.start_ticking();
        }
    }

    /// Frees the blocks over the limit that have become idle, until it has met `most_busy` that
    /// have not. Returns whether another sweep is needed.
    fn sweep(&self, most_busy: usize) -> bool {
        if let Err(error) = self.free_pending(most_busy) {
            tracing::warn!(%error, "memory could not be freed");
        }
        self.needs_sweep.load(Ordering::Relaxed)
    }

    /// Frees every idle block and returns their size. Busy ones follow when they become idle.
    pub(crate) fn trim(&self) -> Result<usize> {
        self.bins.lock().evict_all();
        let freed = self.free_pending(usize::MAX);
        if self.needs_sweep.load(Ordering::Relaxed) {
            self.context.start_ticking();
        }
        freed
    }

    fn free_pending(&self, most_busy: usize) -> Result<usize> {
        let _freeing = self.freeing.lock();
        let (mut freed, mut outcomes, mut busy) = (0, Vec::new(), 0);
        let mut bins = self.bins.lock();
        let is_aging = bins.age();
        for _ in 0..bins.pending_free.len() {
            let Some(mut block) = bins.pending_free.pop_front() else {
                break;
            };
            drop(bins);
            if self.have_stopped(&unfinished(&mut block)) {
                let (size, makes_room) = (block.size, block.takes_from_pool());
                if let Some(Backing::Pool(allocation)) = Block::into_backing(block) {
                    // `hsa` holds on to an export that is open elsewhere, and frees it later.
                    outcomes.extend(Arc::into_inner(allocation).map(hsa::Allocation::close));
                    self.bins.lock().stats.awaiting_release -= size;
                    freed += size;
                }
                self.freed.fetch_add(makes_room.into(), Ordering::Release);
                bins = self.bins.lock();
            } else {
                bins = self.bins.lock();
                bins.pending_free.push_back(block);
                busy += 1;
                if busy == most_busy {
                    break;
                }
            }
        }
        let is_needed = is_aging || !bins.pending_free.is_empty();
        self.needs_sweep.store(is_needed, Ordering::Relaxed);
        Error::all(outcomes).map(|()| freed)
    }

    /// Whether all this work has stopped. If not, a later look will be able to tell.
    fn have_stopped(&self, points: &[SyncPoint]) -> bool {
        let running = points.iter().filter(|point| !point.poll());
        let running = running.inspect(|point| {
            if self.context.is_healthy() {
                // The next look tries again.
                _ = point.checkpoint();
            }
        });
        running.count() == 0
    }
}

fn unfinished(block: &mut OwnedBlock) -> Vec<SyncPoint> {
    latest_unfinished(block.tracker.get_mut(), false).into_vec()
}

impl Drop for Cache {
    fn drop(&mut self) {
        let bins = self.bins.get_mut();
        bins.evict_all();
        for mut block in bins.pending_free.drain(..) {
            if !unfinished(&mut block).is_empty() {
                (self.gpu.runtime()).keep(block, "GPU work that never finished may still use it");
            }
        }
    }
}
