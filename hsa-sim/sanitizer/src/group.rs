//! The observer of one workgroup, which hands each event to the checks that want it.

use hsa_sim_isa::{
    AccessKind, CacheOp, Class, Fault, FaultKind, GlobalAccess, LANES, LdsAccess, MemoryOp,
    Objection, Observer, Outcome, Position, Verdict,
};

use crate::buffers::{Arguments, Regions, stray_notes};
use crate::code::Code;
use crate::control::{Barrier, CallStack};
use crate::finding::{Actor, Checked, Finding, Mistake, bytes, lanes};
use crate::kernel::KernelChecker;
use crate::race::{Accessor, Kind, LdsShadow, Offsets};
use crate::unwritten::{self, Origin, Postponed, Replicas};
use crate::waits::Waits;

/// Outside LDS the hardware reads zero and writes nothing, which rocBLAS's GEMMs use to clear
/// registers and mask lanes. A slip of an index stays below these offsets, and garbage is mostly above.
const FAR_OUTSIDE_LDS: std::ops::Range<u32> = 1 << 20..1 << 24;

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
        self.regions.start(kernel.spec.id);
        self.replicas.reset();
        self.postponed = None;
        self.finding = None;
    }

    /// What to run the group under. `code` reads a word of the kernel's instructions.
    pub fn observer<'a>(
        &'a mut self,
        kernel: &'a KernelChecker,
        code: &'a dyn Fn(u64) -> Option<u32>,
    ) -> impl Observer {
        Watcher {
            group: self,
            kernel,
            code,
        }
    }

    /// Takes how a turn has ended, and returns how it ends with what the checks have held back.
    #[inline]
    pub fn end_turn(&mut self, kernel: &KernelChecker, outcome: Outcome) -> Outcome {
        let can_go_on = matches!(outcome, Outcome::Yielded { .. });
        let Some(postponed) = self.postponed.take_if(|it| !can_go_on || !it.may_go_on()) else {
            return outcome;
        };
        if self
            .finding
            .as_ref()
            .is_some_and(|it| postponed.gives_way_to(it))
        {
            return outcome;
        }
        let actor = postponed.finding.sides[0].actor;
        self.finding = Some(postponed.finding);
        Outcome::Fault(Fault {
            kind: Objection::Halt.into(),
            pc: actor.pc,
            group: kernel.spec.launch.group_id(actor.group),
            wave: actor.wave() as u32,
            lane: u32::from(actor.item) % LANES as u32,
        })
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
            None => self.with_callers(Finding::fault(actor)),
        };
        if let FaultKind::Memory(access) = fault.kind {
            finding
                .notes
                .extend(stray_notes(&kernel.spec, access.address));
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

struct Watcher<'a> {
    group: &'a mut GroupChecker,
    kernel: &'a KernelChecker,
    code: Code<'a>,
}

