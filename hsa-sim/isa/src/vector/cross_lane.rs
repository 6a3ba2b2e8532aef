//! Vector instructions that are not a function of one lane's operands to one result.

use super::opcode::VOP1;
use super::source::{Place, V0};
use super::table::masked_sad;
use crate::instruction::Instruction;
use crate::operand::Type;
use crate::row::{blend, lanes};
use crate::wave::Wave;
use crate::{Effects, LANES};

/// Takes the operands and the number in the destination field.
type Run = fn(&mut Wave, [Place; 3], u8);

/// The number in VOP3, the name, how many operands, and what it does.
static TABLE: &[(u16, &str, usize, Run)] = &[
    (VOP1, "v_nop", 0, |_, _, _| {}),
    (VOP1 + 2, "v_readfirstlane_b32", 1, read_first_lane),
    (VOP1 + 53, "v_clrexcp", 0, |_, _, _| {}),
    (VOP1 + 81, "v_swap_b32", 1, swap),
    (487, "v_mqsad_u32_u8", 3, masked_quad_sad),
    (649, "v_readlane_b32", 2, read_lane),
    (650, "v_writelane_b32", 2, write_lane),
];

pub(super) fn decode(
    number: u32,
    numbers: [u32; 3],
    literal: Option<u32>,
    to: u32,
) -> Option<Instruction> {
    if number == u32::from(VOP1) + 55 {
        // It serves the rasteriser.
        return Some(Instruction::unsupported("v_screen_partition_4se_b32"));
    }
    let &(_, name, count, run) = TABLE.iter().find(|row| u32::from(row.0) == number)?;
    let mut places = [Place::decode(V0, Type::U32, None)?; 3];
    for (place, &number) in places.iter_mut().zip(&numbers[..count]) {
        *place = Place::decode(number, Type::U32, literal)?;
    }
    let mut effects = Effects::default();
    for place in &places[..count] {
        place.add_to(&mut effects.reads, 1);
    }
    match name {
        "v_readfirstlane_b32" | "v_readlane_b32" => effects.writes.add_scalars(to as u8, 1),
        _ => effects.writes.add_vectors(to as usize, count.min(1)),
    }
    Some(
        Instruction::new([name, ""], move |context| {
            run(context.wave, places, to as u8);
            Ok(())
        })
        .with(effects),
    )
}

fn read_first_lane(wave: &mut Wave, [from, ..]: [Place; 3], to: u8) {
    wave.s[to] = from.lane(wave, 0, lanes(wave.exec()).next().unwrap_or(0));
}

fn read_lane(wave: &mut Wave, [from, lane, _]: [Place; 3], to: u8) {
    wave.s[to] = from.lane(wave, 0, lane.lane(wave, 0, 0) as usize % LANES);
}

fn write_lane(wave: &mut Wave, [from, lane, _]: [Place; 3], to: u8) {
    let lane = lane.lane(wave, 0, 0) as usize % LANES;
    wave.v[usize::from(to)][lane] = from.lane(wave, 0, lane);
}

fn swap(wave: &mut Wave, [from, ..]: [Place; 3], to: u8) {
    if let Place::Vector(from) = from {
        let (from, to, exec) = (usize::from(from), usize::from(to), wave.exec());
        let (a, b) = (wave.v[from], wave.v[to]);
        blend(&mut wave.v[to], &a, exec);
        blend(&mut wave.v[from], &b, exec);
    }
}

/// Its sums take four registers, more than any other lane-wise operand.
fn masked_quad_sad(wave: &mut Wave, [bytes, reference, sums]: [Place; 3], to: u8) {
    for lane in lanes(wave.exec()) {
        let bytes = u64::from(bytes.lane(wave, 0, lane))
            | u64::from(bytes.next().lane(wave, 0, lane)) << 32;
        let results = [0, 1, 2, 3].map(|at| {
            let sad = masked_sad((bytes >> (8 * at)) as u32, reference.lane(wave, 0, lane));
            sad.wrapping_add(sums.lane(wave, at, lane))
        });
        for (row, result) in wave.v[to.into()..].iter_mut().zip(results) {
            row[lane] = result;
        }
    }
}
