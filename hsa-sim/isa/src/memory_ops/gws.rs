//! Global wave sync (GWS): the hardware's barriers between groups, which HIP's `grid.sync()` uses.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::context::{Context, Step, Stop};
use crate::instruction::{Bits, Instruction};
use crate::wave::M0;
use crate::{Class, Effects, FaultKind};

const BARRIERS: usize = 64;
const INSTRUCTION_BYTES: u64 = 8;

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// The waves that must still wait. The one after them opens the barrier.
    to_wait: u32,
    times_opened: u64,
}

/// A GPU's GWS barriers. They keep their state from one dispatch to the next.
pub struct GridBarriers(Mutex<[Barrier; BARRIERS]>);

impl Default for GridBarriers {
    fn default() -> Self {
        Self(Mutex::new([Barrier::default(); BARRIERS]))
    }
}

impl GridBarriers {
    fn lock(&self) -> MutexGuard<'_, [Barrier; BARRIERS]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn instruction(name: &'static str, bits: Bits) -> Instruction {
    let waits = match name {
        "ds_gws_init" => false,
        "ds_gws_barrier" => true,
        _ => return Instruction::unsupported(name),
    };
    let (register, offset) = (bits.field(32, 8) as usize, bits.field(0, 16));
    Instruction::vectorised([name, ""], move |context| {
        run(context, name, waits, register, offset)
    })
    .with(Effects::of(Class::GridBarrier))
}

/// The operand is one less than the number of waves that meet, in the first active lane.
fn run(
    context: &mut Context,
    name: &'static str,
    waits: bool,
    register: usize,
    offset: u32,
) -> Step {
    let wave = &mut *context.wave;
    let barriers = context.memory.grid_barriers();
    let mut barriers = barriers.ok_or(FaultKind::Unsupported(name))?.lock();
    let barrier = &mut barriers[((wave.s[M0] >> 16) + offset) as usize % BARRIERS];
    let others = wave.v[register][wave.exec().trailing_zeros() as usize % crate::LANES];
    match wave.grid_ticket {
        _ if !waits => barrier.to_wait = others,
        Some(ticket) if ticket != barrier.times_opened => wave.grid_ticket = None,
        Some(_) => {}
        None if barrier.to_wait == 0 => {
            barrier.to_wait = others;
            barrier.times_opened += 1;
        }
        None => {
            barrier.to_wait -= 1;
            wave.grid_ticket = Some(barrier.times_opened);
        }
    }
    if wave.grid_ticket.is_none() {
        return Ok(());
    }
    // The wave runs this instruction again at each turn, until the barrier has opened.
    wave.pc -= INSTRUCTION_BYTES;
    Err(Stop::Sleep)
}
