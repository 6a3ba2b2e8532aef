//! Arithmetic on integers of 16 bits and fewer, alone and packed.

use super::builder::Table;
use super::integer::{max3, med3, min3};
use crate::vector::opcode::Form::{Accumulate, Dot, Packed};
use crate::vector::opcode::{VOP1, VOP2, VOP3P};

#[rustfmt::skip]
pub(super) fn add(t: &mut Table) {
    let (sum, difference, product_sum) = (|a, b, _| a + b, |a, b, _| a - b, |a, b, c| a * b + c);
    t.add(VOP2 + 38, "v_add_u16", u16::wrapping_add).saturates(sum);
    t.add(VOP3P + 10, "v_pk_add_u16", u16::wrapping_add).saturates(sum).form(Packed);
    t.add(670, "v_add_i16", i16::wrapping_add).saturates(sum).halves();
    t.add(VOP3P + 2, "v_pk_add_i16", i16::wrapping_add).saturates(sum).form(Packed);
    t.add(VOP2 + 39, "v_sub_u16", u16::wrapping_sub).saturates(difference);
    t.add(VOP3P + 11, "v_pk_sub_u16", u16::wrapping_sub).saturates(difference).form(Packed);
    t.add(671, "v_sub_i16", i16::wrapping_sub).saturates(difference).halves();
    t.add(VOP3P + 3, "v_pk_sub_i16", i16::wrapping_sub).saturates(difference).form(Packed);
    t.add(VOP2 + 40, "v_subrev_u16", |a: u16, b: u16| b.wrapping_sub(a)).saturates(|a, b, _| b - a);
    t.add(VOP2 + 41, "v_mul_lo_u16", u16::wrapping_mul);
    t.add(VOP3P + 1, "v_pk_mul_lo_u16", u16::wrapping_mul).form(Packed);

    let mad_u16 = |a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c);
    let mad_i16 = |a: i16, b: i16, c: i16| a.wrapping_mul(b).wrapping_add(c);
    t.add(491, "v_mad_legacy_u16", mad_u16).saturates(product_sum);
    t.add(516, "v_mad_u16", mad_u16).saturates(product_sum).halves();
    t.add(VOP3P + 9, "v_pk_mad_u16", mad_u16).saturates(product_sum).form(Packed);
    t.add(492, "v_mad_legacy_i16", mad_i16).saturates(product_sum);
    t.add(517, "v_mad_i16", mad_i16).saturates(product_sum).halves();
    t.add(VOP3P, "v_pk_mad_i16", mad_i16).saturates(product_sum).form(Packed);
    t.add(497, "v_mad_u32_u16", |a: u16, b: u16, c: u32| c.wrapping_add(u32::from(a) * u32::from(b)))
        .saturates(product_sum).halves();
    t.add(498, "v_mad_i32_i16", |a: i16, b: i16, c: i32| c.wrapping_add(i32::from(a) * i32::from(b)))
        .saturates(product_sum).halves();

    let left = |by: u16, a: u16| a << (by & 15);
    let right = |by: u16, a: u16| a >> (by & 15);
    let signed_right = |by: u16, a: i16| a >> (by & 15);
    t.add(VOP2 + 42, "v_lshlrev_b16", left);
    t.add(VOP3P + 4, "v_pk_lshlrev_b16", left).form(Packed);
    t.add(VOP2 + 43, "v_lshrrev_b16", right);
    t.add(VOP3P + 5, "v_pk_lshrrev_b16", right).form(Packed);
    t.add(VOP2 + 44, "v_ashrrev_i16", signed_right);
    t.add(VOP3P + 6, "v_pk_ashrrev_i16", signed_right).form(Packed);

    t.add(VOP2 + 47, "v_max_u16", u16::max);
    t.add(VOP3P + 12, "v_pk_max_u16", u16::max).form(Packed);
    t.add(VOP2 + 48, "v_max_i16", i16::max);
    t.add(VOP3P + 7, "v_pk_max_i16", i16::max).form(Packed);
    t.add(VOP2 + 49, "v_min_u16", u16::min);
    t.add(VOP3P + 13, "v_pk_min_u16", u16::min).form(Packed);
    t.add(VOP2 + 50, "v_min_i16", i16::min);
    t.add(VOP3P + 8, "v_pk_min_i16", i16::min).form(Packed);
    t.add(501, "v_min3_i16", min3::<i16>).halves();
    t.add(502, "v_min3_u16", min3::<u16>).halves();
    t.add(504, "v_max3_i16", max3::<i16>).halves();
    t.add(505, "v_max3_u16", max3::<u16>).halves();
    t.add(507, "v_med3_i16", med3::<i16>).halves();
    t.add(508, "v_med3_u16", med3::<u16>).halves();
    t.add(VOP1 + 79, "v_sat_pk_u8_i16", |a: u32| to_byte(a as i16) | to_byte((a >> 16) as i16) << 8);

    t.add(VOP2 + 56, "v_dot2c_i32_i16", signed_dot::<16>).form(Accumulate);
    t.add(VOP2 + 57, "v_dot4c_i32_i8", signed_dot::<8>).form(Accumulate);
    t.add(VOP2 + 58, "v_dot8c_i32_i4", signed_dot::<4>).form(Accumulate);
    t.add(VOP3P + 38, "v_dot2_i32_i16", signed_dot::<16>).saturates(dot::<16, true>).form(Dot).halves();
    t.add(VOP3P + 39, "v_dot2_u32_u16", unsigned_dot::<16>).saturates(dot::<16, false>).form(Dot).halves();
    t.add(VOP3P + 40, "v_dot4_i32_i8", signed_dot::<8>).saturates(dot::<8, true>).form(Dot);
    t.add(VOP3P + 41, "v_dot4_u32_u8", unsigned_dot::<8>).saturates(dot::<8, false>).form(Dot);
    t.add(VOP3P + 42, "v_dot8_i32_i4", signed_dot::<4>).saturates(dot::<4, true>).form(Dot);
    t.add(VOP3P + 43, "v_dot8_u32_u4", unsigned_dot::<4>).saturates(dot::<4, false>).form(Dot);

    t.add(461, "v_lerp_u8", average_bytes);
    t.add(473, "v_sad_u8", |a, b, c: u32| c.wrapping_add(sad(a, b, 8)))
        .saturates(|a, b, c| c + i128::from(sad(a as u32, b as u32, 8)));
    t.add(474, "v_sad_hi_u8", |a, b, c: u32| c.wrapping_add(sad(a, b, 8) << 16))
        .saturates(|a, b, c| c + i128::from(sad(a as u32, b as u32, 8) << 16));
    t.add(475, "v_sad_u16", |a, b, c: u32| c.wrapping_add(sad(a, b, 16)))
        .saturates(|a, b, c| c + i128::from(sad(a as u32, b as u32, 16)));
    t.add(484, "v_msad_u8", |a, b, c: u32| c.wrapping_add(masked_sad(a, b)))
        .saturates(|a, b, c| c + i128::from(masked_sad(a as u32, b as u32)));
    t.add(485, "v_qsad_pk_u16_u8", |a, b, c| quad_sad(a, b, c, |a, b| sad(a, b, 8)));
    t.add(486, "v_mqsad_pk_u16_u8", |a, b, c| quad_sad(a, b, c, masked_sad));
}

