//! Reads the instructions that follow an access, where the access alone does not say what it is.

use hsa_sim_isa::{Chip, Effects, decode};

/// Reads the kernel's instructions, or any other memory of its GPU, without its counting as an access.
pub(crate) type Peek<'a> = &'a dyn Fn(u64, &mut [u8]) -> Option<()>;

/// How many instructions an idiom such as a loop on a compare-and-swap takes at most.
pub(crate) const SHORT_REACH: usize = 32;

pub(crate) struct Instruction {
    pub pc: u64,
    pub next_pc: u64,
    /// It holds the opcode and the constant offset.
    pub first_word: u32,
    pub mnemonic: String,
    pub effects: Effects,
}

/// The instruction at `pc` and those that follow it in memory, at most `reach` in all.
pub(crate) fn instructions(
    chip: Chip,
    mut pc: u64,
    reach: usize,
    peek: Peek,
) -> impl Iterator<Item = Instruction> {
    let word = move |address| {
        let mut bytes = [0; 4];
        peek(address, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    };
    let next = move || {
        let words = [word(pc)?, word(pc.wrapping_add(4)).unwrap_or(0)];
        let decoded = decode(chip, &words)?;
        let next_pc = pc.wrapping_add(decoded.size as u64);
        Some(Instruction {
            pc: std::mem::replace(&mut pc, next_pc),
            next_pc,
            first_word: words[0],
            mnemonic: decoded.mnemonic,
            effects: decoded.effects,
        })
    };
    std::iter::from_fn(next).take(reach)
}
