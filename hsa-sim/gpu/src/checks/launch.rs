//! Checks a dispatch against its kernel's metadata, and its arguments against later changes.

use std::sync::atomic::Ordering::SeqCst;

use super::image::Arg;
use super::{Claims, Kernel};
use crate::lane::Work;
use crate::queue::DispatchPacket;
use crate::{Check, Halted, Machine, Place, Violation, WAVES_PER_UNIT};

/// A kernel's arguments as they were when its packet was published.
pub(crate) struct Arguments {
    address: u64,
    bytes: Vec<u8>,
}

impl Arguments {
    /// `None` if they cannot be read yet: in VRAM, earlier work may still have to write them.
    pub fn read(machine: &Machine, gpu: usize, address: u64, kernel: &Kernel) -> Option<Self> {
        let block = machine.memory.find(address)?;
        let len = u64::from(kernel.kernarg_size);
        (block.place() == Place::Host && len <= block.end() - address).then_some(())?;
        let mut bytes = vec![0; len as usize];
        machine.memory.read(gpu, address, &mut bytes)?;
        Some(Self { address, bytes })
    }

    fn value(&self, arg: &Arg) -> Option<u64> {
        let bytes = self.bytes.get(arg.offset as usize..)?;
        let bytes = bytes.get(..arg.size as usize)?;
        let mut value = [0; 8];
        value.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(u64::from_le_bytes(value))
    }

    pub fn claim_buffers(&self, kernel: &Kernel, claims: &mut Claims) {
        let buffers = kernel.args.iter().filter(|arg| arg.kind == "global_buffer");
        for address in buffers.filter_map(|arg| self.value(arg)) {
            claims.block(address);
        }
    }

    pub fn check_unchanged(&self, machine: &Machine, work: &Work) -> Result<(), Halted> {
        let mut now = self.bytes.clone();
        machine.memory.read(work.lane.gpu, self.address, &mut now);
        if now == self.bytes {
            return Ok(());
        }
        let same = now.iter().zip(&self.bytes).take_while(|(a, b)| a == b);
        let offset = same.count() as u64;
        let address = self.address + offset;
        let message = format!(
            "byte {offset} of the arguments of {work} changed while it was in flight: {address:#x} \
             is {}. Only a completion signal frees arguments, the read index does not",
            machine.memory.describe(address)
        );
        machine.raise(Violation::new(
            Check::InFlight,
            work.lane.gpu,
            address,
            message,
        ))
    }
}

impl Machine {
    pub(crate) fn check_launch(
        &self,
        work: &Work,
        packet: &DispatchPacket,
        kernel: &Kernel,
        arguments: Option<&Arguments>,
    ) -> Result<(), Halted> {
        let in_arguments = || {
            let arguments = arguments?;
            kernel.args.iter().find_map(|arg| {
                self.argument_mistake(work.lane.gpu, packet, kernel, arg, arguments.value(arg)?)
            })
        };
        let Some(mistake) = self.packet_mistake(packet, kernel).or_else(in_arguments) else {
            return Ok(());
        };
        let message = format!("{work} {mistake}");
        self.raise(Violation::new(
            Check::Launch,
            work.lane.gpu,
            packet.kernarg,
            message,
        ))
    }

