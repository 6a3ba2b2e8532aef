//! gfx942's two 8-bit formats, from section 7.2 of the MI300 ISA reference.
//!
//! They are not the Open Compute Project's. There is no infinity and no negative zero: the code
//! `0x80` is the one NaN, and every exponent holds numbers.

const NAN: u8 = 0x80;
const LARGEST: u8 = 0x7f;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Float8 {
    fraction_bits: i32,
    bias: i32,
}

impl Float8 {
    /// E4M3, up to 240.
    pub const FP8: Self = Self {
        fraction_bits: 3,
        bias: 8,
    };
    /// E5M2, up to 57344.
    pub const BF8: Self = Self {
        fraction_bits: 2,
        bias: 16,
    };

    #[inline(never)]
    pub fn decode(self, code: u8) -> f32 {
        if code == NAN {
            return f32::NAN;
        }
        let magnitude = i32::from(code & LARGEST);
        // Denormals have the spacing of the lowest exponent.
        let field = (magnitude >> self.fraction_bits).max(1);
        let steps = magnitude - ((field - 1) << self.fraction_bits);
        let value = steps as f32 * self.spacing(field);
        if code > NAN { -value } else { value }
    }

    /// Rounds to nearest, and to even on a tie.
    pub fn nearest(self, value: f32, saturate: bool) -> u8 {
        self.encode(value, saturate, &f64::round_ties_even)
    }

    /// Adds the upper bits of `random` below the last place that is kept, and truncates.
    pub fn stochastic(self, value: f32, random: u32, saturate: bool) -> u8 {
        let dropped = 23 - self.fraction_bits;
        let fraction = f64::from(random >> (32 - dropped)) / f64::from(1 << dropped);
        self.encode(value, saturate, &|steps| (steps + fraction).floor())
    }

    #[inline(never)]
    fn encode(self, value: f32, saturate: bool, round: &dyn Fn(f64) -> f64) -> u8 {
        if value.is_nan() {
            return NAN;
        }
        // Anything larger overflows both formats just the same.
        let size = value.abs().min(1e6);
        let field = ((size.to_bits() >> 23) as i32 - 127 + self.bias).max(1);
        let steps = round(f64::from(size) / f64::from(self.spacing(field))) as i32;
        // Steps that round up to the next power of two carry into the exponent.
        let magnitude = ((field - 1) << self.fraction_bits) + steps;
        let sign = if value < 0.0 { NAN } else { 0 };
        match magnitude {
            0 => 0,
            1..=0x7f => sign | magnitude as u8,
            _ if saturate => sign | LARGEST,
            _ => NAN,
        }
    }

    /// The distance between neighbours that have this exponent field.
    fn spacing(self, field: i32) -> f32 {
        f32::from_bits(((field - self.bias - self.fraction_bits + 127) as u32) << 23)
    }
}
