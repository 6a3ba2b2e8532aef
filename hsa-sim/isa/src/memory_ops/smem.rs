//! The SMEM encoding: memory through the scalar cache, and the clocks.

use std::sync::LazyLock;
use std::time::Instant;

use super::atomic::Change;
use super::resource::Resource;
use super::transfer::{TRANSFERS, Transfer};
use crate::context::Context;
use crate::instruction::{Bits, Instruction, look_up};
use crate::space::{Faulting, Global, Policy, Space};
use crate::wave::Wave;
use crate::{AccessKind, CacheOp, Chip, Class, Effects, LANES, MemoryOp, Path};

/// What the base registers hold.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Base {
    Pointer,
    /// A pointer, with a register offset that counts for all the lanes.
    Scratch,
    Buffer,
}

#[derive(Clone, Copy)]
enum Kind {
    /// This many words.
    Load(Base, u8),
    Store(Base, u8),
    /// This many bytes.
    Atomic(Base, usize, Change),
    Cache(CacheOp),
    /// A counter of this many MHz, on gfx90a and on gfx942.
    Clock(u32, u32),
    Hint,
}

use Base::{Buffer, Pointer, Scratch};
use Kind::{Cache, Clock, Hint, Load, Store};

static SMEM: &[(u8, &str, Kind)] = &[
    (0, "load_dword", Load(Pointer, 1)),
    (1, "load_dwordx2", Load(Pointer, 2)),
    (2, "load_dwordx4", Load(Pointer, 4)),
    (3, "load_dwordx8", Load(Pointer, 8)),
    (4, "load_dwordx16", Load(Pointer, 16)),
    (5, "scratch_load_dword", Load(Scratch, 1)),
    (6, "scratch_load_dwordx2", Load(Scratch, 2)),
    (7, "scratch_load_dwordx4", Load(Scratch, 4)),
    (8, "buffer_load_dword", Load(Buffer, 1)),
    (9, "buffer_load_dwordx2", Load(Buffer, 2)),
    (10, "buffer_load_dwordx4", Load(Buffer, 4)),
    (11, "buffer_load_dwordx8", Load(Buffer, 8)),
    (12, "buffer_load_dwordx16", Load(Buffer, 16)),
    (16, "store_dword", Store(Pointer, 1)),
    (17, "store_dwordx2", Store(Pointer, 2)),
    (18, "store_dwordx4", Store(Pointer, 4)),
    (21, "scratch_store_dword", Store(Scratch, 1)),
    (22, "scratch_store_dwordx2", Store(Scratch, 2)),
    (23, "scratch_store_dwordx4", Store(Scratch, 4)),
    (24, "buffer_store_dword", Store(Buffer, 1)),
    (25, "buffer_store_dwordx2", Store(Buffer, 2)),
    (26, "buffer_store_dwordx4", Store(Buffer, 4)),
    (32, "dcache_inv", Cache(CacheOp::InvalidateScalar)),
    (33, "dcache_wb", Cache(CacheOp::WriteBackScalar)),
    (34, "dcache_inv_vol", Cache(CacheOp::InvalidateScalar)),
    (35, "dcache_wb_vol", Cache(CacheOp::WriteBackScalar)),
    (36, "memtime", Clock(1700, 2100)),
    (37, "memrealtime", Clock(25, 100)),
    (38, "atc_probe", Hint),
    (39, "atc_probe_buffer", Hint),
    (40, "dcache_discard", Hint),
    (41, "dcache_discard_x2", Hint),
];

pub(crate) fn smem(bits: Bits) -> Option<Instruction> {
    let atomic = |prefix, base, opcode| match look_up(TRANSFERS, opcode)? {
        (name, Transfer::Atomic(size, change)) if !(77..=81).contains(&opcode) => {
            Some(([prefix, name], Kind::Atomic(base, size, change)))
        }
        _ => None,
    };
    let (name, kind) = match bits.field(18, 8) {
        opcode @ ..64 => look_up(SMEM, opcode).map(|(name, kind)| (["s_", name], kind))?,
        opcode @ ..128 => atomic("s_buffer_", Buffer, opcode)?,
        opcode => atomic("s_", Pointer, opcode - 64)?,
    };
    let instruction = Instruction::new(name, move |context| Ok(run(kind, bits, context)?));
    Some(instruction.with(effects(name[1], kind, bits)))
}

