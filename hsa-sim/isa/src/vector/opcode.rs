//! What the tables say about one vector opcode.

use super::lane::Inputs;
use crate::context::Output;
use crate::operand::Type;

/// Where VOP2, VOP1 and VOP3P opcodes lie among those of VOP3, which has room for them all.
pub(super) const VOP2: u16 = 0x100;
pub(super) const VOP1: u16 = 0x140;
pub(super) const VOP3P: u16 = 0x380;

pub(super) type Kernel = Box<dyn Fn(&Inputs, &mut Output) + Send + Sync>;

/// The result before rounding, for the modes in which the host does not round.
#[derive(Clone, Copy)]
pub(super) enum Formula {
    Sum,
    Difference,
    ReverseDifference,
    Product,
    ProductSum,
    Conversion,
    Scaling,
}

/// How the operands are laid out, where that is not one to a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Plain,
    /// The third operand is the destination.
    Accumulate,
    /// The second operand is the literal.
    LiteralFactor,
    /// The third operand is the literal.
    LiteralAddend,
    /// Applied twice, to the low and to the high parts of its operands.
    Packed,
    /// Both `Packed` and `Accumulate`.
    PackedAccumulate,
    /// `v_pk_mov_b32`: each half of the result comes from a different operand.
    PackedMove,
    /// Each operand is single or half precision. A half-precision result goes to this half.
    Mixed {
        high: bool,
    },
    /// A dot product, whose first two operands hold several numbers.
    Dot,
    /// The operand is 8-bit floats. Of the modifiers, only the selection of its bytes counts.
    FromFloat8,
    /// The result is one byte, which `op_sel` places in the destination.
    ToByte,
    /// A move from accumulation registers, to them, or both.
    Accumulators {
        from: bool,
        to: bool,
    },
}

pub(super) struct Opcode {
    /// Its number in VOP3.
    pub number: u16,
    pub name: String,
    pub sources: &'static [Type],
    pub result: Option<Type>,
    pub has_flag: bool,
    pub kernel: Kernel,
    pub form: Form,
    pub formula: Option<Formula>,
    /// The result before it wraps, for the `clamp` bit.
    pub unbounded: Option<fn(i128, i128, i128) -> i128>,
    /// `op_sel` picks halves, and a 16-bit result leaves the other half alone and not zero.
    pub selects_halves: bool,
    /// Denormal operands are seen whatever the mode.
    pub sees_denormals: bool,
    pub writes_exec: bool,
}

impl Opcode {
    pub fn form(&mut self, form: Form) -> &mut Self {
        self.form = form;
        self
    }

    pub fn rounds(&mut self, formula: Formula) -> &mut Self {
        self.formula = Some(formula);
        self
    }

    pub fn saturates(&mut self, unbounded: fn(i128, i128, i128) -> i128) -> &mut Self {
        self.unbounded = Some(unbounded);
        self
    }

    pub fn halves(&mut self) -> &mut Self {
        self.selects_halves = true;
        self
    }

    pub fn denormals(&mut self) -> &mut Self {
        self.sees_denormals = true;
        self
    }
}
