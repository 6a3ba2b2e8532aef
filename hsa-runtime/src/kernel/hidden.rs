//! The hidden arguments, which ROCr leaves to whoever writes the packet.

use hsa_object::{HiddenArg, HiddenKind, Kernel};

use super::Grid;

const BLOCK_COUNT: usize = 0;
const GROUP_SIZE: usize = 12;
const REMAINDER: usize = 18;
const GEOMETRY_END: usize = 24;
const GRID_DIMS: usize = 24;
const DYNAMIC_LDS: usize = 28;
const TABLE_SIZE: usize = 32;
/// How far version 5 puts the number of axes from the block counts.
const V5_GRID_DIMS: usize = 64;
const V5_DYNAMIC_LDS: usize = 120;
/// How much of version 5's block is not reserved, or only for gfx8.
const V5_SIZE: usize = 128;

/// The addresses among the hidden arguments, which depend on the hardware queue.
#[derive(Clone, Copy)]
pub(super) struct QueueAddresses {
    pub(super) printf: u64,
    pub(super) hostcall: u64,
    pub(super) heap: u64,
    pub(super) queue: u64,
}

/// Where a kernel wants which values.
pub(super) struct HiddenLayout {
    form: Form,
    /// The values that depend on the grid, as copies out of one table.
    runs: Box<[Run]>,
    /// The offsets of the [`QueueAddresses`], in their order.
    addresses: [Option<u32>; 4],
    /// The offset of the address of a cooperative grid's state.
    grid_state: Option<usize>,
}

/// The ways of filling a block after its explicit arguments, cheapest first.
#[derive(Clone, Copy)]
enum Form {
    /// There is nothing there.
    Absent,
    /// As in code object version 5, from this offset, with only the queue's address after [`V5_SIZE`].
    V5(u32),
    /// Zeros from this offset on, and then the runs.
    Other(u32),
}

#[derive(PartialEq)]
struct Run {
    from: usize,
    to: usize,
    len: usize,
}

impl HiddenLayout {
    /// Fails with the kind of argument that cannot be supplied.
    pub(super) fn new(kernel: &Kernel) -> Result<Self, HiddenKind> {
        let mut runs: Vec<Run> = Vec::new();
        for argument in kernel.hidden_args() {
            let (from, len) = match argument.kind() {
                HiddenKind::BlockCountX => (BLOCK_COUNT, 4),
                HiddenKind::BlockCountY => (BLOCK_COUNT + 4, 4),
                HiddenKind::BlockCountZ => (BLOCK_COUNT + 8, 4),
                HiddenKind::GroupSizeX => (GROUP_SIZE, 2),
                HiddenKind::GroupSizeY => (GROUP_SIZE + 2, 2),
                HiddenKind::GroupSizeZ => (GROUP_SIZE + 4, 2),
                HiddenKind::RemainderX => (REMAINDER, 2),
                HiddenKind::RemainderY => (REMAINDER + 2, 2),
                HiddenKind::RemainderZ => (REMAINDER + 4, 2),
                HiddenKind::GridDims => (GRID_DIMS, 2),
                HiddenKind::DynamicLdsSize => (DYNAMIC_LDS, 4),
                // Only processors without aperture registers, gfx8 and older, ask for the bases.
                kind @ (HiddenKind::PrivateBase | HiddenKind::SharedBase | HiddenKind::Unknown) => {
                    return Err(kind);
                }
                // Offsets, and the state of device-side launches, are zero. Addresses come later.
                _ => continue,
            };
            let (to, len) = (
                argument.offset() as usize,
                len.min(argument.size() as usize),
            );
            match runs.last_mut() {
                Some(run) if run.from + run.len == from && run.to + run.len == to => run.len += len,
                _ => runs.push(Run { from, to, len }),
            }
        }
        let offset_of = |kind| {
            let mut arguments = kernel.hidden_args().iter();
            let pointer = arguments.find(|it| it.kind() == kind && it.size() == 8);
            pointer.map(|it| it.offset())
        };
        let addresses = [
            HiddenKind::PrintfBuffer,
            HiddenKind::HostcallBuffer,
            HiddenKind::Heap,
            HiddenKind::QueuePtr,
        ];
        Ok(Self {
            form: Form::of(kernel, &runs),
            runs: runs.into(),
            addresses: addresses.map(offset_of),
            grid_state: offset_of(HiddenKind::MultigridSync).map(|offset| offset as usize),
        })
    }