impl Watcher<'_> {
    #[inline(never)]
    fn before_in_full(&mut self, position: &Position) -> Verdict<bool> {
        let checked = self.check_instruction(position);
        self.group.halt_on(checked)?;
        Ok(self.group.replicas.prepare(position))
    }

    #[inline]
    fn check_instruction(&mut self, position: &Position) -> Checked {
        let (group, checks) = (&mut *self.group, self.kernel.spec.checks);
        let (effects, pc) = (position.effects(), position.pc());
        let lane = position.exec().trailing_zeros() as usize % LANES;
        group.actor.item = (position.wave() * LANES + lane) as u16;
        group.actor.pc = pc;
        let wave = &mut group.waves[position.wave()];
        if wave.jumped {
            wave.jumped = false;
            wave.calls.jumped_to(pc);
        }
        if wave.met_grid {
            wave.met_grid = false;
            wave.known = self.kernel.ordering.releases();
        }
        if checks.wait && !position.is_indexed() {
            wave.waits
                .check(effects, group.actor, self.kernel.spec.pedantic.wait)?;
        }
        match effects.class {
            Class::Compute | Class::Branch(_) => {}
            Class::Memory(path, op) => {
                group.step = group.step.saturating_add(1);
                group.op = Some(op);
                group.returns_value = !effects.writes.is_empty();
                wave.waits.issue(effects, path, op, pc, group.step);
                if let MemoryOp::Cache(CacheOp::WriteBackDie | CacheOp::WriteBackL2) = op {
                    self.kernel.ordering.write_back(&group.accessor(Kind::Flag));
                }
                // A release at system scope may be meant for the host, whose loads are not seen.
                if op == MemoryOp::Cache(CacheOp::WriteBackL2) && checks.race {
                    let mut accessor = group.accessor(Kind::Flag);
                    accessor.complete_before = group.step;
                    self.kernel.ordering.release(accessor.release());
                }
            }
            Class::Wait { vector, local } => wave.waits.wait(vector.into(), local.into()),
            Class::Barrier if checks.barrier => group.barrier.arrive(group.actor, &wave.calls)?,
            Class::Barrier => {}
            Class::GridBarrier => {
                wave.met_grid = true;
                group.step = group.step.saturating_add(1);
                self.kernel
                    .ordering
                    .release(group.accessor(Kind::Flag).release());
            }
            Class::Call => wave.calls.call(pc, position.next_pc()),
            Class::Jump => wave.jumped = true,
        }
        Ok(())
    }

    /// Returns whether the instruction must start again, with replicas.
    fn check_lds(&mut self, access: &LdsAccess) -> Checked<bool> {
        let (group, kernel) = (&mut *self.group, self.kernel);
        let checks = kernel.spec.checks;
        let size = kernel.spec.launch.dispatch().group_segment_size;
        let wave = &mut group.waves[usize::from(group.actor.item) / LANES];
        wave.waits.reaches_lds(group.actor.pc);
        let offsets = Offsets::new(access, size);
        let is_meant = |lane: usize| {
            !kernel.spec.pedantic.lds && FAR_OUTSIDE_LDS.contains(&(access.addresses[lane] as u32))
        };
        let outside = lanes(access.lanes & !offsets.inside).find(|&lane| !is_meant(lane));
        if let Some(lane) = outside.filter(|_| checks.lds) {
            let action = format!(
                "{} {} at byte {} of the group's {size} bytes of LDS",
                group.kind(access.kind).verb(),
                bytes(access.size),
                (access.addresses[lane] as u32).cast_signed(),
            );
            let actor = group.actor.in_lane(lane);
            return Err(Finding::new(
                Mistake::Lds,
                "an access outside LDS",
                actor,
                action,
            ));
        }
        if !checks.race && !checks.unwritten {
            return Ok(false);
        }
        group.lds.fit(&offsets);
        let follows = checks.unwritten && group.postponed.is_none();
        if follows && access.kind != AccessKind::Write && group.op != Some(MemoryOp::Swap) {
            let unwritten = group.lds.unwritten_lanes(&offsets);
            for lane in lanes(unwritten) {
                let origin = Origin::lds(group.actor.in_lane(lane), access.addresses[lane] as u32);
                group.replicas.note(origin);
            }
            if unwritten != 0 && !group.replicas.are_running() {
                return Ok(true);
            }
        }
        let mut accessor = group.accessor(group.kind(access.kind));
        let ordering = checks.race.then_some((&kernel.ordering, self.code));
        group
            .lds
            .access(access, &offsets, &mut accessor, ordering)?;
        group.update(&accessor);
        Ok(false)
    }

    /// Returns whether the instruction must start again, with replicas.
    fn check_global(
        &mut self,
        shown: &GlobalAccess,
        perform: &mut dyn FnMut() -> u64,
    ) -> Checked<bool> {
        let (group, kernel, access) = (&mut *self.group, self.kernel, shown.access);
        let mut accessor = group.accessor(group.kind(access.kind));
        accessor.actor = accessor.actor.in_lane(access.lane.into());
        let is_constant = access.kind == AccessKind::Read
            && kernel
                .constants
                .iter()
                .any(|it| it.contains(&access.address));

        let mut may_race = !is_constant;
        let mut unwritten = Vec::new();
        let mut buffer = None;
        if !is_constant {
            let found = group
                .regions
                .check(&kernel.spec, shown, accessor.actor, self.code)?;
            may_race = !found.is_some_and(|region| region.is_read_only);
            buffer = found.map(|region| &region.buffer);
            // Other memory may be fine-grained, which L2 does not keep.
            accessor.is_cached = access.kind == AccessKind::Write
                && !access.glc
                && buffer.is_some_and(|buffer| buffer.is_coarse);
        }
        if let Some(buffer) = buffer.filter(|_| kernel.spec.checks.unwritten) {
            let is_swap = group.op == Some(MemoryOp::Swap);
            unwritten = unwritten::follow(
                buffer,
                shown,
                is_swap,
                accessor.actor,
                kernel.spec.ticket.arguments(),
            )?;
            if !unwritten.is_empty() {
                group
                    .replicas
                    .note_global(buffer, shown, &unwritten, accessor.actor);
                if !group.replicas.are_running() && group.postponed.is_none() {
                    return Ok(true);
                }
            }
        }

        let mut perform = || group.replicas.record(shown, buffer, &unwritten, perform);
        match kernel.shadow.as_ref().filter(|_| may_race) {
            Some(shadow) => shadow
                .access(
                    shown,
                    &mut accessor,
                    &kernel.ordering,
                    self.code,
                    &mut perform,
                )
                .map_err(|race| race.finding(buffer.map(|it| &**it), &kernel.spec))?,
            None => perform(),
        }
        if may_race {
            group.update(&accessor);
        }
        Ok(false)
    }

    fn restart_on(&mut self, checked: Checked<bool>) -> Verdict {
        if self.group.halt_on(checked)? {
            return Err(Objection::Restart);
        }
        Ok(())
    }
}

