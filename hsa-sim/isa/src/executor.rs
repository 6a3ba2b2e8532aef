//! Runs the waves of a workgroup in turn.

use std::cell::Cell;

use crate::code::Code;
use crate::context::{Context, Stop, Temporaries};
use crate::wave::{Mode, State};
use crate::{Fault, FaultKind, Memory, Outcome, Workgroup};

/// Instructions in one wave's turn. A wave may spin on something that another has yet to do.
const TURN: u64 = 2048;

/// Runs workgroups on one thread, and keeps the decoded code of the latest launch.
#[derive(Default)]
pub struct Executor {
    code: Code,
    temporaries: Box<Temporaries>,
}

impl Executor {
    /// Runs the group's waves in turn, for at most `budget` instructions in all.
    /// An instruction takes some tens of nanoseconds.
    pub fn run(
        &mut self,
        group: &mut Workgroup,
        memory: &mut dyn Memory,
        mut budget: u64,
    ) -> Outcome {
        let Some(launch) = group.launch else {
            return Outcome::Done;
        };
        if group.waves.is_empty()
            && let Err(kind) = group.set_up(&launch, memory)
        {
            return fail(group, kind, launch.dispatch.kernel_object, 0);
        }
        self.code.select(&launch);

        // Waves that have gone to sleep since any did something else.
        let mut sleepers = 0;
        while let Some(index) = next_wave(group) {
            if budget == 0 {
                return Outcome::Yielded { sleeping: false };
            }
            group.turn = index + 1;
            let mut context = Context {
                wave: &mut group.waves[index],
                lds: &mut group.lds,
                memory,
                temporaries: &mut self.temporaries,
            };
            let stop = take_turn(&mut self.code, &mut context, &mut budget);
            sleepers = if matches!(stop, Some(Stop::Sleep)) {
                sleepers + 1
            } else {
                0
            };
            let wave = &mut group.waves[index];
            match stop {
                None => {}
                Some(Stop::End) => wave.state = State::Ended,
                Some(Stop::Barrier) => wave.state = State::AtBarrier,
                Some(Stop::Sleep) => {
                    let ready = group.waves.iter().filter(|wave| wave.state == State::Ready);
                    if sleepers >= ready.count() {
                        return Outcome::Yielded { sleeping: true };
                    }
                }
                Some(Stop::Fault(kind)) => {
                    let pc = wave.pc;
                    return fail(group, *kind, pc, index as u32);
                }
            }
        }
        group.launch = None;
        Outcome::Done
    }
}

/// The next wave that can run. A barrier opens when all that have not ended are at it.
fn next_wave(group: &mut Workgroup) -> Option<usize> {
    let mut in_turn = (group.turn..group.waves.len()).chain(0..group.turn);
    in_turn
        .find(|&index| group.waves[index].state == State::Ready)
        .or_else(|| {
            for wave in &mut group.waves {
                if wave.state == State::AtBarrier {
                    wave.state = State::Ready;
                }
            }
            group
                .waves
                .iter()
                .position(|wave| wave.state == State::Ready)
        })
}

/// Runs one wave until it stops or its turn is over. A fault leaves `pc` at its instruction.
fn take_turn(code: &mut Code, context: &mut Context, budget: &mut u64) -> Option<Stop> {
    let turn = TURN.min(*budget);
    let mut left = turn;
    let mut wrong_guess: Option<(usize, usize)> = None;
    let stop = 'turn: loop {
        let mut index = match code.find(context.wave.pc, context.memory) {
            Ok(index) => index,
            Err(kind) => break Some(kind.into()),
        };
        let entries = &code.entries[..];
        if let Some((from, way)) = wrong_guess
            && let Some(entry) = entries.get(from)
        {
            entry.successors[way].set(index);
        }
        // Follow the guesses for as long as they are right.
        loop {
            let entry = &entries[index];
            context.wave.pc = entry.next_pc;
            left -= 1;
            let skipped = entry.is_vector && context.wave.mode.has(Mode::SKIP_VECTOR);
            if !skipped && let Err(stop) = (entry.action)(context) {
                if matches!(stop, Stop::Fault(_)) {
                    context.wave.pc = entry.pc;
                }
                break 'turn Some(stop);
            }
            if left == 0 {
                break 'turn None;
            }
            let pc = context.wave.pc;
            let is_right = |guess: &usize| entries.get(*guess).is_some_and(|next| next.pc == pc);
            match entry.successors.iter().map(Cell::get).find(is_right) {
                Some(next) => index = next,
                None => {
                    wrong_guess = Some((index, (pc != entry.next_pc).into()));
                    break;
                }
            }
        }
    };
    *budget -= turn - left;
    stop
}

fn fail(group: &mut Workgroup, kind: FaultKind, pc: u64, wave: u32) -> Outcome {
    group.launch = None;
    Outcome::Fault(Fault {
        kind,
        pc,
        group: group.id,
        wave,
    })
}
