//! What the checks know of one workgroup, and how its turns end.

mod strays;
mod watcher;

use hsa_sim_isa::{
    AccessKind, Chip, Fault, LANES, MemoryOp, Objection, Observer, Outcome, Verdict,
};
use strays::stray;
use watcher::Watcher;

use crate::buffers::{Arguments, Buffer, Regions};
use crate::control::{Barrier, CallStack};
use crate::finding::{Actor, Checked, Finding, Mistake};
use crate::kernel::KernelChecker;
use crate::race::{Accessor, Kind, LdsShadow, Race, Speculation};
use crate::unwritten::{Postponed, Replicas};
use crate::waits::Waits;

#[derive(Default)]
struct Wave {
    waits: Waits,
    calls: CallStack,
    /// Its last instruction may have been a return.
    jumped: bool,
    /// Its last instruction may have got it past a barrier of the whole grid.
    met_grid: bool,
    /// See [`Accessor::known`].
    known: u64,
    /// See [`Accessor::last_plain`].
    last_plain: u32,
}

/// The state that the checks keep for one workgroup. It keeps its buffers for the next.
#[derive(Default)]
pub struct GroupChecker {
    waves: Vec<Wave>,
    /// The wave that runs, with its first active lane, and its instruction.
    actor: Actor,
    /// That instruction, if it is a memory instruction.
    op: Option<MemoryOp>,
    returns_value: bool,
    /// Counts memory instructions. It goes on from one group to the next, which makes the earlier
    /// group's shadow of LDS stale at no cost.
    step: u32,
    /// The step at which the group started or last passed a barrier.
    barrier_step: u32,
    barrier: Barrier,
    lds: LdsShadow,
    speculation: Speculation,
    regions: Regions,
    replicas: Replicas,
    /// While there is one, never-written values are not followed.
    postponed: Option<Postponed>,
    finding: Option<Box<Finding>>,
}

impl GroupChecker {
    /// Becomes the checker of the group with this index.
    pub fn start(&mut self, kernel: &KernelChecker, index: u64) {
        let dispatch = kernel.spec.launch.dispatch();
        let items: usize = dispatch.group.iter().map(|&n| usize::from(n)).product();
        self.waves.resize_with(items.div_ceil(LANES), Wave::default);
        for wave in &mut self.waves {
            wave.waits.reset();
            wave.calls.reset();
            wave.known = 0;
        }
        if self.step > u32::MAX / 2 {
            self.step = 0;
            self.lds = LdsShadow::default();
        }
        self.actor.group = index;
        self.barrier_step = self.step;
        self.barrier.open();
        self.lds.start(dispatch.group_segment_size, self.step);
        self.speculation.start(kernel.spec.id, self.waves.len());
        self.regions.start(kernel.spec.id);
        self.replicas.reset();
        self.postponed = None;
        self.finding = None;
    }

