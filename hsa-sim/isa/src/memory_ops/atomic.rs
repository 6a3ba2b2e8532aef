//! Read-modify-write operations. Narrow values arrive extended with zeros, and results are cut.

use crate::float::{self, Bf16, F16, Float};

/// The new value, from the old one and the instruction's two data operands.
pub(super) type Change = fn(u64, u64, u64) -> u64;

pub(super) const SWAP: Change = |_, data, _| data;
pub(super) const COMPARE_SWAP: Change =
    |old, data, expected| if old == expected { data } else { old };
pub(super) const ADD: Change = |old, data, _| old.wrapping_add(data);
pub(super) const SUB: Change = |old, data, _| old.wrapping_sub(data);
pub(super) const MIN: Change = |old, data, _| old.min(data);
pub(super) const MAX: Change = |old, data, _| old.max(data);
pub(super) const MIN_I32: Change = |old, data, _| (old as i32).min(data as i32) as u64;
pub(super) const MAX_I32: Change = |old, data, _| (old as i32).max(data as i32) as u64;
pub(super) const MIN_I64: Change = |old, data, _| (old as i64).min(data as i64) as u64;
pub(super) const MAX_I64: Change = |old, data, _| (old as i64).max(data as i64) as u64;
pub(super) const AND: Change = |old, data, _| old & data;
pub(super) const OR: Change = |old, data, _| old | data;
pub(super) const XOR: Change = |old, data, _| old ^ data;
pub(super) const INC: Change = |old, limit, _| if old >= limit { 0 } else { old + 1 };
pub(super) const DEC: Change = |old, limit, _| {
    if old == 0 || old > limit {
        limit
    } else {
        old - 1
    }
};

pub(super) const REVERSE_SUB: Change = |old, data, _| data.wrapping_sub(old);
pub(super) const MASK_OR: Change = |old, mask, data| old & !mask | data;
/// LDS takes the operands of a compare-and-swap in the other order.
pub(super) const COMPARE_STORE: Change = |old, expected, data| COMPARE_SWAP(old, data, expected);
pub(super) const WRAP: Change =
    |old, sub, add| old.checked_sub(sub).unwrap_or(old.wrapping_add(add));

/// Each word is exchanged if the data's top bit is set, which is not stored.
pub(super) fn exchange_flagged(old: u64, data: u64, _: u64) -> u64 {
    let flags = data & 0x8000_0000_8000_0000;
    let chosen = (flags >> 31) * 0xffff_ffff;
    old & !chosen | data & chosen & !flags
}

pub(super) fn add_float<T: Float>(old: u64, data: u64, _: u64) -> u64 {
    T::nearest(T::with_bits(old).wide() + T::with_bits(data).wide()).bits()
}

/// The adder in gfx90a's L2 has no single-precision denormals.
pub(super) fn add_f32_flushed(old: u64, data: u64, _: u64) -> u64 {
    let flush = |bits| f32::FORMAT.flush(bits);
    flush(add_float::<f32>(flush(old), flush(data), 0))
}

pub(super) fn add_f16x2(old: u64, data: u64, _: u64) -> u64 {
    add_float::<F16>(old, data, 0) | add_float::<F16>(old >> 16, data >> 16, 0) << 16
}

pub(super) fn add_bf16x2(old: u64, data: u64, _: u64) -> u64 {
    add_float::<Bf16>(old, data, 0) | add_float::<Bf16>(old >> 16, data >> 16, 0) << 16
}

pub(super) fn min_float<T: Float>(old: u64, data: u64, _: u64) -> u64 {
    float::min(T::with_bits(old), T::with_bits(data)).bits()
}

pub(super) fn max_float<T: Float>(old: u64, data: u64, _: u64) -> u64 {
    float::max(T::with_bits(old), T::with_bits(data)).bits()
}

pub(super) fn compare_store_float<T: Float>(old: u64, expected: u64, data: u64) -> u64 {
    if T::with_bits(old).wide() == T::with_bits(expected).wide() {
        data
    } else {
        old
    }
}
