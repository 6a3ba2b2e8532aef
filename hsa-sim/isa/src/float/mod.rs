//! Floating-point arithmetic that the host lacks.

mod division;
mod exact;
mod float8;
mod functions;

pub(crate) use division::{div_fixup, div_fmas, div_scale};
pub(crate) use exact::{Exact, Rounding};
pub(crate) use float8::Float8;
pub(crate) use functions::*;

/// An IEEE 754 binary format.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Format {
    pub exponent_bits: u8,
    pub fraction_bits: u8,
}

impl Format {
    pub const HALF: Self = Self {
        exponent_bits: 5,
        fraction_bits: 10,
    };
    pub const BRAIN: Self = Self {
        exponent_bits: 8,
        fraction_bits: 7,
    };
    pub const SINGLE: Self = Self {
        exponent_bits: 8,
        fraction_bits: 23,
    };
    pub const DOUBLE: Self = Self {
        exponent_bits: 11,
        fraction_bits: 52,
    };

    pub const fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// Also the mask of the exponent field.
    pub const fn infinity(self) -> u64 {
        self.sign() - (1 << self.fraction_bits)
    }

    /// The bit that makes a NaN quiet.
    pub const fn quiet(self) -> u64 {
        1 << (self.fraction_bits - 1)
    }

    pub const fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// Turns a denormal into zero.
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 {
            bits & self.sign()
        } else {
            bits
        }
    }

    /// The value of these bits, which is exact.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::DOUBLE => f64::from_bits(bits),
            Self::SINGLE => f32::from_bits(bits as u32).into(),
            _ => self.decode_narrow(bits),
        }
    }

    /// The bits of the nearest value.
    pub fn encode(self, value: f64) -> u64 {
        match self {
            Self::DOUBLE => value.to_bits(),
            Self::SINGLE => (value as f32).to_bits().into(),
            _ => self.encode_rounded(value, Rounding::Nearest),
        }
    }

    #[inline(never)]
    fn decode_narrow(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        let aligned = magnitude << (52 - self.fraction_bits);
        let fraction = f64::from_bits(aligned);
        let value = if magnitude == self.infinity() {
            f64::INFINITY
        } else if magnitude > self.infinity() {
            f64::from_bits(aligned | f64::NAN.to_bits())
        } else {
            fraction * power_of_two(1023 - self.bias())
        };
        if bits & self.sign() == 0 {
            value
        } else {
            -value
        }
    }

    #[inline(never)]
    pub fn encode_rounded(self, value: f64, rounding: Rounding) -> u64 {
        if value.is_finite() {
            return Exact::from(value).round(self, rounding);
        }
        let sign = if value.is_sign_negative() {
            self.sign()
        } else {
            0
        };
        let payload = value.to_bits() << 12 >> (64 - self.fraction_bits);
        sign | self.infinity()
            | if value.is_nan() {
                payload | self.quiet()
            } else {
                0
            }
    }
}

/// The exponent must be that of a normal number.
pub(crate) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// A half-precision number. Sums and products of a few are computed in `f64` and rounded once.
#[derive(Clone, Copy)]
pub(crate) struct F16(pub u16);

/// A bfloat16: the upper half of a single-precision number.
#[derive(Clone, Copy)]
pub(crate) struct Bf16(u16);

/// What lets one function serve all precisions.
pub(crate) trait Float: Copy {
    const FORMAT: Format;

    fn bits(self) -> u64;
    fn with_bits(bits: u64) -> Self;

    fn wide(self) -> f64 {
        Self::FORMAT.decode(self.bits())
    }

    fn nearest(value: f64) -> Self {
        Self::with_bits(Self::FORMAT.encode(value))
    }

    fn flushed(self) -> Self {
        Self::with_bits(Self::FORMAT.flush(self.bits()))
    }

    fn quieted(self) -> Self {
        Self::with_bits(self.bits() | Self::FORMAT.quiet())
    }

    fn is_not_a_number(self) -> bool {
        self.bits() & !Self::FORMAT.sign() > Self::FORMAT.infinity()
    }

    fn is_signalling(self) -> bool {
        self.is_not_a_number() && self.bits() & Self::FORMAT.quiet() == 0
    }

    /// The exponent field, with its bias.
    fn exponent(self) -> i32 {
        ((self.bits() & Self::FORMAT.infinity()) >> Self::FORMAT.fraction_bits) as i32
    }
}

impl Float for F16 {
    const FORMAT: Format = Format::HALF;

    fn bits(self) -> u64 {
        self.0.into()
    }

    fn with_bits(bits: u64) -> Self {
        Self(bits as u16)
    }
}

impl Float for Bf16 {
    const FORMAT: Format = Format::BRAIN;

    fn bits(self) -> u64 {
        self.0.into()
    }

    fn with_bits(bits: u64) -> Self {
        Self(bits as u16)
    }
}

impl Float for f32 {
    const FORMAT: Format = Format::SINGLE;

    fn bits(self) -> u64 {
        self.to_bits().into()
    }

    fn with_bits(bits: u64) -> Self {
        Self::from_bits(bits as u32)
    }
}

impl Float for f64 {
    const FORMAT: Format = Format::DOUBLE;

    fn bits(self) -> u64 {
        self.to_bits()
    }

    fn with_bits(bits: u64) -> Self {
        Self::from_bits(bits)
    }
}
