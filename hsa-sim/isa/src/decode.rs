//! Tells the encodings apart, and hands each to its decoder.

use crate::instruction::{Bits, Instruction};
use crate::{Chip, Effects, FaultKind, memory_ops, scalar, vector};

/// One of the instruction formats.
pub(crate) struct Encoding {
    /// The leading bits of the first word, and how many they are.
    prefix: (u32, u32),
    has_second_word: fn(Bits) -> bool,
    decode: fn(Bits) -> Option<Instruction>,
    /// Whether `s_setvskip` passes over it.
    pub is_vector: bool,
}

const fn encoding(
    prefix: (u32, u32),
    is_vector: bool,
    has_second_word: fn(Bits) -> bool,
    decode: fn(Bits) -> Option<Instruction>,
) -> Encoding {
    Encoding {
        prefix,
        has_second_word,
        decode,
        is_vector,
    }
}

/// A longer prefix stands before any that it extends.
#[rustfmt::skip]
static ENCODINGS: &[Encoding] = &[
    encoding((0x3e, 7),  true,  vector::is_extended,      vector::vopc),
    encoding((0x3f, 7),  true,  vector::is_extended,      vector::vop1),
    encoding((0x0, 1),   true,  vector::vop2_is_long,     vector::vop2),
    encoding((0x17d, 9), false, scalar::has_one_literal,  scalar::sop1),
    encoding((0x17e, 9), false, scalar::has_literal,      scalar::sopc),
    encoding((0x17f, 9), false, |_| false,                scalar::sopp),
    encoding((0xb, 4),   false, scalar::sopk_has_literal, scalar::sopk),
    encoding((0x2, 2),   false, scalar::has_literal,      scalar::sop2),
    encoding((0x30, 6),  false, |_| true,                 memory_ops::smem),
    encoding((0x1a7, 9), true,  |_| true,                 vector::vop3p),
    encoding((0x34, 6),  true,  |_| true,                 vector::vop3),
    encoding((0x36, 6),  true,  |_| true,                 memory_ops::ds),
    encoding((0x37, 6),  true,  |_| true,                 memory_ops::flat),
    encoding((0x38, 6),  true,  |_| true,                 memory_ops::mubuf),
    encoding((0x3a, 6),  true,  |_| true,                 memory_ops::mtbuf),
    encoding((0x3c, 6),  true,  |_| true,                 memory_ops::mimg),
];

impl Encoding {
    pub fn of(first: u32) -> Result<&'static Self, FaultKind> {
        ENCODINGS
            .iter()
            .find(|encoding| first >> (32 - encoding.prefix.1) == encoding.prefix.0)
            .ok_or(FaultKind::Illegal(first))
    }

    pub fn size(&self, chip: Chip, first: u32) -> u8 {
        if (self.has_second_word)(Bits::new(chip, first, 0)) {
            8
        } else {
            4
        }
    }

    pub fn decode(&self, chip: Chip, first: u32, second: u32) -> Result<Instruction, FaultKind> {
        (self.decode)(Bits::new(chip, first, second)).ok_or(FaultKind::Illegal(first))
    }
}

/// What the interpreter takes an instruction to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    /// As LLVM spells it, without `_e32`, `_e64`, `_sdwa` or `_dpp`.
    pub mnemonic: String,
    /// In bytes: 4 or 8.
    pub size: usize,
    /// If not, running it gives [`FaultKind::Unsupported`].
    pub simulated: bool,
    /// What it uses.
    pub effects: Effects,
}

/// Decodes the instruction that `words` start with, unless it is illegal or cut short.
pub fn decode(chip: Chip, words: &[u32]) -> Option<Decoded> {
    let first = *words.first()?;
    let encoding = Encoding::of(first).ok()?;
    let size = encoding.size(chip, first).into();
    let second = if size == 8 { *words.get(1)? } else { 0 };
    let instruction = encoding.decode(chip, first, second).ok()?;
    Some(Decoded {
        mnemonic: instruction.name.concat(),
        size,
        effects: instruction.effects,
        simulated: instruction.action.is_some(),
    })
}
