//! Reserved addresses whose start is backed by as much memory as a growing buffer needs.
//!
//! The memory is a row of mappings. Growing adds some at once, which disturbs no running work.
//! Shrinking has to wait for the work that may use the end, so it gives the cache a block that
//! stands for that end, a [`Surplus`], and the cache drops it when the work has stopped.

use std::sync::Arc;

use hsa::{AddressRange, Agent, Mapping, MemoryPool, Result};
use parking_lot::Mutex;

use super::block::{Backing, Block, Home};
use super::cache::Cache;
use crate::order::{Access, StreamId};
use crate::queue::SyncPoint;

/// The size of a GPU's large pages. Smaller mappings would cost misses in its TLB.
const GRANULE: usize = 2 << 20;

pub(crate) struct Growth {
    range: AddressRange,
    pool: MemoryPool,
    /// It has no rank, because it is taken under leaf locks. None of ours is taken under it.
    state: Mutex<State>,
}

struct State {
    /// With no gaps, from the start of the range.
    mappings: Vec<Mapping>,
    /// The GPUs that reach every mapping, later ones included.
    gpus: Vec<Agent>,
    /// The bytes that work submitted from now on may use.
    needed: usize,
    /// The number of the latest [`Surplus`].
    surpluses: u64,
}

/// Unmaps what is not needed when it is dropped, unless there is a later one. In that case the
/// buffer may have grown in between, and newer work may be using the end.
pub(crate) struct Surplus {
    growth: Arc<Growth>,
    number: u64,
}

impl Growth {
    /// Reserves at least `bytes` for memory from `pool`, and maps nothing.
    pub(crate) fn reserve(pool: &MemoryPool, bytes: usize) -> Result<Arc<Self>> {
        let gpu = pool.owner();
        let range = AddressRange::reserve(gpu.runtime(), bytes.max(1).next_multiple_of(GRANULE));
        Ok(Arc::new(Self {
            range: range.map_err(|error| error.on(gpu))?,
            pool: pool.clone(),
            state: Mutex::new(State {
                mappings: Vec::new(),
                gpus: vec![gpu.clone()],
                needed: 0,
                surpluses: 0,
            }),
        }))
    }

    pub(crate) fn address(&self) -> u64 {
        self.range.address()
    }

    pub(super) fn pool(&self) -> &MemoryPool {
        &self.pool
    }

    pub(crate) fn mapped(&self) -> usize {
        self.end_of(&self.state.lock().mappings)
    }

    fn end_of(&self, mappings: &[Mapping]) -> usize {
        let end = |last: &Mapping| (last.address() - self.address()) as usize + last.len();
        mappings.last().map_or(0, end)
    }

    /// Lets `gpu` reach what is mapped now and later.
    pub(super) fn allow(&self, gpu: &Agent) -> Result<()> {
        let state = &mut *self.state.lock();
        if !state.gpus.contains(gpu) {
            state.mappings.iter().try_for_each(|it| it.allow(gpu))?;
            state.gpus.push(gpu.clone());
        }
        Ok(())
    }

    /// Makes sure that the first `bytes` are mapped and stay so. After an error nothing more is.
    ///
    /// Only the buffer's owner grows and shrinks it, so no two such calls overlap.
    pub(crate) fn grow(&self, bytes: usize, cache: &Cache) -> Result<()> {
        let mut state = self.state.lock();
        let (needed, mapped) = (state.needed, self.end_of(&state.mappings));
        state.needed = needed.max(bytes);
        // An allocation may have the cache drop a surplus, which takes this lock.
        drop(state);
        if bytes <= mapped {
            return Ok(());
        }
        let outcome = self.extend(mapped, bytes.next_multiple_of(GRANULE), cache);
        outcome.inspect_err(|_| self.state.lock().needed = needed)
    }

    fn extend(&self, mut offset: usize, end: usize, cache: &Cache) -> Result<()> {
        let mut added = Vec::new();
        while offset < end {
            // Only whole mappings can be given back. With sizes like these a large step takes few
            // of them, and shrinking strands at most an eighth of what remains.
            let size = (offset / 8 / GRANULE * GRANULE).clamp(GRANULE, end - offset);
            let memory = cache.allocate_beside(|| self.pool.allocate_physical(size))?;
            added.push(self.range.map(offset, &memory)?);
            offset += size;
        }
        let state = &mut *self.state.lock();
        for gpu in &state.gpus {
            added.iter().try_for_each(|mapping| mapping.allow(gpu))?;
        }
        state.mappings.append(&mut added);
        Ok(())
    }

    /// Gives up what lies beyond `bytes`, once the work that `users` returns has stopped. No later
    /// work may use that part.
    pub(crate) fn shrink(
        self: &Arc<Self>,
        bytes: usize,
        cache: &Cache,
        users: impl FnOnce() -> Vec<SyncPoint>,
    ) {
        let mut state = self.state.lock();
        if bytes >= state.needed {
            return;
        }
        state.needed = bytes;
        let address = self.address() + bytes as u64;
        if (state.mappings.last()).is_none_or(|last| last.address() < address) {
            return;
        }
        state.surpluses += 1;
        let (number, size) = (state.surpluses, self.end_of(&state.mappings) - bytes);
        drop(state);

        let growth = self.clone();
        let backing = Backing::Surplus(Surplus { growth, number });
        let mut block = Block::new(address, size, Home::Device, backing);
        for point in users() {
            (block.tracker.get_mut()).commit(StreamId::UNKNOWN, 0..size, Access::Read, point);
        }
        cache.give_back(block);
    }
}

impl Drop for Surplus {
    fn drop(&mut self) {
        let state = &mut *self.growth.state.lock();
        if state.surpluses == self.number {
            let end = self.growth.address() + state.needed as u64;
            let kept = state.mappings.partition_point(|it| it.address() < end);
            state.mappings.truncate(kept);
        }
    }
}
