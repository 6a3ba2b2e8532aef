//! What an instruction uses and what sort it is, for those who watch it run.

use crate::CacheOp;
use crate::operand::Uniform;
use crate::wave::ACC;

const SCALARS: usize = 128;
const WORDS: usize = (SCALARS + 2 * ACC) / 64;

/// The registers that an instruction names, and its part in the program.
///
/// EXEC, M0 and SCC are left out where they are implicit, as is the offset that M0 may add to a
/// register's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// Its operands.
    pub reads: RegisterSet,
    /// Its results.
    pub writes: RegisterSet,
    /// What sort of instruction it is.
    pub class: Class,
}

/// A sort of instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Class {
    /// Anything that is complete when the next instruction starts.
    #[default]
    Compute,
    /// On hardware it completes later, and `s_waitcnt` waits for it.
    Memory(Path, MemoryOp),
    /// `s_waitcnt`, with how many instructions may stay outstanding.
    Wait {
        /// `vmcnt`.
        vector: u8,
        /// `lgkmcnt`.
        local: u8,
    },
    /// `s_barrier`.
    Barrier,
    /// `ds_gws_init` or `ds_gws_barrier`. A wave executes the latter until the barrier opens.
    GridBarrier,
    /// It may jump this many bytes from the next instruction.
    Branch(i32),
    /// It jumps, and saves the address of the next instruction.
    Call,
    /// It jumps to an address in registers, as a return does.
    Jump,
}

/// The way that a memory instruction takes, which decides how it is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// Counted by `vmcnt`, in order.
    Vector,
    /// Counted by `lgkmcnt`, in order.
    Lds,
    /// Counted by both.
    Flat,
    /// Counted by `lgkmcnt`, in any order.
    Scalar,
}

/// What a memory instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryOp {
    /// A load, which may be an atomic one.
    Load,
    /// A store, which may be an atomic one.
    Store,
    /// An atomic exchange.
    Swap,
    /// An atomic compare-and-swap.
    CompareSwap,
    /// Any other read-modify-write.
    Arithmetic,
    /// It acts on a cache.
    Cache(CacheOp),
    /// It reads a clock.
    Clock,
    /// It touches no memory, like an exchange between lanes.
    Other,
}

impl MemoryOp {
    /// Which read-modify-write a mnemonic stands for.
    pub(crate) fn atomic(name: &str) -> Self {
        if name.contains("cmpswap") || name.contains("cmpst") {
            Self::CompareSwap
        } else if name.contains("swap") || name.contains("wrxchg") {
            Self::Swap
        } else {
            Self::Arithmetic
        }
    }
}

/// One register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    /// By its operand number.
    Scalar(u8),
    /// The accumulation registers follow the 256 others.
    Vector(u16),
}

impl std::fmt::Display for Register {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Scalar(106) => f.write_str("vcc_lo"),
            Self::Scalar(107) => f.write_str("vcc_hi"),
            Self::Scalar(number) => write!(f, "s{number}"),
            Self::Vector(number @ ..256) => write!(f, "v{number}"),
            Self::Vector(number) => write!(f, "a{}", number - 256),
        }
    }
}

/// A set of scalar and vector registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet([u64; WORDS]);

impl RegisterSet {
    pub(crate) fn add_scalars(&mut self, first: u8, count: usize) {
        self.add(first.into()..SCALARS.min(usize::from(first) + count));
    }

    pub(crate) fn add_vectors(&mut self, first: usize, count: usize) {
        self.add(SCALARS + first..SCALARS + (2 * ACC).min(first + count));
    }

    /// Adds an operand's registers, if it is not a constant.
    pub(crate) fn add_uniform(&mut self, operand: Uniform, count: usize) {
        if let Uniform::Register(first) = operand {
            self.add_scalars(first, count);
        }
    }

    fn add(&mut self, bits: std::ops::Range<usize>) {
        bits.for_each(|bit| self.0[bit / 64] |= 1 << (bit % 64));
    }

    /// Adds those of another set.
    #[inline]
    pub fn extend(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(a, b)| *a |= b);
    }

    /// Takes out those of another set.
    pub fn remove(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(a, b)| *a &= !b);
    }

    /// Whether a register is in both.
    #[inline]
    pub fn meets(&self, other: &Self) -> bool {
        let pairs = self.0.iter().zip(&other.0);
        pairs.fold(0, |common, (a, b)| common | a & b) != 0
    }

    /// Whether it holds no register.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.meets(self)
    }

    /// The registers that are in both.
    pub fn common(&self, other: &Self) -> impl Iterator<Item = Register> {
        let bits = (0..WORDS).flat_map(|word| {
            crate::row::lanes(self.0[word] & other.0[word]).map(move |bit| 64 * word + bit)
        });
        bits.map(|bit| match bit.checked_sub(SCALARS) {
            Some(number) => Register::Vector(number as u16),
            None => Register::Scalar(bit as u8),
        })
    }
}

impl Effects {
    pub(crate) fn of(class: Class) -> Self {
        Self {
            class,
            ..Self::default()
        }
    }
}
