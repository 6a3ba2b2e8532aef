//! Finds out what difference some bytes of LDS make to a wave, up to its next barrier.
//!
//! A copy of the wave runs by itself several times, with another value there each time. It has a copy
//! of LDS, reads global memory as that is now, and stores nothing there.

use std::hash::Hasher;
use std::ops::Range;
use std::ptr::NonNull;

use hsa_sim_isa::{
    Access, AccessKind, Executor, Launch, LdsReplica, Memory, Position, RegisterSet, WaveReplica,
};
use rustc_hash::FxHasher;

use crate::code::Code;

/// A wave that gets to no barrier in so many instructions has no excuse.
const MOST_STEPS: usize = 1 << 20;

/// As integers these are zero, large, negative and very negative, and as floats zero, huge, a NaN
/// and an ordinary number.
const VALUES: [&[u8]; 4] = [&[0; 4], &[0x7f; 4], &[0xff; 4], &[0x81, 0x81, 0x81, 0xbf]];

/// What LDS holds where the other waves have yet to write. Its own poison is a NaN, which would
/// swallow every difference.
const PLAIN_BYTE: u8 = 0x3c;

#[derive(Default)]
pub(super) struct Trial {
    executor: Executor,
    /// The wave that runs, and how the first run has left it.
    waves: [WaveReplica; 2],
    /// As each run finds it.
    lds: LdsReplica,
}

impl Trial {
    pub fn copy_lds(&mut self, position: &Position, gaps: &[Range<usize>]) {
        position.copy_lds(&mut self.lds);
        let bytes = self.lds.bytes();
        for gap in gaps {
            let [start, end] = [gap.start, gap.end].map(|at| at.min(bytes.len()));
            bytes[start..end].fill(PLAIN_BYTE);
        }
    }

    /// The registers that depend on up to four bytes, or `None` if more does: a branch, the active
    /// lanes, a global access, or what is left in LDS. `earlier` are values that they have really had.
    pub fn traces<'a>(
        &mut self,
        launch: &Launch,
        code: Code,
        start: &WaveReplica,
        bytes: Range<usize>,
        earlier: impl Iterator<Item = &'a [u8]>,
    ) -> Option<RegisterSet> {
        let present = self.run(launch, code, start, bytes.clone(), &[])?;
        self.waves.swap(0, 1);
        let mut registers = RegisterSet::default();
        for value in earlier.chain(VALUES) {
            if self.run(launch, code, start, bytes.clone(), value)? != present {
                return None;
            }
            registers.extend(&self.waves[0].differences(&self.waves[1])?);
        }
        Some(registers)
    }

    /// Returns a digest of all that the wave has done outside its registers.
    fn run(
        &mut self,
        launch: &Launch,
        code: Code,
        start: &WaveReplica,
        bytes: Range<usize>,
        value: &[u8],
    ) -> Option<u64> {
        let (wave, mut lds) = (&mut self.waves[0], self.lds.clone());
        wave.copy_from(start);
        for (byte, value) in lds.bytes()[bytes.clone()].iter_mut().zip(value) {
            *byte = *value;
        }
        let mut memory = Sandbox {
            code,
            words: Vec::new(),
            is_changed: false,
            digest: FxHasher::default(),
        };
        for _ in 0..MOST_STEPS {
            if !self
                .executor
                .step_alone(launch, wave, &mut lds, &mut memory)
            {
                lds.bytes()[bytes].fill(0);
                memory.digest.write(lds.bytes());
                return Some(memory.digest.finish());
            }
            memory.note_change();
            memory.digest.write_u64(wave.pc());
            memory.digest.write_u64(wave.exec());
        }
        None
    }
}

/// Global memory whose changes go only into a digest.
struct Sandbox<'a> {
    code: Code<'a>,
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
        let outcome = (self.code)(access.address, bytes);
        if access.kind == AccessKind::Fetch {
            outcome?;
        } else {
            // With another value it may well stray, and then reads zeros.
            self.digest.write_u64(access.address);
        }
        Some(NonNull::from(bytes).cast())
    }
}
