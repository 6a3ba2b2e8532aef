//! Matrix fused multiply-add: `D = A × B + C` for one or more blocks spread over a whole wave.
//!
//! Chapter 7 of the MI200 and MI300 ISA references gives the layouts and the treatment of denormals.

mod shapes;

use super::fields::operand_numbers;
use super::source::Place;
use crate::float::{F16, Float, Float8, Format};
use crate::instruction::{Bits, Instruction};
use crate::operand::Type;
use crate::wave::{ACC, Mode, Wave};
use crate::{Chip, Effects, LANES};
use shapes::Element::{Bf8, Brain, Double, Fp8, Half, Int8, Reduced, Single};
use shapes::{Element, Shape};

/// The most elements of A or B that a lane has.
const MOST_STEPS: usize = 16;

struct Mfma {
    chip: Chip,
    shape: Shape,
    /// A, B and C.
    places: [Place; 3],
    to: usize,
    /// `cbsz` and `abid`: each aligned set of blocks shares the A of one of them.
    shared_blocks: usize,
    chosen_block: usize,
    /// `blgp`: a rearrangement of the lanes of B.
    pattern: u32,
    /// Whether A, B and C are negated.
    negated: [bool; 3],
    /// For a sparse A: the register that says where its elements belong, and the first bit to use.
    indices: Option<(Place, usize)>,
}

pub(super) fn decode(bits: Bits) -> Option<Instruction> {
    let (name, shape) = Shape::of(bits.chip, bits.field(16, 7))?;
    let is_double = shape.elements[0] == Double;
    let kind = if is_double { Type::F64 } else { Type::F32 };
    let bank = |bit| if bits.flag(bit) { ACC } else { 0 };
    let place = |at: usize, bank| match Place::decode(operand_numbers(bits)[at], kind, None)? {
        Place::Vector(register) => Some(Place::Vector(register + bank as u16)),
        uniform => Some(uniform),
    };
    let (cbsz, abid, blgp) = (bits.field(8, 3), bits.field(11, 4), bits.field(61, 3));
    let mut mfma = Mfma {
        chip: bits.chip,
        shape,
        places: [
            place(0, bank(59))?,
            place(1, bank(60))?,
            place(2, bank(15))?,
        ],
        to: bits.field(0, 8) as usize + bank(15),
        shared_blocks: 1,
        chosen_block: 0,
        pattern: 0,
        negated: [false; 3],
        indices: None,
    };
    if shape.is_sparse {
        // The result is added to, and the third operand has the indices: a bit for each step.
        let set = if cbsz & 3 == 0 { abid as usize } else { 0 };
        mfma.indices = Some((place(2, 0)?, set * shape.steps() % 32));
        mfma.places[2] = Place::Vector(mfma.to as u16);
    } else if is_double {
        // Double precision has no broadcasts. gfx942 uses their bits for signs.
        mfma.negated = [0, 1, 2].map(|at| bits.chip == Chip::Gfx942 && blgp >> at & 1 != 0);
    } else {
        mfma.shared_blocks = shape.blocks.min(1 << cbsz);
        mfma.chosen_block = abid as usize % mfma.shared_blocks;
        mfma.pattern = blgp;
    }
    let effects = mfma.effects();
    Some(
        Instruction::vectorised(
            [name, ""],
            #[inline(always)]
            move |context| {
                mfma.run(context.wave);
                Ok(())
            },
        )
        .with(effects),
    )
}

impl Mfma {
    fn effects(&self) -> Effects {
        let shape = self.shape;
        let [a, b] = shape
            .elements
            .map(|element| shape.steps() * element.bits() / 32);
        let sum = shape.items() * if shape.elements[0] == Double { 2 } else { 1 };
        let counts = [if shape.is_sparse { a / 2 } else { a }, b, sum];
        let mut effects = Effects::default();
        for (place, count) in self.places.iter().zip(counts) {
            place.add_to(&mut effects.reads, count);
        }
        if let Some((place, _)) = self.indices {
            place.add_to(&mut effects.reads, 1);
        }
        effects.writes.add_vectors(self.to, sum);
        effects
    }

