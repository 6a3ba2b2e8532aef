//! The blocks that a cache holds, by size, and the choice of which to reuse and which to let go.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::block::{OwnedBlock, Requester};

/// How many blocks of one size are tried before a new one is allocated.
const CANDIDATES: usize = 8;
/// How many blocks that await release are tried, and how many evicted sizes are remembered.
const RECENT: usize = 64;
/// From so many sizes on, bins are not kept while they are empty.
const MANY_BINS: usize = 256;
/// A size that is wanted again within this time of its eviction is part of the working set. Memory
/// above the limit that goes unused for as long is not.
const WORKING_SET_PERIOD: Duration = Duration::from_millis(500);

/// The state of a device's memory allocator, in bytes unless said otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by live buffers, rounding included.
    pub in_use: usize,
    /// The most that `in_use` has been.
    pub peak_in_use: usize,
    /// Kept for reuse.
    pub cached: usize,
    /// Over the cache's limit, and freed as soon as the work on it has finished.
    pub awaiting_release: usize,
    /// How many allocations the cache has served.
    pub hits: u64,
    /// How many allocations went to ROCr.
    pub misses: u64,
}

pub(super) struct Bins {
    /// The block that came back last, which is the likeliest to be wanted next. It is in no bin.
    latest: Option<OwnedBlock>,
    /// Sorted by size. In each bin the block that came back first is first.
    by_size: Vec<(usize, VecDeque<OwnedBlock>)>,
    pub(super) stats: MemoryStats,
    /// How many blocks have come back.
    clock: u64,
    /// How many bytes may be cached now: at least `least_limit`, and at most `most_limit`.
    limit: usize,
    /// The fewest bytes that were cached since `period_start`.
    low_water: usize,
    period_start: Instant,
    least_limit: usize,
    most_limit: usize,
    /// Blocks to free once their work has stopped, oldest first.
    pub(super) pending_free: VecDeque<OwnedBlock>,
    evicted: VecDeque<(usize, Instant)>,
}

/// Whether a block of `size` bytes serves for `wanted`, wasting no more than a fifth.
#[inline]
fn fits(size: usize, wanted: usize) -> bool {
    size.wrapping_sub(wanted) <= wanted / 4
}

/// Readies the block for `requester`, if no work that it must not wait for still uses it.
#[inline(always)]
fn hand_over(block: &mut OwnedBlock, requester: Requester) -> bool {
    let hazards = block.tracker.get_mut();
    match requester {
        Requester::Stream(stream) if hazards.is_used_only_by(stream) => hazards.hand_over(),
        _ => return clear_if_idle(block),
    }
    true
}

#[inline(never)]
fn clear_if_idle(block: &mut OwnedBlock) -> bool {
    let hazards = block.tracker.get_mut();
    let is_idle = hazards.unfinished(false).next().is_none();
    if is_idle {
        hazards.clear();
    }
    is_idle
}

impl Bins {
    pub(super) fn new(least_limit: usize, most_limit: usize) -> Self {
        Self {
            latest: None,
            by_size: Vec::new(),
            stats: MemoryStats::default(),
            clock: 0,
            limit: least_limit,
            low_water: 0,
            period_start: Instant::now(),
            least_limit,
            most_limit,
            pending_free: VecDeque::new(),
            evicted: VecDeque::new(),
        }
    }

    /// The index of the bin for `size`, or else of the next larger one.
    #[inline]
    fn find(&self, size: usize) -> Result<usize, usize> {
        self.by_size.binary_search_by_key(&size, |bin| bin.0)
    }

    /// The block that came back last, if it has just this size and `requester` may have it.
    #[inline(always)]
    pub(super) fn take_latest(
        &mut self,
        wanted: usize,
        requester: Requester,
    ) -> Option<OwnedBlock> {
        let block = (self.latest).take_if(|it| it.size == wanted && hand_over(it, requester))?;
        self.count_hit(wanted);
        Some(block)
    }

    /// The smallest cached block that `requester` may have.
    pub(super) fn take(&mut self, wanted: usize, requester: Requester) -> Option<OwnedBlock> {
        self.bin_latest();
        let (Ok(first) | Err(first)) = self.find(wanted);
        let mut bins = self.by_size[first..].iter_mut();
        let block = loop {
            let (_, bin) = bins.next().filter(|(size, _)| fits(*size, wanted))?;
            if bin.back_mut().is_some_and(|it| hand_over(it, requester)) {
                break bin.pop_back()?;
            }
            if let Some(block) = take_older(bin, requester) {
                break block;
            }
        };
        self.count_hit(block.size);
        Some(block)
    }

    #[inline(always)]
    fn count_hit(&mut self, size: usize) {
        self.stats.cached -= size;
        self.low_water = self.low_water.min(self.stats.cached);
        self.stats.hits += 1;
        self.count_in_use(size);
    }

    #[inline(never)]
    fn bin_latest(&mut self) {
        if let Some(block) = self.latest.take() {
            match self.find(block.size) {
                Ok(index) => self.by_size[index].1.push_back(block),
                Err(_) => self.add_bin(block),
            }
        }
    }

    /// A block that this stream allocated before, and that the cache has no room for. Other streams
    /// may still be using it, and the stream has to wait for them, on the GPU. Without this, a host
    /// that runs ahead of the GPU would keep waiting for its dropped buffers to be freed.
    pub(super) fn take_pending(
        &mut self,
        wanted: usize,
        requester: Requester,
    ) -> Option<OwnedBlock> {
        if self.most_limit == 0 || !matches!(requester, Requester::Stream(_)) {
            return None;
        }
        let suits =
            |it: &OwnedBlock| it.is_pooled && it.requester == requester && fits(it.size, wanted);
        let index = self.pending_free.iter().take(RECENT).position(suits)?;
        let mut block = self.pending_free.remove(index)?;
        block.tracker.get_mut().hand_over();
        block.has_earlier_users = true;
        self.stats.awaiting_release -= block.size;
        self.stats.hits += 1;
        self.count_in_use(block.size);
        Some(block)
    }

