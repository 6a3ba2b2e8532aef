//! Vector registers, and the masks that choose their lanes.

use crate::LANES;

/// One vector register.
pub(crate) type Row = [u32; LANES];

/// The low and high words of an operand. Narrower operands use the low ones.
pub(crate) type Pair = [Row; 2];

/// The set bits of a mask, lowest first.
pub(crate) fn lanes(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// What [`spread`] makes of each byte of a mask.
static SPREAD: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut at = 0;
    while at < 256 * 8 {
        let (byte, bit) = (at / 8, at % 8);
        table[byte][bit] = if byte >> bit & 1 == 0 { 0 } else { u32::MAX };
        at += 1;
    }
    table
};

/// Sets each lane of the mask to all ones, and the others to zero.
#[inline(always)]
pub(crate) fn spread(mask: u64, row: &mut Row) {
    for (part, byte) in row.as_chunks_mut().0.iter_mut().zip(mask.to_le_bytes()) {
        *part = SPREAD[usize::from(byte)];
    }
}

/// The reverse of [`spread`]. The compiler would go through the lanes one by one.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn collect(row: &Row) -> u64 {
    use std::arch::x86_64::{__m128i, _mm_movemask_epi8, _mm_packs_epi16, _mm_packs_epi32};

    let mut mask = 0;
    for (index, part) in row.as_chunks::<16>().0.iter().enumerate() {
        let [a, b, c, d]: [__m128i; 4] = bytemuck::cast(*part);
        // SAFETY: these need only SSE2, which every x86-64 has.
        let bits = unsafe {
            _mm_movemask_epi8(_mm_packs_epi16(
                _mm_packs_epi32(a, b),
                _mm_packs_epi32(c, d),
            ))
        };
        mask |= u64::from(bits as u16) << (16 * index);
    }
    mask
}

/// The reverse of [`spread`].
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(crate) fn collect(row: &Row) -> u64 {
    (row.iter().rev()).fold(0, |mask, lane| mask << 1 | u64::from(lane & 1))
}

/// Copies the lanes of the mask.
#[inline(always)]
pub(crate) fn blend(to: &mut Row, from: &Row, mask: u64) {
    if mask == u64::MAX {
        *to = *from;
    } else if mask.is_power_of_two() {
        let lane = mask.trailing_zeros() as usize;
        to[lane] = from[lane];
    } else {
        let mut chosen = [0; LANES];
        spread(mask, &mut chosen);
        for ((to, from), chosen) in to.iter_mut().zip(from).zip(&chosen) {
            *to = *to & !chosen | from & chosen;
        }
    }
}
