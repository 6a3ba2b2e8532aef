//! What the cache bits and the cache instructions of each chip mean.
//!
//! gfx942 has gfx90a's three bits in the same places, with other meanings. `sc1` and `sc0` together
//! give a scope: wave, group, agent or system. The tables "AMDHSA Memory Model Code Sequences" in
//! LLVM's AMDGPUUsage.rst show how each chip's compiler uses them.

use super::transfer::Transfer;
use crate::instruction::{Bits, Instruction};
use crate::space::Policy;
use crate::{CacheOp, Chip, Class, Effects, MemoryOp, Path};

/// `positions` are those of `glc`, `slc` and `scc`, which gfx942 calls `sc0`, `nt` and `sc1`.
pub(super) fn policy(bits: Bits, positions: [u32; 3], transfer: Option<Transfer>) -> Policy {
    let [glc, slc, scc] = positions.map(|position| bits.flag(position));
    let as_encoded = Policy {
        glc,
        slc,
        scc,
        scalar: false,
    };
    // A read-modify-write keeps one bit for returning the old value, and one for system scope.
    if bits.chip == Chip::Gfx90a || matches!(transfer, Some(Transfer::Atomic(..))) {
        return as_encoded;
    }
    let (sc0, sc1) = (glc, scc);
    Policy {
        glc: sc1,
        scc: sc0 && sc1,
        ..as_encoded
    }
}

/// The MUBUF instruction with this opcode, if it acts on a cache.
pub(super) fn decode(opcode: u32, bits: Bits) -> Option<Instruction> {
    use CacheOp::{InvalidateL1, InvalidateL2, WriteBackDie, WriteBackL2};

    // A group's waves share their caches, so below agent scope there is nothing to do.
    let by_scope = |agent, system| match (bits.flag(15), bits.flag(14)) {
        (true, true) => system,
        (true, false) => agent,
        (false, _) => &[][..],
    };
    let (name, operations): (_, &'static [CacheOp]) = match (opcode, bits.chip) {
        (40, Chip::Gfx90a) => ("wbl2", &[WriteBackL2]),
        (40, Chip::Gfx942) => ("wbl2", by_scope(&[WriteBackDie], &[WriteBackL2])),
        (41, Chip::Gfx90a) => ("invl2", &[InvalidateL2]),
        (41, Chip::Gfx942) => (
            "inv",
            by_scope(&[InvalidateL1], &[InvalidateL2, InvalidateL1]),
        ),
        (62, _) => ("wbinvl1", &[InvalidateL1]),
        (63, _) => ("wbinvl1_vol", &[InvalidateL1]),
        _ => return None,
    };
    let op = operations
        .first()
        .map_or(MemoryOp::Other, |&op| MemoryOp::Cache(op));
    let instruction = Instruction::new(["buffer_", name], move |context| {
        for &operation in operations {
            context.memory.cache(operation);
        }
        Ok(())
    });
    Some(instruction.with(Effects::of(Class::Memory(Path::Vector, op))))
}
