//! A wave at an instruction, as an observer sees it, and copies of it that run in step.

use std::ops::Range;

use crate::code::Entry;
use crate::context::{Context, Stop, Temporaries};
use crate::observer::Watch;
use crate::row::Row;
use crate::space::Lds;
use crate::wave::{ACC, EXEC, Mode, Wave};
use crate::{Class, Effects, Memory, MemoryOp, Register, RegisterSet};

/// A wave and the instruction that it is at.
pub struct Position<'a> {
    pub(crate) entry: &'a Entry,
    pub(crate) wave: &'a Wave,
    pub(crate) lds: &'a Lds,
    pub(crate) temporaries: &'a mut Temporaries,
}

/// A copy of a wave's registers and scratch.
pub struct WaveReplica(pub(crate) Wave);

impl Default for WaveReplica {
    fn default() -> Self {
        Self(Wave::new(0))
    }
}

/// A copy of a group's LDS.
#[derive(Clone, Default)]
pub struct LdsReplica(pub(crate) Lds);

impl LdsReplica {
    /// Its contents.
    pub fn bytes(&mut self) -> &mut [u8] {
        self.0.contents_mut()
    }

    /// Sets each byte of these ranges, as far as they lie in LDS, to what `byte_at` gives for its offset.
    pub fn fill(&mut self, ranges: &[Range<usize>], byte_at: impl Fn(usize) -> u8) {
        let bytes = self.bytes();
        for range in ranges {
            let [start, end] = [range.start, range.end].map(|at| at.min(bytes.len()));
            for (offset, byte) in (start..).zip(&mut bytes[start..end]) {
                *byte = byte_at(offset);
            }
        }
    }
}

/// How an instruction went on a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replayed {
    /// It is at the same instruction as the wave.
    InStep,
    /// It has gone elsewhere.
    Branched,
    /// It faulted, where the wave did not.
    Faulted,
}

impl WaveReplica {
    /// Its active lanes.
    pub fn exec(&self) -> u64 {
        self.0.exec()
    }

    /// The address of its next instruction.
    pub fn pc(&self) -> u64 {
        self.0.pc
    }

    /// Makes that another instruction. A copy of a wave is already past the one that the wave is at.
    pub fn jump_to(&mut self, pc: u64) {
        self.0.pc = pc;
    }

    /// Becomes equal to another.
    pub fn copy_from(&mut self, other: &Self) {
        self.0.copy_from(&other.0);
    }

    /// The bits in which its registers differ from another's, or `None` if their scratch differs.
    pub fn differences(&self, Self(other): &Self) -> Option<Differences> {
        let own = &self.0;
        let scalars = (0..EXEC).map(|number| (number, own.s[number] ^ other.s[number]));
        let banks = [0, ACC].map(|bank| bank..bank + own.vector_count.min(ACC));
        let rows = banks.into_iter().flatten();
        let bits = |row: usize| std::array::from_fn(|lane| own.v[row][lane] ^ other.v[row][lane]);
        (own.scratch == other.scratch).then(|| Differences {
            scalars: scalars.filter(|&(_, bits)| bits != 0).collect(),
            vectors: (rows.filter(|&row| own.v[row] != other.v[row]))
                .map(|row| (row, bits(row)))
                .collect(),
        })
    }

    /// Inverts those bits.
    pub fn flip(&mut self, differences: &Differences) {
        for &(number, bits) in &differences.scalars {
            self.0.s[number] ^= bits;
        }
        for (row, bits) in &differences.vectors {
            (self.0.v[*row].iter_mut().zip(bits)).for_each(|(value, bits)| *value ^= bits);
        }
    }
}

/// Bits of a wave's registers.
#[derive(PartialEq)]
pub struct Differences {
    scalars: Vec<(u8, u32)>,
    vectors: Vec<(usize, Row)>,
}

impl Differences {
    /// The registers that have any.
    pub fn registers(&self) -> RegisterSet {
        let mut set = RegisterSet::default();
        (self.scalars.iter()).for_each(|&(number, _)| set.add_scalars(number, 1));
        (self.vectors.iter()).for_each(|&(row, _)| set.add_vectors(row, 1));
        set
    }

    /// Forgets the bits of these registers.
    pub fn remove(&mut self, registers: &RegisterSet) {
        for register in registers.common(registers) {
            match register {
                Register::Scalar(number) => self.scalars.retain(|it| it.0 != number),
                Register::Vector(row) => self.vectors.retain(|it| it.0 != usize::from(row)),
            }
        }
    }
}

impl Position<'_> {
    /// The address of the instruction.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.entry.pc
    }

    /// The address that follows it.
    #[inline]
    pub fn next_pc(&self) -> u64 {
        self.entry.next_pc
    }

    /// What it uses.
    #[inline]
    pub fn effects(&self) -> &Effects {
        &self.entry.effects
    }

    /// Whether M0 moves the vector registers that it names.
    #[inline]
    pub fn is_indexed(&self) -> bool {
        self.wave.mode.has(Mode::INDEXING)
    }

    /// The wave's index in its group.
    #[inline]
    pub fn wave(&self) -> usize {
        self.wave.index as usize
    }

    /// The active lanes.
    #[inline]
    pub fn exec(&self) -> u64 {
        self.wave.exec()
    }

    /// Makes a replica equal to the wave.
    pub fn copy_wave(&self, into: &mut WaveReplica) {
        into.0.copy_from(self.wave);
    }

    /// Makes a replica equal to the group's LDS.
    pub fn copy_lds(&self, into: &mut LdsReplica) {
        into.0.clone_from(self.lds);
    }

    /// Runs the instruction, which the wave has just executed, on a replica.
    pub fn replay(
        &mut self,
        WaveReplica(wave): &mut WaveReplica,
        LdsReplica(lds): &mut LdsReplica,
        memory: &mut dyn Memory,
    ) -> Replayed {
        let Effects { writes, class, .. } = &self.entry.effects;
        if *class == Class::GridBarrier {
            // The wave alone is counted there.
            wave.pc = self.wave.pc;
            return Replayed::InStep;
        }
        wave.pc = self.entry.next_pc;
        if matches!(class, Class::Memory(_, MemoryOp::Clock)) {
            // Time has passed, and the replica must not differ for that.
            for register in writes.common(writes) {
                if let Register::Scalar(number) = register {
                    wave.s[number] = self.wave.s[number];
                }
            }
            return Replayed::InStep;
        }
        let mut context = Context {
            wave,
            lds,
            memory,
            temporaries: self.temporaries,
            watch: Watch(None),
        };
        match (self.entry.action)(&mut context) {
            Err(Stop::Fault(_)) => Replayed::Faulted,
            _ if wave.pc != self.wave.pc => Replayed::Branched,
            _ => Replayed::InStep,
        }
    }
}
