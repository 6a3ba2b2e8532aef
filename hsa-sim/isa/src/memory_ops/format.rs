//! Buffer loads and stores that convert between a format in memory and one in registers.

use super::transfer::{Part, Transfer};
use crate::float::Format;
use crate::instruction::look_up;
use crate::row::{Row, lanes};
use crate::space::{Addresses, Faulting, Space};
use crate::{FaultKind, LANES};

/// How components lie in registers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Words,
    /// Two to a register.
    Halves,
    HighHalf,
}

#[derive(Clone, Copy)]
pub(super) struct Formatted {
    stores: bool,
    components: usize,
    layout: Layout,
}

const fn load(components: usize, layout: Layout) -> Formatted {
    Formatted {
        stores: false,
        components,
        layout,
    }
}

const fn store(components: usize, layout: Layout) -> Formatted {
    Formatted {
        stores: true,
        components,
        layout,
    }
}

static OPS: &[(u8, &str, Formatted)] = &[
    (0, "load_format_x", load(1, Layout::Words)),
    (1, "load_format_xy", load(2, Layout::Words)),
    (2, "load_format_xyz", load(3, Layout::Words)),
    (3, "load_format_xyzw", load(4, Layout::Words)),
    (4, "store_format_x", store(1, Layout::Words)),
    (5, "store_format_xy", store(2, Layout::Words)),
    (6, "store_format_xyz", store(3, Layout::Words)),
    (7, "store_format_xyzw", store(4, Layout::Words)),
    (8, "load_format_d16_x", load(1, Layout::Halves)),
    (9, "load_format_d16_xy", load(2, Layout::Halves)),
    (10, "load_format_d16_xyz", load(3, Layout::Halves)),
    (11, "load_format_d16_xyzw", load(4, Layout::Halves)),
    (12, "store_format_d16_x", store(1, Layout::Halves)),
    (13, "store_format_d16_xy", store(2, Layout::Halves)),
    (14, "store_format_d16_xyz", store(3, Layout::Halves)),
    (15, "store_format_d16_xyzw", store(4, Layout::Halves)),
    (38, "load_format_d16_hi_x", load(1, Layout::HighHalf)),
    (39, "store_format_d16_hi_x", store(1, Layout::HighHalf)),
];

/// The bits of each component, lowest first, for each data format.
const WIDTHS: [&[u32]; 16] = [
    &[],
    &[8],
    &[16],
    &[8, 8],
    &[32],
    &[16, 16],
    &[11, 11, 10],
    &[10, 11, 11],
    &[2, 10, 10, 10],
    &[10, 10, 10, 2],
    &[8; 4],
    &[32; 2],
    &[16; 4],
    &[32; 3],
    &[32; 4],
    &[],
];

/// What a component's bits stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Number {
    /// A fraction of the largest value.
    Normalised,
    /// A whole number, which is a float in the register.
    Scaled,
    Integer,
    Float,
}

/// One component in memory, and the float format that its register has.
struct Component {
    number: Number,
    signed: bool,
    width: u32,
    register: Format,
}

impl Component {
    fn largest(&self) -> i64 {
        (1 << (self.width - u32::from(self.signed))) - 1
    }

    /// Floats of 10 and 11 bits are like halves without a sign.
    fn float(&self) -> Format {
        match self.width {
            32 => Format::SINGLE,
            width => Format {
                exponent_bits: 5,
                fraction_bits: (width as u8 - 5).min(10),
            },
        }
    }

    fn unpack(&self, bits: u32) -> u32 {
        let spare = if self.signed { 64 - self.width } else { 0 };
        let whole = i64::from(bits) << spare >> spare;
        self.register.encode(match self.number {
            Number::Integer => return whole as u32,
            Number::Float if self.float() == self.register => return bits,
            Number::Float => self.float().decode(bits.into()),
            Number::Scaled => whole as f64,
            Number::Normalised => (whole as f64 / self.largest() as f64).max(-1.0),
        }) as u32
    }

