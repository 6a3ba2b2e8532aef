//! Finds out what difference a value makes to a wave, up to its next barrier.
//!
//! A copy of the wave runs by itself several times, with another value each time. It has a copy of
//! LDS, reads global memory as that is now, and stores nothing there.

use std::cell::Cell;
use std::hash::Hasher;
use std::ops::Range;
use std::ptr::NonNull;

use hsa_sim_isa::{
    Access, AccessKind, Differences, Executor, Launch, LdsReplica, Memory, Position, WaveReplica,
};
use rustc_hash::FxHasher;

use crate::code::Peek;

/// A copy that gets to no barrier in so many instructions is taken to wait for another wave.
const MOST_STEPS: usize = 1 << 22;
/// Only so many of its instructions are then compared.
const STEPS_IF_WAITING: usize = 1 << 14;

/// Copying and hashing this much LDS takes about as long as an instruction.
const BYTES_FOR_A_STEP: usize = 256;

/// What LDS holds where the other waves have yet to write. Its own poison is a NaN, which would
/// swallow every difference.
const PLAIN_BYTE: u8 = 0x3c;

/// What one run is given in place of the truth.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    /// These bytes at this offset of LDS.
    Lds(usize, &'a [u8]),
    /// What this whole copy of LDS has in all the bytes that have raced.
    Restore(&'a [u8]),
    Registers(&'a Differences),
}

/// Where the runs start.
#[derive(Clone, Copy)]
pub(super) struct Start<'a> {
    pub launch: &'a Launch,
    pub peek: Peek<'a>,
    pub wave: &'a WaveReplica,
    /// The bytes of LDS that have raced. A run may change them, so they may differ at the end.
    pub raced: &'a [Range<usize>],
    /// Each run takes what it has cost from this, in instructions.
    pub allowance: &'a Cell<isize>,
}

/// How a run went.
#[derive(Clone, Copy, PartialEq)]
struct Run {
    steps: usize,
    /// Of all that the wave has done outside its registers.
    digest: u64,
}

#[derive(Default)]
pub(super) struct Trial {
    executor: Executor,
    /// The wave that runs, and how the unchanged run has left it.
    waves: [WaveReplica; 2],
    /// As each run finds it.
    lds: LdsReplica,
}

impl Trial {
    /// Copies LDS as the runs are to find it. An `earlier` copy, unless it is empty, takes all but
    /// the bytes that have raced back to that time.
    pub fn copy_lds(
        &mut self,
        position: &Position,
        earlier: &mut [u8],
        raced: &[Range<usize>],
        gaps: &[Range<usize>],
    ) {
        position.copy_lds(&mut self.lds);
        if !earlier.is_empty() {
            copy_ranges(self.lds.bytes(), earlier, raced);
            self.lds.bytes().copy_from_slice(earlier);
        }
        self.lds.fill(gaps, |_| PLAIN_BYTE);
    }

    /// What the changes leave in the registers, or `None` if one of them does more than that: if it
    /// alters a branch, the active lanes, a global access, or what is left in LDS.
    pub fn compare<'a>(
        &mut self,
        start: Start,
        changes: impl Iterator<Item = Change<'a>>,
    ) -> Option<Vec<Differences>> {
        let mut unchanged = self.run(start, None, MOST_STEPS);
        let is_waiting = unchanged.steps == MOST_STEPS;
        if is_waiting {
            unchanged = self.run(start, None, STEPS_IF_WAITING);
        }
        self.waves.swap(0, 1);
        let mut left = Vec::new();
        for change in changes {
            if self.run(start, Some(change), unchanged.steps) != unchanged {
                // Other groups may have changed global memory in between, and then nothing is known.
                let is_repeatable = self.run(start, None, unchanged.steps) == unchanged;
                return (!is_repeatable).then(Vec::new);
            }
            if !is_waiting {
                let differences = self.waves[0].differences(&self.waves[1])?;
                if !differences.registers().is_empty() && !left.contains(&differences) {
                    left.push(differences);
                }
            }
        }
        Some(left)
    }

    fn run(&mut self, start: Start, change: Option<Change>, most_steps: usize) -> Run {
        let (wave, mut lds) = (&mut self.waves[0], self.lds.clone());
        wave.copy_from(start.wave);
        match change {
            Some(Change::Lds(at, value)) => lds.bytes()[at..][..value.len()].copy_from_slice(value),
            Some(Change::Restore(earlier)) => copy_ranges(earlier, lds.bytes(), start.raced),
            Some(Change::Registers(differences)) => wave.flip(differences),
            None => {}
        }
        let mut memory = Sandbox {
            peek: start.peek,
            words: Vec::new(),
            is_changed: false,
            digest: FxHasher::default(),
        };
        let (mut steps, mut goes_on) = (0, true);
        while goes_on && steps < most_steps {
            goes_on = (self.executor).step_alone(start.launch, wave, &mut lds, &mut memory);
            steps += 1;
            memory.note_change();
            memory.digest.write_u64(wave.pc());
            memory.digest.write_u64(wave.exec());
        }
        lds.fill(start.raced, |_| 0);
        memory.digest.write(lds.bytes());
        let cost = steps + lds.bytes().len() / BYTES_FOR_A_STEP;
        start.allowance.update(|left| left - cost.cast_signed());
        let digest = memory.digest.finish();
        Run { steps, digest }
    }
}

fn copy_ranges(from: &[u8], to: &mut [u8], ranges: &[Range<usize>]) {
    for range in ranges {
        to[range.clone()].copy_from_slice(&from[range.clone()]);
    }
}

/// Global memory whose changes go only into a digest.
struct Sandbox<'a> {
    peek: Peek<'a>,
    /// The bytes of the latest access.
    words: Vec<u64>,
    /// That was a store or an atomic, and is not in the digest yet.
    is_changed: bool,
    digest: FxHasher,
}

impl Sandbox<'_> {
    fn note_change(&mut self) {
        if std::mem::take(&mut self.is_changed) {
            self.digest.write(bytemuck::cast_slice(&self.words));
        }
    }
}

// SAFETY: the pointer is to as many bytes as the access has, in memory that `self` owns and does not
// touch before the next call. They start at a multiple of 8 plus the address modulo 8.
unsafe impl Memory for Sandbox<'_> {
    fn resolve(&mut self, access: Access) -> Option<NonNull<u8>> {
        self.note_change();
        self.is_changed = matches!(access.kind, AccessKind::Write | AccessKind::Atomic);
        let start = access.address as usize % 8;
        let place = start..start + access.len as usize;
        self.words.clear();
        self.words.resize(place.end.div_ceil(8), 0);
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut self.words)[place];
        let outcome = (self.peek)(access.address, bytes);
        if access.kind == AccessKind::Fetch {
            outcome?;
        } else {
            // With another value it may well stray, and then reads zeros.
            self.digest.write_u64(access.address);
        }
        Some(NonNull::from(bytes).cast())
    }
}
