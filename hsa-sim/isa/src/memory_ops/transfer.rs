//! Moves data between vector registers and any address space.

use super::atomic::{self, Change};
use crate::instruction::look_up;
use crate::row::{Row, lanes};
use crate::space::{Addresses, Faulting, Space};
use crate::wave::ACC;
use crate::{Chip, Class, Effects, LANES, MemoryOp, Path};

/// The part of a register that a byte or a short goes to or comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    Low,
    High,
}

/// Each starts with a lane's size in bytes.
#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Load(usize, Part),
    LoadSigned(usize, Part),
    Store(usize, Part),
    Atomic(usize, Change),
}

use Part::{High, Low, Whole};
use Transfer::{Atomic, Load, LoadSigned, Store};

/// The opcodes that the flat and buffer encodings share. SMEM has the integer atomics too.
pub(super) static TRANSFERS: &[(u8, &str, Transfer)] = &[
    (16, "load_ubyte", Load(1, Whole)),
    (17, "load_sbyte", LoadSigned(1, Whole)),
    (18, "load_ushort", Load(2, Whole)),
    (19, "load_sshort", LoadSigned(2, Whole)),
    (20, "load_dword", Load(4, Whole)),
    (21, "load_dwordx2", Load(8, Whole)),
    (22, "load_dwordx3", Load(12, Whole)),
    (23, "load_dwordx4", Load(16, Whole)),
    (24, "store_byte", Store(1, Whole)),
    (25, "store_byte_d16_hi", Store(1, High)),
    (26, "store_short", Store(2, Whole)),
    (27, "store_short_d16_hi", Store(2, High)),
    (28, "store_dword", Store(4, Whole)),
    (29, "store_dwordx2", Store(8, Whole)),
    (30, "store_dwordx3", Store(12, Whole)),
    (31, "store_dwordx4", Store(16, Whole)),
    (32, "load_ubyte_d16", Load(1, Low)),
    (33, "load_ubyte_d16_hi", Load(1, High)),
    (34, "load_sbyte_d16", LoadSigned(1, Low)),
    (35, "load_sbyte_d16_hi", LoadSigned(1, High)),
    (36, "load_short_d16", Load(2, Low)),
    (37, "load_short_d16_hi", Load(2, High)),
    (64, "atomic_swap", Atomic(4, atomic::SWAP)),
    (65, "atomic_cmpswap", Atomic(4, atomic::COMPARE_SWAP)),
    (66, "atomic_add", Atomic(4, atomic::ADD)),
    (67, "atomic_sub", Atomic(4, atomic::SUB)),
    (68, "atomic_smin", Atomic(4, atomic::MIN_I32)),
    (69, "atomic_umin", Atomic(4, atomic::MIN)),
    (70, "atomic_smax", Atomic(4, atomic::MAX_I32)),
    (71, "atomic_umax", Atomic(4, atomic::MAX)),
    (72, "atomic_and", Atomic(4, atomic::AND)),
    (73, "atomic_or", Atomic(4, atomic::OR)),
    (74, "atomic_xor", Atomic(4, atomic::XOR)),
    (75, "atomic_inc", Atomic(4, atomic::INC)),
    (76, "atomic_dec", Atomic(4, atomic::DEC)),
    (77, "atomic_add_f32", Atomic(4, atomic::add_f32_flushed)),
    (78, "atomic_pk_add_f16", Atomic(4, atomic::add_f16x2)),
    (79, "atomic_add_f64", Atomic(8, atomic::add_float::<f64>)),
    (80, "atomic_min_f64", Atomic(8, atomic::min_float::<f64>)),
    (81, "atomic_max_f64", Atomic(8, atomic::max_float::<f64>)),
    (96, "atomic_swap_x2", Atomic(8, atomic::SWAP)),
    (97, "atomic_cmpswap_x2", Atomic(8, atomic::COMPARE_SWAP)),
    (98, "atomic_add_x2", Atomic(8, atomic::ADD)),
    (99, "atomic_sub_x2", Atomic(8, atomic::SUB)),
    (100, "atomic_smin_x2", Atomic(8, atomic::MIN_I64)),
    (101, "atomic_umin_x2", Atomic(8, atomic::MIN)),
    (102, "atomic_smax_x2", Atomic(8, atomic::MAX_I64)),
    (103, "atomic_umax_x2", Atomic(8, atomic::MAX)),
    (104, "atomic_and_x2", Atomic(8, atomic::AND)),
    (105, "atomic_or_x2", Atomic(8, atomic::OR)),
    (106, "atomic_xor_x2", Atomic(8, atomic::XOR)),
    (107, "atomic_inc_x2", Atomic(8, atomic::INC)),
    (108, "atomic_dec_x2", Atomic(8, atomic::DEC)),
];

/// The one transfer that only the FLAT encoding has.
pub(super) const ADD_BF16X2: u32 = 82;

