//! Our own kernels for fills and copies, as HIP has (clr's rocblit.cpp).
//!
//! In a stream's own hardware queue they cost one packet and no signal, and wait behind no other
//! stream. ROCr's copies would go to an engine or queue that all streams share.

use hsa::{Dispatch, Executable, Result};

use super::Device;
use crate::order::Footprint;
use crate::queue::{KERNARG_ALIGN, Kernel, Launch};

/// `cargo xtask kernels blit` builds them from blit.cl. Generic targets need a newer code object
/// version than old releases of ROCr can load, so they have a file of their own.
static FILES: [&[u8]; 2] = [
    include_bytes!("blit.hipfb"),
    include_bytes!("generic.hipfb"),
];

/// As in blit.cl.
const GROUP: u32 = 64;
const PIECE: usize = 16;
const PATTERN_OFFSET: usize = 32;
const COPY_BLOCK: usize = 64;
const RECT_BLOCK: usize = 128;
const FILL_BLOCK: usize = 128;
const LONG_FILL_BLOCK: usize = 1024;

/// Enough waves on each compute unit to hide the latency of memory.
const WAVES_PER_UNIT: u32 = 16;

/// The longest pattern of a fill, and so the most that an upload carries in a kernel's arguments.
pub(crate) const MAX_PATTERN: usize = LONG_FILL_BLOCK - PATTERN_OFFSET - PIECE;

pub(crate) struct Blit {
    copy: u64,
    copy_rect: u64,
    fill: u64,
    fill_long: u64,
    /// The largest grid worth launching.
    most_items: u32,
    _executable: Executable,
}

/// One launch of one of the kernels.
pub(crate) struct BlitLaunch<F> {
    object: u64,
    kernarg_size: usize,
    items: u32,
    write_arguments: F,
}

/// A box in memory.
#[derive(Clone, Copy)]
pub(crate) struct Rect {
    pub(crate) address: u64,
    /// Of rows and of planes, in bytes.
    pub(crate) pitches: [usize; 2],
}

impl<F: Fn(&mut [u8])> BlitLaunch<F> {
    #[inline(always)]
    pub(crate) fn kernel(&self, footprint: Footprint) -> Kernel {
        Kernel {
            kernarg: (self.kernarg_size, KERNARG_ALIGN),
            footprint,
        }
    }

    /// The launch, with an argument block of its own.
    #[cold]
    pub(crate) fn build(&self, footprint: Footprint) -> Result<Launch> {
        Launch::encode(self.kernel(footprint), None, |block| Ok(self.encode(block)))
    }

    /// Fills the argument block, and returns the packet.
    #[inline(always)]
    pub(crate) fn encode(&self, block: &mut [u8]) -> Dispatch {
        (self.write_arguments)(block);
        Dispatch::new(self.object)
            .grid_items([self.items, 1, 1])
            .group_size([GROUP as u16, 1, 1])
            .dimensions(1)
    }
}

impl Blit {
    /// Nothing comes back for a chip that none of the code suits.
    #[cold]
    pub(super) fn load(device: &Device) -> Result<Option<Self>> {
        let agent = device.agent();
        let executable = (device.load_builtin(&FILES))
            .map_err(|error| error.context("load the kernels for fills and copies"))?;
        let Some(executable) = executable else {
            return Ok(None);
        };
        let find = |name: &str| {
            executable
                .kernel(&format!("{name}.kd"))
                .map(|it| it.object())
        };
        Ok(Some(Self {
            copy: find("copy")?,
            copy_rect: find("copy_rect")?,
            fill: find("fill")?,
            fill_long: find("fill_long")?,
            most_items: agent.compute_units()?.max(1) * WAVES_PER_UNIT * GROUP,
            _executable: executable,
        }))
    }

    /// Whole groups with a work-item for each of `pieces`, as far as that is worth it.
    #[inline(always)]
    fn items_for(&self, pieces: usize) -> u32 {
        (pieces.clamp(1, self.most_items as usize) as u32).next_multiple_of(GROUP)
    }

    #[inline(always)]
    pub(crate) fn copy(&self, from: u64, to: u64, bytes: usize) -> BlitLaunch<impl Fn(&mut [u8])> {
        let items = self.items_for(bytes / PIECE);
        BlitLaunch {
            object: self.copy,
            kernarg_size: COPY_BLOCK,
            items,
            write_arguments: move |block: &mut [u8]| {
                write_words(block, [to, from, bytes as u64, items.into()]);
            },
        }
    }

