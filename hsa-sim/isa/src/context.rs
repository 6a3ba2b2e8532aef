//! What a running instruction can reach, and how it can end.

use crate::observer::Watch;
use crate::row::{Pair, Row};
use crate::space::Lds;
use crate::wave::Wave;
use crate::{FaultKind, LANES, Memory};

/// What an instruction does.
pub(crate) type Action = Box<dyn Fn(&mut Context) -> Step + Send>;

/// Why a wave does not go on to its next instruction.
pub(crate) enum Stop {
    End,
    Barrier,
    Sleep,
    Fault(Box<FaultKind>),
}

impl From<FaultKind> for Stop {
    #[cold]
    fn from(kind: FaultKind) -> Self {
        Self::Fault(Box::new(kind))
    }
}

pub(crate) type Step = Result<(), Stop>;

/// Everything that an instruction can reach.
pub(crate) struct Context<'a> {
    pub wave: &'a mut Wave,
    pub lds: &'a mut Lds,
    pub memory: &'a mut dyn Memory,
    pub temporaries: &'a mut Temporaries,
    pub watch: Watch<'a>,
}

/// Room for the operands and results of one instruction.
#[repr(C, align(64))]
pub(crate) struct Temporaries {
    pub sources: [Pair; 4],
    pub modified: [Pair; 4],
    pub outputs: [Output; 2],
}

impl Default for Temporaries {
    fn default() -> Self {
        let (rows, flags) = ([[0; LANES]; 2], [0; LANES]);
        Self {
            sources: [rows; 4],
            modified: [rows; 4],
            outputs: [Output { rows, flags }; 2],
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Output {
    pub rows: Pair,
    /// Carries and the results of comparisons, each all ones or zero.
    pub flags: Row,
}
