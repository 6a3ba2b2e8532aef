//! The global accesses of one instruction, played back to replicas so that none touches memory.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hsa_sim_isa::{Access, AccessKind, GlobalAccess, Memory};

use super::fills::Fill;
use crate::buffers::Buffer;

pub(super) struct Logged {
    pub access: Access,
    /// Bytes for each lane.
    pub size: usize,
    pub buffer: Option<Arc<Buffer>>,
    /// Where its bytes are in the log. The start equals the address modulo 8.
    pub place: Range<usize>,
}

#[derive(Default)]
pub(super) struct Log {
    pub accesses: Vec<Logged>,
    /// What the wave found in memory.
    bytes: Vec<u8>,
    /// The indices of those bytes that were never written.
    gaps: Vec<usize>,
}

impl Log {
    pub fn clear(&mut self) {
        self.accesses.clear();
        self.bytes.clear();
        self.gaps.clear();
    }

    /// Has `perform` make an access, and keeps what it found.
    pub fn record(
        &mut self,
        shown: &GlobalAccess,
        buffer: Option<&Arc<Buffer>>,
        gaps: &[bool],
        perform: &mut dyn FnMut() -> u64,
    ) {
        let start = self.bytes.len().next_multiple_of(8) + shown.access.address as usize % 8;
        let place = start..start + shown.bytes.len();
        self.bytes.resize(place.end, 0);
        let kept = &mut self.bytes[start..];
        let now = || shown.bytes.iter().map(|byte| byte.load(Relaxed));
        match shown.access.kind {
            AccessKind::Write => _ = perform(),
            AccessKind::Atomic => kept.copy_from_slice(&perform().to_le_bytes()[..shown.size]),
            // The host may change a flag at any time, and the replicas must see what the wave saw.
            AccessKind::Read | AccessKind::Fetch => loop {
                kept.iter_mut()
                    .zip(now())
                    .for_each(|(kept, byte)| *kept = byte);
                perform();
                if now().eq(kept.iter().copied()) {
                    break;
                }
            },
        }
        let indices = (start..)
            .zip(gaps)
            .filter_map(|(index, &gap)| gap.then_some(index));
        self.gaps.extend(indices);
        self.accesses.push(Logged {
            access: shown.access,
            size: shown.size,
            buffer: buffer.cloned(),
            place,
        });
    }

    /// The memory for one replica, in `words`, with `fill` in the bytes that were never written.
    pub fn play<'a>(&'a self, fill: Fill, words: &'a mut Vec<u64>) -> Playback<'a> {
        words.resize(self.bytes.len().div_ceil(8), 0);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(words);
        bytes[..self.bytes.len()].copy_from_slice(&self.bytes);
        self.gaps
            .iter()
            .for_each(|&index| bytes[index] = fill.at(index));
        Playback {
            left: &self.accesses,
            bytes,
        }
    }
}

/// Allows exactly the accesses that the wave made, in the same order.
pub(super) struct Playback<'a> {
    /// Those that the replica has yet to make.
    pub left: &'a [Logged],
    bytes: &'a mut [u8],
}

// SAFETY: the pointer is to as many bytes as the access has, in memory that `self` borrows alone and
// does not touch before the next call. They start at a multiple of 8 plus the address modulo 8.
unsafe impl Memory for Playback<'_> {
    fn resolve(&mut self, access: Access) -> Option<NonNull<u8>> {
        let (next, rest) = self
            .left
            .split_first()
            .filter(|(next, _)| next.access == access)?;
        self.left = rest;
        Some(NonNull::from(&mut self.bytes[next.place.clone()]).cast())
    }
}
