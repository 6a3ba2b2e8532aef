//! Memory from pools, locked, virtual, managed and shared memory, and what can be asked about a
//! pointer.

mod allocation;
mod lock;
mod pointer;
mod region;
mod sharing;
mod svm;
mod virtual_memory;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hsa_sim_gpu::{GpuSet, MAX_GPUS, Machine, MemoryFile, PAGE};
use hsa_sys::*;
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};

pub use allocation::*;
pub use lock::*;
pub use pointer::*;
pub use region::{DEVICE_ADDRESSES, Region, host_pages};
pub use sharing::*;
pub use svm::*;
pub use virtual_memory::*;

use crate::node::Agent;
use crate::runtime::Runtime;
use crate::status::Result;

/// The memory of one NUMA node.
const HOST_BYTES: u64 = 128 << 30;

pub struct Memory {
    machine: Arc<Machine>,
    /// Bytes in use: those of each GPU, then the host's.
    used: Arc<[AtomicU64; MAX_GPUS + 1]>,
    next_address: Mutex<u64>,
    /// By address.
    allocations: RwLock<BTreeMap<u64, Allocation>>,
    locks: Mutex<Locks>,
    virtual_memory: Mutex<VirtualMemory>,
    /// The allocations of other processes, by address.
    imports: Mutex<BTreeMap<u64, Region>>,
    /// Made when something is first shared.
    file: OnceCell<MemoryFile>,
}

/// Bytes counted against an agent's memory, until this is dropped.
pub struct Charge {
    used: Arc<[AtomicU64; MAX_GPUS + 1]>,
    index: usize,
    bytes: u64,
}

impl Memory {
    pub fn new(machine: &Arc<Machine>) -> Self {
        Self {
            machine: machine.clone(),
            used: Arc::default(),
            next_address: Mutex::new(region::DEVICE_ADDRESSES.start),
            allocations: RwLock::default(),
            locks: Mutex::default(),
            virtual_memory: Mutex::default(),
            imports: Mutex::default(),
            file: OnceCell::new(),
        }
    }

    pub fn size(&self, owner: Agent) -> u64 {
        (owner.gpu()).map_or(HOST_BYTES, |_| self.machine.settings().vram)
    }

    pub fn free(&self, owner: Agent) -> u64 {
        self.size(owner) - self.used[owner.gpu().unwrap_or(MAX_GPUS)].load(Relaxed)
    }

    /// `None` if the agent has not that much left.
    pub fn charge(&self, owner: Agent, bytes: u64) -> Option<Charge> {
        let bytes = bytes.checked_next_multiple_of(PAGE)?;
        let (index, size) = (owner.gpu().unwrap_or(MAX_GPUS), self.size(owner));
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= size);
        self.used[index].fetch_update(Relaxed, Relaxed, add).ok()?;
        let used = self.used.clone();
        Some(Charge { used, index, bytes })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used[self.index].fetch_sub(self.bytes, Relaxed);
    }
}

impl Runtime {
    /// The GPUs in a list of agents.
    fn gpu_set(&self, agents: &[hsa_agent_t]) -> Result<GpuSet> {
        agents.iter().try_fold(GpuSet::NONE, |set, &agent| {
            Ok((self.node.agent(agent)?.gpu()).map_or(set, |gpu| set.with(gpu)))
        })
    }
}