    /// The cached block for `wanted` whose work is likeliest to have finished.
    pub(super) fn oldest_for(&mut self, wanted: usize) -> Option<&mut OwnedBlock> {
        self.bin_latest();
        let (Ok(first) | Err(first)) = self.find(wanted);
        let bins = self.by_size[first..].iter_mut();
        let mut bins = bins.take_while(|(size, _)| fits(*size, wanted));
        bins.find_map(|(_, bin)| bin.front_mut())
    }

    /// Counts a block that came from ROCr. Returns whether that has raised the limit.
    pub(super) fn count_miss(&mut self, size: usize) -> bool {
        self.stats.misses += 1;
        self.count_in_use(size);
        let is_back = |&(evicted, when): &(usize, Instant)| {
            fits(evicted, size) && when.elapsed() < WORKING_SET_PERIOD
        };
        let index = self.evicted.iter().position(is_back);
        let grows = index.and_then(|index| self.evicted.remove(index)).is_some();
        if grows {
            self.limit = self.most_limit.min(self.limit.saturating_add(size));
            (self.low_water, self.period_start) = (0, Instant::now());
        }
        grows
    }

    /// Lowers a raised limit by what has gone unused. Returns whether it is still raised.
    pub(super) fn age(&mut self) -> bool {
        if self.limit > self.least_limit && self.period_start.elapsed() >= WORKING_SET_PERIOD {
            let needed = (self.stats.cached + self.stats.in_use).min(self.limit) - self.low_water;
            self.limit = self.least_limit.max(needed);
            self.evict_down_to(self.limit);
            self.evicted.clear();
            (self.low_water, self.period_start) = (self.stats.cached, Instant::now());
        }
        self.limit > self.least_limit
    }

    #[inline]
    fn count_in_use(&mut self, size: usize) {
        self.stats.in_use += size;
        self.stats.peak_in_use = self.stats.peak_in_use.max(self.stats.in_use);
    }

    /// Takes a block back, ours or not. Returns whether some block is now to be freed.
    #[inline]
    pub(super) fn put(&mut self, mut block: OwnedBlock) -> bool {
        if !block.is_pooled {
            self.pending_free.push_back(block);
            return true;
        }
        self.stats.in_use -= block.size;
        block.has_earlier_users = false;
        if block.size > self.limit {
            self.evict(block);
            return true;
        }
        self.clock += 1;
        block.returned = self.clock;
        self.stats.cached += block.size;
        if self.latest.is_some() {
            self.bin_latest();
        }
        self.latest = Some(block);
        let is_over = self.stats.cached > self.limit;
        if is_over {
            self.evict_down_to(self.limit);
        }
        is_over
    }

    /// Takes a block of the pool back only to free it.
    pub(super) fn retire(&mut self, mut block: OwnedBlock) {
        self.stats.in_use -= block.size;
        self.stats.awaiting_release += block.size;
        // A stream takes over only pending blocks that it has allocated itself.
        block.requester = Requester::Runtime;
        self.pending_free.push_back(block);
    }

    #[cold]
    fn add_bin(&mut self, block: OwnedBlock) {
        if self.by_size.len() >= MANY_BINS && self.by_size.len() == self.by_size.capacity() {
            self.by_size.retain(|(_, bin)| !bin.is_empty());
            self.by_size.reserve(self.by_size.len());
        }
        let (Ok(index) | Err(index)) = self.find(block.size);
        self.by_size.insert(index, (block.size, [block].into()));
    }

    /// Evicts every cached block.
    pub(super) fn evict_all(&mut self) {
        self.bin_latest();
        for (_, bin) in std::mem::take(&mut self.by_size) {
            self.pending_free.extend(bin);
        }
        self.stats.awaiting_release += std::mem::take(&mut self.stats.cached);
        (self.limit, self.low_water) = (self.least_limit, 0);
        self.evicted.clear();
    }

    /// Evicts the blocks that have been unused for longest, until at most `keep` bytes are cached.
    #[cold]
    fn evict_down_to(&mut self, keep: usize) {
        self.bin_latest();
        while self.stats.cached > keep {
            let bins = self.by_size.iter_mut().map(|(_, bin)| bin);
            let oldest = bins.min_by_key(|bin| bin.front().map_or(u64::MAX, |it| it.returned));
            let Some(block) = oldest.and_then(VecDeque::pop_front) else {
                break;
            };
            self.stats.cached -= block.size;
            self.evict(block);
        }
        self.low_water = self.low_water.min(self.stats.cached);
    }

    #[cold]
    fn evict(&mut self, block: OwnedBlock) {
        if self.most_limit > self.least_limit {
            self.evicted.truncate(RECENT - 1);
            self.evicted.push_front((block.size, Instant::now()));
        }
        self.stats.awaiting_release += block.size;
        self.pending_free.push_back(block);
    }
}

/// The newest blocks are likeliest to be the requester's own, and the oldest to be idle.
#[cold]
fn take_older(bin: &mut VecDeque<OwnedBlock>, requester: Requester) -> Option<OwnedBlock> {
    let newer = (0..bin.len()).rev().take(CANDIDATES).skip(1);
    let oldest = 0..bin.len().saturating_sub(CANDIDATES).min(CANDIDATES);
    let mut candidates = newer.chain(oldest);
    let index = candidates.find(|&index| hand_over(&mut bin[index], requester))?;
    bin.remove(index)
}
