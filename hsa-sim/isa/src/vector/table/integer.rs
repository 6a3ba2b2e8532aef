//! Arithmetic on 32- and 64-bit integers.

use super::builder::Table;
use crate::Chip;
use crate::vector::opcode::VOP2;

#[rustfmt::skip]
pub(super) fn add(t: &mut Table) {
    t.add_hot(VOP2 + 52, "v_add_u32", u32::wrapping_add).saturates(|a, b, _| a + b);
    t.add(VOP2 + 53, "v_sub_u32", u32::wrapping_sub).saturates(|a, b, _| a - b);
    t.add(VOP2 + 54, "v_subrev_u32", |a: u32, b: u32| b.wrapping_sub(a)).saturates(|a, b, _| b - a);
    t.add(668, "v_add_i32", i32::wrapping_add).saturates(|a, b, _| a + b);
    t.add(669, "v_sub_i32", i32::wrapping_sub).saturates(|a, b, _| a - b);
    t.add_hot(VOP2 + 25, "v_add_co_u32", |a, b| carrying_add(a, b, false)).saturates(|a, b, _| a + b);
    t.add_wide(VOP2 + 26, "v_sub_co_u32", |a, b| borrowing_sub(a, b, false)).saturates(|a, b, _| a - b);
    t.add(VOP2 + 27, "v_subrev_co_u32", |a, b| borrowing_sub(b, a, false)).saturates(|a, b, _| b - a);
    t.add_hot(VOP2 + 28, "v_addc_co_u32", carrying_add).saturates(|a, b, c| a + b + (c & 1));
    t.add_wide(VOP2 + 29, "v_subb_co_u32", borrowing_sub).saturates(|a, b, c| a - b - (c & 1));
    t.add(VOP2 + 30, "v_subbrev_co_u32", |a, b, c| borrowing_sub(b, a, c)).saturates(|a, b, c| b - a - (c & 1));
    t.add(499, "v_xad_u32", |a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c));
    t.add_hot(509, "v_lshl_add_u32", |a: u32, by: u32, c: u32| a.wrapping_shl(by).wrapping_add(c));
    if t.chip == Chip::Gfx942 {
        t.add_hot(520, "v_lshl_add_u64", |a: u64, by: u32, c: u64| (a << (by & 7)).wrapping_add(c));
    }
    t.add_wide(510, "v_add_lshl_u32", |a: u32, b: u32, by: u32| a.wrapping_add(b).wrapping_shl(by));
    t.add(511, "v_add3_u32", |a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c));
    t.add(476, "v_sad_u32", |a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c))
        .saturates(|a, b, c| (a - b).abs() + c);

    t.add_hot(645, "v_mul_lo_u32", u32::wrapping_mul);
    t.add_wide(646, "v_mul_hi_u32", |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32);
    t.add(647, "v_mul_hi_i32", |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32);
    t.add_hot(488, "v_mad_u64_u32", |a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).overflowing_add(c))
        .saturates(|a, b, c| a * b + c);
    t.add_wide(489, "v_mad_i64_i32", mad_i64).saturates(|a, b, c| a * b + c);
    t.add(VOP2 + 6, "v_mul_i32_i24", |a, b| mul_i24(a, b) as i32)
        .saturates(|a, b, _| mul_i24(a as i32, b as i32).into());
    t.add(VOP2 + 7, "v_mul_hi_i32_i24", |a, b| (mul_i24(a, b) >> 32) as i32);
    t.add_wide(VOP2 + 8, "v_mul_u32_u24", |a, b| mul_u24(a, b) as u32)
        .saturates(|a, b, _| mul_u24(a as u32, b as u32).into());
    t.add(VOP2 + 9, "v_mul_hi_u32_u24", |a, b| (mul_u24(a, b) >> 32) as u32);
    t.add(450, "v_mad_i32_i24", |a, b, c: i32| c.wrapping_add(mul_i24(a, b) as i32))
        .saturates(|a, b, c| i128::from(mul_i24(a as i32, b as i32)) + c);
    t.add_hot(451, "v_mad_u32_u24", |a, b, c: u32| c.wrapping_add(mul_u24(a, b) as u32))
        .saturates(|a, b, c| i128::from(mul_u24(a as u32, b as u32)) + c);

    t.add(VOP2 + 12, "v_min_i32", i32::min);
    t.add(VOP2 + 13, "v_max_i32", i32::max);
    t.add(VOP2 + 14, "v_min_u32", u32::min);
    t.add(VOP2 + 15, "v_max_u32", u32::max);
    t.add(465, "v_min3_i32", min3::<i32>);
    t.add(466, "v_min3_u32", min3::<u32>);
    t.add(468, "v_max3_i32", max3::<i32>);
    t.add(469, "v_max3_u32", max3::<u32>);
    t.add(471, "v_med3_i32", med3::<i32>);
    t.add(472, "v_med3_u32", med3::<u32>);
}

// Comparisons find the carries, as they vectorise and the overflow intrinsics do not.

fn carrying_add(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let partial = a.wrapping_add(b);
    let sum = partial.wrapping_add(carry.into());
    (sum, (partial < a) | (sum < partial))
}

fn borrowing_sub(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    (
        a.wrapping_sub(b).wrapping_sub(borrow.into()),
        (a < b) | (a == b) & borrow,
    )
}

/// The flag is bit 64 of the 65-bit sum.
fn mad_i64(a: i32, b: i32, c: i64) -> (i64, bool) {
    let sum = i128::from(i64::from(a) * i64::from(b)) + i128::from(c);
    (sum as i64, sum < 0)
}

fn mul_i24(a: i32, b: i32) -> i64 {
    i64::from(a << 8 >> 8) * i64::from(b << 8 >> 8)
}

fn mul_u24(a: u32, b: u32) -> u64 {
    u64::from(a & 0xff_ffff) * u64::from(b & 0xff_ffff)
}

pub(super) fn min3<T: Ord>(a: T, b: T, c: T) -> T {
    a.min(b).min(c)
}

pub(super) fn max3<T: Ord>(a: T, b: T, c: T) -> T {
    a.max(b).max(c)
}

pub(super) fn med3<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}
