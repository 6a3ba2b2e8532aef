//! Branches, barriers, traps and messages.

use crate::context::{Context, Step, Stop};
use crate::instruction::{Bits, Instruction, look_up};
use crate::wave::{EXEC, M0, Mode, VCC, Wave};
use crate::{Class, Effects, FaultKind};

type Control = fn(&mut Context, u64) -> Step;

/// Hints, waits and debugging aids. Every instruction here is complete before the next starts.
const NOTHING: Control = |_, _| Ok(());
const END: Control = |_, _| Err(Stop::End);

#[rustfmt::skip]
static SOPP: &[(u8, &str, Control)] = &[
    (0, "s_nop", NOTHING),
    (1, "s_endpgm", END),
    (2, "s_branch", |c, k| branch_if(c.wave, k, |_| true)),
    (3, "s_wakeup", NOTHING),
    (4, "s_cbranch_scc0", |c, k| branch_if(c.wave, k, |w| !w.scc)),
    (5, "s_cbranch_scc1", |c, k| branch_if(c.wave, k, |w| w.scc)),
    (6, "s_cbranch_vccz", |c, k| branch_if(c.wave, k, |w| w.s.pair(VCC) == 0)),
    (7, "s_cbranch_vccnz", |c, k| branch_if(c.wave, k, |w| w.s.pair(VCC) != 0)),
    (8, "s_cbranch_execz", |c, k| branch_if(c.wave, k, |w| w.exec() == 0)),
    (9, "s_cbranch_execnz", |c, k| branch_if(c.wave, k, |w| w.exec() != 0)),
    (10, "s_barrier", |_, _| Err(Stop::Barrier)),
    (11, "s_setkill", |_, k| if k & 1 == 0 { Ok(()) } else { Err(Stop::End) }),
    (12, "s_waitcnt", NOTHING),
    (14, "s_sleep", |_, _| Err(Stop::Sleep)),
    (15, "s_setprio", NOTHING),
    (16, "s_sendmsg", send_message),
    (18, "s_trap", trap),
    (19, "s_icache_inv", NOTHING),
    (20, "s_incperflevel", NOTHING),
    (21, "s_decperflevel", NOTHING),
    (22, "s_ttracedata", NOTHING),
    (23, "s_cbranch_cdbgsys", NOTHING),
    (24, "s_cbranch_cdbguser", NOTHING),
    (25, "s_cbranch_cdbgsys_or_user", NOTHING),
    (26, "s_cbranch_cdbgsys_and_user", NOTHING),
    (27, "s_endpgm_saved", END),
    (28, "s_set_gpr_idx_off", |c, _| { c.wave.mode.set(Mode::INDEXING, false); Ok(()) }),
    (29, "s_set_gpr_idx_mode", |c, k| { set_m0(c.wave, 0xf000, k << 12); Ok(()) }),
    (30, "s_endpgm_ordered_ps_done", END),
];

pub(crate) fn sopp(bits: Bits) -> Option<Instruction> {
    Some(match bits.field(16, 7) {
        // Only a debugger can resume a halted wave.
        13 => Instruction::unsupported("s_sethalt"),
        17 => Instruction::unsupported("s_sendmsghalt"),
        opcode => {
            let (name, control) = look_up(SOPP, opcode)?;
            let immediate = bits.field(0, 16).into();
            Instruction::new([name, ""], move |context| control(context, immediate))
                .with(effects(opcode, bits))
        }
    })
}

fn effects(opcode: u32, bits: Bits) -> Effects {
    let mut effects = Effects::of(class(opcode, bits));
    if let 6 | 7 = opcode {
        effects.reads.add_scalars(VCC, 2);
    }
    effects
}

fn class(opcode: u32, bits: Bits) -> Class {
    match opcode {
        2 | 4..=9 => Class::Branch(4 * bits.signed(0, 16) as i32),
        10 => Class::Barrier,
        12 => Class::Wait {
            vector: (bits.field(0, 4) | bits.field(14, 2) << 4) as u8,
            local: bits.field(8, 4) as u8,
        },
        _ => Class::Compute,
    }
}

fn branch_if(wave: &mut Wave, words: u64, condition: impl Fn(&Wave) -> bool) -> Step {
    if condition(wave) {
        wave.branch(words);
    }
    Ok(())
}

fn send_message(context: &mut Context, message: u64) -> Step {
    const INTERRUPT: u64 = 1;
    if message & 15 != INTERRUPT {
        return Err(FaultKind::Unsupported("s_sendmsg, other than MSG_INTERRUPT,").into());
    }
    context.memory.interrupt(context.wave.s[M0]);
    Ok(())
}

fn trap(_: &mut Context, id: u64) -> Step {
    const DEBUG_TRAP: u8 = 3;
    match id as u8 {
        DEBUG_TRAP => Ok(()),
        id => Err(FaultKind::Trap(id).into()),
    }
}

pub(super) fn call(wave: &mut Wave, words: u64, _: u64) -> u64 {
    let next = wave.pc;
    wave.branch(words);
    next
}

pub(super) fn set_m0(wave: &mut Wave, mask: u32, value: u64) -> u64 {
    wave.s[M0] = wave.s[M0] & !mask | value as u32 & mask;
    0
}

pub(super) fn start_indexing(wave: &mut Wave, index: u64, operands: u64) -> u64 {
    wave.mode.set(Mode::INDEXING, true);
    set_m0(wave, 0xf0ff, index & 0xff | operands << 12)
}

pub(super) fn skip_vector(wave: &mut Wave, value: u64, bit: u64) -> u64 {
    wave.mode
        .set(Mode::SKIP_VECTOR, value >> (bit & 31) & 1 != 0);
    0
}

/// The branch stack is in the first scalar registers, and its depth at the top of `MODE`.
const DEPTH_SHIFT: u32 = 29;

/// Sends the lanes of `mask` to `target`. The smaller side runs first, and the other is stacked.
pub(super) fn fork(wave: &mut Wave, mask: u64, target: u64) -> u64 {
    let taken = (mask & wave.exec(), target);
    let passed = (!mask & wave.exec(), wave.pc);
    if passed.0 == 0 {
        wave.pc = target;
    } else if taken.0 != 0 {
        let (now, later) = if passed.0.count_ones() < taken.0.count_ones() {
            (passed, taken)
        } else {
            (taken, passed)
        };
        let slot = (wave.mode.0 >> DEPTH_SHIFT) as u8 * 4;
        wave.s.set_pair(slot, later.0);
        wave.s.set_pair(slot + 2, later.1);
        wave.mode.0 = wave.mode.0.wrapping_add(1 << DEPTH_SHIFT);
        wave.s.set_pair(EXEC, now.0);
        wave.pc = now.1;
    }
    0
}

pub(super) fn fork_relative(wave: &mut Wave, mask: u64, words: u64) -> u64 {
    let target = wave.pc.wrapping_add(words << 2);
    fork(wave, mask, target)
}

pub(super) fn join(wave: &mut Wave, depth_at_fork: u64, _: u64) -> u64 {
    if u64::from(wave.mode.0 >> DEPTH_SHIFT) != depth_at_fork {
        wave.mode.0 = wave.mode.0.wrapping_sub(1 << DEPTH_SHIFT);
        let slot = (wave.mode.0 >> DEPTH_SHIFT) as u8 * 4;
        let mask = wave.s.pair(slot);
        wave.s.set_pair(EXEC, mask);
        wave.pc = wave.s.pair(slot + 2);
    }
    0
}
