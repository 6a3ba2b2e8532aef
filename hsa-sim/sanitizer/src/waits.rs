//! Finds a register that is read before the `s_waitcnt` that guards it.
//!
//! The interpreter completes a load at once, so this keeps the hardware's two counters. `vmcnt`
//! counts vector memory instructions, which complete in order. `lgkmcnt` counts LDS instructions,
//! which do too, and scalar ones, which do not. A wait for `n` thus proves that all but the last
//! `n` of the ordered ones are complete, and says nothing of scalar ones unless `n` is 0.

use hsa_sim_isa::{Effects, MemoryOp, Path, RegisterSet};

use crate::finding::{Actor, Checked, Finding, Mistake};

/// The most that the counters can hold. The hardware issues no more until some have completed.
const MOST_VECTOR: u64 = 63;
const MOST_LOCAL: u64 = 15;

/// An instruction whose result may not have arrived.
struct Load {
    registers: RegisterSet,
    pc: u64,
    /// Its number among the instructions that `vmcnt` counts, from 1. It is 0 if it is not one.
    vector: u64,
    /// Likewise for LDS.
    lds: u64,
    is_scalar: bool,
}

#[derive(Default)]
struct Counter {
    issued: u64,
    complete: u64,
}

impl Counter {
    fn issue(&mut self) -> u64 {
        self.issued += 1;
        self.issued
    }

    fn wait(&mut self, outstanding: u64) {
        self.complete = self.complete.max(self.issued.saturating_sub(outstanding));
    }
}

/// One wave's outstanding memory instructions.
#[derive(Default)]
pub(crate) struct Waits {
    loads: Vec<Load>,
    /// The registers of all of them.
    pending: RegisterSet,
    vector: Counter,
    lds: Counter,
    /// The outstanding stores: each one's number in `vector`, and its step in the group.
    stores: Vec<(u64, u32)>,
}

impl Waits {
    pub fn reset(&mut self) {
        self.wait(0, 0);
    }

    /// The step of the oldest store that may not have reached L2.
    pub fn oldest_store(&self) -> Option<u32> {
        self.stores.first().map(|&(_, step)| step)
    }

    /// Whether an instruction names a register whose load may not have arrived.
    #[inline]
    pub fn concern(&self, effects: &Effects) -> bool {
        !self.loads.is_empty()
            && (self.pending.meets(&effects.reads) || self.pending.meets(&effects.writes))
    }

    #[inline]
    pub fn check(&mut self, effects: &Effects, actor: Actor, is_pedantic: bool) -> Checked {
        if !self.concern(effects) {
            return Ok(());
        }
        if let Some(finding) = self.report(effects, actor) {
            return Err(finding);
        }
        if is_pedantic {
            return Ok(());
        }
        // rocBLAS's GEMMs prefetch from LDS past their last round, and reuse those registers with
        // no wait. From here on a register stands for its new value.
        self.loads
            .retain(|load| !load.registers.meets(&effects.writes));
        self.gather_pending();
        Ok(())
    }

    #[cold]
    fn report(&self, effects: &Effects, actor: Actor) -> Option<Box<Finding>> {
        let (load, register) = self
            .loads
            .iter()
            .rev()
            .find_map(|load| Some((load, load.registers.common(&effects.reads).next()?)))?;
        let wait = if load.vector > self.vector.complete {
            format!("vmcnt({})", self.vector.issued - load.vector)
        } else if load.is_scalar {
            "lgkmcnt(0)".into()
        } else {
            format!("lgkmcnt({})", self.lds.issued - load.lds)
        };
        let title = "a register used before its s_waitcnt";
        let loader = Actor {
            pc: load.pc,
            ..actor
        };
        let finding = Finding::new(Mistake::Wait, title, actor, format!("reads {register}"))
            .and(loader, "began to load it".into())
            .note(format!("Put `s_waitcnt {wait}` before the use."));
        Some(finding)
    }

    pub fn issue(&mut self, effects: &Effects, path: Path, op: MemoryOp, pc: u64, step: u32) {
        let (mut vector, mut lds) = (0, 0);
        if matches!(path, Path::Vector | Path::Flat) {
            vector = self.vector.issue();
            if op == MemoryOp::Store {
                self.stores.push((vector, step));
            }
        }
        match path {
            Path::Lds => lds = self.lds.issue(),
            // Its result depends on this counter only if it turns out to reach LDS.
            Path::Flat => _ = self.lds.issue(),
            Path::Vector | Path::Scalar => {}
        }
        if !effects.writes.is_empty() {
            self.pending.extend(&effects.writes);
            self.loads.push(Load {
                registers: effects.writes,
                pc,
                vector,
                lds,
                is_scalar: path == Path::Scalar,
            });
        }
        // This keeps the lists short in a loop that never waits.
        if self.loads.len() + self.stores.len() > 4 * (MOST_VECTOR + MOST_LOCAL) as usize {
            self.wait(MOST_VECTOR, 0);
        }
    }

    /// Notes that the instruction just issued, at `pc`, reaches LDS.
    pub fn reaches_lds(&mut self, pc: u64) {
        if let Some(load) = self.loads.last_mut().filter(|load| load.pc == pc) {
            load.lds = self.lds.issued;
        }
    }

    pub fn wait(&mut self, vector: u64, local: u64) {
        self.vector.wait(vector);
        self.lds.wait(local);
        let (vector_done, lds_done) = (self.vector.complete, self.lds.complete);
        self.stores.retain(|&(number, _)| number > vector_done);
        self.loads.retain(|load| {
            load.vector > vector_done || load.lds > lds_done || load.is_scalar && local != 0
        });
        self.gather_pending();
    }

    fn gather_pending(&mut self) {
        self.pending = RegisterSet::default();
        for load in &self.loads {
            self.pending.extend(&load.registers);
        }
    }
}