    /// What to run the group under. `peek` reads memory of its GPU, such as its instructions.
    pub fn observer<'a>(
        &'a mut self,
        kernel: &'a KernelChecker,
        peek: &'a dyn Fn(u64, &mut [u8]) -> Option<()>,
    ) -> impl Observer {
        Watcher {
            group: self,
            kernel,
            peek,
        }
    }

    /// Takes how a turn has ended, and returns how it ends with what the checks have held back.
    #[inline]
    pub fn end_turn(&mut self, kernel: &KernelChecker, outcome: Outcome) -> Outcome {
        let held = (self.postponed_finding(&outcome)).or_else(|| held_race(kernel, &outcome));
        let Some(finding) = held else {
            return outcome;
        };
        let actor = finding.sides[0].actor;
        self.finding = Some(finding);
        Outcome::Fault(Fault {
            kind: Objection::Halt.into(),
            pc: actor.pc,
            group: kernel.spec.launch.group_id(actor.group),
            wave: actor.wave() as u32,
            lane: u32::from(actor.item) % LANES as u32,
        })
    }

    fn postponed_finding(&mut self, outcome: &Outcome) -> Option<Box<Finding>> {
        let can_go_on = matches!(outcome, Outcome::Yielded { .. });
        let postponed = self.postponed.take_if(|it| !can_go_on || !it.may_go_on())?;
        let later = self.finding.as_ref();
        (!later.is_some_and(|it| postponed.gives_way_to(it))).then_some(postponed.finding)
    }

    /// Says who ran into a fault of the group, and for one that a check raised, why.
    pub fn explain(&mut self, kernel: &KernelChecker, fault: &Fault) -> Finding {
        let actor = Actor {
            group: self.actor.group,
            item: (fault.wave * LANES as u32 + fault.lane) as u16,
            pc: fault.pc,
        };
        let mut finding = match self.finding.take() {
            Some(found) => *found,
            None => self.with_callers(stray(&kernel.spec, &fault.kind, actor)),
        };
        if matches!(finding.mistake, Some(Mistake::Lds)) {
            finding.notes.extend(self.replicas.unwritten_note(actor));
        }
        let held = kernel.held_races.decide(|at| kernel.is_polled_near(at));
        if let Some(race) = held.filter(|_| finding.mistake != Some(Mistake::Race)) {
            finding.notes.push(format!(
                "Before that, two waves stored different values at {:#x} with nothing to order them. \
                 HSA_RS_SIM_PEDANTIC=data-race stops there.",
                race.address
            ));
        }
        finding
            .notes
            .extend(kernel.spec.ticket.arguments().map(Arguments::launch_note));
        finding
    }

    /// Adds the calls that the stopped work-item's wave is in now.
    fn with_callers(&self, mut finding: Finding) -> Finding {
        if let Some(wave) = self.waves.get(finding.sides[0].actor.wave()) {
            finding.sides[0].callers = wave.calls.callers().collect();
        }
        finding
    }

    /// Reports a race that an access has run into, unless it may be between atomic stores.
    #[cold]
    fn weigh(&self, kernel: &KernelChecker, race: &Race, buffer: Option<&Buffer>) -> Checked {
        let spec = &kernel.spec;
        let may_be_atomic = race.is_between_stores() && !spec.pedantic.race;
        if !may_be_atomic || spec.launch.dispatch().chip == Chip::Gfx942 {
            return Err(race.finding(buffer, spec));
        }
        if !kernel.is_polled_near(race.address) {
            let finding = || self.with_callers(*race.finding(buffer, spec));
            kernel.held_races.hold(race.address, finding);
        }
        Ok(())
    }

    fn accessor(&self, kind: Kind) -> Accessor {
        let wave = &self.waves[self.actor.wave()];
        Accessor {
            actor: self.actor,
            kind,
            returns_value: self.returns_value,
            step: self.step,
            barrier_step: self.barrier_step,
            complete_before: wave.waits.oldest_store().unwrap_or(self.step),
            last_plain: wave.last_plain,
            is_cached: false,
            known: wave.known,
        }
    }

    /// Takes back what a race check has changed.
    fn update(&mut self, accessor: &Accessor) {
        let wave = &mut self.waves[self.actor.wave()];
        wave.known = accessor.known;
        if matches!(accessor.kind, Kind::Read | Kind::Write) {
            wave.last_plain = self.step;
        }
    }

    fn kind(&self, kind: AccessKind) -> Kind {
        match (kind, self.op) {
            (AccessKind::Read | AccessKind::Fetch, _) => Kind::Read,
            (AccessKind::Write, _) => Kind::Write,
            (AccessKind::Atomic, Some(MemoryOp::Arithmetic)) => Kind::Arithmetic,
            (AccessKind::Atomic, _) => Kind::Flag,
        }
    }

    #[inline]
    fn halt_on<T>(&mut self, checked: Checked<T>) -> Verdict<T> {
        checked.map_err(|finding| {
            self.finding = Some(Box::new(self.with_callers(*finding)));
            Objection::Halt
        })
    }
}

/// A race between stores, of this group or another, that has been held back long enough.
fn held_race(kernel: &KernelChecker, outcome: &Outcome) -> Option<Box<Finding>> {
    if kernel.shadow.is_none() || matches!(outcome, Outcome::Fault(_)) {
        return None;
    }
    let is_polled = |address| kernel.is_polled_near(address);
    let is_done = matches!(outcome, Outcome::Done);
    kernel.held_races.end_turn(is_done, is_polled).map(Box::new)
}
