//! Decodes VOP3P: packed and mixed-precision arithmetic, and dot products.

use super::execute::Operation;
use super::fields::{operand_numbers, pass};
use super::opcode::{Form, VOP3P};
use super::result::Destination;
use super::source::{Field, Place, Select};
use super::{matrix, table};
use crate::instruction::{Bits, Instruction};
use crate::operand::Type;

pub(crate) fn vop3p(bits: Bits) -> Option<Instruction> {
    let number = VOP3P + bits.field(16, 7) as u16;
    let table = table::of(bits.chip);
    let Some(opcode) = table.get(number.into()) else {
        return matrix::decode(bits);
    };
    let (numbers, to) = (operand_numbers(bits), bits.field(0, 8));
    // For the low result and the high, a bit for each operand.
    let selects = [
        bits.field(11, 3),
        bits.field(59, 2) | bits.field(14, 1) << 2,
    ];
    let negates = [bits.field(61, 3), bits.field(8, 3)];
    let of = |masks: [u32; 2], at: usize| masks.map(|mask| mask >> at & 1 != 0);

    let mut operation = Operation::new(opcode, pass(opcode, numbers, None, to)?);
    operation.modifiers.clamp = bits.flag(15);
    let sources = &mut operation.pass.sources;
    match opcode.form {
        Form::Packed => split(&mut operation, selects, negates),
        Form::PackedMove => {
            // Both halves follow `op_sel`, the high one for the second operand.
            let second = Place::decode(numbers[1], Type::U32, None)?;
            split(&mut operation, [selects[0], 0], [0, 0]);
            let high = if of(selects, 1)[0] {
                second.next()
            } else {
                second
            };
            operation.second_pass.as_mut()?.sources[0].place = high;
        }
        Form::Mixed { high } => {
            for (at, source) in sources[..3].iter_mut().enumerate() {
                if let [high, true] = of(selects, at) {
                    source.place = Place::decode(numbers[at], Type::F16, None)?;
                    source.select = Select::Widened { high };
                }
                let [negate, absolute] = of(negates, at);
                source.set_sign(absolute, negate);
            }
            if opcode.result == Some(Type::F16) {
                operation.pass.destination = Destination::half(to as u16, high);
            }
        }
        Form::Dot => {
            for (at, source) in sources[..2].iter_mut().enumerate() {
                if opcode.selects_halves {
                    source.select = Select::Halves(of(selects, at));
                }
                if source.kind == Type::F16x2 {
                    let [low, high] = of(negates, at).map(u32::from);
                    source.flip = low << 15 | high << 31;
                }
            }
            let negate = sources[2].kind == Type::F32 && of(negates, 2)[0];
            sources[2].set_sign(false, negate);
        }
        _ => {}
    }
    Some(table.instruction(operation))
}

/// Makes two passes of one: over halves of a register, or over the registers of a pair.
pub(super) fn split(operation: &mut Operation, selects: [u32; 2], negates: [u32; 2]) {
    let in_halves = operation.opcode.sources[0].bits() == 16;
    let [low, high] = [0, 1].map(|part| {
        let mut pass = operation.pass;
        for (at, source) in pass.sources[..3].iter_mut().enumerate() {
            source.set_sign(false, negates[part] >> at & 1 != 0);
            match (selects[part] >> at & 1 != 0, in_halves) {
                (false, _) => {}
                (true, true) => source.select = Select::Unsigned(Field::half(true)),
                (true, false) => source.place = source.place.next(),
            }
        }
        let register = pass.destination.register;
        pass.destination = if in_halves {
            Destination::half(register, part == 1)
        } else {
            Destination::whole(register + part as u16)
        };
        pass
    });
    operation.pass = low;
    operation.second_pass = Some(high);
}
