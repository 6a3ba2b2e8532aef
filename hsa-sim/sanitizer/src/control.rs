//! Follows calls, and finds waves that meet at different barriers.

use crate::finding::{Actor, Checked, Finding, Mistake};

/// Deeper calls are not followed. A jump that is no return, as in a far branch, changes nothing.
const MOST_CALLS: usize = 1024;

/// The calls that a wave is in, outermost first: the address of each, and where it returns to.
#[derive(Default)]
pub(crate) struct CallStack(Vec<(u64, u64)>);

impl CallStack {
    pub fn reset(&mut self) {
        self.0.clear();
    }

    pub fn call(&mut self, pc: u64, returns_to: u64) {
        if self.0.len() < MOST_CALLS {
            self.0.push((pc, returns_to));
        }
    }

    /// The wave has jumped to this address through a register.
    pub fn jumped_to(&mut self, pc: u64) {
        self.0.pop_if(|&mut (_, returns_to)| returns_to == pc);
    }

    pub fn callers(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|&(pc, _)| pc)
    }
}

/// The first wave to reach the barrier that has yet to open.
///
/// The hardware only counts arrivals, so it lets different barriers pair up. A wave that has ended
/// counts as having arrived, which programs rely on, and is no mistake.
#[derive(Default)]
pub(crate) struct Barrier {
    first: Option<Actor>,
    callers: Vec<u64>,
}

impl Barrier {
    pub fn open(&mut self) {
        self.first = None;
    }

    pub fn arrive(&mut self, actor: Actor, calls: &CallStack) -> Checked {
        let Some(first) = self.first else {
            self.first = Some(actor);
            self.callers.clear();
            self.callers.extend(calls.callers());
            return Ok(());
        };
        if first.pc == actor.pc && calls.callers().eq(self.callers.iter().copied()) {
            return Ok(());
        }
        let action = "reaches a barrier".into();
        let mut finding = Finding::new(Mistake::Barrier, "a divergent barrier", actor, action)
            .and(first, "waits at another".into())
            .note("Every work-item of a group must reach the same barriers, in the same order.");
        finding.sides[1].callers.clone_from(&self.callers);
        Err(finding)
    }
}
