//! Scalar arithmetic and control flow: the encodings SOP1, SOP2, SOPC, SOPK and SOPP.

mod control;
mod hardware_registers;
mod shape;
mod table;

use crate::instruction::{Bits, Instruction, look_up};
use crate::operand::{LITERAL, Type, Uniform};
use crate::wave::{EXEC, Wave};
use crate::{Class, Effects};
use shape::{Input, Output, Shape, Table};

pub(crate) use control::sopp;

pub(crate) fn has_one_literal(bits: Bits) -> bool {
    bits.field(0, 8) == LITERAL
}

pub(crate) fn has_literal(bits: Bits) -> bool {
    has_one_literal(bits) || bits.field(8, 8) == LITERAL
}

pub(crate) fn sopk_has_literal(bits: Bits) -> bool {
    look_up(table::SOPK, bits.field(23, 5))
        .is_some_and(|(_, (Shape(inputs, _), _))| matches!(inputs[0], Input::Literal))
}

pub(crate) fn sop1(bits: Bits) -> Option<Instruction> {
    match bits.field(8, 8) {
        // Only a trap handler may return from a trap, and none runs here.
        31 => Some(Instruction::unsupported("s_rfe_b64")),
        opcode => decode(table::SOP1, opcode, bits),
    }
}

pub(crate) fn sop2(bits: Bits) -> Option<Instruction> {
    match bits.field(23, 7) {
        43 => Some(Instruction::unsupported("s_rfe_restore_b64")),
        opcode => decode(table::SOP2, opcode, bits),
    }
}

pub(crate) fn sopc(bits: Bits) -> Option<Instruction> {
    decode(table::SOPC, bits.field(16, 7), bits)
}

pub(crate) fn sopk(bits: Bits) -> Option<Instruction> {
    decode(table::SOPK, bits.field(23, 5), bits)
}

fn decode(table: Table, opcode: u32, bits: Bits) -> Option<Instruction> {
    let (name, (Shape(inputs, output), operation)) = look_up(table, opcode)?;
    let to = bits.field(16, 7) as u8;
    let input = |position: u32| {
        let number = bits.field(8 * position, 8);
        let constant = |value: u64| (Uniform::Constant(value), Type::U64);
        Some(match inputs[position as usize] {
            Input::Unused => constant(0),
            Input::Source(kind) => (Uniform::decode(number, kind, Some(bits.literal()))?, kind),
            Input::Destination(kind) => (Uniform::Register(to), kind),
            Input::Immediate(Type::I16) => constant(bits.signed(0, 16) as u64),
            Input::Immediate(_) => constant(bits.field(0, 16).into()),
            Input::Literal => constant(bits.literal().into()),
            Input::Exec => (Uniform::Register(EXEC), Type::U64),
            Input::SourceNumber => constant(number.into()),
            Input::DestinationNumber => constant(to.into()),
        })
    };
    let (a, b) = (input(0)?, input(1)?);
    let effects = effects(name, Shape(inputs, output), [a, b], to);
    Some(
        Instruction::new([name, ""], move |context| {
            let wave = &mut *context.wave;
            let (a, b) = (read(a, wave), read(b, wave));
            let result = operation(wave, a, b);
            match output {
                Output::Nowhere | Output::Scc => {}
                Output::Word | Output::TestedWord => wave.s[to] = result as u32,
                Output::Pair | Output::TestedPair => wave.s.set_pair(to, result),
            }
            match output {
                Output::Scc | Output::TestedPair => wave.scc = result != 0,
                Output::TestedWord => wave.scc = result as u32 != 0,
                _ => {}
            }
            Ok(())
        })
        .with(effects),
    )
}

fn effects(name: &str, shape: Shape, operands: [(Uniform, Type); 2], to: u8) -> Effects {
    let mut effects = Effects::of(match name {
        "s_swappc_b64" | "s_call_b64" => Class::Call,
        "s_setpc_b64" => Class::Jump,
        _ => Class::Compute,
    });
    let Shape(inputs, output) = shape;
    let written = match output {
        Output::Nowhere | Output::Scc => 0,
        Output::Word | Output::TestedWord => 1,
        Output::Pair | Output::TestedPair => 2,
    };
    effects.writes.add_scalars(to, written);
    for (input, (operand, kind)) in inputs.into_iter().zip(operands) {
        let count = match input {
            // The tables read a destination as a pair, whatever its size.
            Input::Destination(_) => written.max(1),
            _ => kind.registers(),
        };
        effects.reads.add_uniform(operand, count);
    }
    effects
}

fn read((operand, kind): (Uniform, Type), wave: &Wave) -> u64 {
    let value = operand.read(wave);
    match kind {
        Type::U32 => value as u32 as u64,
        Type::I32 => value as i32 as u64,
        _ => value,
    }
}