    fn argument_mistake(
        &self,
        gpu: usize,
        packet: &DispatchPacket,
        kernel: &Kernel,
        arg: &Arg,
        value: u64,
    ) -> Option<String> {
        let kind = arg.kind.as_str();
        if kind == "dynamic_shared_pointer" {
            let lds = u64::from(kernel.lds)..=u64::from(packet.lds);
            return (!lds.contains(&value)).then(|| {
                format!("has an LDS argument of {value}, outside its dynamic LDS {lds:?}")
            });
        }
        let name = kind.strip_prefix("hidden_")?;
        let axis = ["_x", "_y", "_z"].iter().position(|it| name.ends_with(it));
        let expected = match (axis, name) {
            (Some(axis), _) => {
                let (grid, group) = (packet.grid[axis], u32::from(packet.group[axis]));
                match &name[..name.len() - 2] {
                    "block_count" => grid.checked_div(group)?,
                    "group_size" => group,
                    "remainder" => grid.checked_rem(group)?,
                    _ => return None,
                }
            }
            (_, "grid_dims") if !(1..=3).contains(&value) => packet.dimensions.into(),
            (_, "dynamic_lds_size") if value + u64::from(kernel.lds) > packet.lds.into() => {
                packet.lds - kernel.lds
            }
            (_, "hostcall_buffer") => return self.hostcall_mistake(gpu, value),
            _ => return None,
        };
        let hint = match axis {
            Some(axis) if name.starts_with("block_count") && value == packet.grid[axis].into() => {
                " (a packet's grid counts work-items, not groups)"
            }
            _ => "",
        };
        (value != u64::from(expected))
            .then(|| format!("has {kind} = {value}, where its packet implies {expected}{hint}"))
    }

    fn hostcall_mistake(&self, gpu: usize, buffer: u64) -> Option<String> {
        const INDEX_MASK: u64 = 40;
        let block = self.memory.find(buffer)?;
        if !block.label.fine {
            return Some(format!(
                "has its hostcall buffer in {block}, which is not coherent while a kernel runs"
            ));
        }
        let mut mask = [0; 8];
        self.memory.read(gpu, buffer + INDEX_MASK, &mut mask)?;
        let packets = u64::from_le_bytes(mask).saturating_add(1);
        let waves = self.settings.chip.compute_units() * WAVES_PER_UNIT;
        (packets < waves.into()).then(|| {
            format!(
                "has a hostcall buffer of at most {packets} packets in {block}, but {waves} waves \
                 can call at once, and none checks that a packet is free"
            )
        })
    }

    fn packet_mistake(&self, packet: &DispatchPacket, kernel: &Kernel) -> Option<String> {
        let (grid, group) = (packet.grid, packet.group.map(u32::from));
        let items: u64 = group.iter().map(|&n| u64::from(n)).product();
        if kernel.kind == "init" {
            kernel.awaits_constructor.store(false, SeqCst);
        }
        // The packet processor refuses these itself, with a queue error.
        if packet.dimensions == 0 || !(1..=1024).contains(&items) {
            return None;
        }
        let unused = usize::from(packet.dimensions)..3;
        let align = u64::from(kernel.kernarg_align.max(16));
        Some(if kernel.awaits_constructor.load(SeqCst) {
            "was submitted before the constructor of its code object".into()
        } else if unused
            .into_iter()
            .any(|axis| grid[axis] != 1 || group[axis] != 1)
        {
            let dimensions = packet.dimensions;
            format!("has {dimensions} dimensions, but a grid of {grid:?} and groups of {group:?}")
        } else if items > kernel.max_group.into() && self.settings.sees_host {
            // Not under a driver: HIP exceeds the limit of its own copy kernels.
            let most = kernel.max_group;
            format!("has groups of {items} work-items, but was compiled for at most {most}")
        } else if let Some(required) = kernel.required_group.filter(|&it| it != group) {
            format!("has groups of {group:?}, but was compiled for {required:?}")
        } else if kernel.uniform_groups != 0 && (0..3).any(|axis| grid[axis] % group[axis] != 0) {
            format!(
                "needs whole groups, but {group:?} does not divide its grid of {grid:?} \
             (a packet's grid counts work-items, not groups)"
            )
        } else if packet.lds < kernel.lds {
            format!(
                "is given {} bytes of LDS, but needs {}",
                packet.lds, kernel.lds
            )
        } else if packet.scratch < kernel.scratch {
            let (given, needed) = (packet.scratch, kernel.scratch);
            format!("is given {given} bytes of scratch for each lane, but needs {needed}")
        } else if kernel.dynamic_stack && packet.scratch == 0 {
            "uses a dynamic stack, but is given no scratch".into()
        } else if kernel.kernarg_size != 0 && !packet.kernarg.is_multiple_of(align) {
            let address = packet.kernarg;
            format!("has its arguments at {address:#x}, which is not a multiple of {align}")
        } else {
            return None;
        })
    }
}
