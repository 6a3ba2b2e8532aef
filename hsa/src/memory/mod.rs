//! Memory that GPUs can reach: allocated from a pool, mapped into reserved addresses, managed by the
//! driver, or the host's own, locked in place.

mod allocation;
mod locked;
mod locked_vec;
mod managed;
mod pointer;
mod pool;
mod registry;
mod virtual_memory;

pub use allocation::Allocation;
pub use locked::LockedMemory;
pub(crate) use locked::LockedPages;
pub use locked_vec::LockedVec;
pub use managed::{Advice, ManagedInfo, ManagedMemory};
pub use pointer::PointerInfo;
pub(crate) use pool::PoolData;
pub use pool::{MemoryPool, PoolKind};
pub(crate) use registry::Allocations;
pub use virtual_memory::{AddressRange, Mapping, PhysicalMemory};
