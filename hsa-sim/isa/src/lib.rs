//! An interpreter of gfx90a and gfx942 machine code. It knows nothing of queues or allocations.
//!
//! 1. Read the 64 bytes at a packet's `kernel_object` into a [`Descriptor`].
//! 2. Check it against the packet's fields, a [`Dispatch`], to get a [`Launch`].
//! 3. For each index below [`Launch::group_count`], [`Workgroup::start`] a group and
//!    [`Executor::run`] it until the [`Outcome`] is not `Yielded`.
//!
//! An [`Executor`] holds decoded code and belongs to one thread. A [`Workgroup`] holds registers,
//! LDS and scratch: reuse it for the next group, or set it aside after a yield and run others.
//! Everything outside the group is reached through the caller's [`Memory`], and a checker watches
//! through [`Observer`].
//!
//! Inside, `decode` sends each instruction to `scalar`, `vector` or `memory_ops`, which look its
//! opcode up in a table and return a closure that runs it. `space` holds the three address spaces,
//! and `float` the arithmetic that the host lacks.

mod chip;
mod code;
mod context;
mod decode;
mod effects;
mod executor;
mod float;
mod host;
mod instruction;
mod launch;
mod memory;
mod memory_ops;
mod observer;
mod operand;
mod outcome;
mod position;
mod row;
mod scalar;
mod space;
mod vector;
mod wave;
mod workgroup;

pub use chip::Chip;
pub use decode::{Decoded, decode};
pub use effects::{Class, Effects, MemoryOp, Path, Register, RegisterSet};
pub use executor::Executor;
pub use launch::{Descriptor, Dispatch, Launch, LaunchError};
pub use memory::{Access, AccessKind, CacheOp, Memory};
pub use memory_ops::GridBarriers;
pub use observer::{GlobalAccess, LdsAccess, Objection, Observer, Verdict};
pub use outcome::{Fault, FaultKind, Outcome};
pub use position::{Differences, LdsReplica, Position, Replayed, WaveReplica};
pub use workgroup::Workgroup;

/// Work-items in a wave.
pub const LANES: usize = 64;
/// Where flat addresses reach LDS. It is the address that amdkfd chooses on gfx9.
pub const LDS_APERTURE: u64 = 1 << 48;
/// Where flat addresses reach scratch. It is the address that amdkfd chooses on gfx9.
pub const SCRATCH_APERTURE: u64 = 2 << 48;