    /// Every lane takes part, whatever EXEC says.
    #[inline(always)]
    fn run(&self, wave: &mut Wave) {
        let Shape {
            side,
            depth,
            blocks,
            ..
        } = self.shape;
        let (steps, items) = (self.shape.steps(), self.shape.items());
        let (a, b) = (self.unpack(0, wave), self.unpack(1, wave));
        let words = if self.shape.elements[0] == Double {
            2
        } else {
            1
        };
        let parts = depth / steps;
        let mut result = [[0; LANES]; 32];
        for (item, rows) in result.chunks_mut(words).take(items).enumerate() {
            for lane in 0..LANES {
                let (block, row, column) = self.shape.position(item, lane);
                let a_block = (block & !(self.shared_blocks - 1)) + self.chosen_block;
                let mut sum = read(self.places[2], wave, item * words, lane);
                sum ^= u64::from(self.negated[2]) << 63;
                for part in 0..parts {
                    let a = &a[row + side * (a_block + blocks * part)];
                    let b = &b[self.lane_of_b(column + side * (block + blocks * part))];
                    sum = self.accumulate(&a[..steps], &b[..steps], sum);
                }
                for (word, row) in rows.iter_mut().enumerate() {
                    row[lane] = (sum >> (32 * word)) as u32;
                }
            }
        }
        wave.v[self.to..][..items * words].copy_from_slice(&result[..items * words]);
    }

    /// Each lane's elements of A (0) or B (1).
    #[inline(never)]
    fn unpack(&self, matrix: usize, wave: &Wave) -> [[f64; MOST_STEPS]; LANES] {
        let element = self.shape.elements[matrix];
        let indices = self.indices.filter(|_| matrix == 0);
        let stored = self.shape.steps() >> u8::from(indices.is_some());
        let mut lanes = [[0.0; MOST_STEPS]; LANES];
        for (lane, values) in lanes.iter_mut().enumerate() {
            for at in 0..stored {
                let offset = at * element.bits();
                let bits = read(self.places[matrix], wave, offset / 32, lane) >> (offset % 32);
                let value = self.value(element, bits, wave.mode);
                let step = indices.map_or(at, |(place, first)| {
                    at / 2 * 4 + (place.lane(wave, 0, lane) >> (first + 2 * at) & 3) as usize
                });
                values[step] = if self.negated[matrix] { -value } else { value };
            }
        }
        lanes
    }

    /// gfx90a flushes 16-bit denormals whatever the mode, and gfx942 keeps them.
    fn value(&self, element: Element, bits: u64, mode: Mode) -> f64 {
        let is_gfx90a = self.chip == Chip::Gfx90a;
        match element {
            Int8 => (bits as i8).into(),
            Fp8 => Float8::FP8.decode(bits as u8).into(),
            Bf8 => Float8::BF8.decode(bits as u8).into(),
            Half if is_gfx90a => F16::with_bits(bits).flushed().wide(),
            Half => F16::with_bits(bits).wide(),
            Brain if is_gfx90a => f32::with_bits(bits << 16).flushed().wide(),
            Brain => f32::with_bits(bits << 16).wide(),
            Reduced => f32::with_bits(bits & !0x1fff).wide(),
            Single if !is_gfx90a && mode.flushes_inputs(Format::SINGLE) => {
                f32::with_bits(bits).flushed().wide()
            }
            Single => f32::with_bits(bits).wide(),
            Double => f64::with_bits(bits),
        }
    }

    /// Adds one lane's worth of products to the bits of a sum.
    #[inline(always)]
    fn accumulate(&self, a: &[f64], b: &[f64], sum: u64) -> u64 {
        let dot = || a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let single = f32::with_bits(sum);
        match self.shape.elements[0] {
            Int8 => (sum as i32).wrapping_add(dot() as i32) as u64,
            Single => (a[0] as f32).mul_add(b[0] as f32, single).bits(),
            Double => a[0].mul_add(b[0], f64::with_bits(sum)).bits(),
            _ if self.chip == Chip::Gfx90a => f32::nearest(dot() + single.flushed().wide())
                .flushed()
                .bits(),
            _ => f32::nearest(dot() + single.wide()).bits(),
        }
    }

    #[inline(always)]
    fn lane_of_b(&self, lane: usize) -> usize {
        match self.pattern {
            0 => lane,
            1 => lane % 32,
            2 => lane % 32 + 32,
            3 => (lane + 16) % LANES,
            quarter => lane % 16 + 16 * (quarter as usize - 4),
        }
    }
}

/// Two words of a tuple. A constant stands for every element.
#[inline(always)]
fn read(place: Place, wave: &Wave, word: usize, lane: usize) -> u64 {
    u64::from(place.lane(wave, word, lane)) | u64::from(place.next().lane(wave, word, lane)) << 32
}
