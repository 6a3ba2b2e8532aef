//! Excuses loads from LDS that the compiler has made ahead of their condition.
//!
//! LLVM may load a `__shared__` variable where the source does not, since that cannot fault. It
//! turns `if (id == 0) sum += carry` into a load by every wave and a select, moves such a load out
//! of a loop, or merges it with its neighbours. Such a load may race, and its value is thrown away.
//!
//! So a race with a load that has one address in all lanes is reported only if the value matters to
//! that wave. The store may come long after the load, so a copy of the wave is kept from before its
//! first such load since the last barrier. From there a [`Trial`] runs to the next barrier, with other
//! values in the bytes that raced. If those leave a [`Trace`] only in registers, the real wave is
//! watched from that barrier on. When it reads one of them there is another trial, since the select
//! may come that late.

mod trace;
mod trial;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use hsa_sim_isa::{Launch, Position, WaveReplica};
use rustc_hash::FxHashSet;

use self::trace::Trace;
use self::trial::{Change, Start, Trial};
use super::Offsets;
use crate::code::Peek;
use crate::finding::{Actor, Checked, Finding};

/// As integers these are zero, large, negative and very negative, and as floats zero, huge, a NaN
/// and an ordinary number.
const VALUES: [&[u8]; 4] = [&[0; 4], &[0x7f; 4], &[0xff; 4], &[0x81, 0x81, 0x81, 0xbf]];

/// The most bytes that a lane loads at once.
const WIDEST_LOAD: usize = 16;
/// A wave's registers are watched for its latest races only.
const MOST_WATCHED: usize = 8;
/// A trace that the wave has changed after so many barriers is being carried along, and so matters.
const MOST_USES: u8 = 4;

/// A trial repeats all that lies between two barriers, which could make the time quadratic. So a
/// dispatch has so many instructions for trials, and more for each load from LDS that it really
/// makes. While they are used up, a load instruction that has had a trial is excused untried.
const FIRST_ALLOWANCE: usize = 1 << 20;
const ALLOWANCE_FOR_A_LOAD: usize = 16;

#[derive(Default)]
struct Wave {
    /// It is kept when it goes stale, to save allocating it.
    copy: Option<Box<WaveReplica>>,
    /// The copy is from after the last barrier.
    is_copied: bool,
    /// Its loads since then that have one address: by offset and instruction, the size and the reader.
    loads: BTreeMap<(usize, u64), (usize, Actor)>,
    /// The bytes of those that have had their trial, or are about to: each part's start and end.
    raced: BTreeMap<usize, usize>,
    /// LDS before the wave's first store since it was copied, or empty. A trial repeats those
    /// stores, and must not see them early.
    before_stores: Vec<u8>,
    /// These are watched from the next barrier on.
    traces_ahead: Vec<Trace>,
    traces: Vec<Trace>,
}

/// A race that is reported if these bytes matter to this wave.
struct Doubt {
    wave: usize,
    bytes: Range<usize>,
    /// Its load instruction has had no trial yet.
    is_first: bool,
    finding: Box<Finding>,
}

#[derive(Default)]
pub(crate) struct Speculation {
    dispatch: u64,
    /// The instructions whose lanes have had different addresses. They need no copy.
    scattered: FxHashSet<u64>,
    /// The load instructions that have had a trial.
    tried: FxHashSet<u64>,
    waves: Vec<Wave>,
    /// LDS as it was at the last barrier. It is empty until something is stored.
    at_barrier: Vec<u8>,
    /// What the present instruction has left for [`decide`](Self::decide).
    doubts: Vec<Doubt>,
    trial: Option<Box<Trial>>,
    allowance: isize,
}

impl Speculation {
    pub fn start(&mut self, dispatch: u64, waves: usize) {
        if std::mem::replace(&mut self.dispatch, dispatch) != dispatch || self.waves.is_empty() {
            self.scattered.clear();
            self.tried.clear();
            self.allowance = FIRST_ALLOWANCE.cast_signed();
        }
        self.waves.resize_with(waves, Wave::default);
        self.doubts.clear();
        self.pass_barrier();
        self.waves.iter_mut().for_each(|wave| wave.traces.clear());
    }

    pub fn pass_barrier(&mut self) {
        self.at_barrier.clear();
        for wave in &mut self.waves {
            if std::mem::take(&mut wave.is_copied) {
                wave.loads.clear();
                wave.raced.clear();
                wave.before_stores.clear();
            }
            if !wave.traces_ahead.is_empty() {
                wave.traces.append(&mut wave.traces_ahead);
                // Those that are in use are the likeliest to matter.
                wave.traces.sort_by_key(|trace| trace.uses);
                (wave.traces).drain(..wave.traces.len().saturating_sub(MOST_WATCHED));
            }
        }
    }

