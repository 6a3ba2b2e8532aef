//! Safe RAII handles over AMD's HSA runtime, ROCr.
//!
//! This crate is mechanism: one type for each HSA concept, and no policy. To launch kernels on
//! streams with typed arguments, use `hsa-runtime`, which is built on it.
//!
//! ```
//! use hsa::{PoolKind, Runtime, Transfer};
//!
//! # hsa::Backend::Sim.set_default();
//! let gpu = Runtime::get()?.gpus()?.remove(0);
//! let mut host = gpu.nearest_cpu()?.pool(PoolKind::Fine)?.allocate(12)?;
//! let device = gpu.pool(PoolKind::Coarse)?.allocate(12)?;
//!
//! host.write(0, &[1_u32, 2, 3])?;
//! let (device, mut host) = Transfer::start(device, host)?.wait()?;
//! host.write(0, &[0_u32; 3])?;
//! let (host, _device) = Transfer::start(host, device)?.wait()?;
//!
//! let mut values = [0_u32; 3];
//! host.read(0, &mut values)?;
//! assert_eq!(values, [1, 2, 3]);
//! # Ok::<(), hsa::Error>(())
//! ```
//!
//! - Every handle is `Send` and `Sync`, keeps alive what it depends on, and releases what it
//!   acquired when dropped. Device addresses are `u64`.
//! - Nothing here knows what the GPU is still using, so [`Queue::submit`] and [`RawCopy::submit`]
//!   are `unsafe`. [`Transfer`] is the safe copy: it owns its buffers until it ends.
//! - A failure is an [`Error`], a GPU memory fault included. Nothing exits, aborts or prints.
//!   Only beside HIP, which would otherwise wait for ever, is a fault left to ROCr, which aborts.
//! - In a child forked after first use, every call fails and `Drop` does nothing.
//!
//! # Features
//!
//! - `sim`: the embedded simulator, as [`Backend::Sim`].
//! - `inject`: the module `inject`, which fails HSA calls on demand.

mod agent;
mod callback;
mod copy;
mod error;
mod executable;
mod ffi;
#[cfg(feature = "inject")]
pub mod inject;
mod ipc;
mod memory;
mod packet;
mod queue;
mod runtime;
mod sanitizer;
mod settings;
mod signal;

pub use hsa_object as object;
pub use hsa_sys as sys;

pub use agent::{Agent, Chip, Isa, Link, LinkKind, PciAddress};
pub use copy::{CopyBuffer, Engine, Pitched, RawCopy, RawRectCopy, Transfer};
pub use error::{Error, ErrorKind, Result, Status};
pub use executable::{Executable, KernelSymbol, VariableSymbol};
pub use ipc::{DmaBuf, ExportedMemory, ExportedSignal, ImportedMemory, ImportedSignal, IpcHandle};
pub use memory::{AddressRange, Advice, ManagedInfo, ManagedMemory, Mapping, PhysicalMemory};
pub use memory::{Allocation, LockedMemory, LockedVec, MemoryPool, PointerInfo, PoolKind};
pub use packet::{Barrier, Dispatch, Packet, Scope};
pub use queue::{Priority, Queue, QueueBuilder};
pub use runtime::{Backend, Kept, Release, Runtime, diagnose};
pub use sanitizer::{ArgumentBlock, EnteredTicket, LaunchUses, Sanitizer, Ticket};
pub use settings::job_rank;
pub use signal::Signal;

/// Locks `mutex`. No user code runs under this crate's locks, so poison carries no news.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
