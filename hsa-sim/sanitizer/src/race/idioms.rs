//! Tells atomic accesses from plain ones by the code around them.
//!
//! In LDS, and in global memory at workgroup scope, an atomic or volatile load is the same
//! instruction as a plain one. But a compiler would have moved a plain load out of a loop in which
//! nothing changes its address or writes to memory. One that is left in such a loop either polls or
//! is conditional. So in a loop with conditions, it polls only if its value can steer the loop.
//!
//! A compiler waits for a plain store only at a fence, and most fences belong to a barrier. One that
//! is awaited at once, with no barrier after it, may be an atomic one in assembly.

use hsa_sim_isa::{Chip, Class, Effects, MemoryOp, Path, RegisterSet};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::code::{Instruction, Peek, SHORT_REACH, instructions};

/// How many instructions a loop that polls takes at most. It may have a timeout and be unrolled.
const POLL_REACH: usize = 128;

pub(super) struct Idioms {
    chip: Chip,
    /// For a load whether it polls, and for a store whether it is awaited.
    answers: Mutex<FxHashMap<u64, bool>>,
    guesses: Mutex<FxHashMap<u64, bool>>,
}

impl Idioms {
    pub fn new(chip: Chip) -> Self {
        Self {
            chip,
            answers: Mutex::default(),
            guesses: Mutex::default(),
        }
    }

    pub fn polls(&self, pc: u64, peek: Peek) -> bool {
        let mut answers = self.answers.lock();
        *answers.entry(pc).or_insert_with(|| self.examine(pc, peek))
    }

    /// Whether the load at `pc` only gives a loop on a compare-and-swap its first guess.
    pub fn guesses(&self, pc: u64, peek: Peek) -> bool {
        let examine = || {
            let following = instructions(self.chip, pc, SHORT_REACH, peek);
            let mut following = following.take_while(may_be_in_poll_of(pc));
            let load = following.next();
            load.is_some_and(|load| following.any(|it| swaps_at_the_place_of(&it, &load)))
        };
        *self.guesses.lock().entry(pc).or_insert_with(examine)
    }

    /// Whether the next instruction waits for all stores to LDS, the one at `pc` included, and not
    /// for the sake of a barrier or a return.
    pub fn is_awaited(&self, pc: u64, peek: Peek) -> bool {
        let examine = || {
            let mut classes =
                instructions(self.chip, pc, SHORT_REACH, peek).map(|it| it.effects.class);
            let is_awaited = matches!(
                (classes.next(), classes.next()),
                (_, Some(Class::Wait { local: 0, .. }))
                    | (
                        Some(Class::Memory(Path::Flat, _)),
                        Some(Class::Wait { vector: 0, .. })
                    )
            );
            let needs_wait = |class: &Class| matches!(class, Class::Barrier | Class::Jump);
            let mut following = classes.take_while(|class| !matches!(class, Class::Memory(..)));
            is_awaited && !following.any(|class| needs_wait(&class))
        };
        *self.answers.lock().entry(pc).or_insert_with(examine)
    }

    /// A compiler may copy a loop's first load to before the loop, so a load also polls if a loop
    /// that soon follows polls with the same opcode and offset.
    fn examine(&self, pc: u64, peek: Peek) -> bool {
        let from = |pc| instructions(self.chip, pc, POLL_REACH, peek);
        let following = Vec::from_iter(from(pc).take_while(may_be_in_poll_of(pc)));
        let Some(load) = following.first().filter(|it| !it.effects.writes.is_empty()) else {
            return false;
        };
        following.iter().enumerate().any(|(index, branch)| {
            let Some(start) = loop_start(branch) else {
                return false;
            };
            // A branch that skips a conditional store may go back too. The loop then ends later.
            let mut later = following[index..]
                .iter()
                .filter(|it| loop_start(it).is_some());
            let Some(end) = later.find(|it| it.mnemonic != "s_cbranch_execz") else {
                return false;
            };
            let body = from(start).take_while(|it| it.pc <= end.pc);
            let body = Vec::from_iter(body);
            body.last().is_some_and(|last| last.pc == end.pc) && loop_polls(&body, load)
        })
    }
}

