//! The DS encoding: LDS, and exchanges between lanes that use its crossbar.

use std::array::from_fn;

use super::ds_table::{DS, GFX942_DS, Kind};
use super::transfer::{Registers, Transfer, lds_addresses};
use crate::context::Context;
use crate::instruction::{Bits, Instruction, look_up};
use crate::row::{Row, blend, lanes};
use crate::space::{Addresses, Faulting, Local, Space};
use crate::wave::{M0, SPARE, Wave};
use crate::{Chip, Class, Effects, LANES, MemoryOp, Path};

pub(crate) fn ds(bits: Bits) -> Option<Instruction> {
    let opcode = bits.field(17, 8);
    let own = look_up(GFX942_DS, opcode).filter(|_| bits.chip == Chip::Gfx942);
    let (name, kind) = own.or_else(|| look_up(DS, opcode))?;
    if matches!(kind, Kind::GlobalWaveSync) {
        return Some(super::gws::instruction(name, bits));
    }
    let returns = !matches!(kind, Kind::One(_));
    let with_data = |lowest| {
        Registers::new(
            bits.flag(25),
            bits.field(lowest, 8),
            bits.field(56, 8),
            returns,
        )
    };
    let registers = Registers {
        second_data: Some(with_data(48).data),
        ..with_data(40)
    };
    let ds = Ds {
        kind,
        address: bits.field(32, 8) as usize,
        offset: bits.field(0, 16),
        registers,
    };
    let effects = ds.effects(name);
    Some(
        Instruction::vectorised(
            [name, ""],
            #[inline(always)]
            move |context| Ok(ds.run(context)?),
        )
        .with(effects),
    )
}

struct Ds {
    kind: Kind,
    address: usize,
    offset: u32,
    registers: Registers,
}

impl Ds {
    fn effects(&self, name: &str) -> Effects {
        let registers = self.registers;
        let of = |transfer: Transfer, registers| transfer.effects(name, Path::Lds, registers);
        let with_result = |op| {
            let mut effects = Effects::of(Class::Memory(Path::Lds, op));
            effects.writes.add_vectors(registers.result, 1);
            effects
        };
        let mut effects = match self.kind {
            Kind::Nothing | Kind::GlobalWaveSync => return Effects::default(),
            Kind::ByLane(transfer) => return of(transfer, registers),
            Kind::Count(_) => return with_result(MemoryOp::Arithmetic),
            Kind::One(transfer) => of(transfer, registers),
            Kind::Returning(size, change) => of(Transfer::Atomic(size, change), registers),
            Kind::Two(transfer, _) => {
                let mut first = of(transfer, registers);
                let second = of(transfer, self.second_half(transfer));
                first.reads.extend(&second.reads);
                first.writes.extend(&second.writes);
                first
            }
            Kind::Swizzle => with_result(MemoryOp::Other),
            Kind::Pull | Kind::Push => {
                let mut effects = with_result(MemoryOp::Other);
                effects.reads.add_vectors(registers.data, 1);
                effects
            }
        };
        effects.reads.add_vectors(self.address, 1);
        effects
    }

    /// The registers for the second element of two.
    #[inline(always)]
    fn second_half(&self, transfer: Transfer) -> Registers {
        let mut later = self.registers.skip(transfer.size() / 4);
        later.data = self.registers.second_data.unwrap_or(later.data);
        later
    }

    #[inline(always)]
    fn addresses(&self, wave: &Wave, offset: u32) -> Addresses {
        let base = &wave.v[self.address];
        from_fn(|lane| base[lane].wrapping_add(offset).into())
    }

    #[inline(always)]
    fn run(
        &self,
        Context {
            wave, lds, watch, ..
        }: &mut Context,
    ) -> Faulting {
        let lds = &mut Local::new(lds, watch.reborrow());
        let (exec, registers) = (wave.exec(), self.registers);
        let addressed =
            |lane: usize| wave.v[self.address][lane].wrapping_add(self.offset) as usize / 4 % LANES;
        let result: Row = match self.kind {
            Kind::Nothing | Kind::GlobalWaveSync => return Ok(()),
            Kind::One(transfer) => {
                return transfer.run(
                    lds,
                    &self.addresses(wave, self.offset),
                    exec,
                    registers,
                    &mut wave.v,
                );
            }
            Kind::Returning(size, change) => {
                let at = self.addresses(wave, self.offset);
                return Transfer::Atomic(size, change).run(lds, &at, exec, registers, &mut wave.v);
            }
            Kind::Two(transfer, stride) => return self.run_two(transfer, stride, wave, lds),
            Kind::ByLane(transfer) => {
                let at = lds_addresses(wave.s[M0], self.offset.into());
                return transfer.run(lds, &at, exec, registers, &mut wave.v);
            }
            Kind::Count(change) => {
                let address = (wave.s[M0] & 0xffff) + self.offset;
                let count = exec.count_ones();
                lds.announce_updates(&[address.into(); LANES], 1, 4, &[[count; LANES]])?;
                [lds.update(address.into(), 0, 4, &|old| change(old, count.into(), 0))? as u32;
                    LANES]
            }
            Kind::Swizzle => pull(&wave.v[self.address], exec, |lane| {
                swizzle(self.offset as usize, lane)
            }),
            Kind::Pull => pull(&wave.v[registers.data], exec, addressed),
            Kind::Push => {
                let mut result = [0; LANES];
                lanes(exec).for_each(|lane| result[addressed(lane)] = wave.v[registers.data][lane]);
                result
            }
        };
        blend(&mut wave.v[registers.result], &result, exec);
        Ok(())
    }

    #[inline(always)]
    fn run_two(
        &self,
        transfer: Transfer,
        stride: u32,
        wave: &mut Wave,
        lds: &mut dyn Space,
    ) -> Faulting {
        let (exec, words) = (wave.exec(), transfer.size() / 4);
        let unit = stride * transfer.size() as u32;
        let first = self.addresses(wave, (self.offset & 0xff) * unit);
        let second = self.addresses(wave, (self.offset >> 8) * unit);
        let mut later = self.second_half(transfer);
        if matches!(transfer, Transfer::Atomic(..)) {
            // The first result may land on the second's data.
            wave.v.copy_within(later.data..later.data + words, SPARE);
            later.data = SPARE;
        }
        transfer.run(lds, &first, exec, self.registers, &mut wave.v)?;
        transfer.run(lds, &second, exec, later, &mut wave.v)
    }
}

/// An inactive lane gives zero.
fn pull(values: &Row, exec: u64, source: impl Fn(usize) -> usize) -> Row {
    from_fn(|lane| match source(lane) {
        from if exec >> from & 1 != 0 => values[from],
        _ => 0,
    })
}

/// The lane that `ds_swizzle_b32` reads. It stays within each half of the wave.
fn swizzle(pattern: usize, lane: usize) -> usize {
    let [low, middle, high] = [0, 5, 10].map(|lowest| pattern >> lowest & 31);
    let within = match pattern >> 13 {
        // Bit reversal, for Fourier transforms.
        7 => usize::from((lane as u8 & 31).reverse_bits() >> 3) >> low.count_ones() | lane & low,
        6 => {
            let rotated = if high & 1 == 0 {
                lane + middle
            } else {
                lane + 32 - middle
            };
            lane & low | rotated & !low
        }
        4 | 5 => lane & !3 | pattern >> (2 * (lane & 3)) & 3,
        _ => (lane & low | middle) ^ high,
    };
    lane & 32 | within & 31
}