fn effects(name: &str, kind: Kind, bits: Bits) -> Effects {
    let (op, base, reads, writes) = match kind {
        Load(base, count) => (MemoryOp::Load, Some(base), 0, count.into()),
        Store(base, count) => (MemoryOp::Store, Some(base), count.into(), 0),
        Kind::Atomic(base, size, _) => {
            let returned = if bits.flag(16) { size / 4 } else { 0 };
            (MemoryOp::atomic(name), Some(base), size / 4, returned)
        }
        Cache(op) => (MemoryOp::Cache(op), None, 0, 0),
        Clock(..) => (MemoryOp::Clock, None, 0, 2),
        Hint => (MemoryOp::Other, None, 0, 0),
    };
    let mut effects = Effects::of(Class::Memory(Path::Scalar, op));
    let data = bits.field(6, 7) as u8;
    effects.reads.add_scalars(data, reads);
    effects.writes.add_scalars(data, writes);
    if let Some(base) = base {
        let count = if base == Buffer { 4 } else { 2 };
        effects.reads.add_scalars(2 * bits.field(0, 6) as u8, count);
        if let Some(register) = offset_register(bits) {
            effects.reads.add_scalars(register, 1);
        }
    }
    effects
}

fn offset_register(bits: Bits) -> Option<u8> {
    let (has_immediate, has_register) = (bits.flag(17), bits.flag(14));
    match (has_register, has_immediate) {
        (true, _) => Some(bits.field(57, 7) as u8),
        (false, false) => Some(bits.field(32, 7) as u8),
        (false, true) => None,
    }
}

/// The address, and how many words from it are in range.
fn locate(base: Base, bits: Bits, wave: &Wave) -> (u64, u64) {
    let has_immediate = bits.flag(17);
    let register = offset_register(bits).map_or(0, |number| wave.s[number]);
    let scale = if base == Scratch { LANES as u64 } else { 1 };
    let immediate = if has_immediate {
        bits.signed(32, 21)
    } else {
        0
    };
    let offset = (u64::from(register) * scale).wrapping_add_signed(immediate);
    let first = 2 * bits.field(0, 6) as u8;
    let (start, words) = if base == Buffer {
        let resource = Resource::read(&wave.s, first);
        let size = u64::from(resource.records) * u64::from(resource.stride.max(1));
        (resource.base, size.saturating_sub(offset & !3).div_ceil(4))
    } else {
        (wave.s.pair(first), u64::MAX)
    };
    (start.wrapping_add(offset) & !3, words)
}

fn run(
    kind: Kind,
    bits: Bits,
    Context {
        wave,
        memory,
        watch,
        ..
    }: &mut Context,
) -> Faulting {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);

    let (data, glc) = (bits.field(6, 7) as u8, bits.flag(16));
    let policy = Policy {
        glc,
        ..Policy::SCALAR
    };
    match kind {
        Load(base, count) | Store(base, count) => {
            let (address, in_range) = locate(base, bits, wave);
            let (words, beyond) = wave
                .s
                .tuple(data, count)
                .split_at_mut(in_range.min(count.into()) as usize);
            let mut global = Global::new(*memory, watch.reborrow(), policy);
            if matches!(kind, Load(..)) {
                beyond.fill(0);
            }
            match kind {
                _ if words.is_empty() => {}
                Load(..) => global.read_words(address, AccessKind::Read, words)?,
                _ => global.write_words(address, words)?,
            }
        }
        Kind::Atomic(base, size, change) => {
            let (address, in_range) = locate(base, bits, wave);
            let words = size as u8 / 4;
            let [a, b] =
                [data, data + words].map(|first| wave.s.pair(first) & u64::MAX >> (64 - 8 * size));
            let old = match in_range {
                0 => 0,
                _ => Global::new(*memory, watch.reborrow(), policy).update(
                    address,
                    0,
                    size,
                    &|old| change(old, a, b),
                )?,
            };
            for word in (0..words).filter(|_| glc) {
                wave.s[data + word] = (old >> (32 * word)) as u32;
            }
        }
        Cache(op) => memory.cache(op),
        Clock(gfx90a, gfx942) => {
            let megahertz = match bits.chip {
                Chip::Gfx90a => gfx90a,
                Chip::Gfx942 => gfx942,
            };
            let ticks = START.elapsed().as_nanos() * u128::from(megahertz) / 1000;
            wave.s.set_pair(data, ticks as u64);
        }
        Hint => {}
    }
    Ok(())
}