    /// Repeats `pattern`, which has 1 to [`MAX_PATTERN`] bytes, over `bytes`.
    #[inline(always)]
    pub(crate) fn fill(
        &self,
        pattern: &[u8],
        to: u64,
        bytes: usize,
    ) -> BlitLaunch<impl Fn(&mut [u8])> {
        let period = pattern.len();
        debug_assert!((1..=MAX_PATTERN).contains(&period));
        let (object, kernarg_size) = if PATTERN_OFFSET + period + PIECE <= FILL_BLOCK {
            (self.fill, FILL_BLOCK)
        } else {
            (self.fill_long, LONG_FILL_BLOCK)
        };
        let pieces = bytes / PIECE;
        // The stride has to be a multiple of the period only if some work-item goes round again.
        let (stride, items) = match self.items_for(pieces) {
            items if pieces <= items as usize => (items, items),
            items => {
                let stride = items.next_multiple_of(period as u32);
                (stride, stride.next_multiple_of(GROUP))
            }
        };
        BlitLaunch {
            object,
            kernarg_size,
            items,
            write_arguments: move |block: &mut [u8]| {
                let rest_phase = (pieces * PIECE % period) as u64;
                let sizes = u64::from(stride) | (period as u64) << 32;
                write_words(block, [to, bytes as u64, sizes, rest_phase]);
                let repeated = &mut block[PATTERN_OFFSET..];
                repeated[..period].copy_from_slice(pattern);
                if bytes > period {
                    for index in 0..PIECE {
                        repeated[period + index] = pattern[index % period];
                    }
                }
            },
        }
    }

    /// Copies a box whose `extent` is the bytes of a row, rows and planes.
    pub(crate) fn copy_rect(
        &self,
        from: Rect,
        to: Rect,
        [width, height, depth]: [usize; 3],
    ) -> BlitLaunch<impl Fn(&mut [u8])> {
        let rows = height * depth;
        // A row gets a work-item for each piece, up to the largest power of two in the grid.
        let most_shift = self.most_items.ilog2();
        let shift = width
            .div_ceil(PIECE)
            .next_power_of_two()
            .ilog2()
            .min(most_shift);
        let wanted = self.items_for(rows.saturating_mul(1 << shift));
        let items = wanted.next_multiple_of(1 << shift);
        let ([to_row, to_plane], [from_row, from_plane]) = (to.pitches, from.pitches);
        BlitLaunch {
            object: self.copy_rect,
            kernarg_size: RECT_BLOCK,
            items,
            write_arguments: move |block: &mut [u8]| {
                let sizes = [width, height, rows, to_row, to_plane, from_row, from_plane];
                write_words(block, [to.address, from.address]);
                write_words(&mut block[16..], sizes.map(|size| size as u64));
                let lanes = u64::from(shift) | u64::from(items >> shift) << 32;
                write_words(&mut block[72..], [lanes]);
            },
        }
    }
}

#[inline(always)]
fn write_words<const N: usize>(block: &mut [u8], words: [u64; N]) {
    block[..8 * N].copy_from_slice(bytemuck::cast_slice(&words.map(u64::to_le)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_has_the_kernels_as_they_are_launched() {
        let mut targets = Vec::new();
        for image in FILES.iter().flat_map(|file| hsa_object::images(file)) {
            let object = image.unwrap().to_code_object().unwrap();
            targets.push(object.target().to_string());
            for kernel in object.kernels() {
                let block = match kernel.name() {
                    "copy" => COPY_BLOCK,
                    "copy_rect" => RECT_BLOCK,
                    "fill" => FILL_BLOCK,
                    _ => LONG_FILL_BLOCK,
                };
                assert!(kernel.kernarg_size() as usize <= block);
                assert!(kernel.hidden_args().is_empty());
                let segments = (kernel.private_segment_size(), kernel.group_segment_size());
                assert_eq!(segments, (0, 0));
                if kernel.name().starts_with("fill") {
                    assert_eq!(kernel.args()[5].offset() as usize, PATTERN_OFFSET);
                }
            }
            assert_eq!(object.kernels().len(), 4);
        }
        assert_eq!(targets.len(), 9, "{targets:?}");
    }
}