impl Observer for Watcher<'_> {
    fn before(&mut self, position: &Position) -> Verdict<bool> {
        // Most instructions only compute, on registers that are ready, and concern no check.
        let (effects, wave) = (position.effects(), &self.group.waves[position.wave()]);
        if matches!(effects.class, Class::Compute | Class::Branch(_))
            && !(wave.jumped | wave.met_grid | self.group.replicas.are_running())
            && !wave.waits.concern(effects)
        {
            return Ok(false);
        }
        self.before_in_full(position)
    }

    fn restart(&mut self, position: &Position) {
        self.group.replicas.start(position, &self.group.lds.gaps());
    }

    fn after(&mut self, position: &mut Position) -> Verdict {
        let group = &mut *self.group;
        let checked =
            group
                .replicas
                .replay(position, group.actor, self.kernel.spec.ticket.arguments());
        match checked {
            Err(finding) if self.kernel.spec.checks.race && Postponed::suits(&finding) => {
                group.postponed = Some(Postponed::new(Box::new(group.with_callers(*finding))));
                group.replicas.reset();
                Ok(())
            }
            checked => group.halt_on(checked),
        }
    }

    fn lds(&mut self, access: &LdsAccess) -> Verdict {
        let checked = self.check_lds(access);
        self.restart_on(checked)
    }

    fn global(&mut self, access: &GlobalAccess, perform: &mut dyn FnMut() -> u64) -> Verdict {
        let checked = self.check_global(access, perform);
        self.restart_on(checked)
    }

    fn barrier_opens(&mut self) {
        let group = &mut *self.group;
        group.barrier.open();
        group.lds.pass_barrier();
        group.postponed.iter_mut().for_each(Postponed::pass_barrier);
        group.barrier_step = group.step;
        let known = group.waves.iter().map(|wave| wave.known).max();
        for wave in &mut group.waves {
            wave.known = known.unwrap_or(0);
        }
    }
}
