//! A kernel's descriptor, a dispatch of it, and the check that the two fit the hardware.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::Chip;

const MAX_GROUP_ITEMS: u64 = 1024;
const MAX_LDS: u32 = 64 << 10;
/// `COMPUTE_TMPRING_SIZE.WAVESIZE` has 13 bits and counts KiB for 64 lanes.
const MAX_SCRATCH: u32 = 8191 * 16;

/// The kernel descriptor that a packet's `kernel_object` points at.
///
/// The first 64 bytes of the older `amd_kernel_code_t` hold the same fields at the same offsets,
/// except for the segment sizes and those that gfx90a added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// Static LDS, in bytes. Meaningless in an `amd_kernel_code_t`.
    pub group_segment_size: u32,
    /// Fixed scratch for each lane, in bytes. Meaningless in an `amd_kernel_code_t`.
    pub private_segment_size: u32,
    /// The size of the arguments, or 0 if not given. Meaningless in an `amd_kernel_code_t`.
    pub kernarg_size: u32,
    pub(crate) entry_offset: u64,
    pub(crate) rsrc1: u32,
    pub(crate) rsrc2: u32,
    pub(crate) rsrc3: u32,
    pub(crate) properties: u16,
    pub(crate) preload: u16,
}

impl Descriptor {
    /// Its size in memory.
    pub const SIZE: usize = 64;

    /// Reads the fields. [`Launch::new`] checks them.
    pub fn parse(bytes: &[u8; Self::SIZE]) -> Self {
        let words: [u32; 16] = bytemuck::pod_read_unaligned(bytes);
        Self {
            group_segment_size: words[0],
            private_segment_size: words[1],
            kernarg_size: words[2],
            entry_offset: u64::from(words[4]) | u64::from(words[5]) << 32,
            rsrc3: words[11],
            rsrc1: words[12],
            rsrc2: words[13],
            properties: words[14] as u16,
            preload: (words[14] >> 16) as u16,
        }
    }

    /// Whether the kernel's waves are given scratch.
    pub fn uses_scratch(&self) -> bool {
        self.rsrc2 & 1 != 0
    }

    /// Vector registers of each lane, the accumulation registers included.
    pub(crate) fn vector_registers(&self) -> u32 {
        ((self.rsrc1 & 63) + 1) * 8
    }
}

/// The fields of a dispatch packet, and what the packet processor adds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dispatch {
    /// The chip that runs it.
    pub chip: Chip,
    /// The grid, in work-items.
    pub grid: [u32; 3],
    /// A workgroup, in work-items. The last group of a dimension may be smaller.
    pub group: [u16; 3],
    /// LDS for each group, in bytes.
    pub group_segment_size: u32,
    /// Scratch for each lane, in bytes. The workgroup holds it, and commits only what is touched.
    pub private_segment_size: u32,
    /// The address of the descriptor.
    pub kernel_object: u64,
    /// The address of the arguments.
    pub kernarg_address: u64,
    /// The address of the packet itself, which kernels read.
    pub packet_address: u64,
    /// The address of the queue's `amd_queue_t`.
    pub queue_address: u64,
    /// The packet's index in its queue.
    pub dispatch_id: u64,
}

/// Why the hardware would refuse a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    /// A workgroup is empty or too large.
    #[error("a workgroup of {0:?} is not between 1 and {MAX_GROUP_ITEMS} work-items")]
    GroupSize([u16; 3]),
    /// Too much LDS.
    #[error("{0} bytes of LDS are more than the {MAX_LDS} of a compute unit")]
    Lds(u32),
    /// Too much scratch.
    #[error("{0} bytes of scratch for each lane are more than the limit of {MAX_SCRATCH}")]
    Scratch(u32),
    /// A workgroup's waves do not fit in one compute unit's registers.
    #[error("{waves} waves of {registers} vector registers do not fit in a compute unit")]
    Registers {
        /// Waves in a group.
        waves: u32,
        /// Vector registers of each.
        registers: u32,
    },
}

/// A checked dispatch, shared by the threads that run it.
///
/// Code is taken to stay the same during a launch and no longer: executors decode it anew for each.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub(crate) descriptor: Descriptor,
    pub(crate) dispatch: Dispatch,
    pub(crate) serial: u64,
}

impl Launch {
    /// Checks a dispatch against the limits of a compute unit.
    pub fn new(descriptor: Descriptor, dispatch: Dispatch) -> Result<Self, LaunchError> {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

        let items: u64 = dispatch.group.iter().map(|&n| u64::from(n)).product();
        if !(1..=MAX_GROUP_ITEMS).contains(&items) {
            return Err(LaunchError::GroupSize(dispatch.group));
        }
        if dispatch.group_segment_size > MAX_LDS {
            return Err(LaunchError::Lds(dispatch.group_segment_size));
        }
        if dispatch.private_segment_size > MAX_SCRATCH {
            return Err(LaunchError::Scratch(dispatch.private_segment_size));
        }
        // A compute unit has four SIMDs, each with 512 registers a lane.
        let waves = items.div_ceil(crate::LANES as u64) as u32;
        let registers = descriptor.vector_registers();
        if waves.div_ceil(4) * registers > 512 {
            return Err(LaunchError::Registers { waves, registers });
        }
        Ok(Self {
            descriptor,
            dispatch,
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
        })
    }

    /// The most groups that one compute unit holds at once, by its wave slots, registers and LDS.
    pub fn groups_per_unit(&self) -> u32 {
        let items: u32 = self.dispatch.group.iter().map(|&n| u32::from(n)).product();
        let registers = self.descriptor.vector_registers();
        let by_waves = 4 * (512 / registers).min(8) / items.div_ceil(crate::LANES as u32);
        // LDS is given out in pieces of 512 bytes.
        let lds = self.dispatch.group_segment_size.next_multiple_of(512);
        by_waves.min(MAX_LDS.checked_div(lds).unwrap_or(u32::MAX))
    }

    /// What it was made from.
    pub fn dispatch(&self) -> &Dispatch {
        &self.dispatch
    }

    /// The id of the workgroup with this index, counted with x fastest.
    pub fn group_id(&self, index: u64) -> [u32; 3] {
        let [x, y, _] = self.groups().map(|count| u64::from(count.max(1)));
        [index % x, index / x % y, index / x / y].map(|id| id as u32)
    }

    /// The size of one of its workgroups. The last of a dimension may be smaller than the others.
    pub fn group_size(&self, id: [u32; 3]) -> [u32; 3] {
        [0, 1, 2].map(|axis| {
            let full = u32::from(self.dispatch.group[axis]);
            full.min(self.dispatch.grid[axis] - id[axis] * full)
        })
    }

    /// Workgroups in each dimension.
    pub fn groups(&self) -> [u32; 3] {
        let Dispatch { grid, group, .. } = self.dispatch;
        [0, 1, 2].map(|axis| grid[axis].div_ceil(group[axis].into()))
    }

    /// Workgroups in all, or `u64::MAX` if there are more. An empty grid has none.
    pub fn group_count(&self) -> u64 {
        let [x, y, z] = self.groups().map(u64::from);
        (x * y).saturating_mul(z)
    }
}
