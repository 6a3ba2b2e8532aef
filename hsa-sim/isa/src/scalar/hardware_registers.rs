//! `s_getreg` and `s_setreg`.

use crate::wave::{VCC, Wave};
use crate::{LDS_APERTURE, SCRATCH_APERTURE};

const MODE: u64 = 1;
const STATUS: u64 = 2;
const HW_ID: u64 = 4;
const SH_MEM_BASES: u64 = 15;
/// Only gfx942 has it.
const XCC_ID: u64 = 20;

/// The register, the offset of the field and its mask.
fn field(selector: u64) -> (u64, u32, u32) {
    let offset = (selector >> 6 & 31) as u32;
    (
        selector & 63,
        offset,
        u32::MAX >> (31 - (selector >> 11 & 31)) << offset,
    )
}

/// Registers that count exceptions, allocations or outstanding work read as zero.
pub(super) fn get(wave: &mut Wave, _: u64, selector: u64) -> u64 {
    let (register, offset, mask) = field(selector);
    let value = match register {
        MODE => wave.mode.0,
        STATUS => {
            const VALID: u32 = 1 << 16;
            let exec_is_zero = u32::from(wave.exec() == 0);
            let vcc_is_zero = u32::from(wave.s.pair(VCC) == 0);
            u32::from(wave.scc) | exec_is_zero << 9 | vcc_is_zero << 10 | VALID
        }
        // The group's waves are dealt out to four SIMDs.
        HW_ID => (wave.index / 4) | (wave.index % 4) << 4 | wave.unit << 8 | wave.engine << 13,
        SH_MEM_BASES => (LDS_APERTURE >> 32 | SCRATCH_APERTURE >> 48) as u32,
        XCC_ID => wave.die,
        _ => 0,
    };
    ((value & mask) >> offset).into()
}

/// Only `MODE` can be written outside a trap handler to any effect.
pub(super) fn set(wave: &mut Wave, value: u64, selector: u64) -> u64 {
    if let (MODE, offset, mask) = field(selector) {
        wave.mode.0 = wave.mode.0 & !mask | (value as u32) << offset & mask;
    }
    0
}
