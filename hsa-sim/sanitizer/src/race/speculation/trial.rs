//! Finds out whether the value of a register makes a difference to what a wave does.
//!
//! A copy of the wave runs on by itself several times, with another value each time. It has a copy
//! of LDS, reads global memory as that is now, and stores nothing there. The value matters if two
//! runs differ in their branches, their lanes, their global accesses or what they leave in LDS.

use std::hash::Hasher;
use std::ops::Range;
use std::ptr::NonNull;

use hsa_sim_isa::{
    Access, AccessKind, Class, Executor, Launch, LdsReplica, Memory, Position, WaveReplica,
};
use rustc_hash::FxHasher;

use crate::code::Code;

/// A value that has made no difference after so many instructions is taken to make none.
const MOST_STEPS: usize = 1 << 15;

/// As integers these are zero, large, negative and very negative, and as floats zero, huge, a NaN
/// and an ordinary number.
const VALUES: [u32; 4] = [0, 0x7f7f_7f7f, 0xffff_ffff, 0xbf81_8181];

/// What LDS holds where the other waves have yet to write. Its own poison is a NaN, which would
/// swallow every difference.
const PLAIN_BYTE: u8 = 0x3c;

#[derive(Default)]
pub(super) struct Trial {
    executor: Executor,
    wave: WaveReplica,
    /// As each run finds it.
    lds: LdsReplica,
}

impl Trial {
    /// Takes a copy of LDS, and returns the word at `offset`.
    pub fn prepare(&mut self, position: &Position, gaps: &[Range<usize>], offset: usize) -> u32 {
        position.copy_lds(&mut self.lds);
        let bytes = self.lds.bytes();
        for gap in gaps {
            let [start, end] = [gap.start, gap.end].map(|at| at.min(bytes.len()));
            bytes[start..end].fill(PLAIN_BYTE);
        }
        u32::from_le_bytes(std::array::from_fn(|i| {
            bytes.get(offset + i).copied().unwrap_or(0)
        }))
    }

    /// `now` is a value that the register might really have had, beside the one that it has.
    pub fn matters(
        &mut self,
        launch: &Launch,
        code: Code,
        wave: &WaveReplica,
        register: u16,
        now: u32,
    ) -> bool {
        let mut digest_with = |value: Option<u32>| {
            self.wave.copy_from(wave);
            if let Some(value) = value {
                self.wave.set_vector(register, value);
            }
            self.run(launch, code)
        };
        let real = digest_with(None);
        (VALUES.into_iter().chain([now])).any(|value| digest_with(Some(value)) != real)
    }

    /// Returns a digest of all that the wave has done.
    fn run(&mut self, launch: &Launch, code: Code) -> u64 {
        let mut lds = self.lds.clone();
        let mut memory = Sandbox {
            code,
            words: Vec::new(),
            is_changed: false,
            digest: FxHasher::default(),
        };
        for _ in 0..MOST_STEPS {
            match (self.executor).step_alone(launch, &mut self.wave, &mut lds, &mut memory) {
                Some(Class::Barrier) => memory.digest.write(lds.bytes()),
                Some(_) => {}
                None => break,
            }
            memory.note_change();
            memory.digest.write_u64(self.wave.pc());
            memory.digest.write_u64(self.wave.exec());
        }
        memory.digest.write(lds.bytes());
        memory.digest.finish()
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
            // Without the other waves it may well stray, and then reads zeros.
            self.digest.write_u64(access.address);
        }
        Some(NonNull::from(bytes).cast())
    }
}