    /// Before a load by a `ds_` instruction. Code without optimisation has none, and adds no loads.
    #[inline]
    pub fn expect_load(&mut self, position: &Position) {
        self.allowance += ALLOWANCE_FOR_A_LOAD.cast_signed();
        let wave = &mut self.waves[position.wave()];
        if !wave.is_copied && !self.scattered.contains(&position.pc()) {
            copy_before(position, wave.copy.get_or_insert_default());
            wave.is_copied = true;
        }
    }

    #[inline]
    pub fn note_load(&mut self, reader: Actor, offsets: &Offsets) {
        let wave = &mut self.waves[reader.wave()];
        if !wave.is_copied {
            return;
        }
        match offsets.only() {
            Some(at) => _ = (wave.loads).insert((at, reader.pc), (offsets.size.into(), reader)),
            None => _ = self.scattered.insert(reader.pc),
        }
    }

    /// `contents` is LDS before the store.
    #[inline]
    pub fn note_store(&mut self, wave: usize, contents: &[u8]) {
        let wave = &mut self.waves[wave];
        if wave.is_copied && wave.before_stores.is_empty() {
            wave.before_stores.extend_from_slice(contents);
        }
        if self.at_barrier.is_empty() {
            self.at_barrier.extend_from_slice(contents);
        }
    }

    /// The loads of one address that have covered a byte since the last barrier.
    pub fn readers_of(&self, byte: usize) -> impl Iterator<Item = Actor> {
        let near = (byte.saturating_sub(WIDEST_LOAD), 0)..(byte + 1, 0);
        let loads = (self.waves.iter()).flat_map(move |wave| wave.loads.range(near.clone()));
        loads.filter_map(move |(&(at, _), &(size, reader))| (byte < at + size).then_some(reader))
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
        let is_first = self.tried.insert(reader.pc);
        let raced = &mut self.waves[wave].raced;
        if (is_first || self.allowance > 0) && raced.insert(bytes.start, bytes.end).is_none() {
            let finding = finding();
            self.doubts.push(Doubt {
                wave,
                bytes,
                is_first,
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
        (launch, peek): (&Launch, Peek),
        gaps: &[Range<usize>],
    ) -> Checked {
        let trial = self.trial.get_or_insert_default();
        let allowance = Cell::from_mut(&mut self.allowance);
        for doubt in self.doubts.drain(..) {
            let wave = &mut self.waves[doubt.wave];
            let is_allowed = doubt.is_first || allowance.get() > 0;
            let Some(copy) = wave.copy.as_deref().filter(|_| is_allowed) else {
                continue;
            };
            let raced = &Vec::from_iter(wave.raced.iter().map(|(&start, &end)| start..end));
            trial.copy_lds(position, &mut wave.before_stores, raced, gaps);
            let start = Start {
                launch,
                peek,
                wave: copy,
                raced,
                allowance,
            };
            // An index or a key may matter only if it is the wave's own, so the whole of its real
            // value is tried too. Some store has raced, so there is a copy that has it.
            let real = Change::Restore(&self.at_barrier);
            let others = VALUES.map(|it| Change::Lds(doubt.bytes.start, &it[..doubt.bytes.len()]));
            let left = trial.compare(start, std::iter::once(real).chain(others));
            (wave.traces_ahead).extend(Trace::after_trial(left, doubt.finding)?);
        }
        Ok(())
    }

    #[inline]
    pub fn watches(&self, wave: usize) -> bool {
        !self.waves[wave].traces.is_empty()
    }

    /// Before each instruction of a wave that is [watched](Self::watches).
    #[cold]
    pub fn watch(
        &mut self,
        position: &Position,
        (launch, peek): (&Launch, Peek),
        gaps: impl Fn() -> Vec<Range<usize>>,
    ) -> Checked {
        let (wave, effects) = (&mut self.waves[position.wave()], position.effects());
        // With no lane active, it is going through a branch that it has not taken.
        let is_used = |trace: &Trace| position.exec() != 0 && trace.registers.meets(&effects.reads);
        while let Some(index) = wave.traces.iter().position(is_used) {
            let trace = wave.traces.remove(index);
            if trace.uses == MOST_USES {
                return Err(trace.finding);
            }
            if trace.is_idle && self.allowance <= 0 {
                continue;
            }
            let (trial, mut copy) = (self.trial.get_or_insert_default(), WaveReplica::default());
            trial.copy_lds(position, &mut [], &[], &gaps());
            copy_before(position, &mut copy);
            let start = Start {
                launch,
                peek,
                wave: &copy,
                raced: &[],
                allowance: Cell::from_mut(&mut self.allowance),
            };
            let left = trial.compare(start, trace.differences.iter().map(Change::Registers));
            wave.traces_ahead.extend(trace.continued(left)?);
        }
        (wave.traces).retain_mut(|trace| trace.overwrite(&effects.writes));
        Ok(())
    }
}

/// Copies a wave as it is before its instruction.
#[inline]
fn copy_before(position: &Position, copy: &mut WaveReplica) {
    position.copy_wave(copy);
    copy.jump_to(position.pc());
}