    /// Whether the values differ between hardware queues.
    pub(super) fn depends_on_queue(&self) -> bool {
        self.addresses.iter().any(Option::is_some)
    }

    /// Fills the block after its explicit arguments, but for the addresses. The grid has passed its
    /// checks, so its numbers fit.
    ///
    /// # Safety
    ///
    /// The block is as large as the kernel's metadata says.
    #[inline(always)]
    pub(super) unsafe fn write(&self, block: &mut [u8], grid: &Grid, lds: u32) {
        match self.form {
            Form::V5(start) => {
                let span = start as usize..start as usize + V5_SIZE;
                // SAFETY: `Form::of` has checked the span against the size in the metadata.
                let block = unsafe { block.get_unchecked_mut(span) };
                block.fill(0);
                write_geometry(block, grid, V5_GRID_DIMS);
                put(block, V5_DYNAMIC_LDS, lds.to_le_bytes());
            }
            Form::Absent => {}
            Form::Other(start) => self.write_runs(block, start as usize, &grid.copied(), lds),
        }
    }

    #[cold]
    #[inline(never)]
    fn write_runs(&self, block: &mut [u8], start: usize, grid: &Grid, lds: u32) {
        block[start..].fill(0);
        let mut table = [0; TABLE_SIZE];
        write_geometry(&mut table, grid, GRID_DIMS);
        put(&mut table, DYNAMIC_LDS, lds.to_le_bytes());
        for &Run { from, to, len } in &self.runs {
            block[to..to + len].copy_from_slice(&table[from..from + len]);
        }
    }

    /// Adds the addresses to a block that has the rest.
    pub(super) fn write_addresses(&self, block: &mut [u8], queue: QueueAddresses) {
        let addresses = [queue.printf, queue.hostcall, queue.heap, queue.queue];
        for (offset, address) in self.addresses.into_iter().zip(addresses) {
            if let Some(offset) = offset {
                put(block, offset as usize, address.to_le_bytes());
            }
        }
    }

    /// Tells a cooperative grid where its state lies.
    pub(super) fn write_grid_state(&self, block: &mut [u8], address: u64) {
        if let Some(offset) = self.grid_state {
            put(block, offset, address.to_le_bytes());
        }
    }
}

impl Form {
    fn of(kernel: &Kernel, runs: &[Run]) -> Self {
        let explicit = kernel.args().iter().map(|it| it.offset() + it.size());
        let explicit_end = explicit.max().unwrap_or(0);
        let hidden = kernel.hidden_args();
        if hidden.is_empty() && kernel.kernarg_size() <= explicit_end.next_multiple_of(8) {
            return Self::Absent;
        }
        let start = runs.first().map_or(0, |run| run.to);
        let run = |from, to, len| Run {
            from,
            to: start + to,
            len,
        };
        let v5 = [
            run(BLOCK_COUNT, 0, GEOMETRY_END),
            run(GRID_DIMS, V5_GRID_DIMS, 2),
            run(DYNAMIC_LDS, V5_DYNAMIC_LDS, 4),
        ];
        let span = start as u32..(start + V5_SIZE) as u32;
        let is_queue = |it: &&HiddenArg| it.kind() == HiddenKind::QueuePtr && it.size() == 8;
        let mut hidden = hidden.iter().filter(|it| !is_queue(it));
        let is_v5 = (runs == v5 || runs == &v5[..2])
            && (explicit_end <= span.start && span.end <= kernel.kernarg_size())
            && hidden.all(|it| span.start <= it.offset() && it.offset() + it.size() <= span.end);
        if is_v5 {
            Self::V5(span.start)
        } else {
            Self::Other(explicit_end)
        }
    }
}

#[inline(always)]
fn write_geometry(bytes: &mut [u8], grid: &Grid, dims_at: usize) {
    for axis in 0..3 {
        let (count, size) = (grid.whole[axis] as u32, grid.group_size[axis] as u16);
        let remainder = grid.remainder[axis] as u16;
        put(bytes, BLOCK_COUNT + 4 * axis, count.to_le_bytes());
        put(bytes, GROUP_SIZE + 2 * axis, size.to_le_bytes());
        put(bytes, REMAINDER + 2 * axis, remainder.to_le_bytes());
    }
    put(bytes, dims_at, u16::from(grid.dimensions).to_le_bytes());
}

#[inline(always)]
fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}
