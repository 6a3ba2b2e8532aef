//! Moves, logic, shifts and bit fields.

use super::builder::Table;
use crate::Chip;
use crate::vector::lane::LaneId;
use crate::vector::opcode::{Form, VOP1, VOP2, VOP3P};

#[rustfmt::skip]
pub(super) fn add(t: &mut Table) {
    let copy = |a: u32| a;
    t.add_hot(VOP1 + 1, "v_mov_b32", copy);
    t.add(VOP1 + 82, "v_accvgpr_mov_b32", copy).form(Form::Accumulators { from: true, to: true });
    t.add(VOP3P + 88, "v_accvgpr_read_b32", copy).form(Form::Accumulators { from: true, to: false });
    t.add(VOP3P + 89, "v_accvgpr_write_b32", copy).form(Form::Accumulators { from: false, to: true });
    t.add(VOP3P + 51, "v_pk_mov_b32", copy).form(Form::PackedMove);
    if t.chip == Chip::Gfx942 {
        t.add_wide(VOP1 + 56, "v_mov_b64", |a: u64| a);
    }
    t.add_hot(VOP2, "v_cndmask_b32", |a: u32, b: u32, second: bool| if second { b } else { a });

    t.add(VOP1 + 43, "v_not_b32", |a: u32| !a);
    t.add(VOP2 + 19, "v_and_b32", |a: u32, b: u32| a & b);
    t.add(VOP2 + 20, "v_or_b32", |a: u32, b: u32| a | b);
    t.add(VOP2 + 21, "v_xor_b32", |a: u32, b: u32| a ^ b);
    t.add(VOP2 + 61, "v_xnor_b32", |a: u32, b: u32| !(a ^ b));
    t.add(513, "v_and_or_b32", |a: u32, b: u32, c: u32| a & b | c);
    t.add(514, "v_or3_b32", |a: u32, b: u32, c: u32| a | b | c);

    t.add_wide(VOP2 + 16, "v_lshrrev_b32", |by: u32, a: u32| a.wrapping_shr(by));
    t.add_hot(VOP2 + 17, "v_ashrrev_i32", |by: u32, a: i32| a.wrapping_shr(by));
    t.add_hot(VOP2 + 18, "v_lshlrev_b32", |by: u32, a: u32| a.wrapping_shl(by));
    t.add_wide(512, "v_lshl_or_b32", |a: u32, by: u32, c: u32| a.wrapping_shl(by) | c);
    t.add_hot(655, "v_lshlrev_b64", |by: u32, a: u64| a.wrapping_shl(by));
    t.add_wide(656, "v_lshrrev_b64", |by: u32, a: u64| a.wrapping_shr(by));
    t.add_wide(657, "v_ashrrev_i64", |by: u32, a: i64| a.wrapping_shr(by));
    t.add_wide(462, "v_alignbit_b32", |a: u32, b: u32, by: u32| (join(a, b) >> (by & 31)) as u32);
    t.add(463, "v_alignbyte_b32", |a: u32, b: u32, by: u32| (join(a, b) >> (8 * (by & 3))) as u32);
    t.add(493, "v_perm_b32", permute_bytes);

    t.add_wide(456, "v_bfe_u32", |a: u32, at: u32, width: u32| a.wrapping_shr(at) & ones(width));
    t.add(457, "v_bfe_i32", signed_field);
    t.add(458, "v_bfi_b32", |mask: u32, a: u32, b: u32| mask & a | !mask & b);
    t.add(659, "v_bfm_b32", |width: u32, at: u32| ones(width).wrapping_shl(at));
    t.add(VOP1 + 44, "v_bfrev_b32", u32::reverse_bits);
    t.add(VOP1 + 45, "v_ffbh_u32", |a: u32| found(a.leading_zeros()));
    t.add(VOP1 + 46, "v_ffbl_b32", |a: u32| found(a.trailing_zeros()));
    t.add(VOP1 + 47, "v_ffbh_i32", |a: i32| found((a ^ a >> 31).leading_zeros()));
    t.add(651, "v_bcnt_u32_b32", |a: u32, b: u32| a.count_ones().wrapping_add(b));
    t.add(652, "v_mbcnt_lo_u32_b32", |a: u32, b: u32, lane| count_below(join(0, a), b, lane));
    t.add(653, "v_mbcnt_hi_u32_b32", |a: u32, b: u32, lane| count_below(join(a, 0), b, lane));
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn ones(width: u32) -> u32 {
    (1 << (width & 31)) - 1
}

fn signed_field(value: i32, at: u32, width: u32) -> i32 {
    match 32 - (width & 31) {
        32 => 0,
        spare => value.wrapping_shr(at) << spare >> spare,
    }
}

/// A search that ran through all the bits gives -1.
fn found(position: u32) -> u32 {
    if position < 32 { position } else { u32::MAX }
}

fn count_below(mask: u64, addend: u32, LaneId(lane): LaneId) -> u32 {
    (mask & ((1 << lane) - 1)).count_ones().wrapping_add(addend)
}

#[inline(never)]
fn permute_bytes(high: u32, low: u32, selectors: u32) -> u32 {
    let bytes = join(high, low).to_le_bytes();
    u32::from_le_bytes(
        selectors
            .to_le_bytes()
            .map(|selector| match usize::from(selector) {
                byte @ 0..=7 => bytes[byte],
                half @ 8..=11 => (bytes[2 * (half - 8) + 1] as i8 >> 7) as u8,
                12 => 0,
                _ => 0xff,
            }),
    )
}
