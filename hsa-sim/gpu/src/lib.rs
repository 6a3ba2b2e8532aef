//! A node of simulated GPUs: memory, packet processors, copy engines and strict checks.
//!
//! A front end (an HSA runtime, or a kernel driver under AMD's) makes a [`Machine`], inserts
//! [`Block`]s into its [`AddressSpace`], and starts [`Queue`]s and copy [`Engine`]s on it. As on
//! hardware, queues and signals are the structures of [`abi`] in that memory. The machine answers
//! through [`FrontEnd`].
//!
//! Any call that submits, copies or frees may call the front end back before it returns, and
//! [`Queue::stop`] waits for a thread that may: hold no lock that the callbacks need.

pub mod abi;
mod checks;
mod compute;
mod copy;
mod counters;
mod lane;
mod machine;
mod memory;
mod queue;
mod settings;
mod signal;
mod violation;

pub use checks::{ArgumentBlock, enter_ticket};
pub use copy::{Copy, CopyQueue, Engine, Pitched, Rect};
pub use counters::Counts;
pub use hsa_sim_isa::{Chip, LDS_APERTURE, SCRATCH_APERTURE};
pub use hsa_sim_sanitizer::{Arguments, CodeObject, Slice, Ticket};
pub use machine::{FrontEnd, Halted, Hold, Machine, ticks};
pub use memory::{AddressSpace, Backing, Block, BlockSpec, GpuSet, Overlap, PAGE, POISON, Place};
pub use memory::{Description, Extent, ExtentId, ExtentSource, MemoryFile};
pub use memory::{SvmAccess, SvmAttributes, SvmError, SvmFlags, SvmSummary, is_mapped};
pub use queue::{HIGHEST_PRIORITY, NORMAL_PRIORITY, Queue, QueueError, QueueErrorKind, QueueSpec};
pub use settings::{BadSetting, Settings};
pub use violation::{Check, Violation};

/// The most GPUs in a machine: the dies of four MI250X.
pub const MAX_GPUS: usize = 8;
/// Waves that a compute unit holds at once.
pub const WAVES_PER_UNIT: u32 = 32;
/// Nanoseconds in a tick of a GPU's clock.
pub const TICK_NANOS: u64 = 40;
