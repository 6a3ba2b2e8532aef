//! The registers of one wave.

use std::ops::{Deref, DerefMut, Index, IndexMut};

use crate::LANES;
use crate::float::{Format, Rounding};
use crate::row::Row;
use crate::space::Scratch;

pub(crate) const VCC: u8 = 106;
pub(crate) const M0: u8 = 124;
pub(crate) const EXEC: u8 = 126;
/// The index of the first accumulation register in the vector file.
pub(crate) const ACC: usize = 256;
/// A row that is no register, for data on its way between memory and LDS.
pub(crate) const SPARE: usize = 2 * ACC;
/// A tuple of up to 32 registers may start at the last one.
const VECTOR_ROWS: usize = 2 * ACC + 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Ready,
    AtBarrier,
    Ended,
}

/// The `MODE` hardware register.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mode(pub u32);

impl Mode {
    pub const DX10_CLAMP: u32 = 1 << 8;
    pub const IEEE: u32 = 1 << 9;
    pub const FP16_OVERFLOW: u32 = 1 << 23;
    pub const INDEXING: u32 = 1 << 27;
    pub const SKIP_VECTOR: u32 = 1 << 28;

    pub fn has(self, bit: u32) -> bool {
        self.0 & bit != 0
    }

    pub fn set(&mut self, bit: u32, on: bool) {
        self.0 = self.0 & !bit | if on { bit } else { 0 };
    }

    /// Half and double precision share their fields, which follow those of single precision.
    fn fields(self, format: Format) -> u32 {
        if format == Format::SINGLE {
            self.0
        } else {
            self.0 >> 2
        }
    }

    pub fn rounding(self, format: Format) -> Rounding {
        use Rounding::{Down, Nearest, TowardZero, Up};
        [Nearest, Up, Down, TowardZero][self.fields(format) as usize & 3]
    }

    pub fn flushes_inputs(self, format: Format) -> bool {
        self.fields(format) & 0x10 == 0
    }

    pub fn flushes_results(self, format: Format) -> bool {
        self.fields(format) & 0x20 == 0
    }

    /// Whether arithmetic is the host's: round to nearest, keep denormals, overflow to infinity.
    pub fn is_like_host(self) -> bool {
        self.0 & (0xff | Self::FP16_OVERFLOW) == 0xf0
    }
}

/// The scalar registers, by operand number. No number is out of range.
pub(crate) struct Scalars([u32; 256]);

impl Scalars {
    /// `first` comes from a 7-bit field.
    pub fn tuple(&mut self, first: u8, count: u8) -> &mut [u32] {
        &mut self.0[first.into()..][..count.into()]
    }

    pub fn pair(&self, first: u8) -> u64 {
        u64::from(self[first]) | u64::from(self[first.wrapping_add(1)]) << 32
    }

    pub fn set_pair(&mut self, first: u8, value: u64) {
        self[first] = value as u32;
        self[first.wrapping_add(1)] = (value >> 32) as u32;
    }
}

impl Index<u8> for Scalars {
    type Output = u32;

    fn index(&self, number: u8) -> &u32 {
        &self.0[usize::from(number)]
    }
}

impl IndexMut<u8> for Scalars {
    fn index_mut(&mut self, number: u8) -> &mut u32 {
        &mut self.0[usize::from(number)]
    }
}

/// The vector registers, aligned to a cache line. Only those that are used take up memory.
pub(crate) struct Vectors {
    words: Vec<u32>,
    start: usize,
}

impl Vectors {
    fn new() -> Self {
        // Zeroed memory is lazy only at the allocator's own alignment.
        let words = vec![0; (VECTOR_ROWS + 1) * LANES];
        let start = words.as_ptr().addr().wrapping_neg() % 64 / 4;
        Self { words, start }
    }
}

impl Deref for Vectors {
    type Target = [Row];

    #[inline(always)]
    fn deref(&self) -> &[Row] {
        self.words[self.start..].as_chunks().0
    }
}

impl DerefMut for Vectors {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Row] {
        self.words[self.start..].as_chunks_mut().0
    }
}

pub(crate) struct Wave {
    pub s: Scalars,
    /// Like the hardware's, they start with whatever an earlier wave left.
    pub v: Vectors,
    /// While an instruction runs, the address of the next.
    pub pc: u64,
    pub scc: bool,
    pub mode: Mode,
    pub state: State,
    /// The wave's index in its group.
    pub index: u32,
    /// The accelerator die that it runs on.
    pub die: u32,
    /// The shader engine of that die, and the compute unit of that engine.
    pub engine: u32,
    pub unit: u32,
    /// While it waits at a barrier of the whole grid, what it was given on arriving.
    pub grid_ticket: Option<u64>,
    pub scratch: Scratch,
    /// How many vector registers the kernel has, of both kinds together.
    pub vector_count: usize,
}

impl Wave {
    pub fn new(index: u32) -> Self {
        Self {
            s: Scalars([0; 256]),
            v: Vectors::new(),
            pc: 0,
            scc: false,
            mode: Mode::default(),
            state: State::Ended,
            index,
            die: 0,
            engine: 0,
            unit: 0,
            grid_ticket: None,
            scratch: Scratch::default(),
            vector_count: 0,
        }
    }

    /// Becomes equal to another wave, in the registers that its kernel has.
    pub fn copy_from(&mut self, other: &Self) {
        self.s.0 = other.s.0;
        for bank in [0, ACC] {
            let rows = bank..bank + other.vector_count.min(ACC);
            self.v[rows.clone()].copy_from_slice(&other.v[rows]);
        }
        self.pc = other.pc;
        self.scc = other.scc;
        self.mode = other.mode;
        self.state = other.state;
        self.index = other.index;
        self.die = other.die;
        self.engine = other.engine;
        self.unit = other.unit;
        self.scratch.clone_from(&other.scratch);
        self.vector_count = other.vector_count;
    }

    pub fn exec(&self) -> u64 {
        self.s.pair(EXEC)
    }

    /// Jumps by a signed 16-bit count of words.
    pub fn branch(&mut self, words: u64) {
        self.pc = self.pc.wrapping_add_signed(i64::from(words as i16) * 4);
    }
}
