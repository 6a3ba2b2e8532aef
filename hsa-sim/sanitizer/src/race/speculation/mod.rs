//! Excuses loads from LDS that the compiler has made ahead of their condition.
//!
//! LLVM may load a `__shared__` variable where the source does not, since that cannot fault. It
//! turns `if (id == 0) sum += carry` into a load by every wave and a select, moves such a load out
//! of a loop, or merges it with its neighbours. Such a load may race, and its value is thrown away.
//!
//! So a race with a load that has one address in all lanes is reported only if the value matters to
//! that wave. The store may come long after the load, so a copy of the wave is kept from before its
//! first such load since the last barrier. From there a [`Trial`] runs to the next barrier, with other
//! values in the bytes that raced. If those leave a trace only in registers, the real wave is watched
//! from that barrier on, and the race is reported when it reads one of them.

mod trial;

use std::ops::Range;

use hsa_sim_isa::{Launch, Position, RegisterSet, WaveReplica};
use rustc_hash::{FxHashMap, FxHashSet};

use self::trial::Trial;
use super::Offsets;
use crate::code::Code;
use crate::finding::{Actor, Checked, Finding};

/// Of so many stores since the last barrier, the bytes that they replaced are known.
const MOST_REPLACED: usize = 64;
/// A wave's registers are watched for its latest races only.
const MOST_WATCHED: usize = 8;

/// A race, and the registers that hold something of the value that was loaded.
type Trace = (RegisterSet, Box<Finding>);

#[derive(Default)]
struct Wave {
    /// It is kept when it goes stale, to save allocating it.
    copy: Option<Box<WaveReplica>>,
    /// The copy is from after the last barrier.
    is_copied: bool,
    /// Its loads since then that have one address: by instruction and offset, the size and the reader.
    loads: FxHashMap<(u64, usize), (usize, Actor)>,
    /// The offsets that have had their trial since then, or are about to.
    tried: Vec<usize>,
    /// These are watched from the next barrier on.
    traces_ahead: Vec<Trace>,
    traces: Vec<Trace>,
}

/// A race that is reported if these bytes matter to this wave.
struct Doubt {
    wave: usize,
    bytes: Range<usize>,
    finding: Box<Finding>,
}

#[derive(Default)]
pub(crate) struct Speculation {
    dispatch: u64,
    /// The instructions whose lanes have had different addresses. They need no copy.
    scattered: FxHashSet<u64>,
    waves: Vec<Wave>,
    /// The offset of each store to one place since the last barrier, and what it found there.
    replaced: Vec<(usize, Vec<u8>)>,
    /// What the present instruction has left for [`decide`](Self::decide).
    doubts: Vec<Doubt>,
    trial: Option<Box<Trial>>,
}

impl Speculation {
    pub fn start(&mut self, dispatch: u64, waves: usize) {
        if std::mem::replace(&mut self.dispatch, dispatch) != dispatch {
            self.scattered.clear();
        }
        self.waves.resize_with(waves, Wave::default);
        self.doubts.clear();
        self.pass_barrier();
        self.waves.iter_mut().for_each(|wave| wave.traces.clear());
    }

    pub fn pass_barrier(&mut self) {
        self.replaced.clear();
        for wave in self.waves.iter_mut().filter(|wave| wave.is_copied) {
            wave.is_copied = false;
            wave.loads.clear();
            wave.tried.clear();
            wave.traces.append(&mut wave.traces_ahead);
            wave.traces
                .drain(..wave.traces.len().saturating_sub(MOST_WATCHED));
        }
    }

    /// Before a load by a `ds_` instruction. Code without optimisation has none, and adds no loads.
    #[inline]
    pub fn expect_load(&mut self, position: &Position) {
        let wave = &mut self.waves[position.wave()];
        if !wave.is_copied && !self.scattered.contains(&position.pc()) {
            let copy = wave.copy.get_or_insert_default();
            position.copy_wave(copy);
            copy.jump_to(position.pc());
            wave.is_copied = true;
        }
    }

