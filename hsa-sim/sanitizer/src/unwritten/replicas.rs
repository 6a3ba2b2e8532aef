//! Runs a workgroup's instructions again on its replicas, and compares what comes of them.

use std::ops::Range;
use std::sync::Arc;

use hsa_sim_isa::{
    AccessKind, Class, GlobalAccess, LdsReplica, MemoryOp, Position, Replayed, WaveReplica,
};

use super::fills::{FILLS, REPLICAS, Stored};
use super::log::{Log, Logged};
use super::origin::{Origin, TITLE};
use crate::buffers::{Arguments, Buffer};
use crate::finding::{Actor, Checked, Finding, Mistake, lanes};

/// A run of never-written LDS as long as this is too long for padding, so copying it is a mistake.
const LONGEST_PADDING: usize = 64;

/// The work-item to which a never-written value mattered, and what it did with it.
type Difference = (Actor, &'static str);

#[derive(Default)]
pub(crate) struct Replicas {
    running: bool,
    /// They outlive the group, to save allocating them.
    waves: Vec<[WaveReplica; REPLICAS]>,
    /// A bit for each wave whose replicas are up to date. The others have seen nothing unwritten.
    copied: u32,
    lds: [LdsReplica; REPLICAS],
    log: Log,
    /// Each replica's global memory, during one instruction.
    memories: [Vec<u64>; REPLICAS],
    /// Each work-item's latest read of never-written memory, and the group's.
    origins: Vec<Option<Origin>>,
    latest: Option<Origin>,
    read_a_buffer: bool,
}

impl Replicas {
    pub fn reset(&mut self) {
        self.running = false;
        self.copied = 0;
        self.origins.clear();
        self.latest = None;
        self.read_a_buffer = false;
    }

    #[inline]
    pub fn are_running(&self) -> bool {
        self.running
    }

    pub fn note(&mut self, origin: Origin) {
        let item = usize::from(origin.actor.item);
        if self.origins.len() <= item {
            self.origins.resize(item + 1, None);
        }
        self.origins[item] = Some(origin.clone());
        self.latest = Some(origin);
    }

    /// Notes each lane of a load that has a never-written byte.
    pub fn note_global(
        &mut self,
        buffer: &Arc<Buffer>,
        shown: &GlobalAccess,
        gaps: &[bool],
        first: Actor,
    ) {
        self.read_a_buffer = true;
        for (index, gaps) in gaps.chunks(shown.size).enumerate() {
            if let Some(byte) = gaps.iter().position(|&gap| gap) {
                self.note(Origin {
                    actor: Actor {
                        item: first.item + index as u16,
                        ..first
                    },
                    buffer: Some(buffer.clone()),
                    address: shown.access.address + (index * shown.size + byte) as u64,
                });
            }
        }
    }

    /// Makes the replicas, before the instruction that first reads something never written.
    pub fn start(&mut self, position: &Position, gaps_in_lds: &[Range<usize>]) {
        self.running = true;
        for (lds, fill) in self.lds.iter_mut().zip(FILLS) {
            position.copy_lds(lds);
            lds.fill(gaps_in_lds, |offset| fill.at(offset));
        }
        self.prepare(position);
    }

    /// Before each instruction. Returns whether it must be [replayed](Self::replay).
    #[inline]
    pub fn prepare(&mut self, position: &Position) -> bool {
        if self.running {
            self.log.clear();
            if self.copied >> position.wave() & 1 == 0 {
                self.copy_wave(position);
            }
        }
        self.running
    }

    fn copy_wave(&mut self, position: &Position) {
        let wave = position.wave();
        if self.waves.len() <= wave {
            self.waves.resize_with(wave + 1, Default::default);
        }
        self.waves[wave]
            .iter_mut()
            .for_each(|replica| position.copy_wave(replica));
        self.copied |= 1 << wave;
    }

    /// Has `perform` make a global access, which the replicas will then be given.
    #[inline]
    pub fn record(
        &mut self,
        shown: &GlobalAccess,
        buffer: Option<&Arc<Buffer>>,
        gaps: &[bool],
        perform: &mut dyn FnMut() -> u64,
    ) {
        if self.running {
            self.log.record(shown, buffer, gaps, perform);
        } else {
            perform();
        }
    }

    pub fn replay(
        &mut self,
        position: &mut Position,
        actor: Actor,
        arguments: Option<&Arguments>,
    ) -> Checked {
        let outcome = self.find_difference(position, actor);
        outcome.map_err(|(actor, action)| self.finding(actor, action, arguments))
    }

    fn find_difference(&mut self, position: &mut Position, actor: Actor) -> Result<(), Difference> {
        for (index, fill) in FILLS.into_iter().enumerate() {
            let wave = &mut self.waves[position.wave()][index];
            let mut memory = self.log.play(fill, &mut self.memories[index]);
            let replayed = position.replay(wave, &mut self.lds[index], &mut memory);
            let missed = memory.left.first().map(|logged| logged.access.lane.into());
            if replayed == Replayed::InStep && missed.is_none() {
                continue;
            }
            let differing = lanes(wave.exec() ^ position.exec()).next();
            let action = if replayed == Replayed::Branched || differing.is_some() {
                "branches on it"
            } else {
                "makes an address of it"
            };
            let actor = differing
                .or(missed)
                .map_or(actor, |lane| actor.in_lane(lane));
            return Err((actor, action));
        }
        let may_copy = matches!(
            position.effects().class,
            Class::Memory(_, MemoryOp::Store | MemoryOp::Swap)
        );
        let mut changes = self
            .log
            .accesses
            .iter()
            .filter(|it| it.access.kind != AccessKind::Read);
        changes.try_for_each(|logged| self.compare(logged, may_copy, actor))
    }

    /// Compares what the replicas have left in the bytes of a store or an atomic.
    fn compare(&self, logged: &Logged, may_copy: bool, actor: Actor) -> Result<(), Difference> {
        let stored = self
            .memories
            .each_ref()
            .map(|words| &bytemuck::cast_slice::<_, u8>(words)[logged.place.clone()]);
        if stored.iter().all(|bytes| *bytes == stored[0]) {
            return Ok(());
        }
        let stop = |index: usize, action| {
            let lane = usize::from(logged.access.lane) + index / logged.size;
            Err((actor.in_lane(lane), action))
        };
        let mut run = 0;
        for index in 0..=logged.place.len() {
            let values = stored.map(|bytes| bytes.get(index).copied().unwrap_or(0));
            match Stored::judge(values) {
                Stored::Written => {}
                Stored::PartlyCopied if may_copy => {}
                Stored::Copied if may_copy => {
                    run += 1;
                    continue;
                }
                _ => return stop(index, "stores a value computed from it"),
            }
            if run >= LONGEST_PADDING && !self.read_a_buffer {
                return stop(index - run, "stores it");
            }
            if let Some(buffer) = logged.buffer.as_ref().filter(|_| run != 0) {
                let end = logged.access.address - buffer.range.start + index as u64;
                buffer.written.unmark(end - run as u64..end);
            }
            run = 0;
        }
        Ok(())
    }

    /// Says if the work-item has read never-written LDS, from which a wild index may have come.
    pub fn unwritten_note(&self, actor: Actor) -> Option<String> {
        let origin = self.origins.get(usize::from(actor.item))?.as_ref()?;
        (origin.buffer.is_none()).then(|| {
            format!(
                "Before that, it read never-written LDS at byte {}.",
                origin.address
            )
        })
    }

    /// The replicas do not say which read a value came from. The likeliest is the work-item's last.
    #[cold]
    fn finding(&self, actor: Actor, action: &str, arguments: Option<&Arguments>) -> Box<Finding> {
        let finding = Finding::new(Mistake::Unwritten, TITLE, actor, action.into());
        let own = self
            .origins
            .get(usize::from(actor.item))
            .and_then(Option::as_ref);
        match own.or(self.latest.as_ref()) {
            Some(origin) => origin.blame(finding, arguments),
            None => finding,
        }
    }
}
