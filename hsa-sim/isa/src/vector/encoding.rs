//! Decodes VOP1, VOP2, VOPC and VOP3, with the SDWA and DPP extensions.

use super::dpp::Dpp;
use super::execute::Operation;
use super::fields::{operand_numbers, pass};
use super::opcode::{Form, Opcode, VOP1, VOP2};
use super::result::{Modifiers, Rest};
use super::source::{Field, Select, V0};
use super::{cross_lane, packed, table};
use crate::instruction::{Bits, Instruction};
use crate::operand::LITERAL;
use crate::wave::VCC;

/// First operands that announce a second word.
const SDWA: u32 = 249;
const DPP: u32 = 250;

pub(crate) fn is_extended(bits: Bits) -> bool {
    matches!(bits.field(0, 9), SDWA | DPP | LITERAL)
}

pub(crate) fn vop2_is_long(bits: Bits) -> bool {
    let opcode = table::of(bits.chip).get(u32::from(VOP2) + bits.field(25, 6));
    is_extended(bits) || opcode.is_some_and(takes_literal)
}

fn takes_literal(opcode: &Opcode) -> bool {
    matches!(opcode.form, Form::LiteralFactor | Form::LiteralAddend)
}

pub(crate) fn vop1(bits: Bits) -> Option<Instruction> {
    short(
        u32::from(VOP1) + Some(bits.field(9, 8)).filter(|&opcode| opcode < 128)?,
        bits,
    )
}

pub(crate) fn vop2(bits: Bits) -> Option<Instruction> {
    short(u32::from(VOP2) + bits.field(25, 6), bits)
}

pub(crate) fn vopc(bits: Bits) -> Option<Instruction> {
    short(bits.field(17, 8), bits)
}

/// The 32-bit encodings, which keep their fields in the same places.
fn short(number: u32, bits: Bits) -> Option<Instruction> {
    let (first, second, to) = (bits.field(0, 9), bits.field(9, 8), bits.field(17, 8));
    let Some(opcode) = table::of(bits.chip).get(number) else {
        return cross_lane::decode(number, [first, 0, 0], Some(bits.literal()), to);
    };
    let with = |first, second, literal| {
        pass(opcode, [first, second, VCC.into()], literal, to)
            .map(|pass| Operation::new(opcode, pass))
    };
    let operation = match first {
        SDWA => {
            let bank = |is_scalar| if bits.flag(is_scalar) { 0 } else { V0 };
            sdwa(
                with(bank(55) + bits.field(32, 8), bank(63) + second, None)?,
                bits,
            )?
        }
        DPP => {
            let mut operation = with(V0 + bits.field(32, 8), V0 + second, None)?;
            operation.pass.sources[0].set_sign(bits.flag(53), bits.flag(52));
            operation.pass.sources[1].set_sign(bits.flag(55), bits.flag(54));
            operation.dpp = Some(Dpp::decode(bits)?);
            operation
        }
        _ => with(first, V0 + second, Some(bits.literal()))?,
    };
    Some(finish(operation, bits))
}

/// Sub-dword addressing: operands and the result are bytes or halves of their registers.
fn sdwa(mut operation: Operation, bits: Bits) -> Option<Operation> {
    let field = |lowest| match bits.field(lowest, 3) as u8 {
        byte @ 0..=3 => Some(Field::byte(byte)),
        half @ 4..=5 => Some(Field::half(half == 5)),
        6 => Some(Field::WORD),
        _ => None,
    };
    let count = operation.opcode.sources.len();
    for (source, lowest) in operation.pass.sources[..count].iter_mut().zip([48, 56]) {
        source.select = match field(lowest)? {
            Field::WORD => Select::All,
            field if bits.flag(lowest + 3) => Select::Signed(field),
            field => Select::Unsigned(field),
        };
        source.set_sign(bits.flag(lowest + 5), bits.flag(lowest + 4));
    }
    if operation.opcode.result.is_some() {
        let rests = [Rest::Zero, Rest::Sign, Rest::Preserve];
        operation.pass.destination.field = field(40)?;
        operation.pass.destination.rest = *rests.get(bits.field(43, 2) as usize)?;
        operation.modifiers = Modifiers {
            clamp: bits.flag(45),
            scale: bits.field(46, 2) as u8,
        };
    } else if bits.flag(47) {
        operation.flags_to = bits.field(40, 7) as u8;
    }
    Some(operation)
}

pub(crate) fn vop3(bits: Bits) -> Option<Instruction> {
    let (number, numbers, to) = (bits.field(16, 10), operand_numbers(bits), bits.field(0, 8));
    let Some(opcode) = table::of(bits.chip).get(number) else {
        return cross_lane::decode(number, numbers, None, to);
    };
    let mut operation = Operation::new(opcode, pass(opcode, numbers, None, to)?);
    // With both a result and flags, the flags' register takes the place of `abs` and `op_sel`.
    let has_two_results = opcode.has_flag && opcode.result.is_some();
    operation.flags_to = bits.field(if has_two_results { 8 } else { 0 }, 7) as u8;
    operation.modifiers = Modifiers {
        clamp: bits.flag(15),
        scale: bits.field(59, 2) as u8,
    };
    for (at, source) in (0..3).zip(&mut operation.pass.sources) {
        source.set_sign(bits.flag(8 + at) && !has_two_results, bits.flag(61 + at));
        if opcode.selects_halves && source.kind.bits() == 16 && bits.flag(11 + at) {
            source.select = Select::Unsigned(Field::half(true));
        }
    }
    if opcode.form == Form::ToByte {
        operation.pass.destination.field = Field::byte(bits.field(13, 2) as u8);
        operation.pass.destination.rest = Rest::Preserve;
    } else if operation.pass.destination.field != Field::WORD {
        operation.pass.destination.field = Field::half(bits.flag(14));
    }
    Some(finish(operation, bits))
}

/// Applies what the opcode says of its operands and no field does.
fn finish(mut operation: Operation, bits: Bits) -> Instruction {
    match operation.opcode.form {
        Form::PackedAccumulate => packed::split(&mut operation, [0, 0b111], [0, 0]),
        Form::FromFloat8 => {
            operation.pass.sources[0].set_sign(false, false);
            operation.pass.destination.field = Field::WORD;
            operation.modifiers = Modifiers::default();
        }
        _ => {}
    }
    table::of(bits.chip).instruction(operation)
}