    #[inline]
    pub fn note_load(&mut self, reader: Actor, offsets: &Offsets) {
        let wave = &mut self.waves[reader.wave()];
        match (wave.is_copied, offsets.only()) {
            (true, Some(at)) => {
                _ = (wave.loads).insert((reader.pc, at), (offsets.size.into(), reader))
            }
            (true, None) => _ = self.scattered.insert(reader.pc),
            (false, _) => {}
        }
    }

    /// `contents` is LDS before the store.
    #[inline]
    pub fn note_store(&mut self, offsets: &Offsets, contents: &[u8]) {
        if let Some(offset) = offsets
            .only()
            .filter(|_| self.replaced.len() < MOST_REPLACED)
        {
            let old = &contents[offset..offset + usize::from(offsets.size)];
            self.replaced.push((offset, old.to_vec()));
        }
    }

    /// The loads of one address that have covered a byte since the last barrier.
    pub fn readers_of(&self, byte: usize) -> impl Iterator<Item = Actor> {
        let loads = self.waves.iter().flat_map(|wave| &wave.loads);
        loads.filter_map(move |(&(_, at), &(size, reader))| {
            (at..at + size).contains(&byte).then_some(reader)
        })
    }

    /// Weighs a race between a store and `reader`'s load of these bytes. It fails now if the load
    /// cannot be excused, and later if it turns out to matter.
    pub fn weigh(
        &mut self,
        reader: Actor,
        bytes: Range<usize>,
        finding: impl FnOnce() -> Box<Finding>,
    ) -> Checked {
        let wave = reader.wave();
        let is_it = |other: Actor| (other.wave(), other.pc) == (wave, reader.pc);
        if !self.readers_of(bytes.start).any(is_it) {
            return Err(finding());
        }
        if !self.waves[wave].tried.contains(&bytes.start) {
            self.waves[wave].tried.push(bytes.start);
            let finding = finding();
            self.doubts.push(Doubt {
                wave,
                bytes,
                finding,
            });
        }
        Ok(())
    }

    #[inline]
    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// Once the instruction has been executed. `gaps` are the parts of LDS that were never written.
    #[cold]
    pub fn decide(
        &mut self,
        position: &Position,
        (launch, code): (&Launch, Code),
        gaps: &[Range<usize>],
    ) -> Checked {
        let trial = self.trial.get_or_insert_default();
        trial.copy_lds(position, gaps);
        for Doubt {
            wave,
            bytes,
            finding,
        } in self.doubts.drain(..)
        {
            let earlier = self
                .replaced
                .iter()
                .filter_map(|(at, old)| old.get(bytes.start.checked_sub(*at)?..bytes.end - at));
            let wave = &mut self.waves[wave];
            let copy = wave.copy.as_deref();
            match copy.and_then(|copy| trial.traces(launch, code, copy, bytes.clone(), earlier)) {
                None => return Err(finding),
                Some(registers) if registers.is_empty() => {}
                Some(registers) => wave.traces_ahead.push((registers, finding)),
            }
        }
        Ok(())
    }

    #[inline]
    pub fn watches(&self, wave: usize) -> bool {
        !self.waves[wave].traces.is_empty()
    }

    /// Before each instruction of a wave that is [watched](Self::watches).
    #[cold]
    pub fn watch(&mut self, position: &Position) -> Checked {
        let (traces, effects) = (&mut self.waves[position.wave()].traces, position.effects());
        // With no lane active, it is going through a branch that it has not taken.
        let is_used =
            |(registers, _): &Trace| position.exec() != 0 && registers.meets(&effects.reads);
        if let Some(index) = traces.iter().position(is_used) {
            return Err(traces.swap_remove(index).1);
        }
        traces.retain_mut(|(registers, _)| {
            registers.remove(&effects.writes);
            !registers.is_empty()
        });
        Ok(())
    }
}
