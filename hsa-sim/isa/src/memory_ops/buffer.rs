//! The MUBUF and MTBUF encodings, which address memory through a resource.

use std::array::from_fn;

use super::cache_control;
use super::format::Formatted;
use super::resource::Resource;
use super::transfer::{ADD_BF16X2, Part, Registers, Transfer, lds_addresses};
use crate::context::Context;
use crate::instruction::{Bits, Instruction};
use crate::operand::{Type, Uniform};
use crate::row::{Row, lanes};
use crate::space::{Addresses, Faulting, Global, Local, Policy, Space};
use crate::wave::{M0, SPARE};
use crate::{Effects, LANES, Path};

#[derive(Clone, Copy)]
enum Kind {
    Plain(Transfer),
    ToLds(Transfer),
    FromLds,
    /// With the instruction's own format, or else the resource's.
    Formatted(Formatted, Option<u32>),
}

struct Buffer {
    kind: Kind,
    resource: u8,
    index_register: Option<usize>,
    offset_register: Option<usize>,
    scalar_offset: Uniform,
    offset: u32,
    registers: Registers,
    policy: Policy,
}

pub(crate) fn mubuf(bits: Bits) -> Option<Instruction> {
    const STORE_FROM_LDS: u32 = 61;

    let opcode = bits.field(18, 7);
    if let Some(instruction) = cache_control::decode(opcode, bits) {
        return Some(instruction);
    }
    let transfer = Transfer::look_up(bits.chip, opcode).filter(|_| opcode != ADD_BF16X2);
    let (name, kind) = match (transfer, bits.flag(16)) {
        (Some((name, transfer)), false) => (name, Kind::Plain(transfer)),
        (Some((name, transfer)), true) if transfer.can_load_to_lds() => {
            (name, Kind::ToLds(transfer))
        }
        (None, true) if opcode == STORE_FROM_LDS => ("store_lds_dword", Kind::FromLds),
        (None, true) if opcode == 0 => {
            return Some(Instruction::unsupported("buffer_load_format_x"));
        }
        (None, false) => {
            Formatted::look_up(opcode).map(|(name, op)| (name, Kind::Formatted(op, None)))?
        }
        _ => return None,
    };
    decode(["buffer_", name], kind, bits, [14, 17, 15])
}

pub(crate) fn mtbuf(bits: Bits) -> Option<Instruction> {
    let (name, op) = Formatted::look_up(bits.field(15, 4))?;
    let kind = Kind::Formatted(op, Some(bits.field(19, 7)));
    decode(["tbuffer_", name], kind, bits, [14, 54, 53])
}