fn target(branch: &Instruction) -> Option<u64> {
    let Class::Branch(distance) = branch.effects.class else {
        return None;
    };
    Some(branch.next_pc.wrapping_add_signed(distance.into()))
}

/// Where a branch goes, if that is backwards.
fn loop_start(branch: &Instruction) -> Option<u64> {
    target(branch).filter(|&target| target <= branch.pc)
}

fn swaps_at_the_place_of(swap: &Instruction, load: &Instruction) -> bool {
    let (address, operands) = (&load.effects.reads, &swap.effects.reads);
    matches!(
        (load.effects.class, swap.effects.class),
        (Class::Memory(path, MemoryOp::Load), Class::Memory(same, MemoryOp::CompareSwap)) if path == same
    ) && address.common(operands).count() == address.common(address).count()
}

/// The search ends at a barrier, a call or a return.
fn may_be_in_poll_of(pc: u64) -> impl Fn(&Instruction) -> bool {
    move |it| it.pc == pc || !matches!(it.effects.class, Class::Barrier | Class::Call | Class::Jump)
}

fn loop_polls(body: &[Instruction], load: &Instruction) -> bool {
    let is_inside = body.iter().any(|it| it.pc == load.pc);
    let is_poll =
        |it: &Instruction| it.pc == load.pc || !is_inside && it.first_word == load.first_word;
    // A register varies if its value can depend on the round before. One that is set from
    // constants, as an address of 0 often is, does not.
    let mut varying = RegisterSet::default();
    let mut written = RegisterSet::default();
    body.iter()
        .for_each(|it| written.extend(&it.effects.writes));
    let mut set_this_round = RegisterSet::default();
    let mut polls = false;
    let mut fixed_loads = Vec::new();
    for it in body {
        let Effects {
            reads,
            writes,
            class,
        } = &it.effects;
        let carried = reads.common(&written).count() > reads.common(&set_this_round).count();
        let varies = carried || reads.meets(&varying);
        match class {
            Class::Barrier | Class::Call | Class::Jump => return false,
            Class::Memory(..) if is_poll(it) => polls |= !varies,
            Class::Memory(_, MemoryOp::Store) => return false,
            _ => {}
        }
        if !varies && matches!(class, Class::Memory(..)) {
            fixed_loads.push(it.pc);
        }
        if varies || matches!(class, Class::Memory(..)) {
            varying.extend(writes);
        }
        set_this_round.extend(writes);
    }
    polls && (!has_conditions(body) || can_steer(body, &fixed_loads))
}

/// Whether some part of a loop may be left out of a round, by a branch or for some lanes.
fn has_conditions(body: &[Instruction]) -> bool {
    let mut before_the_end = body.iter().rev().skip(1);
    before_the_end.any(|it| target(it).is_some() || it.mnemonic.contains("saveexec"))
}

/// Whether what the instructions at `loads` return can decide where a loop goes. Every way to a branch
/// or to EXEC leads through a scalar instruction or a `v_cmpx`.
fn can_steer(body: &[Instruction], loads: &[u64]) -> bool {
    let mut derived = RegisterSet::default();
    // What each branch brings to its target, past the instructions that would overwrite it.
    let mut arriving = FxHashMap::<u64, RegisterSet>::default();
    // The second round is for a value that is used at the top of the loop.
    for it in body.iter().chain(body) {
        derived.extend(&arriving.get(&it.pc).copied().unwrap_or_default());
        if let Some(target) = target(it) {
            arriving.entry(target).or_default().extend(&derived);
        }
        let Effects { reads, writes, .. } = &it.effects;
        let uses_one = reads.meets(&derived);
        if uses_one && (it.mnemonic.starts_with("s_") || it.mnemonic.starts_with("v_cmpx")) {
            return true;
        }
        if uses_one || loads.contains(&it.pc) {
            derived.extend(writes);
        } else {
            derived.remove(writes);
        }
    }
    false
}
