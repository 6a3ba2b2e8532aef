//! gfx942's conversions to and from 8-bit floats.

use super::builder::Table;
use crate::float::Float8;
use crate::vector::opcode::Form::{FromFloat8, ToByte};
use crate::vector::opcode::VOP1;
use crate::wave::Mode;

#[rustfmt::skip]
pub(super) fn add(t: &mut Table) {
    for (at, name, format) in [(0, "fp8", Float8::FP8), (1, "bf8", Float8::BF8)] {
        let widen = move |a: u32| format.decode(a as u8);
        let widen_two = move |a: u32| u64::from(widen(a).to_bits()) | u64::from(widen(a >> 8).to_bits()) << 32;
        t.add(VOP1 + 84 + at, &format!("v_cvt_f32_{name}"), widen).form(FromFloat8);
        t.add(VOP1 + 86 + at, &format!("v_cvt_pk_f32_{name}"), widen_two).form(FromFloat8);

        let narrow_two = move |a: f32, b: f32, mode: Mode| {
            u16::from_le_bytes([a, b].map(|value| format.nearest(value, saturates(mode))))
        };
        let round_by_chance = move |a: f32, random: u32, mode: Mode| {
            u16::from(format.stochastic(a, random, saturates(mode)))
        };
        t.add(674 + at, &format!("v_cvt_pk_{name}_f32"), narrow_two).halves();
        t.add(676 + at, &format!("v_cvt_sr_{name}_f32"), round_by_chance).form(ToByte);
    }
}

/// Whether too large a number becomes the largest, and not NaN.
fn saturates(mode: Mode) -> bool {
    mode.has(Mode::FP16_OVERFLOW)
}
