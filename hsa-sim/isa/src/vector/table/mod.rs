//! The lane-wise opcodes. A function's signature gives the types of its operands and result:
//! a `bool` operand is a lane mask, and a `bool` result goes to one.

mod bitwise;
mod builder;
mod compare;
mod convert;
mod float;
mod float8;
mod integer;
mod narrow;

use std::sync::LazyLock;

use crate::Chip;

pub(super) use builder::Table;
pub(super) use narrow::masked_sad;

pub(super) fn of(chip: Chip) -> &'static Table {
    static GFX90A: LazyLock<Table> = LazyLock::new(|| build(Chip::Gfx90a));
    static GFX942: LazyLock<Table> = LazyLock::new(|| build(Chip::Gfx942));
    match chip {
        Chip::Gfx90a => &GFX90A,
        Chip::Gfx942 => &GFX942,
    }
}

fn build(chip: Chip) -> Table {
    let mut table = Table::new(chip);
    bitwise::add(&mut table);
    compare::add(&mut table);
    convert::add(&mut table);
    float::add(&mut table);
    integer::add(&mut table);
    narrow::add(&mut table);
    if chip == Chip::Gfx942 {
        float8::add(&mut table);
    }
    table
}
