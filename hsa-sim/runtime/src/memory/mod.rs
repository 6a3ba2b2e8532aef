//! Memory from pools, locked, virtual and shared memory: who has it, and at which address.

mod records;
mod region;

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hsa_sim_gpu::{Backing, BlockSpec, Extent, GpuSet, MAX_GPUS, Machine, MemoryFile, PAGE, Place};
use hsa_sys::HSA_STATUS_ERROR_OUT_OF_RESOURCES;
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};

pub use self::records::{Allocation, Charge, Lock, Locks, Physical, VirtualMemory};
pub use self::region::{Region, host_pages};
use crate::node::Agent;
use crate::status::{Failure, Result};

/// Where Linux puts nothing unless asked, so that a host access to VRAM is a segmentation fault.
/// Addresses are not reused until all have been, so a use after free faults.
pub const DEVICE_ADDRESSES: Range<u64> = 0x2000_0000_0000..0x4000_0000_0000;
const GAP: u64 = 64 << 10;
const LARGE: u64 = 2 << 20;
/// The memory of one NUMA node.
const HOST_BYTES: u64 = 128 << 30;

pub struct Memory {
    pub machine: Arc<Machine>,
    /// Bytes in use: those of each GPU, then the host's.
    pub used: Arc<[AtomicU64; MAX_GPUS + 1]>,
    next_address: Mutex<u64>,
    /// By address.
    pub allocations: RwLock<BTreeMap<u64, Allocation>>,
    pub locks: Mutex<Locks>,
    pub virtual_memory: Mutex<VirtualMemory>,
    /// The allocations of other processes, by address.
    pub imports: Mutex<BTreeMap<u64, Region>>,
    /// Made when something is first shared.
    pub file: OnceCell<MemoryFile>,
}

impl Memory {
    pub fn new(machine: &Arc<Machine>) -> Self {
        Self {
            machine: machine.clone(),
            used: Arc::default(),
            next_address: Mutex::new(DEVICE_ADDRESSES.start),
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

    /// Zeroed host memory that GPUs see at the same address.
    pub fn host_region(
        &self,
        name: &'static str,
        len: u64,
        fine: bool,
        gpus: GpuSet,
    ) -> Result<Region> {
        let mut pages = host_pages(len)?;
        let start = NonNull::from(&mut pages[..]).cast::<u8>();
        let spec = BlockSpec {
            address: start.as_ptr().expose_provenance() as u64,
            len,
            place: Place::Host,
            fine,
            read_only: false,
            name,
            // SAFETY: the block owns the pages.
            backing: unsafe { Backing::host(start, pages) },
        };
        self.insert(spec, gpus)
    }

    /// An address for `len` bytes that the host cannot reach. Like ROCr's, it is aligned to 2 MiB
    /// for that size and more. Otherwise it is aligned to a page, and on purpose no better.
    pub fn device_address(&self, len: u64) -> u64 {
        let mut next = self.next_address.lock();
        loop {
            let address = match len >= LARGE {
                true => next.next_multiple_of(LARGE),
                false => next.next_multiple_of(2 * PAGE) + PAGE,
            };
            *next = address + len + GAP;
            if *next > DEVICE_ADDRESSES.end {
                *next = DEVICE_ADDRESSES.start;
            } else if (self.machine.memory().overlapping(address, len + PAGE)).is_empty() {
                return address;
            }
        }
    }

    pub fn insert(&self, spec: BlockSpec, gpus: GpuSet) -> Result<Region> {
        let block = self.machine.memory().insert(spec);
        let block = block.map_err(|it| Failure::new(HSA_STATUS_ERROR_OUT_OF_RESOURCES, it))?;
        block.set_gpus(gpus);
        Ok(Region::new(&self.machine, block))
    }

    pub fn file(&self) -> Result<&MemoryFile> {
        self.file
            .get_or_try_init(MemoryFile::new)
            .map_err(exhausted)
    }

    /// Zeroed memory that can be mapped twice, or by another process.
    pub fn shareable(&self, len: u64) -> Result<Arc<Extent>> {
        Ok(Arc::new(self.file()?.allocate(len).map_err(exhausted)?))
    }
}

pub fn exhausted(error: std::io::Error) -> Failure {
    Failure::new(HSA_STATUS_ERROR_OUT_OF_RESOURCES, error)
}
