//! From the operand fields of any encoding to sources and a destination.

use super::execute::Pass;
use super::opcode::{Form, Opcode};
use super::result::Destination;
use super::source::{Place, Source, V0};
use crate::instruction::Bits;
use crate::operand::{LITERAL, Type};
use crate::wave::{ACC, VCC};

/// The three operand fields of VOP3 and VOP3P.
pub(super) fn operand_numbers(bits: Bits) -> [u32; 3] {
    [32, 41, 50].map(|lowest| bits.field(lowest, 9))
}

/// The operands with these numbers, and the whole of register `to` as the destination.
pub(super) fn pass(
    opcode: &Opcode,
    numbers: [u32; 3],
    literal: Option<u32>,
    to: u32,
) -> Option<Pass> {
    let [a, b, c] = numbers;
    let numbers = match opcode.form {
        Form::Accumulate | Form::PackedAccumulate => [a, b, V0 + to],
        Form::LiteralFactor => [a, LITERAL, b],
        Form::LiteralAddend => [a, b, LITERAL],
        _ => [a, b, c],
    };
    let (from_bank, to_bank) = match opcode.form {
        Form::Accumulators { from, to } => {
            (u32::from(from) * ACC as u32, u32::from(to) * ACC as u32)
        }
        _ => (0, 0),
    };
    let numbers = numbers.map(|number| {
        if number >= V0 {
            number + from_bank
        } else {
            number
        }
    });
    let to = to + to_bank;
    let mut sources = [Source::UNUSED; 4];
    for (at, &kind) in opcode.sources.iter().enumerate() {
        // No field names a fourth operand or the lane's number or mode.
        let number = numbers
            .get(at)
            .filter(|_| !matches!(kind, Type::LaneId | Type::Mode));
        let place = Place::decode(number.copied().unwrap_or(VCC.into()), kind, literal)?;
        sources[at] = Source::new(place, kind);
    }
    let narrow = opcode.result.is_some_and(|kind| kind.bits() == 16);
    let destination = if narrow && opcode.selects_halves {
        Destination::half(to as u16, false)
    } else {
        Destination::whole(to as u16)
    };
    Some(Pass {
        sources,
        destination,
    })
}
