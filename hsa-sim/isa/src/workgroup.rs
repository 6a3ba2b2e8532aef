//! The state of one workgroup, and how the hardware sets it up.

use crate::observer::Watch;
use crate::row::Row;
use crate::space::{self, Global, Lds, Policy};
use crate::wave::{EXEC, Mode, State, Wave};
use crate::{AccessKind, Chip, FaultKind, LANES, Launch, Memory};

/// The registers, LDS and scratch of one workgroup. It is `Send`, and keeps its buffers for reuse.
#[derive(Default)]
pub struct Workgroup {
    /// `None` once the group is over.
    pub(crate) launch: Option<Launch>,
    pub(crate) id: [u32; 3],
    /// The accelerator die that it runs on.
    die: u32,
    unit: u32,
    /// Empty until the group first runs, as setting waves up may read memory.
    pub(crate) waves: Vec<Wave>,
    spare_waves: Vec<Wave>,
    /// The wave whose turn is next.
    pub(crate) turn: usize,
    pub(crate) lds: Lds,
}

impl Workgroup {
    /// Becomes the group with this index, counted with x fastest, at its first instruction.
    /// Past the launch's last group there is nothing to run.
    pub fn start(&mut self, launch: &Launch, index: u64) {
        self.launch = (index < launch.group_count()).then_some(*launch);
        self.id = launch.group_id(index);
        self.die = (index % u64::from(launch.dispatch.chip.dies())) as u32;
        self.spare_waves.extend(self.waves.drain(..).rev());
        self.turn = 0;
    }

    /// Which of the chip's [dies](Chip::dies) it runs on.
    pub fn die(&self) -> u32 {
        self.die
    }

    /// Names the compute unit that its waves find in `HW_ID`, by its bit in a queue's mask.
    pub fn place_on(&mut self, unit: u32) {
        self.unit = unit;
    }

    pub(crate) fn set_up(
        &mut self,
        launch: &Launch,
        memory: &mut dyn Memory,
    ) -> Result<(), FaultKind> {
        let Launch {
            descriptor,
            dispatch,
            ..
        } = launch;
        let size = launch.group_size(self.id);
        let items: u32 = size.iter().product();
        let wave_count = items.div_ceil(LANES as u32);
        let (user, entry) = user_registers(launch, memory)?;
        let has = |bit: u32| descriptor.rsrc2 >> bit & 1 != 0;

        // A mask's bits are dealt out to the dies, and then to their shader engines
        // (`mqd_symmetrically_map_cu_mask` in amdkfd).
        let unit_of_die = self.unit / dispatch.chip.dies();
        let engines = dispatch.chip.engines_per_die();

        self.lds.reset(dispatch.group_segment_size);
        for index in 0..wave_count {
            let mut wave = self.spare_waves.pop().unwrap_or_else(|| Wave::new(index));
            let system = [
                (has(7), self.id[0]),
                (has(8), self.id[1]),
                (has(9), self.id[2]),
                (
                    has(10),
                    u32::from(index == 0) << 31 | index << 6 | wave_count,
                ),
                // The wave's offset in scratch: each has its own here. gfx942 adds it by itself.
                (
                    descriptor.uses_scratch() && dispatch.chip == Chip::Gfx90a,
                    0,
                ),
            ];
            let system = system
                .into_iter()
                .filter_map(|(on, value)| on.then_some(value));
            for (number, value) in (0..).zip(user.iter().copied().chain(system)) {
                wave.s[number] = value;
            }
            let first_item = index * LANES as u32;
            let active = (items - first_item).min(LANES as u32);
            wave.s.set_pair(EXEC, u64::MAX >> (LANES as u32 - active));
            pack_item_ids(&mut wave.v[0], first_item, size, descriptor.rsrc2 >> 11 & 3);
            wave.mode = initial_mode(descriptor.rsrc1);
            wave.pc = entry;
            wave.die = self.die;
            wave.engine = unit_of_die % engines;
            wave.unit = unit_of_die / engines;
            wave.grid_ticket = None;
            wave.vector_count = descriptor.vector_registers() as usize;
            wave.state = State::Ready;
            wave.scratch.reset(dispatch.private_segment_size);
            self.waves.push(wave);
        }
        Ok(())
    }
}

/// The scalar registers that the packet processor fills, and the address of the first instruction.
fn user_registers(launch: &Launch, memory: &mut dyn Memory) -> Result<(Vec<u32>, u64), FaultKind> {
    /// Code for firmware that cannot preload arguments, which firmware that can passes over.
    const PRELOAD_PROLOGUE: u64 = 256;

    let Launch {
        descriptor,
        dispatch,
        ..
    } = launch;
    let halves = |value: u64| [value as u32, (value >> 32) as u32];
    let offered: [&[u32]; 7] = [
        &space::SCRATCH_RESOURCE,
        &halves(dispatch.packet_address),
        &halves(dispatch.queue_address),
        &halves(dispatch.kernarg_address),
        &halves(dispatch.dispatch_id),
        &halves(space::SCRATCH_BASE),
        &[dispatch.private_segment_size.next_multiple_of(4)],
    ];
    let mut registers = Vec::with_capacity(32);
    for (bit, words) in offered.into_iter().enumerate() {
        if descriptor.properties >> bit & 1 != 0 {
            registers.extend(words);
        }
    }
    let filled = registers.len();
    registers.resize(descriptor.rsrc2 as usize >> 1 & 31, 0);

    let mut entry = dispatch.kernel_object.wrapping_add(descriptor.entry_offset);
    // An `amd_kernel_code_t` has other flags in this field, but no registers left over for them.
    let preloaded = filled..filled + usize::from(descriptor.preload & 127);
    if let Some(words) = registers
        .get_mut(preloaded)
        .filter(|words| !words.is_empty())
    {
        let offset = u64::from(descriptor.preload >> 7) * 4;
        let address = dispatch.kernarg_address.wrapping_add(offset);
        Global::new(memory, Watch(None), Policy::SCALAR).read_words(
            address,
            AccessKind::Read,
            words,
        )?;
        entry = entry.wrapping_add(PRELOAD_PROLOGUE);
    }
    Ok((registers, entry))
}

/// A work-item's three ids are packed into `v0`, ten bits each.
fn pack_item_ids(row: &mut Row, first: u32, [width, height, _]: [u32; 3], last_axis: u32) {
    let wanted = (1 << (10 * (last_axis.min(2) + 1))) - 1;
    let (mut x, mut line) = (first % width, first / width);
    let mut rest = &mut row[..];
    while !rest.is_empty() {
        let (run, later) = rest.split_at_mut(rest.len().min((width - x) as usize));
        let start = (x | (line % height) << 10 | (line / height) << 20) & wanted;
        for (step, id) in run.iter_mut().enumerate() {
            *id = start + step as u32;
        }
        (x, line, rest) = (0, line + 1, later);
    }
}

fn initial_mode(rsrc1: u32) -> Mode {
    let mut mode = Mode(rsrc1 >> 12 & 0xff);
    mode.set(Mode::DX10_CLAMP, rsrc1 >> 21 & 1 != 0);
    mode.set(Mode::IEEE, rsrc1 >> 23 & 1 != 0);
    mode.set(Mode::FP16_OVERFLOW, rsrc1 >> 26 & 1 != 0);
    mode
}
