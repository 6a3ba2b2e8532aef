//! The private memory of one wave. As on hardware, the lanes' words are interleaved.

use super::{Addresses, Faulting, Space};
use crate::row::{Row, blend, lanes};
use crate::{FaultKind, LANES};

/// The address at which each wave is told that its scratch lies. No process can map it.
pub(crate) const SCRATCH_BASE: u64 = 0xf000_0000_0000;

/// The buffer resource for scratch, as ROCr fills it: swizzled words, with the lane as the index.
pub(crate) const SCRATCH_RESOURCE: [u32; 4] = [
    SCRATCH_BASE as u32,
    (SCRATCH_BASE >> 32) as u32 | 1 << 31,
    u32::MAX,
    0x00ea_4fac,
];

/// The hardware allocates a KiB at a time for a wave.
const GRANULE: u32 = 1024 / LANES as u32;
const POISON: u32 = u32::MAX;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Scratch {
    /// Only as many as have been reached.
    rows: Vec<Row>,
    size: u32,
}

impl Scratch {
    pub fn reset(&mut self, size: u32) {
        self.rows.clear();
        self.size = size.next_multiple_of(GRANULE);
    }

    /// Makes these bytes of each lane exist, and returns the first.
    fn reach(&mut self, address: u64, size: usize) -> Faulting<usize> {
        let start = address as u32 as usize;
        if start + size > self.size as usize {
            return Err(FaultKind::ScratchOverflow {
                offset: start as u64,
                size: self.size,
            });
        }
        let rows = (start + size).div_ceil(4);
        if rows > self.rows.len() {
            self.rows.resize(rows, [POISON; LANES]);
        }
        Ok(start)
    }

    fn byte(&mut self, offset: usize, lane: usize) -> &mut u8 {
        &mut bytemuck::bytes_of_mut(&mut self.rows[offset / 4][lane])[offset % 4]
    }
}

/// Splits the lanes into sets that use one offset. Spills and most variables make a single set.
fn by_offset(at: &Addresses, mut mask: u64) -> impl Iterator<Item = (u64, u64)> {
    std::iter::from_fn(move || {
        let first = lanes(mask).next()?;
        let uniform = lanes(mask).all(|lane| at[lane] == at[first]);
        let set = if uniform { mask } else { 1 << first };
        mask &= !set;
        Some((at[first], set))
    })
}

impl Space for Scratch {
    fn load(&mut self, at: &Addresses, mask: u64, size: usize, rows: &mut [Row]) -> Faulting {
        let rows = &mut rows[..size.div_ceil(4)];
        for (address, set) in by_offset(at, mask) {
            let start = self.reach(address, size)?;
            for (offset, row) in (start..).step_by(4).zip(&mut *rows) {
                if (start | size).is_multiple_of(4) {
                    blend(row, &self.rows[offset / 4], set);
                    continue;
                }
                for lane in lanes(set) {
                    let bytes = offset..offset + size.min(4);
                    row[lane] =
                        bytes.rfold(0, |high, at| high << 8 | u32::from(*self.byte(at, lane)));
                }
            }
        }
        Ok(())
    }

    fn store(&mut self, at: &Addresses, mask: u64, size: usize, rows: &[Row]) -> Faulting {
        for (address, set) in by_offset(at, mask) {
            let start = self.reach(address, size)?;
            for (offset, row) in (start..).step_by(4).zip(&rows[..size.div_ceil(4)]) {
                if (start | size).is_multiple_of(4) {
                    blend(&mut self.rows[offset / 4], row, set);
                    continue;
                }
                for lane in lanes(set) {
                    for (at, byte) in (offset..offset + size.min(4)).zip(row[lane].to_le_bytes()) {
                        *self.byte(at, lane) = byte;
                    }
                }
            }
        }
        Ok(())
    }

    fn update(
        &mut self,
        address: u64,
        lane: usize,
        size: usize,
        change: &dyn Fn(u64) -> u64,
    ) -> Faulting<u64> {
        let start = self.reach(address, size)?;
        let old =
            (start..start + size).rfold(0, |high, at| high << 8 | u64::from(*self.byte(at, lane)));
        for (at, byte) in (start..start + size).zip(change(old).to_le_bytes()) {
            *self.byte(at, lane) = byte;
        }
        Ok(old)
    }
}
