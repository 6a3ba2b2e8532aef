//! How running a workgroup ends.

use crate::{Access, Objection};

/// Why [`Executor::run`](crate::Executor::run) returned.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// Every wave has ended.
    Done,
    /// The group can be run again, on any executor.
    Yielded {
        /// Every wave that could run executed `s_sleep`, so the group waits for someone else.
        /// Otherwise the budget ran out.
        sleeping: bool,
    },
    /// A wave cannot go on, and the group is over.
    Fault(Fault),
}

/// What stopped a wave, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} (at {pc:#x}, in wave {wave} of workgroup {group:?})")]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// The address of the instruction.
    pub pc: u64,
    /// The workgroup's id.
    pub group: [u32; 3],
    /// The wave's index in the group.
    pub wave: u32,
    /// The lane whose access was refused, or else the first active one.
    pub lane: u32,
}

/// What stopped a wave.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    /// [`Memory::resolve`](crate::Memory::resolve) refused this access of one lane.
    #[error("{:?} of {} bytes at {:#x} was refused", .0.kind, .0.len, .0.address)]
    Memory(Access),
    /// An atomic's address is not a multiple of its size. Hardware reports a memory violation.
    #[error("atomic at the misaligned address {0:#x}")]
    MisalignedAtomic(u64),
    /// A lane went past its private segment, where hardware would damage another wave's.
    #[error("scratch overflow: byte {offset} of a private segment of {size} bytes")]
    ScratchOverflow {
        /// The offset in the lane's segment.
        offset: u64,
        /// The segment's size.
        size: u32,
    },
    /// A flat access went past the group's LDS. `ds_` instructions never fault, as on hardware:
    /// out of range they read zero and write nothing.
    #[error("LDS overflow: byte {offset} of a group segment of {size} bytes")]
    LdsOverflow {
        /// The offset in LDS.
        offset: u64,
        /// The segment's size.
        size: u32,
    },
    /// `s_trap`. Id 2 is `llvm.trap`, which `abort` and `assert` use. Id 3, the debug trap, is
    /// passed over, as ROCr's handler does when no debugger is attached.
    #[error("s_trap {0}")]
    Trap(u8),
    /// No gfx90a instruction starts with this word, or its operands are not valid.
    #[error("illegal instruction {0:#010x}")]
    Illegal(u32),
    /// A gfx90a instruction that is not simulated.
    #[error("the instruction {0} is not simulated")]
    Unsupported(&'static str),
    /// The [`Observer`](crate::Observer) stopped it, and knows why.
    #[error("a check stopped the wave")]
    Observed(Objection),
}
