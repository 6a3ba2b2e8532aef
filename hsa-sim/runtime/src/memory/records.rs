//! What the runtime keeps of each kind of memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hsa_sim_gpu::{Extent, MAX_GPUS};
use hsa_sys::*;

use super::region::Region;
use crate::ledger::Entry;
use crate::node::Pool;

/// Bytes counted against an agent's memory, until this is dropped.
pub struct Charge {
    pub used: Arc<[AtomicU64; MAX_GPUS + 1]>,
    pub index: usize,
    pub bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used[self.index].fetch_sub(self.bytes, Relaxed);
    }
}

pub struct Allocation {
    pub region: Region,
    pub pool: Pool,
    pub _charge: Charge,
    pub _entry: Entry,
}

pub struct Lock {
    pub region: Region,
    pub count: u64,
    pub _entry: Entry,
}

#[derive(Default)]
pub struct Locks {
    /// By host address and size. Only the same range twice shares a mapping.
    pub by_host: BTreeMap<(u64, u64), Lock>,
    /// The host address for each GPU address.
    pub by_gpu: BTreeMap<u64, u64>,
    pub longest: u64,
}

impl Locks {
    /// The host address and the region of the lock that holds a host or GPU address.
    pub fn find(&self, address: u64) -> Option<(u64, &Region)> {
        let below = self.by_gpu.range(..=address).next_back();
        let on_gpu = below.and_then(|(_, &host)| {
            let mut locks = self.by_host.range((host, 0)..=(host, u64::MAX));
            locks.find(|(_, it)| address.wrapping_sub(it.region.address()) < it.region.size())
        });
        let near = (address.saturating_sub(self.longest), 0)..=(address, u64::MAX);
        let mut near = self.by_host.range(near).rev();
        let found = on_gpu.or_else(|| near.find(|((host, len), _)| address - host < *len));
        found.map(|(&(host, _), lock)| (host, &lock.region))
    }
}

#[derive(Default)]
pub struct VirtualMemory {
    /// The size of each reserved range, by its address.
    pub reserved: BTreeMap<u64, u64>,
    /// By handle. Mappings keep the memory after its handle has been released.
    pub physical: BTreeMap<u64, Arc<Physical>>,
    last_handle: u64,
    /// By address.
    pub mappings: BTreeMap<u64, (Region, Arc<Physical>)>,
}

pub struct Physical {
    pub extent: Arc<Extent>,
    pub gpu: usize,
    pub fine: bool,
    /// `None` if it was imported.
    pub _charge: Option<(Charge, Entry)>,
}

impl VirtualMemory {
    pub fn add(&mut self, physical: Physical) -> hsa_amd_vmem_alloc_handle_t {
        self.last_handle += 1;
        let handle = self.last_handle;
        self.physical.insert(handle, Arc::new(physical));
        hsa_amd_vmem_alloc_handle_t { handle }
    }

    pub fn has_mapping_in(&self, range: Range<u64>) -> bool {
        let last = self.mappings.range(..range.end).next_back();
        last.is_some_and(|(_, (region, _))| region.block.end() > range.start)
    }
}