fn to_byte(value: i16) -> u32 {
    value.clamp(0, 255) as u32
}

/// The numbers of `width` bits in a word.
fn parts(word: u32, width: u32, signed: bool) -> impl Iterator<Item = i64> {
    (1..=32 / width).map(move |count| {
        let top = word << (32 - count * width);
        (if signed {
            i64::from(top as i32)
        } else {
            i64::from(top)
        }) >> (32 - width)
    })
}

#[inline(never)]
fn products(a: u32, b: u32, width: u32, signed: bool) -> i64 {
    parts(a, width, signed)
        .zip(parts(b, width, signed))
        .map(|(a, b)| a * b)
        .sum()
}

fn dot<const WIDTH: u32, const SIGNED: bool>(a: i128, b: i128, c: i128) -> i128 {
    c + i128::from(products(a as u32, b as u32, WIDTH, SIGNED))
}

fn signed_dot<const WIDTH: u32>(a: u32, b: u32, c: i32) -> i32 {
    c.wrapping_add(products(a, b, WIDTH, true) as i32)
}

fn unsigned_dot<const WIDTH: u32>(a: u32, b: u32, c: u32) -> u32 {
    c.wrapping_add(products(a, b, WIDTH, false) as u32)
}

/// The sum of absolute differences.
#[inline(never)]
fn sad(a: u32, b: u32, width: u32) -> u32 {
    parts(a, width, false)
        .zip(parts(b, width, false))
        .map(|(a, b)| a.abs_diff(b) as u32)
        .sum()
}

/// Leaves out the bytes where the reference is zero.
pub(in crate::vector) fn masked_sad(bytes: u32, reference: u32) -> u32 {
    let mask = u32::from_le_bytes(
        reference
            .to_le_bytes()
            .map(|byte| if byte == 0 { 0 } else { 0xff }),
    );
    sad(bytes & mask, reference, 8)
}

/// Four 16-bit sums, for four windows that slide a byte at a time.
#[inline(never)]
fn quad_sad(bytes: u64, reference: u32, sums: u64, sad: fn(u32, u32) -> u32) -> u64 {
    let window = |at: u32| {
        let sum =
            sad((bytes >> (8 * at)) as u32, reference) + u32::from((sums >> (16 * at)) as u16);
        u64::from(sum as u16) << (16 * at)
    };
    (0..4).map(window).sum()
}

/// The lowest bit of each byte of `round_up` says which way a half goes.
fn average_bytes(a: u32, b: u32, round_up: u32) -> u32 {
    (a & b) + ((a ^ b) >> 1 & 0x7f7f_7f7f) + ((a ^ b) & round_up & 0x0101_0101)
}
