//! The matrix instructions of each chip, and their types and sizes.

use crate::instruction::look_up;
use crate::{Chip, LANES};
use Element::{Bf8, Brain, Double, Fp8, Half, Int8, Reduced, Single};

/// The type of the elements of A or B.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Element {
    Int8,
    Fp8,
    Bf8,
    Half,
    Brain,
    /// `xf32`: single precision, of whose fraction only ten bits are used.
    Reduced,
    Single,
    Double,
}

impl Element {
    pub fn bits(self) -> usize {
        match self {
            Int8 | Fp8 | Bf8 => 8,
            Half | Brain => 16,
            Reduced | Single => 32,
            Double => 64,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Of A and of B. They differ only between the 8-bit floats.
    pub elements: [Element; 2],
    /// The side of the square result.
    pub side: usize,
    /// The inner dimension.
    pub depth: usize,
    pub blocks: usize,
    /// Of every four elements along a row of A, two are zero and are not stored.
    pub is_sparse: bool,
}

impl Shape {
    pub fn of(chip: Chip, opcode: u32) -> Option<(&'static str, Self)> {
        match chip {
            Chip::Gfx90a => look_up(GFX90A, opcode),
            Chip::Gfx942 => look_up(GFX942, opcode),
        }
    }

    /// How many consecutive elements of one row of A, or of one column of B, a lane has.
    pub fn steps(self) -> usize {
        self.side * self.depth * self.blocks / LANES
    }

    /// How many elements of the result a lane has.
    pub fn items(self) -> usize {
        self.side * self.side * self.blocks / LANES
    }

    /// The block, row and column of the element of C or D that is a lane's `item`th.
    pub fn position(self, item: usize, lane: usize) -> (usize, usize, usize) {
        let (block, row) = match (self.elements[0], self.side) {
            (Double, 16) => (0, 4 * item + lane / 16),
            (Double, _) => (lane / 4 % 4, lane / 16),
            (_, 32) => (item / 16, item % 16 / 4 * 8 + lane / 32 * 4 + item % 4),
            (_, 16) => (item / 4, lane / 16 * 4 + item % 4),
            _ => (lane / 4, item),
        };
        (block, row, lane & (self.side - 1))
    }
}

const fn dense(element: Element, side: usize, depth: usize, blocks: usize) -> Shape {
    Shape {
        blocks,
        ..mixed([element; 2], side, depth)
    }
}

const fn mixed(elements: [Element; 2], side: usize, depth: usize) -> Shape {
    Shape {
        elements,
        side,
        depth,
        blocks: 1,
        is_sparse: false,
    }
}

const fn sparse(shape: Shape) -> Shape {
    Shape {
        is_sparse: true,
        ..shape
    }
}

#[rustfmt::skip]
static GFX90A: &[(u8, &str, Shape)] = &[
    (64, "v_mfma_f32_32x32x1f32", dense(Single, 32, 1, 2)),
    (65, "v_mfma_f32_16x16x1f32", dense(Single, 16, 1, 4)),
    (66, "v_mfma_f32_4x4x1f32", dense(Single, 4, 1, 16)),
    (68, "v_mfma_f32_32x32x2f32", dense(Single, 32, 2, 1)),
    (69, "v_mfma_f32_16x16x4f32", dense(Single, 16, 4, 1)),
    (72, "v_mfma_f32_32x32x4f16", dense(Half, 32, 4, 2)),
    (73, "v_mfma_f32_16x16x4f16", dense(Half, 16, 4, 4)),
    (74, "v_mfma_f32_4x4x4f16", dense(Half, 4, 4, 16)),
    (76, "v_mfma_f32_32x32x8f16", dense(Half, 32, 8, 1)),
    (77, "v_mfma_f32_16x16x16f16", dense(Half, 16, 16, 1)),
    (80, "v_mfma_i32_32x32x4i8", dense(Int8, 32, 4, 2)),
    (81, "v_mfma_i32_16x16x4i8", dense(Int8, 16, 4, 4)),
    (82, "v_mfma_i32_4x4x4i8", dense(Int8, 4, 4, 16)),
    (84, "v_mfma_i32_32x32x8i8", dense(Int8, 32, 8, 1)),
    (85, "v_mfma_i32_16x16x16i8", dense(Int8, 16, 16, 1)),
    (99, "v_mfma_f32_32x32x4bf16_1k", dense(Brain, 32, 4, 2)),
    (100, "v_mfma_f32_16x16x4bf16_1k", dense(Brain, 16, 4, 4)),
    (101, "v_mfma_f32_4x4x4bf16_1k", dense(Brain, 4, 4, 16)),
    (102, "v_mfma_f32_32x32x8bf16_1k", dense(Brain, 32, 8, 1)),
    (103, "v_mfma_f32_16x16x16bf16_1k", dense(Brain, 16, 16, 1)),
    (104, "v_mfma_f32_32x32x2bf16", dense(Brain, 32, 2, 2)),
    (105, "v_mfma_f32_16x16x2bf16", dense(Brain, 16, 2, 4)),
    (107, "v_mfma_f32_4x4x2bf16", dense(Brain, 4, 2, 16)),
    (108, "v_mfma_f32_32x32x4bf16", dense(Brain, 32, 4, 1)),
    (109, "v_mfma_f32_16x16x8bf16", dense(Brain, 16, 8, 1)),
    (110, "v_mfma_f64_16x16x4f64", dense(Double, 16, 4, 1)),
    (111, "v_mfma_f64_4x4x4f64", dense(Double, 4, 4, 4)),
];

#[rustfmt::skip]
static GFX942: &[(u8, &str, Shape)] = &[
    (62, "v_mfma_f32_16x16x8_xf32", dense(Reduced, 16, 8, 1)),
    (63, "v_mfma_f32_32x32x4_xf32", dense(Reduced, 32, 4, 1)),
    (64, "v_mfma_f32_32x32x1_2b_f32", dense(Single, 32, 1, 2)),
    (65, "v_mfma_f32_16x16x1_4b_f32", dense(Single, 16, 1, 4)),
    (66, "v_mfma_f32_4x4x1_16b_f32", dense(Single, 4, 1, 16)),
    (68, "v_mfma_f32_32x32x2_f32", dense(Single, 32, 2, 1)),
    (69, "v_mfma_f32_16x16x4_f32", dense(Single, 16, 4, 1)),
    (72, "v_mfma_f32_32x32x4_2b_f16", dense(Half, 32, 4, 2)),
    (73, "v_mfma_f32_16x16x4_4b_f16", dense(Half, 16, 4, 4)),
    (74, "v_mfma_f32_4x4x4_16b_f16", dense(Half, 4, 4, 16)),
    (76, "v_mfma_f32_32x32x8_f16", dense(Half, 32, 8, 1)),
    (77, "v_mfma_f32_16x16x16_f16", dense(Half, 16, 16, 1)),
    (80, "v_mfma_i32_32x32x4_2b_i8", dense(Int8, 32, 4, 2)),
    (81, "v_mfma_i32_16x16x4_4b_i8", dense(Int8, 16, 4, 4)),
    (82, "v_mfma_i32_4x4x4_16b_i8", dense(Int8, 4, 4, 16)),
    (86, "v_mfma_i32_32x32x16_i8", dense(Int8, 32, 16, 1)),
    (87, "v_mfma_i32_16x16x32_i8", dense(Int8, 16, 32, 1)),
    (93, "v_mfma_f32_32x32x4_2b_bf16", dense(Brain, 32, 4, 2)),
    (94, "v_mfma_f32_16x16x4_4b_bf16", dense(Brain, 16, 4, 4)),
    (95, "v_mfma_f32_4x4x4_16b_bf16", dense(Brain, 4, 4, 16)),
    (96, "v_mfma_f32_32x32x8_bf16", dense(Brain, 32, 8, 1)),
    (97, "v_mfma_f32_16x16x16_bf16", dense(Brain, 16, 16, 1)),
    (98, "v_smfmac_f32_16x16x32_f16", sparse(dense(Half, 16, 32, 1))),
    (100, "v_smfmac_f32_32x32x16_f16", sparse(dense(Half, 32, 16, 1))),
    (102, "v_smfmac_f32_16x16x32_bf16", sparse(dense(Brain, 16, 32, 1))),
    (104, "v_smfmac_f32_32x32x16_bf16", sparse(dense(Brain, 32, 16, 1))),
    (106, "v_smfmac_i32_16x16x64_i8", sparse(dense(Int8, 16, 64, 1))),
    (108, "v_smfmac_i32_32x32x32_i8", sparse(dense(Int8, 32, 32, 1))),
    (110, "v_mfma_f64_16x16x4_f64", dense(Double, 16, 4, 1)),
    (111, "v_mfma_f64_4x4x4_4b_f64", dense(Double, 4, 4, 4)),
    (112, "v_mfma_f32_16x16x32_bf8_bf8", mixed([Bf8, Bf8], 16, 32)),
    (113, "v_mfma_f32_16x16x32_bf8_fp8", mixed([Bf8, Fp8], 16, 32)),
    (114, "v_mfma_f32_16x16x32_fp8_bf8", mixed([Fp8, Bf8], 16, 32)),
    (115, "v_mfma_f32_16x16x32_fp8_fp8", mixed([Fp8, Fp8], 16, 32)),
    (116, "v_mfma_f32_32x32x16_bf8_bf8", mixed([Bf8, Bf8], 32, 16)),
    (117, "v_mfma_f32_32x32x16_bf8_fp8", mixed([Bf8, Fp8], 32, 16)),
    (118, "v_mfma_f32_32x32x16_fp8_bf8", mixed([Fp8, Bf8], 32, 16)),
    (119, "v_mfma_f32_32x32x16_fp8_fp8", mixed([Fp8, Fp8], 32, 16)),
    (120, "v_smfmac_f32_16x16x64_bf8_bf8", sparse(mixed([Bf8, Bf8], 16, 64))),
    (121, "v_smfmac_f32_16x16x64_bf8_fp8", sparse(mixed([Bf8, Fp8], 16, 64))),
    (122, "v_smfmac_f32_16x16x64_fp8_bf8", sparse(mixed([Fp8, Bf8], 16, 64))),
    (123, "v_smfmac_f32_16x16x64_fp8_fp8", sparse(mixed([Fp8, Fp8], 16, 64))),
    (124, "v_smfmac_f32_32x32x32_bf8_bf8", sparse(mixed([Bf8, Bf8], 32, 32))),
    (125, "v_smfmac_f32_32x32x32_bf8_fp8", sparse(mixed([Bf8, Fp8], 32, 32))),
    (126, "v_smfmac_f32_32x32x32_fp8_bf8", sparse(mixed([Fp8, Bf8], 32, 32))),
    (127, "v_smfmac_f32_32x32x32_fp8_fp8", sparse(mixed([Fp8, Fp8], 32, 32))),
];
