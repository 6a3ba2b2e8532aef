//! The observer of one workgroup, which hands each event to the checks that want it.

use hsa_sim_isa::{
    AccessKind, CacheOp, Class, GlobalAccess, LANES, LdsAccess, MemoryOp, Objection, Observer,
    Path, Position, Verdict,
};

use super::GroupChecker;
use super::strays::OUTSIDE_LDS;
use crate::code::Peek;
use crate::finding::{Checked, Finding, Mistake, bytes, lanes};
use crate::kernel::KernelChecker;
use crate::race::{Judge, Kind, Offsets, Site};
use crate::unwritten::{self, Origin, Postponed};

/// Outside LDS the hardware reads zero and writes nothing, which rocBLAS's GEMMs use to clear
/// registers and mask lanes. A slip of an index stays below these offsets, and garbage is mostly above.
const FAR_OUTSIDE_LDS: std::ops::Range<u32> = 1 << 20..1 << 24;

pub(super) struct Watcher<'a> {
    pub group: &'a mut GroupChecker,
    pub kernel: &'a KernelChecker,
    pub peek: Peek<'a>,
}

impl Watcher<'_> {
    #[inline(never)]
    fn before_in_full(&mut self, position: &Position) -> Verdict<bool> {
        let checked = self.check_instruction(position);
        self.group.halt_on(checked)?;
        let may_reach_lds = matches!(
            position.effects().class,
            Class::Memory(Path::Lds | Path::Flat, _)
        );
        Ok(self.group.replicas.prepare(position) || may_reach_lds)
    }

    #[inline]
    fn check_instruction(&mut self, position: &Position) -> Checked {
        let (group, checks) = (&mut *self.group, self.kernel.spec.checks);
        let (effects, pc) = (position.effects(), position.pc());
        let lane = position.exec().trailing_zeros() as usize % LANES;
        group.actor.item = (position.wave() * LANES + lane) as u16;
        group.actor.pc = pc;
        if group.speculation.watches(position.wave()) {
            let kernel = (self.kernel.launch(), self.peek);
            (group.speculation).watch(position, kernel, || group.lds.gaps())?;
        }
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
                let excuses_loads = checks.race && !self.kernel.spec.pedantic.race;
                if (path, op) == (Path::Lds, MemoryOp::Load) && excuses_loads {
                    group.speculation.expect_load(position);
                }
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

    #[inline]
    fn site(&self) -> Site<'_> {
        Site {
            kernel: self.kernel,
            pc: self.group.actor.pc,
            returns_value: self.group.returns_value,
            peek: self.peek,
        }
    }

    /// Returns whether the instruction must start again, with replicas.
    fn check_lds(&mut self, access: &LdsAccess) -> Checked<bool> {
        let kind = self.site().lds_kind(self.group.kind(access.kind), access);
        let (group, kernel) = (&mut *self.group, self.kernel);
        let checks = kernel.spec.checks;
        let size = kernel.spec.launch.dispatch().group_segment_size;
        let wave = &mut group.waves[usize::from(group.actor.item) / LANES];
        wave.waits.reaches_lds(group.actor.pc);
        let offsets = Offsets::new(access, size);
        // An atomic on a byte or a short loads the word around it, and then swaps that.
        let may_be_widened =
            access.size == 4 && matches!(group.op, Some(MemoryOp::Load | MemoryOp::CompareSwap));
        let is_meant = |lane: usize| {
            let offset = access.addresses[lane] as u32;
            let is_last_word = may_be_widened && offset.is_multiple_of(4) && offset < size;
            !kernel.spec.pedantic.lds && (is_last_word || FAR_OUTSIDE_LDS.contains(&offset))
        };
        let outside = lanes(access.lanes & !offsets.inside).find(|&lane| !is_meant(lane));
        if let Some(lane) = outside.filter(|_| checks.lds) {
            let action = format!(
                "{} {} at byte {} of the group's {size} bytes of LDS",
                access.kind.verb(),
                bytes(access.size),
                (access.addresses[lane] as u32).cast_signed(),
            );
            let actor = group.actor.in_lane(lane);
            return Err(Finding::new(Mistake::Lds, OUTSIDE_LDS, actor, action));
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
        let mut accessor = group.accessor(kind);
        match kind {
            Kind::Read => group.speculation.note_load(group.actor, &offsets),
            _ if checks.race => group
                .speculation
                .note_store(group.actor.wave(), access.contents),
            _ => {}
        }
        let judge = checks.race.then_some(Judge {
            ordering: &kernel.ordering,
            peek: self.peek,
            speculation: &mut group.speculation,
        });
        group.lds.access(access, &offsets, &mut accessor, judge)?;
        group.update(&accessor);
        Ok(false)
    }

    /// Returns whether the instruction must start again, with replicas.
    fn check_global(
        &mut self,
        shown: &GlobalAccess,
        perform: &mut dyn FnMut() -> u64,
    ) -> Checked<bool> {
        let access = shown.access;
        let kind = self
            .site()
            .global_kind(self.group.kind(access.kind), access);
        let (group, kernel) = (&mut *self.group, self.kernel);
        let mut accessor = group.accessor(kind);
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
                .check(&kernel.spec, shown, accessor.actor, self.peek)?;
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
        let verdict = match kernel.shadow.as_ref().filter(|_| may_race) {
            Some(shadow) => shadow.access(
                shown,
                &mut accessor,
                &kernel.ordering,
                self.peek,
                &mut perform,
            ),
            None => {
                perform();
                Ok(())
            }
        };
        if let Err(race) = verdict {
            let buffer = buffer.cloned();
            group.weigh(kernel, &race, buffer.as_deref())?;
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
            && !self.group.speculation.watches(position.wave())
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
        if group.speculation.has_doubts() {
            let kernel = (self.kernel.launch(), self.peek);
            let checked = (group.speculation).decide(position, kernel, &group.lds.gaps());
            group.halt_on(checked)?;
        }
        if !group.replicas.are_running() {
            return Ok(());
        }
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
        group.speculation.pass_barrier();
        group.postponed.iter_mut().for_each(Postponed::pass_barrier);
        group.barrier_step = group.step;
        let known = group.waves.iter().map(|wave| wave.known).max();
        for wave in &mut group.waves {
            wave.known = known.unwrap_or(0);
        }
    }
}
