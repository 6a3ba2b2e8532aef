//! Runs the waves of a workgroup in turn.

use std::cell::Cell;

use crate::code::{Code, Entry};
use crate::context::{Context, Step, Stop, Temporaries};
use crate::observer::Watch;
use crate::row::{Row, lanes};
use crate::wave::{Mode, State, Wave};
use crate::{
    Fault, FaultKind, LANES, Launch, LdsReplica, Memory, Objection, Observer, Outcome, Position,
    Register, WaveReplica, Workgroup,
};

/// Instructions in one wave's turn. A wave may spin on something that another has yet to do.
const TURN: u64 = 2048;

/// Runs workgroups on one thread, and keeps the decoded code of the latest launch.
#[derive(Default)]
pub struct Executor {
    code: Code,
    temporaries: Box<Temporaries>,
    saved: Saved,
}

impl Executor {
    /// Runs the group's waves in turn, for at most `budget` instructions in all.
    /// An instruction takes some tens of nanoseconds.
    pub fn run(&mut self, group: &mut Workgroup, memory: &mut dyn Memory, budget: u64) -> Outcome {
        self.run_watched(group, memory, Watch(None), budget)
    }

    /// Like [`run`](Self::run), but shows an observer what the waves do.
    pub fn run_observed(
        &mut self,
        group: &mut Workgroup,
        memory: &mut dyn Memory,
        observer: &mut dyn Observer,
        budget: u64,
    ) -> Outcome {
        self.run_watched(group, memory, Watch(Some(observer)), budget)
    }

    /// Runs one instruction of a replica by itself. Returns whether it can go on, which it cannot
    /// at a barrier, at its end or after a fault.
    pub fn step_alone(
        &mut self,
        launch: &Launch,
        WaveReplica(wave): &mut WaveReplica,
        LdsReplica(lds): &mut LdsReplica,
        memory: &mut dyn Memory,
    ) -> bool {
        self.code.select(launch);
        let mut context = Context {
            wave,
            lds,
            memory,
            temporaries: &mut self.temporaries,
            watch: Watch(None),
        };
        let step = |entry: &Entry, context: &mut Context| (entry.action)(context);
        let stop = take_turn(&mut self.code, &mut context, &mut 1, step);
        matches!(stop, None | Some(Stop::Sleep))
    }

    fn run_watched(
        &mut self,
        group: &mut Workgroup,
        memory: &mut dyn Memory,
        mut watch: Watch,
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
        while let Some(index) = next_wave(group, &mut watch) {
            if budget == 0 {
                return Outcome::Yielded { sleeping: false };
            }
            group.turn = index + 1;
            let mut context = Context {
                wave: &mut group.waves[index],
                lds: &mut group.lds,
                memory,
                temporaries: &mut self.temporaries,
                watch: watch.reborrow(),
            };
            let code = &mut self.code;
            let stop = if context.watch.0.is_some() {
                let step = |entry: &Entry, context: &mut Context| {
                    observed_step(entry, context, &mut self.saved)
                };
                take_turn(code, &mut context, &mut budget, step)
            } else {
                let step = |entry: &Entry, context: &mut Context| (entry.action)(context);
                take_turn(code, &mut context, &mut budget, step)
            };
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
fn next_wave(group: &mut Workgroup, watch: &mut Watch) -> Option<usize> {
    let mut in_turn = (group.turn..group.waves.len()).chain(0..group.turn);
    in_turn
        .find(|&index| group.waves[index].state == State::Ready)
        .or_else(|| {
            for wave in &mut group.waves {
                if wave.state == State::AtBarrier {
                    wave.state = State::Ready;
                }
            }
            let first = group
                .waves
                .iter()
                .position(|wave| wave.state == State::Ready)?;
            if let Some(observer) = &mut watch.0 {
                observer.barrier_opens();
            }
            Some(first)
        })
}

/// Runs one wave until it stops or its turn is over. A fault leaves `pc` at its instruction.
fn take_turn(
    code: &mut Code,
    context: &mut Context,
    budget: &mut u64,
    mut step: impl FnMut(&Entry, &mut Context) -> Step,
) -> Option<Stop> {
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
            if !skipped && let Err(stop) = step(entry, context) {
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

/// Runs one instruction between the observer's calls.
#[inline(always)]
fn observed_step(entry: &Entry, context: &mut Context, saved: &mut Saved) -> Step {
    let before = show(entry, context, |observer, at| observer.before(at));
    let mut wants_after = before.unwrap_or(Ok(false)).map_err(FaultKind::from)?;
    if !entry.overwritten.is_empty() {
        saved.take(&entry.overwritten, context.wave);
    }
    let mut result = (entry.action)(context);
    if let Err(Stop::Fault(kind)) = &result
        && **kind == FaultKind::Observed(Objection::Restart)
    {
        saved.put_back(&entry.overwritten, context.wave);
        show(entry, context, |observer, at| observer.restart(at));
        wants_after = true;
        result = (entry.action)(context);
    }
    if wants_after && !matches!(result, Err(Stop::Fault(_))) {
        let after = show(entry, context, |observer, at| observer.after(at));
        after.unwrap_or(Ok(())).map_err(FaultKind::from)?;
    }
    result
}

#[inline(always)]
fn show<R>(
    entry: &Entry,
    context: &mut Context,
    call: impl FnOnce(&mut dyn Observer, &mut Position) -> R,
) -> Option<R> {
    let mut position = Position {
        entry,
        wave: context.wave,
        lds: context.lds,
        temporaries: context.temporaries,
    };
    Some(call(*context.watch.0.as_mut()?, &mut position))
}

/// The values of the operands that a load overwrites. A scalar takes the first lane of its row.
#[derive(Default)]
struct Saved(Vec<Row>);

impl Saved {
    fn take(&mut self, registers: &[Register], wave: &Wave) {
        if self.0.len() < registers.len() {
            self.0.resize(registers.len(), [0; LANES]);
        }
        for (row, register) in self.0.iter_mut().zip(registers) {
            match *register {
                Register::Scalar(number) => row[0] = wave.s[number],
                Register::Vector(number) => *row = wave.v[usize::from(number)],
            }
        }
    }

    fn put_back(&self, registers: &[Register], wave: &mut Wave) {
        for (row, register) in self.0.iter().zip(registers) {
            match *register {
                Register::Scalar(number) => wave.s[number] = row[0],
                Register::Vector(number) => wave.v[usize::from(number)] = *row,
            }
        }
    }
}

fn fail(group: &mut Workgroup, kind: FaultKind, pc: u64, wave: u32) -> Outcome {
    group.launch = None;
    let exec = group.waves.get(wave as usize).map_or(0, Wave::exec);
    let lane = match kind {
        FaultKind::Memory(access) if !access.scalar => access.lane.into(),
        _ => lanes(exec).next().unwrap_or(0) as u32,
    };
    Outcome::Fault(Fault {
        kind,
        pc,
        group: group.id,
        wave,
        lane,
    })
}
