//! Reads the instructions that follow an access, where the access alone does not say what it is.

use hsa_sim_isa::{Chip, Effects, decode};

/// Reads a word of the kernel's instructions.
pub(crate) type Code<'a> = &'a dyn Fn(u64) -> Option<u32>;

/// How many instructions are read at most.
const REACH: usize = 32;

pub(crate) struct Instruction {
    pub pc: u64,
    pub next_pc: u64,
    /// It holds the opcode and the constant offset.
    pub first_word: u32,
    pub effects: Effects,
}

/// The instruction at `pc` and the next few in memory.
pub(crate) fn instructions(
    chip: Chip,
    mut pc: u64,
    code: Code,
) -> impl Iterator<Item = Instruction> {
    let next = move || {
        let words = [code(pc)?, code(pc.wrapping_add(4)).unwrap_or(0)];
        let decoded = decode(chip, &words)?;
        let next_pc = pc.wrapping_add(decoded.size as u64);
        Some(Instruction {
            pc: std::mem::replace(&mut pc, next_pc),
            next_pc,
            first_word: words[0],
            effects: decoded.effects,
        })
    };
    std::iter::from_fn(next).take(REACH)
}
