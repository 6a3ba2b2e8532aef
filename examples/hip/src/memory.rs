//! Every allocation of the process, by address. Programs hold plain addresses, so each is checked
//! against the allocations that exist before it is used.
//!
//! Memory is freed by dropping it. Since its address has been handed out, `hsa-runtime` reuses it
//! only after all work that was submitted before, unless `hipFreeAsync` has named the stream.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hsa_runtime::{AddressMap, Device, SharedSlice};

use crate::device::Gpu;
use crate::status::{Result, Status, require};

pub type Memory = SharedSlice<u8>;

static ALLOCATIONS: AddressMap<Kind> = AddressMap::new();

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    /// A module's global, which goes with its module.
    Variable,
    Pinned {
        flags: u32,
    },
    /// Pinned too, as in HIP on a system that cannot migrate pages.
    Managed,
    /// A `__managed__` variable, which goes with its fat binary.
    ManagedVariable,
}

impl Kind {
    /// Whether the program has allocated it, and so may free it.
    pub fn is_allocated(self) -> bool {
        !matches!(self, Self::Variable | Self::ManagedVariable)
    }
}

/// Fine-grained, so that the host and a running kernel see each other's writes.
pub fn on_host(gpu: &Gpu, size: usize) -> Result<Memory> {
    Ok(gpu.device.fine_grained(size)?.share())
}

/// Makes memory known by its address, which any kernel on any GPU may then use.
pub fn publish(memory: &Memory, kind: Kind) -> Result<u64> {
    let address = memory.as_ptr().address();
    ALLOCATIONS.insert_at(address, memory, kind)?;
    Ok(address)
}

/// The allocation that holds an address, and how many bytes into it that is.
pub fn find(address: u64) -> Option<(Memory, usize)> {
    ALLOCATIONS.find(address)
}

/// The allocation that holds an address, and its kind.
pub fn describe(address: u64) -> Option<(Memory, Kind)> {
    ALLOCATIONS.inspect(address, |memory, _, kind| (memory.clone(), *kind))
}

/// Takes back the allocation that starts at an address, if it is of the right kind.
pub fn withdraw(address: u64, is_right: impl Fn(Kind) -> bool) -> Result<Memory> {
    let found = ALLOCATIONS.inspect(address, |_, _, kind| is_right(*kind));
    require(found == Some(true), Status::INVALID_VALUE)?;
    ALLOCATIONS.remove(address).ok_or(Status::INVALID_VALUE)
}

/// Frees all that the program has allocated for a device.
pub fn reset(device: &Device) {
    ALLOCATIONS.retain(|_, memory, kind| !kind.is_allocated() || memory.device() != device);
}

/// Memory that was allocated in a capture. Its address is known from then on, so that later nodes can
/// name it, but it is the program's to free only once the graph has been launched.
pub struct Reservation {
    pub memory: Memory,
    /// Dropping it no longer ends the allocation.
    is_released: AtomicBool,
}

impl Reservation {
    pub fn new(memory: Memory) -> Self {
        let is_released = AtomicBool::new(false);
        Self {
            memory,
            is_released,
        }
    }

    /// For each launch. The program may have freed the memory since the last.
    pub fn hand_over(&self) -> Result {
        self.is_released.store(true, Relaxed);
        if find(self.memory.address()).is_none() {
            publish(&self.memory, Kind::Device)?;
        }
        Ok(())
    }

    /// For memory that the graph frees itself, which a later node may then have.
    pub fn give_up(&self) {
        self.is_released.store(true, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !*self.is_released.get_mut() {
            ALLOCATIONS.remove(self.memory.address());
        }
    }
}
