//! The FLAT encoding: `flat_`, `global_` and `scratch_` instructions.

use std::array::from_fn;

use super::cache_control;
use super::transfer::{Part, Registers, Transfer, lds_addresses};
use crate::context::Context;
use crate::instruction::{Bits, Instruction, look_up};
use crate::row::lanes;
use crate::space::{Addresses, Faulting, Global, Local, Policy, Space};
use crate::wave::{M0, SPARE, Wave};
use crate::{Chip, Effects, LANES, LDS_APERTURE, Path, SCRATCH_APERTURE};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Segment {
    /// Each lane's address says which.
    Any,
    Scratch,
    Global,
}

struct Flat {
    segment: Segment,
    transfer: Transfer,
    vector_address: usize,
    /// The address has no vector part, so every lane has the same.
    is_uniform: bool,
    scalar_address: Option<u8>,
    offset: u64,
    registers: Registers,
    policy: Policy,
    to_lds: bool,
}

/// gfx942 loads into LDS with opcodes of their own, where gfx90a has a bit for it.
static LOADS_TO_LDS: &[(u8, &str, Transfer)] = &[
    (38, "load_lds_ubyte", Transfer::Load(1, Part::Whole)),
    (39, "load_lds_sbyte", Transfer::LoadSigned(1, Part::Whole)),
    (40, "load_lds_ushort", Transfer::Load(2, Part::Whole)),
    (41, "load_lds_sshort", Transfer::LoadSigned(2, Part::Whole)),
    (42, "load_lds_dword", Transfer::Load(4, Part::Whole)),
];

pub(crate) fn flat(bits: Bits) -> Option<Instruction> {
    const NO_SCALAR_ADDRESS: u8 = 0x7f;

    let (opcode, is_gfx942) = (bits.field(18, 7), bits.chip == Chip::Gfx942);
    let load_to_lds = look_up(LOADS_TO_LDS, opcode).filter(|_| is_gfx942);
    let (name, transfer) = load_to_lds.or_else(|| Transfer::look_up(bits.chip, opcode))?;
    let (prefix, segment) = match (bits.field(14, 2), opcode) {
        // gfx90a's single- and half-precision atomics are global only.
        (0, 77 | 78) if !is_gfx942 => return None,
        (0, _) if load_to_lds.is_none() => ("flat_", Segment::Any),
        // Scratch has no atomics.
        (1, ..64) => ("scratch_", Segment::Scratch),
        (2, _) => ("global_", Segment::Global),
        _ => return None,
    };
    let is_flat = segment == Segment::Any;
    let scalar_address =
        Some(bits.field(48, 7) as u8).filter(|&number| number != NO_SCALAR_ADDRESS && !is_flat);
    // On gfx942 bit 13 says whether a scratch address has a vector part, which may now be added to
    // a scalar one. On gfx90a it has one or the other.
    let (to_lds, has_vector_part) = if is_gfx942 {
        (load_to_lds.is_some(), bits.flag(13))
    } else {
        (bits.flag(13), scalar_address.is_none())
    };
    let (data, result) = (bits.field(40, 8), bits.field(56, 8));
    let mut registers = Registers::new(bits.flag(55), data, result, bits.flag(16));
    if to_lds {
        registers.result = transfer.can_load_to_lds().then_some(SPARE)?;
    }
    let flat = Flat {
        segment,
        transfer,
        vector_address: bits.field(32, 8) as usize,
        is_uniform: segment == Segment::Scratch && !has_vector_part,
        scalar_address,
        offset: if is_flat {
            bits.field(0, 12).into()
        } else {
            bits.signed(0, 13) as u64
        },
        registers,
        policy: cache_control::policy(bits, [16, 17, 25], Some(transfer)),
        to_lds,
    };
    let effects = flat.effects(name);
    Some(
        Instruction::vectorised(
            [prefix, name],
            #[inline(always)]
            move |context| Ok(flat.run(context)?),
        )
        .with(effects),
    )
}

impl Flat {
    fn effects(&self, name: &str) -> Effects {
        let path = match self.segment {
            Segment::Any => Path::Flat,
            _ => Path::Vector,
        };
        let mut effects = self.transfer.effects(name, path, self.registers);
        let (vectors, scalars) = match (self.segment, self.scalar_address) {
            (Segment::Scratch, number) => ((!self.is_uniform).into(), number.is_some().into()),
            (_, Some(_)) => (1, 2),
            (_, None) => (2, 0),
        };
        effects.reads.add_vectors(self.vector_address, vectors);
        effects
            .reads
            .add_scalars(self.scalar_address.unwrap_or(0), scalars);
        effects
    }

    #[inline(always)]
    fn addresses(&self, wave: &Wave) -> Addresses {
        let (low, high) = (
            &wave.v[self.vector_address],
            &wave.v[self.vector_address + 1],
        );
        let from = |base: u64| -> Addresses {
            let base = base.wrapping_add(self.offset);
            from_fn(|lane| base.wrapping_add(low[lane].into()))
        };
        match (self.segment, self.scalar_address) {
            (Segment::Scratch, number) => {
                let base = number.map_or(0, |number| wave.s[number].into());
                if self.is_uniform {
                    [self.offset.wrapping_add(base); LANES]
                } else {
                    from(base)
                }
            }
            (_, Some(number)) => from(wave.s.pair(number)),
            (_, None) => from_fn(|lane| {
                (u64::from(high[lane]) << 32 | u64::from(low[lane])).wrapping_add(self.offset)
            }),
        }
    }

    #[inline(always)]
    fn run(&self, context: &mut Context) -> Faulting {
        let Context {
            wave,
            lds,
            memory,
            watch,
            ..
        } = context;
        let Self {
            transfer,
            registers,
            ..
        } = *self;
        let exec = wave.exec();
        let mut at = self.addresses(wave);
        let (in_lds, in_scratch) = match self.segment {
            Segment::Global => (0, 0),
            Segment::Scratch => (0, exec),
            Segment::Any => (
                enter(LDS_APERTURE, &mut at, exec),
                enter(SCRATCH_APERTURE, &mut at, exec),
            ),
        };
        if in_lds != 0 {
            let lds = &mut Local::new(lds, watch.reborrow());
            lds.check(&at, in_lds, transfer.size())?;
            transfer.run(lds, &at, in_lds, registers, &mut wave.v)?;
        }
        if in_scratch != 0 {
            transfer.run(&mut wave.scratch, &at, in_scratch, registers, &mut wave.v)?;
        }
        let in_global = exec & !in_lds & !in_scratch;
        transfer.run(
            &mut Global::new(*memory, watch.reborrow(), self.policy),
            &at,
            in_global,
            registers,
            &mut wave.v,
        )?;
        if self.to_lds {
            Local::new(lds, watch.reborrow()).store(
                &lds_addresses(wave.s[M0], self.offset),
                exec,
                4,
                &wave.v[SPARE..],
            )?;
        }
        Ok(())
    }
}

/// Finds the lanes that address an aperture, and makes their addresses offsets into it.
fn enter(aperture: u64, at: &mut Addresses, exec: u64) -> u64 {
    let mut inside = 0;
    for lane in lanes(exec) {
        if at[lane] >> 32 == aperture >> 32 {
            at[lane] -= aperture;
            inside |= 1 << lane;
        }
    }
    inside
}
