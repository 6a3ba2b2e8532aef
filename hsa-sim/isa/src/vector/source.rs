//! One operand of a vector instruction, with its modifiers.

use super::lane::{set_wide, wide};
use crate::float::{F16, Float, Format};
use crate::operand::{Type, Uniform};
use crate::row::{Pair, spread};
use crate::wave::Wave;
use crate::{LANES, RegisterSet};

/// The operand number of `v0`.
pub(super) const V0: u32 = 256;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Vector(u16),
    Uniform(Uniform),
    /// The upper word of a 64-bit scalar.
    UniformHigh(Uniform),
}

impl Place {
    pub fn decode(number: u32, kind: Type, literal: Option<u32>) -> Option<Self> {
        match number.checked_sub(V0) {
            Some(register) => (kind != Type::Mask).then_some(Self::Vector(register as u16)),
            None => Uniform::decode(number, kind, literal).map(Self::Uniform),
        }
    }

    /// The word after this one.
    pub fn next(self) -> Self {
        match self {
            Self::Vector(register) => Self::Vector(register + 1),
            Self::Uniform(value) | Self::UniformHigh(value) => Self::UniformHigh(value),
        }
    }

    /// Adds the registers of a tuple that starts here.
    pub fn add_to(self, set: &mut RegisterSet, count: usize) {
        match self {
            Self::Vector(register) => set.add_vectors(register.into(), count),
            Self::Uniform(value) => set.add_uniform(value, count.min(2)),
            Self::UniformHigh(Uniform::Register(low)) => set.add_scalars(low + 1, count.min(1)),
            Self::UniformHigh(_) => {}
        }
    }

    /// The value in one lane. `word` counts the registers of a tuple; a scalar repeats.
    pub fn lane(self, wave: &Wave, word: usize, lane: usize) -> u32 {
        match self {
            Self::Vector(register) => wave.v[usize::from(register) + word][lane],
            Self::Uniform(value) => value.read(wave) as u32,
            Self::UniformHigh(value) => (value.read(wave) >> 32) as u32,
        }
    }
}

/// Some bits of a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Field {
    pub offset: u8,
    pub width: u8,
}

impl Field {
    pub const WORD: Self = Self {
        offset: 0,
        width: 32,
    };

    pub fn byte(index: u8) -> Self {
        Self {
            offset: 8 * index,
            width: 8,
        }
    }

    pub fn half(high: bool) -> Self {
        Self {
            offset: 16 * u8::from(high),
            width: 16,
        }
    }
}

/// The part of a register that an operand is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Select {
    All,
    Unsigned(Field),
    Signed(Field),
    /// A half-precision number, converted to single precision.
    Widened {
        high: bool,
    },
    /// Two halves, each taken from the high half or the low.
    Halves([bool; 2]),
}

#[derive(Clone, Copy)]
pub(super) struct Source {
    pub place: Place,
    pub kind: Type,
    pub select: Select,
    /// Sign bits to clear, and then to flip, in the most significant word.
    pub clear: u32,
    pub flip: u32,
}

impl Source {
    pub const UNUSED: Self = Self::new(Place::Vector(0), Type::U32);

    pub const fn new(place: Place, kind: Type) -> Self {
        Self {
            place,
            kind,
            select: Select::All,
            clear: 0,
            flip: 0,
        }
    }

    pub fn set_sign(&mut self, absolute: bool, negate: bool) {
        let sign = match self.kind {
            Type::Mask | Type::LaneId | Type::Mode => 0,
            Type::F16x2 => 0x8000_8000,
            kind => 1 << (kind.bits().min(32) - 1),
        };
        self.clear = if absolute { sign } else { 0 };
        self.flip = if negate { sign } else { 0 };
    }

    pub fn is_modified(&self) -> bool {
        self.select != Select::All || self.clear | self.flip != 0
    }

    /// The operand without its modifiers: the registers themselves, or else `spare`, filled.
    /// The caller passes the type, which it may know when it is compiled.
    #[inline(always)]
    pub fn read<'a>(&self, kind: Type, wave: &'a Wave, spare: &'a mut Pair) -> &'a Pair {
        const LANE_IDS: Pair = {
            let mut ids = [[0; LANES]; 2];
            let mut lane = 0;
            while lane < LANES {
                ids[0][lane] = lane as u32;
                lane += 1;
            }
            ids
        };
        let value = match self.place {
            Place::Vector(register) => {
                return wave.v[register.into()..].first_chunk().unwrap_or(spare);
            }
            Place::Uniform(value) => value.read(wave),
            Place::UniformHigh(value) => value.read(wave) >> 32,
        };
        match kind {
            Type::LaneId => return &LANE_IDS,
            Type::Mode => spare[0].fill(wave.mode.0),
            Type::Mask => spread(value, &mut spare[0]),
            Type::U64 | Type::I64 | Type::F64 => {
                spare[0].fill(value as u32);
                spare[1].fill((value >> 32) as u32);
            }
            _ => spare[0].fill(value as u32),
        }
        spare
    }

    /// Applies the modifiers to a copy of the operand.
    pub fn modify(&self, wave: &Wave, to: &mut Pair) {
        let words = if self.kind.bits() == 64 { 2 } else { 1 };
        let words_of = to[0].iter_mut();
        match self.select {
            Select::All => {}
            Select::Unsigned(Field { offset, width }) => {
                words_of.for_each(|word| *word = *word << (32 - offset - width) >> (32 - width));
            }
            Select::Signed(Field { offset, width }) => words_of.for_each(|word| {
                *word = ((*word << (32 - offset - width)) as i32 >> (32 - width)) as u32;
            }),
            Select::Widened { high } => words_of.for_each(|word| {
                let mut value = F16(half(*word, high) as u16);
                if wave.mode.flushes_inputs(Format::HALF) {
                    value = value.flushed();
                }
                *word = (value.wide() as f32).to_bits();
            }),
            Select::Halves([low, high]) => {
                words_of.for_each(|word| *word = half(*word, low) | half(*word, high) << 16);
            }
        }
        if self.clear | self.flip != 0 {
            for word in &mut to[words - 1] {
                *word = *word & !self.clear ^ self.flip;
            }
        }
    }
}

fn half(word: u32, high: bool) -> u32 {
    if high { word >> 16 } else { word & 0xffff }
}

/// Turns denormals into zeros.
pub(super) fn flush(pair: &mut Pair, format: Format) {
    if format == Format::DOUBLE {
        for lane in 0..LANES {
            set_wide(pair, lane, format.flush(wide(pair, lane)));
        }
    } else {
        let (exponent, sign) = (format.infinity() as u32, format.sign() as u32);
        for word in &mut pair[0] {
            *word &= if *word & exponent == 0 {
                sign
            } else {
                u32::MAX
            };
        }
    }
}
