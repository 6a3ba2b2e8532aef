//! The types of matrices' elements, for whole numbers.

use half::{bf16, f16};

/// The real and the imaginary part.
pub type Number = [i32; 2];

pub fn product([a, b]: Number, [c, d]: Number) -> Number {
    [a * c - b * d, a * d + b * c]
}

pub fn sum([a, b]: Number, [c, d]: Number) -> Number {
    [a + c, b + d]
}

#[derive(Clone, Copy)]
pub struct Element {
    pub is_complex: bool,
    /// Gives the bytes of the nearest value.
    encode_part: fn(i32) -> Vec<u8>,
}

impl Element {
    /// By Tensile's name.
    pub fn named(name: &str) -> Option<Self> {
        let encode_part: fn(i32) -> Vec<u8> = match name.trim_start_matches("Complex") {
            "Double" => |value| f64::from(value).to_le_bytes().into(),
            "Float" => |value| (value as f32).to_le_bytes().into(),
            "Half" => |value| f16::from_f32(value as f32).to_le_bytes().into(),
            "BFloat16" => |value| bf16::from_f32(value as f32).to_le_bytes().into(),
            "Float8" => |value| vec![float8(value, 3, 8)],
            "BFloat8" => |value| vec![float8(value, 2, 16)],
            "Int32" => |value| value.to_le_bytes().into(),
            "Int8" => |value| vec![value as u8],
            _ => return None,
        };
        Some(Self {
            is_complex: name.starts_with("Complex"),
            encode_part,
        })
    }

    /// Drops the imaginary part unless the type has one.
    pub fn fit(self, [real, imaginary]: Number) -> Number {
        [real, if self.is_complex { imaginary } else { 0 }]
    }

    pub fn encode(self, number: Number) -> Vec<u8> {
        let parts = &number[..1 + usize::from(self.is_complex)];
        parts.iter().copied().flat_map(self.encode_part).collect()
    }
}

/// The nearest of an MI300's 8-bit floats, or the even one of two. rocBLAS saturates.
fn float8(value: i32, fraction_bits: u8, bias: i32) -> u8 {
    if value == 0 {
        return 0;
    }
    let distance = |code: u8| {
        let one = 1 << fraction_bits;
        let fraction = 1.0 + f64::from(code % one) / f64::from(one);
        (fraction * 2_f64.powi(i32::from(code / one) - bias) - f64::from(value.abs())).abs()
    };
    let nearest =
        (1 << fraction_bits..128).min_by_key(|&code| (distance(code).to_bits(), code % 2));
    nearest.unwrap() | u8::from(value < 0) << 7
}