    fn pack(&self, bits: u32) -> u32 {
        let value = self.register.decode(bits.into());
        let whole = match self.number {
            Number::Float if self.float() == self.register => return bits,
            Number::Float if self.width < 16 && value < 0.0 => return 0,
            Number::Float => return self.float().encode(value) as u32,
            Number::Integer if !self.signed => bits.into(),
            Number::Integer if self.register == Format::HALF => (bits as i16).into(),
            Number::Integer => (bits as i32).into(),
            Number::Scaled => value as i64,
            Number::Normalised => {
                (value.max(-1.0) * self.largest() as f64).round_ties_even() as i64
            }
        };
        whole.clamp(
            if self.signed { !self.largest() } else { 0 },
            self.largest(),
        ) as u32
    }
}

impl Formatted {
    pub fn look_up(opcode: u32) -> Option<(&'static str, Self)> {
        look_up(OPS, opcode)
    }

    /// The plain transfer that uses the same registers.
    pub fn in_registers(self) -> Transfer {
        let size = 4 * (self.place(self.components - 1).0 + 1);
        if self.stores {
            Transfer::Store(size, Part::Whole)
        } else {
            Transfer::Load(size, Part::Whole)
        }
    }

    fn place(self, component: usize) -> (usize, Part) {
        match self.layout {
            Layout::Words => (component, Part::Whole),
            Layout::Halves if component.is_multiple_of(2) => (component / 2, Part::Low),
            Layout::Halves | Layout::HighHalf => (component / 2, Part::High),
        }
    }

    /// `own` is an instruction's format, which replaces that in the resource's `flags`.
    /// The masks are of the active lanes, and of those of them that are in range.
    pub fn run(
        self,
        own: Option<u32>,
        flags: u32,
        space: &mut dyn Space,
        at: &Addresses,
        [exec, inside]: [u64; 2],
        rows: &mut [Row],
    ) -> Faulting {
        let (data, number) = own.map_or((flags >> 15 & 15, flags >> 12 & 7), |own| {
            (own & 15, own >> 4)
        });
        let widths = WIDTHS[data as usize];
        let size = widths.iter().sum::<u32>() as usize / 8;
        let kind = [
            Number::Normalised,
            Number::Scaled,
            Number::Integer,
            Number::Float,
        ][number as usize / 2];
        if size == 0
            || number == 6
            || (kind == Number::Float && widths.iter().any(|&width| width < 10))
        {
            return Err(FaultKind::Unsupported(
                "buffer_*_format, with a reserved format,",
            ));
        }
        let register = if self.layout == Layout::Words {
            Format::SINGLE
        } else {
            Format::HALF
        };
        // With the word that holds it, its offset there, and its mask.
        let component = |index: usize| {
            let (width, start) = (*widths.get(index)?, widths[..index].iter().sum::<u32>());
            let component = Component {
                number: kind,
                signed: number % 2 == 1,
                width,
                register,
            };
            Some((
                component,
                start as usize / 32,
                start % 32,
                u32::MAX >> (32 - width),
            ))
        };

        let mut element = [[0; LANES]; 4];
        if self.stores {
            for index in 0..self.components {
                let Some((component, word, shift, mask)) = component(index) else {
                    break;
                };
                let (row, part) = self.place(index);
                for lane in lanes(inside) {
                    element[word][lane] |=
                        (component.pack(part.extract(rows[row][lane])) & mask) << shift;
                }
            }
            return space.store(at, inside, size, &element);
        }
        space.load(at, inside, size, &mut element)?;
        let one = if kind == Number::Integer {
            1
        } else {
            register.encode(1.0) as u32
        };
        for index in 0..self.components {
            // 0 and 1 are those constants, and 4 to 7 are components. A missing fourth is one.
            let select = if own.is_some() {
                4 + index
            } else {
                flags as usize >> (3 * index) & 7
            };
            let (source, (row, part)) =
                (select.checked_sub(4).and_then(component), self.place(index));
            for lane in lanes(exec) {
                let value = match &source {
                    Some((component, word, shift, mask)) => {
                        component.unpack(element[*word][lane] >> shift & mask)
                    }
                    None if select == 1 || (select == 7 && inside >> lane & 1 != 0) => one,
                    None => 0,
                };
                let shares_register = self.layout == Layout::Halves && part == Part::High;
                rows[row][lane] =
                    part.place(value) | if shares_register { rows[row][lane] } else { 0 };
            }
        }
        Ok(())
    }
}
