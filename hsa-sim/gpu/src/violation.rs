//! What the checks report.

/// A kind of mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// An access outside what is mapped for the GPU. It is always reported.
    Mapping,
    /// A call in which ROCr would crash, abort or hang. It is always reported.
    Crash,
    /// Memory or code freed, or kernel arguments changed, while work still needs them.
    InFlight,
    /// A signal reset, destroyed or shared while work still needs it.
    Signal,
    /// A breach of the protocol of the ring and the doorbell.
    Packet,
    /// Conflicting accesses with nothing to order them.
    Race,
    /// An access that lacks its release or acquire fence.
    Visibility,
    /// Work that waits for work queued behind itself.
    Deadlock,
    /// A dispatch that disagrees with its kernel's metadata.
    Launch,
    /// A use of queues, signals or callbacks that is slow or unsafe on some version of ROCr.
    Usage,
    /// An access outside a buffer that the program's runtime has told of, or after its drop.
    Bounds,
    /// An access outside the slices that a launch passed, or a write to a read-only one.
    Argument,
    /// An access outside the group's LDS.
    Lds,
    /// Conflicting accesses by two waves of one kernel, with nothing to order them.
    DataRace,
    /// A result that depends on memory that was never written.
    Unwritten,
    /// Waves of a group that wait at different barriers.
    Barrier,
    /// A register used before its `s_waitcnt`.
    Waitcnt,
}

impl Check {
    /// Those that can be turned off.
    pub(crate) const OPTIONAL: [Self; 15] = [
        Self::InFlight,
        Self::Signal,
        Self::Packet,
        Self::Race,
        Self::Visibility,
        Self::Deadlock,
        Self::Launch,
        Self::Usage,
        Self::Bounds,
        Self::Argument,
        Self::Lds,
        Self::DataRace,
        Self::Unwritten,
        Self::Barrier,
        Self::Waitcnt,
    ];

    /// Whether it watches a kernel's instructions, and stops what the mappings would allow.
    pub fn is_inside_a_kernel(self) -> bool {
        use Check::*;
        matches!(
            self,
            Bounds | Argument | Lds | DataRace | Unwritten | Barrier | Waitcnt
        )
    }

    /// Its name in messages and in `HSA_RS_SIM_ALLOW`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mapping => "mapping",
            Self::Crash => "crash",
            Self::InFlight => "in-flight",
            Self::Signal => "signal",
            Self::Packet => "packet",
            Self::Race => "race",
            Self::Visibility => "visibility",
            Self::Deadlock => "deadlock",
            Self::Launch => "launch",
            Self::Usage => "usage",
            Self::Bounds => "bounds",
            Self::Argument => "argument",
            Self::Lds => "lds",
            Self::DataRace => "data-race",
            Self::Unwritten => "unwritten",
            Self::Barrier => "barrier",
            Self::Waitcnt => "waitcnt",
        }
    }
}

/// A mistake that was caught.
#[derive(Clone, Debug, thiserror::Error)]
#[error("simulator check '{}': {message}", check.name())]
pub struct Violation {
    /// Its kind.
    pub check: Check,
    /// The GPU concerned.
    pub gpu: usize,
    /// The address concerned, or 0.
    pub address: u64,
    /// Whether it was a write to memory that is mapped read-only.
    pub read_only: bool,
    /// Names the kernel or copy, the address and the allocation. Any further lines give details.
    pub message: String,
}

impl Violation {
    /// Describes a mistake.
    pub fn new(check: Check, gpu: usize, address: u64, message: String) -> Self {
        Self {
            check,
            gpu,
            address,
            read_only: false,
            message,
        }
    }
}
