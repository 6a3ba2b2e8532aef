//! Sets up the checks inside a kernel, and turns what they find into violations.

use std::sync::Arc;

use hsa_sim_isa::{Fault, FaultKind, Launch};
use hsa_sim_sanitizer::{
    Checks, Finding, GroupChecker, KernelChecker, KernelSpec, Mistake, Report, Ticket,
};

use crate::lane::{Task, Work};
use crate::{Check, Machine, Violation};

pub(super) fn for_dispatch(
    machine: &Machine,
    work: &Work,
    launch: Launch,
    ticket: Option<Arc<Ticket>>,
) -> KernelChecker {
    let kernel = match &work.task {
        Task::Kernel { kernel, .. } => kernel.as_deref(),
        _ => None,
    };
    let is_on = |mistake| machine.settings.checks(check_of(mistake));
    let is_pedantic = |check| machine.settings.pedantic.contains(&check);
    let is_openmp = kernel.is_some_and(|kernel| kernel.is_openmp);
    // In OpenMP's generic mode one wave runs the serial code and the others wait in a loop of their
    // own, so by design they meet at different barriers.
    let is_excused = is_openmp && !is_pedantic(Check::Barrier);
    KernelChecker::new(KernelSpec {
        launch,
        checks: Checks {
            bounds: is_on(Mistake::Bounds),
            argument: is_on(Mistake::Argument),
            lds: is_on(Mistake::Lds),
            race: is_on(Mistake::Race),
            unwritten: is_on(Mistake::Unwritten),
            barrier: is_on(Mistake::Barrier) && !is_excused,
            wait: is_on(Mistake::Wait),
        },
        pedantic: Checks {
            lds: is_pedantic(Check::Lds),
            race: is_pedantic(Check::DataRace),
            wait: is_pedantic(Check::Waitcnt),
            ..Checks::default()
        },
        is_openmp,
        kernarg_size: kernel.map_or(0, |kernel| kernel.kernarg_size),
        id: work.order,
        ticket: ticket.unwrap_or_else(|| machine.ticket(None)),
    })
}

fn check_of(mistake: Mistake) -> Check {
    match mistake {
        Mistake::Bounds => Check::Bounds,
        Mistake::Argument => Check::Argument,
        Mistake::Lds => Check::Lds,
        Mistake::Race => Check::DataRace,
        Mistake::Unwritten => Check::Unwritten,
        Mistake::Barrier => Check::Barrier,
        Mistake::Wait => Check::Waitcnt,
    }
}

/// A wave that could not go on, with what the checks know of it.
pub(crate) struct Stopped {
    pub fault: Fault,
    finding: Finding,
    launch: Launch,
}

impl Stopped {
    pub(super) fn new(fault: Fault, group: &mut GroupChecker, kernel: &KernelChecker) -> Self {
        Self {
            finding: group.explain(kernel, &fault),
            launch: *kernel.launch(),
            fault,
        }
    }

    /// The violation, if the GPU must fault for it. Other faults only end their queue.
    pub fn violation(&self, machine: &Machine, work: &Work) -> Option<Violation> {
        let gpu = work.lane.gpu;
        let refusal = |verb, address, len: u32| machine.refusal(gpu, verb, address, len.into());
        let mut violation = match (self.finding.mistake, &self.fault.kind) {
            (Some(mistake), _) => {
                Violation::new(check_of(mistake), gpu, self.finding.address, String::new())
            }
            (_, FaultKind::Memory(access)) if access.address >> 48 == 0 => {
                refusal(access.kind.verb(), access.address, access.len)
            }
            (_, &FaultKind::MisalignedAtomic(address)) => {
                refusal("has an atomic on the", address, 4)
            }
            _ => return None,
        };
        let Report { summary, details } = self.report(machine, work, &violation.message);
        violation.message = format!("{summary}\n{details}");
        Some(violation)
    }

    /// `action` says what the work-item did, unless a check has said so.
    pub fn report(&self, machine: &Machine, work: &Work, action: &str) -> Report {
        let code = machine
            .front_end
            .code_object(self.launch.dispatch().kernel_object);
        self.finding
            .report(&self.launch, work, action, code.as_ref())
    }
}