/// What gfx942 adds or changes. Its adder keeps denormals.
static GFX942_TRANSFERS: &[(u8, &str, Transfer)] = &[
    (77, "atomic_add_f32", Atomic(4, atomic::add_float::<f32>)),
    (82, "atomic_pk_add_bf16", Atomic(4, atomic::add_bf16x2)),
];

/// The first of each tuple of vector registers that an instruction names.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    pub data: usize,
    /// `None` if it follows the first.
    pub second_data: Option<usize>,
    pub result: usize,
    /// Whether an atomic gives the old value back.
    pub returns: bool,
}

impl Registers {
    pub fn new(accumulators: bool, data: u32, result: u32, returns: bool) -> Self {
        let bank = if accumulators { ACC } else { 0 };
        Self {
            data: bank + data as usize,
            second_data: None,
            result: bank + result as usize,
            returns,
        }
    }

    /// The same tuples, from a later word.
    pub fn skip(self, words: usize) -> Self {
        Self {
            data: self.data + words,
            result: self.result + words,
            ..self
        }
    }
}

impl Transfer {
    pub fn look_up(chip: Chip, opcode: u32) -> Option<(&'static str, Self)> {
        let own = look_up(GFX942_TRANSFERS, opcode).filter(|_| chip == Chip::Gfx942);
        own.or_else(|| look_up(TRANSFERS, opcode))
    }

    pub fn size(self) -> usize {
        let (Load(size, _) | LoadSigned(size, _) | Store(size, _) | Atomic(size, _)) = self;
        size
    }

    /// Whether its `lds` bit is valid: it then loads into LDS and not a register.
    pub fn can_load_to_lds(self) -> bool {
        matches!(self, Load(..=4, Whole) | LoadSigned(_, Whole))
    }

    /// Its use of registers for data. The caller adds those of the address.
    pub fn effects(self, name: &str, path: Path, registers: Registers) -> Effects {
        let op = match self {
            Load(..) | LoadSigned(..) => MemoryOp::Load,
            Store(..) => MemoryOp::Store,
            Atomic(..) => MemoryOp::atomic(name),
        };
        let mut effects = Effects::of(Class::Memory(path, op));
        let words = self.size().div_ceil(4);
        if op != MemoryOp::Load {
            effects.reads.add_vectors(registers.data, words);
        }
        if op == MemoryOp::CompareSwap {
            let second = registers.second_data.unwrap_or(registers.data + words);
            effects.reads.add_vectors(second, words);
        }
        if op == MemoryOp::Load || op != MemoryOp::Store && registers.returns {
            effects.writes.add_vectors(registers.result, words);
        }
        effects
    }

    pub fn run(
        self,
        space: &mut dyn Space,
        at: &Addresses,
        mask: u64,
        registers: Registers,
        v: &mut [Row],
    ) -> Faulting {
        match self {
            Load(size, Whole) => space.load(at, mask, size, &mut v[registers.result..]),
            Load(size, part) | LoadSigned(size, part) => {
                let mut loaded = [[0; LANES]];
                space.load(at, mask, size, &mut loaded)?;
                let spare = if matches!(self, LoadSigned(..)) {
                    32 - 8 * size
                } else {
                    0
                };
                for lane in lanes(mask) {
                    let value = ((loaded[0][lane] as i32) << spare >> spare) as u32;
                    v[registers.result][lane] = part.place(value);
                }
                Ok(())
            }
            Store(size, High) => {
                space.store(at, mask, size, &[v[registers.data].map(|word| word >> 16)])
            }
            Store(size, _) => space.store(at, mask, size, &v[registers.data..]),
            Atomic(size, change) => {
                space.announce_updates(at, mask, size, &v[registers.data..])?;
                let words = size / 4;
                let second = registers.second_data.unwrap_or(registers.data + words);
                for lane in lanes(mask) {
                    let [a, b] = [registers.data, second].map(|first| {
                        v[first..][..words]
                            .iter()
                            .rfold(0, |high, row| high << 32 | u64::from(row[lane]))
                    });
                    let old = space.update(at[lane], lane, size, &|old| change(old, a, b))?;
                    for word in (0..words).filter(|_| registers.returns) {
                        v[registers.result + word][lane] = (old >> (32 * word)) as u32;
                    }
                }
                Ok(())
            }
        }
    }
}

impl Part {
    pub fn extract(self, register: u32) -> u32 {
        match self {
            Whole => register,
            Low => register & 0xffff,
            High => register >> 16,
        }
    }

    /// With ECC on, as on an MI250X or MI300X, a load into one half of a register clears the other.
    pub fn place(self, value: u32) -> u32 {
        match self {
            Whole => value,
            Low => value & 0xffff,
            High => value << 16,
        }
    }
}

/// Where each lane's word goes when an instruction moves data between memory and LDS.
pub(super) fn lds_addresses(m0: u32, offset: u64) -> Addresses {
    std::array::from_fn(|lane| {
        u64::from(m0 & 0xffff)
            .wrapping_add(offset)
            .wrapping_add(4 * lane as u64)
    })
}