fn decode(
    name: [&'static str; 2],
    kind: Kind,
    bits: Bits,
    cache_bits: [u32; 3],
) -> Option<Instruction> {
    let (address, data, glc) = (bits.field(32, 8) as usize, bits.field(40, 8), bits.flag(14));
    let mut registers = Registers::new(bits.flag(55), data, data, glc);
    if matches!(kind, Kind::ToLds(_) | Kind::FromLds) {
        (registers.data, registers.result) = (SPARE, SPARE);
    }
    let transfer = match kind {
        Kind::Plain(transfer) => Some(transfer),
        _ => None,
    };
    let buffer = Buffer {
        kind,
        resource: 4 * bits.field(48, 5) as u8,
        index_register: bits.flag(13).then_some(address),
        offset_register: bits
            .flag(12)
            .then_some(address + usize::from(bits.flag(13))),
        scalar_offset: Uniform::decode(bits.field(56, 8), Type::U32, None)?,
        offset: bits.field(0, 12),
        registers,
        policy: cache_control::policy(bits, cache_bits, transfer),
    };
    let effects = buffer.effects(name[1]);
    Some(Instruction::new(name, move |context| Ok(buffer.run(context)?)).with(effects))
}

/// What lanes out of range reach: it reads zero and writes nothing.
struct Void;

impl Space for Void {
    fn load(&mut self, _: &Addresses, mask: u64, size: usize, rows: &mut [Row]) -> Faulting {
        for row in &mut rows[..size.div_ceil(4)] {
            lanes(mask).for_each(|lane| row[lane] = 0);
        }
        Ok(())
    }

    fn store(&mut self, _: &Addresses, _: u64, _: usize, _: &[Row]) -> Faulting {
        Ok(())
    }

    fn update(&mut self, _: u64, _: usize, _: usize, _: &dyn Fn(u64) -> u64) -> Faulting<u64> {
        Ok(0)
    }
}

/// Where the lanes point, read before the instruction changes any register.
struct Target {
    resource: Resource,
    scalar_offset: u32,
    indices: Option<Row>,
    offsets: Row,
}

impl Target {
    fn addresses(&self, skipped: u32) -> Addresses {
        let base = self.resource.base + u64::from(self.scalar_offset);
        from_fn(|lane| {
            let own = if self.resource.adds_lane() {
                lane as u32
            } else {
                0
            };
            let index = self.indices.as_ref().map_or(0, |indices| indices[lane]);
            base + self.resource.locate(
                index.wrapping_add(own),
                self.offsets[lane].wrapping_add(skipped),
            )
        })
    }

    /// The lanes for which the byte this far into their access is in range.
    ///
    /// In a buffer of bytes the scalar offset counts too. rocBLAS's kernels rely on that to read
    /// zeros past the end of a matrix. They turn a lane off with an offset of -1, whose later words
    /// must not wrap round to the start.
    fn in_range(&self, mask: u64, skipped: u32) -> u64 {
        let records = self.resource.records;
        let bytes_left = records.saturating_sub(self.scalar_offset);
        let is_inside = |&lane: &usize| match &self.indices {
            Some(indices) if self.resource.stride != 0 => indices[lane] < records,
            None if self.resource.adds_lane() => true,
            _ => self.offsets[lane].saturating_add(skipped) < bytes_left,
        };
        lanes(mask).filter(is_inside).map(|lane| 1 << lane).sum()
    }
}

impl Buffer {
    fn effects(&self, name: &str) -> Effects {
        let transfer = match self.kind {
            Kind::Plain(transfer) | Kind::ToLds(transfer) => transfer,
            Kind::FromLds => Transfer::Store(4, Part::Whole),
            Kind::Formatted(op, _) => op.in_registers(),
        };
        let mut effects = transfer.effects(name, Path::Vector, self.registers);
        for register in self.index_register.into_iter().chain(self.offset_register) {
            effects.reads.add_vectors(register, 1);
        }
        effects.reads.add_scalars(self.resource, 4);
        effects.reads.add_uniform(self.scalar_offset, 1);
        effects
    }

    fn run(&self, context: &mut Context) -> Faulting {
        let wave = &*context.wave;
        let mut offsets = self
            .offset_register
            .map_or([0; LANES], |register| wave.v[register]);
        offsets
            .iter_mut()
            .for_each(|offset| *offset = offset.wrapping_add(self.offset));
        let target = Target {
            resource: Resource::read(&wave.s, self.resource),
            scalar_offset: self.scalar_offset.read(wave) as u32,
            indices: self.index_register.map(|register| wave.v[register]),
            offsets,
        };
        let (exec, m0) = (wave.exec(), wave.s[M0]);
        let in_lds = || lds_addresses(m0, self.offset.into());
        match self.kind {
            Kind::Plain(transfer) => self.transfer(transfer, &target, context),
            Kind::ToLds(transfer) => {
                self.transfer(transfer, &target, context)?;
                Local::new(context.lds, context.watch.reborrow()).store(
                    &in_lds(),
                    exec,
                    4,
                    &context.wave.v[SPARE..],
                )
            }
            Kind::FromLds => {
                Local::new(context.lds, context.watch.reborrow()).load(
                    &in_lds(),
                    exec,
                    4,
                    &mut context.wave.v[SPARE..],
                )?;
                self.transfer(Transfer::Store(4, Part::Whole), &target, context)
            }
            Kind::Formatted(op, format) => {
                let space = &mut Global::new(context.memory, context.watch.reborrow(), self.policy);
                let masks = [exec, target.in_range(exec, 0)];
                let rows = &mut context.wave.v[self.registers.data..];
                op.run(
                    format,
                    target.resource.flags,
                    space,
                    &target.addresses(0),
                    masks,
                    rows,
                )
            }
        }
    }

    fn transfer(&self, transfer: Transfer, target: &Target, context: &mut Context) -> Faulting {
        let Context {
            wave,
            memory,
            watch,
            ..
        } = context;
        let exec = wave.exec();
        if let Some(start) = target.resource.scratch_offset(target.scalar_offset) {
            let at = from_fn(|lane| target.offsets[lane].wrapping_add(start).into());
            return transfer.run(&mut wave.scratch, &at, exec, self.registers, &mut wave.v);
        }
        let mut run = |transfer: Transfer, word: usize| {
            let (at, registers) = (target.addresses(4 * word as u32), self.registers.skip(word));
            let inside = target.in_range(exec, 4 * word as u32);
            transfer.run(
                &mut Global::new(*memory, watch.reborrow(), self.policy),
                &at,
                inside,
                registers,
                &mut wave.v,
            )?;
            transfer.run(&mut Void, &at, exec & !inside, registers, &mut wave.v)
        };
        // Each word of a wide load or store is swizzled and checked on its own.
        let last = transfer.size() as u32 / 4 * 4;
        let apart = || {
            target.resource.swizzled || target.in_range(exec, 0) != target.in_range(exec, last - 4)
        };
        let (size, word_by_word) = match transfer {
            Transfer::Load(size @ 8.., part) if apart() => (size, Transfer::Load(4, part)),
            Transfer::Store(size @ 8.., part) if apart() => (size, Transfer::Store(4, part)),
            _ => return run(transfer, 0),
        };
        (0..size / 4).try_for_each(|word| run(word_by_word, word))
    }
}
