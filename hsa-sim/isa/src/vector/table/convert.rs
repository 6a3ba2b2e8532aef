//! Conversions. Like Rust's casts, those to integers saturate and turn NaN into zero.

use super::builder::Table;
use crate::float::{F16, Float, Format, Rounding};
use crate::vector::opcode::Form::Accumulate;
use crate::vector::opcode::Formula::Conversion;
use crate::vector::opcode::VOP1;

#[rustfmt::skip]
pub(super) fn add(t: &mut Table) {
    t.add(VOP1 + 3, "v_cvt_i32_f64", |a: f64| a as i32);
    t.add(VOP1 + 4, "v_cvt_f64_i32", |a: i32| f64::from(a));
    t.add(VOP1 + 5, "v_cvt_f32_i32", |a: i32| a as f32).rounds(Conversion);
    t.add(VOP1 + 6, "v_cvt_f32_u32", |a: u32| a as f32).rounds(Conversion);
    t.add(VOP1 + 7, "v_cvt_u32_f32", |a: f32| a as u32);
    t.add(VOP1 + 8, "v_cvt_i32_f32", |a: f32| a as i32);
    t.add(VOP1 + 10, "v_cvt_f16_f32", |a: f32| F16::nearest(a.into())).rounds(Conversion);
    t.add(VOP1 + 11, "v_cvt_f32_f16", |a: F16| a.wide() as f32);
    t.add(VOP1 + 12, "v_cvt_rpi_i32_f32", |a: f32| (a.wide() + 0.5).floor() as i32);
    t.add(VOP1 + 13, "v_cvt_flr_i32_f32", |a: f32| a.floor() as i32);
    t.add(VOP1 + 14, "v_cvt_off_f32_i4", |a: i32| (a << 28 >> 28) as f32 / 16.0);
    t.add(VOP1 + 15, "v_cvt_f32_f64", |a: f64| a as f32).rounds(Conversion);
    t.add(VOP1 + 16, "v_cvt_f64_f32", |a: f32| f64::from(a));
    let byte = |at: u32| move |a: u32| f32::from((a >> (8 * at)) as u8);
    t.add(VOP1 + 17, "v_cvt_f32_ubyte0", byte(0));
    t.add(VOP1 + 18, "v_cvt_f32_ubyte1", byte(1));
    t.add(VOP1 + 19, "v_cvt_f32_ubyte2", byte(2));
    t.add(VOP1 + 20, "v_cvt_f32_ubyte3", byte(3));
    t.add(VOP1 + 21, "v_cvt_u32_f64", |a: f64| a as u32);
    t.add(VOP1 + 22, "v_cvt_f64_u32", |a: u32| f64::from(a));
    t.add(VOP1 + 57, "v_cvt_f16_u16", |a: u16| F16::nearest(a.into())).rounds(Conversion);
    t.add(VOP1 + 58, "v_cvt_f16_i16", |a: i16| F16::nearest(a.into())).rounds(Conversion);
    t.add(VOP1 + 59, "v_cvt_u16_f16", |a: F16| a.wide() as u16);
    t.add(VOP1 + 60, "v_cvt_i16_f16", |a: F16| a.wide() as i16);
    t.add(VOP1 + 77, "v_cvt_norm_i16_f16", signed_norm::<F16>);
    t.add(VOP1 + 78, "v_cvt_norm_u16_f16", unsigned_norm::<F16>);

    t.add(477, "v_cvt_pk_u8_f32", insert_byte);
    t.add(496, "v_cvt_pkaccum_u8_f32", insert_byte).form(Accumulate);
    t.add(660, "v_cvt_pknorm_i16_f32", both(signed_norm::<f32>));
    t.add(661, "v_cvt_pknorm_u16_f32", both(unsigned_norm::<f32>));
    t.add(662, "v_cvt_pkrtz_f16_f32", both(truncate_to_half));
    t.add(663, "v_cvt_pk_u16_u32", both(|a: u32| a.min(0xffff) as u16));
    t.add(664, "v_cvt_pk_i16_i32", both(|a: i32| a.clamp(-0x8000, 0x7fff) as u16));
    t.add(665, "v_cvt_pknorm_i16_f16", both(signed_norm::<F16>)).halves();
    t.add(666, "v_cvt_pknorm_u16_f16", both(unsigned_norm::<F16>)).halves();
    t.add(672, "v_pack_b32_f16", both(|a: F16| a.0)).halves();
}

/// Converts two operands and packs the results.
fn both<T>(convert: fn(T) -> u16) -> impl Fn(T, T) -> u32 + Copy {
    move |low, high| u32::from(convert(low)) | u32::from(convert(high)) << 16
}

fn signed_norm<T: Float>(a: T) -> u16 {
    (a.wide().clamp(-1.0, 1.0) * 32767.0).round_ties_even() as i16 as u16
}

fn unsigned_norm<T: Float>(a: T) -> u16 {
    (a.wide() * 65535.0).round_ties_even() as u16
}

fn truncate_to_half(a: f32) -> u16 {
    Format::HALF.encode_rounded(a.into(), Rounding::TowardZero) as u16
}

fn insert_byte(value: f32, at: u32, word: u32) -> u32 {
    let shift = 8 * (at & 3);
    word & !(0xff << shift) | u32::from(value.round_ties_even() as u8) << shift
}
