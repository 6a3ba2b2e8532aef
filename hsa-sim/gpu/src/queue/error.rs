//! Errors that end one queue and leave its GPU working.

use std::fmt::Display;
use std::sync::Arc;

use crate::Halted;
use crate::lane::Work;

/// Why a queue ends.
pub(super) enum Stop {
    Halted,
    Error(Arc<Work>, QueueError),
}

impl Stop {
    pub fn error(work: &Arc<Work>, kind: QueueErrorKind, why: impl Display) -> Self {
        let message = format!("{work}: {why}");
        Self::Error(work.clone(), QueueError { kind, message })
    }
}

impl From<Halted> for Stop {
    fn from(_: Halted) -> Self {
        Self::Halted
    }
}

/// Why a queue has stopped for good.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct QueueError {
    /// What the hardware would report.
    pub kind: QueueErrorKind,
    /// Names the kernel or packet, and what it did. Any further lines give the details.
    pub message: String,
}

/// What the hardware can say about a queue error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueErrorKind {
    /// `s_trap`.
    Trap,
    /// An instruction that does not exist, or is not simulated.
    IllegalInstruction,
    /// An address outside every aperture, or past the end of scratch or LDS.
    Aperture,
    /// A dispatch with no dimensions.
    Dimensions,
    /// Too much LDS.
    Lds,
    /// A null kernel object.
    NullCode,
    /// An unknown packet type.
    PacketFormat,
    /// A workgroup that is empty or too large.
    GroupSize,
    /// A workgroup with too many registers.
    Registers,
    /// An unknown vendor packet.
    VendorPacket,
}

impl QueueErrorKind {
    /// amdkfd's `EC_QUEUE_` number. Bit `number - 1` of the queue's error word stands for it.
    pub fn exception(self) -> u32 {
        self.codes().0
    }

    /// What older firmware stores in the queue's inactive signal.
    pub fn legacy_code(self) -> i64 {
        self.codes().1
    }

    fn codes(self) -> (u32, i64) {
        match self {
            Self::Trap => (2, 0x8000_0000),
            Self::IllegalInstruction => (4, 0x4000_0000),
            Self::Aperture => (6, 0x2000_0000),
            Self::Dimensions => (16, 2),
            Self::Lds => (17, 4),
            Self::NullCode => (18, 8),
            Self::PacketFormat => (20, 32),
            Self::GroupSize => (21, 64),
            Self::Registers => (22, 128),
            Self::VendorPacket => (23, 256),
        }
    }
}
