//! The source operands that scalar and vector instructions share.

use crate::float::Format;
use crate::wave::{VCC, Wave};
use crate::{LDS_APERTURE, SCRATCH_APERTURE};

/// The operand number of a constant in the instruction's second word.
pub(crate) const LITERAL: u32 = 255;

/// How an instruction reads an operand, which decides its width and what a constant means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    U16,
    I16,
    F16,
    /// Two half-precision numbers, read together.
    F16x2,
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
    /// A bit for each lane, in a pair of scalar registers.
    Mask,
    /// The lane's own number, which no field encodes.
    LaneId,
    /// The wave's `MODE` register, which no field encodes either.
    Mode,
}

impl Type {
    pub fn bits(self) -> u32 {
        match self {
            Self::U16 | Self::I16 | Self::F16 => 16,
            Self::U64 | Self::I64 | Self::F64 => 64,
            _ => 32,
        }
    }

    /// How many registers an operand of this type takes.
    pub fn registers(self) -> usize {
        match self {
            Self::LaneId | Self::Mode => 0,
            Self::Mask => 2,
            _ => self.bits().div_ceil(32) as usize,
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I16 | Self::I32 | Self::I64)
    }

    pub fn format(self) -> Option<Format> {
        match self {
            Self::F16 => Some(Format::HALF),
            Self::F32 => Some(Format::SINGLE),
            Self::F64 => Some(Format::DOUBLE),
            _ => None,
        }
    }
}

/// A value that is the same in every lane.
#[derive(Clone, Copy)]
pub(crate) enum Uniform {
    Register(u8),
    Constant(u64),
    VccIsZero,
    ExecIsZero,
    Scc,
}

impl Uniform {
    /// `literal` is `None` in the encodings that have no room for one.
    pub fn decode(number: u32, kind: Type, literal: Option<u32>) -> Option<Self> {
        const APERTURE_END: u64 = u32::MAX as u64;
        Some(Self::Constant(match number {
            0..=127 => return Some(Self::Register(number as u8)),
            128..=192 => u64::from(number - 128),
            193..=208 => (192 - i64::from(number)) as u64,
            235 => LDS_APERTURE,
            236 => LDS_APERTURE + APERTURE_END,
            237 => SCRATCH_APERTURE,
            238 => SCRATCH_APERTURE + APERTURE_END,
            239 => 0,
            240..=248 => float_constant(number as usize - 240, kind),
            251 => return Some(Self::VccIsZero),
            252 => return Some(Self::ExecIsZero),
            253 => return Some(Self::Scc),
            LITERAL => match kind {
                Type::F64 => u64::from(literal?) << 32,
                Type::I64 => literal? as i32 as u64,
                _ => literal?.into(),
            },
            _ => return None,
        }))
    }

    /// Reads 64 bits. Narrower operands use the low ones.
    #[inline]
    pub fn read(self, wave: &Wave) -> u64 {
        match self {
            Self::Register(number) => wave.s.pair(number),
            Self::Constant(value) => value,
            Self::VccIsZero => (wave.s.pair(VCC) == 0).into(),
            Self::ExecIsZero => (wave.exec() == 0).into(),
            Self::Scc => wave.scc.into(),
        }
    }
}

fn float_constant(index: usize, kind: Type) -> u64 {
    // The hardware's 1/(2π) is one unit below the nearest double.
    const INVERSE_TAU: f64 = f64::from_bits(0x3fc4_5f30_6dc9_c882);
    let value = [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, INVERSE_TAU][index];
    match kind {
        Type::F16 | Type::F16x2 => Format::HALF.encode(value),
        Type::U64 | Type::I64 | Type::F64 => value.to_bits(),
        _ => Format::SINGLE.encode(value),
    }
}
