//! Global memory, which other threads use too. All of the crate's raw pointers are here.
//!
//! Every access is a host atomic, as an atomic load or store in a kernel is the same instruction
//! as a plain one. On x86-64 that costs nothing.

use std::ops::Range;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use portable_atomic::AtomicU128;

use super::{Addresses, Faulting, Space};
use crate::host::vectorised;
use crate::observer::Watch;
use crate::row::{Row, blend, lanes};
use crate::{Access, AccessKind, FaultKind, GlobalAccess, LANES, Memory};

/// An instruction's cache bits.
#[derive(Clone, Copy, Default)]
pub(crate) struct Policy {
    pub glc: bool,
    pub slc: bool,
    pub scc: bool,
    pub scalar: bool,
}

impl Policy {
    pub const SCALAR: Self = Self {
        glc: false,
        slc: false,
        scc: false,
        scalar: true,
    };
}

pub(crate) struct Global<'a> {
    memory: &'a mut dyn Memory,
    watch: Watch<'a>,
    policy: Policy,
}

/// Resolved bytes, in the widest units that their address and a lane's size allow.
enum Units<'a> {
    Bytes(&'a [AtomicU8]),
    Halves(&'a [AtomicU16]),
    Words(&'a [AtomicU32]),
    Pairs(&'a [AtomicU64]),
    /// The hardware does not tear these either, and rocPRIM builds its atomics of 16 bytes on that.
    Quads(&'a [AtomicU128]),
}

/// An access that has been allowed, and is yet to be made.
struct Resolved<'a> {
    units: Units<'a>,
    shown: GlobalAccess<'a>,
    watch: Watch<'a>,
}

impl Resolved<'_> {
    /// Has `visit` make the access, under the observer's eyes. An atomic returns the old value.
    #[inline(always)]
    fn perform(self, mut visit: impl FnMut(&Units) -> u64) -> Faulting<u64> {
        let Some(observer) = self.watch.0 else {
            return Ok(visit(&self.units));
        };
        let mut old = 0;
        observer.global(&self.shown, &mut || {
            old = visit(&self.units);
            old
        })?;
        Ok(old)
    }
}

impl<'a> Global<'a> {
    pub fn new(memory: &'a mut dyn Memory, watch: Watch<'a>, policy: Policy) -> Self {
        if policy.glc {
            // A sequentially consistent load must not pass an earlier store.
            fence(SeqCst);
        }
        Self {
            memory,
            watch,
            policy,
        }
    }

    /// An element of `size` bytes for each of the lanes. Those to be read may be in read-only pages.
    #[inline(always)]
    fn resolve(
        &mut self,
        address: u64,
        size: usize,
        lanes: Range<usize>,
        kind: AccessKind,
    ) -> Faulting<Resolved<'_>> {
        let Policy {
            glc,
            slc,
            scc,
            scalar,
        } = self.policy;
        let len = size * lanes.len();
        let access = Access {
            address,
            len: len as u32,
            kind,
            glc,
            slc,
            scc,
            scalar,
            lane: lanes.start as u8,
        };
        let start = address
            .checked_add(len as u64)
            .and_then(|_| self.memory.resolve(access))
            .ok_or(FaultKind::Memory(access))?
            .as_ptr();
        // SAFETY: `Memory` promises `len` bytes, shared only through atomics and raw pointers,
        // until it is next called, which the borrow of `self` prevents. The unit divides both the
        // pointer and the length.
        let units = unsafe {
            match (start.addr() | size).trailing_zeros() {
                0 => Units::Bytes(slice::from_raw_parts(start.cast(), len)),
                1 if size == 2 => Units::Halves(slice::from_raw_parts(start.cast(), len / 2)),
                1 => Units::Bytes(slice::from_raw_parts(start.cast(), len)),
                2 => Units::Words(slice::from_raw_parts(start.cast(), len / 4)),
                // A load that cannot be an atomic one takes the faster way.
                4.. if size == 16 && (kind == AccessKind::Write || glc) => {
                    Units::Quads(slice::from_raw_parts(start.cast(), len / 16))
                }
                _ => Units::Pairs(slice::from_raw_parts(start.cast(), len / 8)),
            }
        };
        // SAFETY: as above.
        let bytes = unsafe { slice::from_raw_parts(start.cast(), len) };
        Ok(Resolved {
            units,
            shown: GlobalAccess {
                access,
                size,
                bytes,
            },
            watch: self.watch.reborrow(),
        })
    }

    /// One access for the whole wave.
    pub fn read_words(&mut self, address: u64, kind: AccessKind, words: &mut [u32]) -> Faulting {
        let size = size_of_val(words);
        let mut read = |units: &Units| units.read(size, 0..1, |word, _, value| words[word] = value);
        match self.resolve(address, size, 0..1, kind) {
            Ok(resolved) => resolved
                .perform(|units| {
                    read(units);
                    0
                })
                .map(drop),
            Err(fault) => self.across_pages(fault, &mut read),
        }
    }

    /// One access for the whole wave.
    pub fn write_words(&mut self, address: u64, words: &[u32]) -> Faulting {
        let size = size_of_val(words);
        self.resolve(address, size, 0..1, AccessKind::Write)?
            .perform(|units| {
                units.write(size, 0..1, |word, _| words[word]);
                0
            })?;
        Ok(())
    }

    /// Tries a refused access of one lane again as two, if it crosses the end of a page. The pages
    /// may belong to different blocks, as in a buffer that has grown.
    #[cold]
    fn across_pages(&mut self, fault: FaultKind, visit: &mut dyn FnMut(&Units)) -> Faulting {
        const PAGE: u64 = 4096;
        let FaultKind::Memory(access) = fault else {
            return Err(fault);
        };
        let (size, lane) = (access.len as usize, usize::from(access.lane));
        let (room, bytes) = (
            (PAGE - access.address % PAGE) as usize,
            [const { AtomicU8::new(0) }; 64],
        );
        let Some(whole) = bytes.get(..size).filter(|_| room < size) else {
            return Err(fault);
        };
        let writes = access.kind == AccessKind::Write;
        if writes {
            visit(&Units::Bytes(whole));
        }
        for part in [0..room, room..size] {
            let address = access.address.wrapping_add(part.start as u64);
            let Ok(resolved) = self.resolve(address, part.len(), lane..lane + 1, access.kind)
            else {
                return Err(fault);
            };
            let (ours, theirs) = (&whole[part], resolved.shown.bytes);
            let (from, to) = if writes {
                (ours, theirs)
            } else {
                (theirs, ours)
            };
            resolved.perform(|_| {
                for (from, to) in from.iter().zip(to) {
                    to.store(from.load(Acquire), Release);
                }
                0
            })?;
        }
        if !writes {
            visit(&Units::Bytes(whole));
        }
        Ok(())
    }

    /// Visits each run of lanes whose bytes follow one another, or else its lanes one by one.
    #[inline(always)]
    fn for_each_run(
        &mut self,
        at: &Addresses,
        mut mask: u64,
        size: usize,
        kind: AccessKind,
        mut visit: impl FnMut(&Units, Range<usize>),
    ) -> Faulting {
        // Lanes of a run that was refused as a whole.
        let mut apart = 0;
        while mask != 0 {
            let first = mask.trailing_zeros() as usize;
            let active = (mask >> first).trailing_ones() as usize;
            let count = match apart >> first & 1 {
                0 => run_length(&at[first..first + active], size as u64),
                _ => 1,
            };
            let run = u64::MAX >> (LANES - count) << first;
            match self.resolve(at[first], size, first..first + count, kind) {
                Ok(resolved) => {
                    resolved.perform(
                        #[inline(always)]
                        |units| {
                            visit(units, first..first + count);
                            0
                        },
                    )?;
                    mask &= !run;
                }
                Err(fault) if count == 1 => {
                    let mut visit = |units: &Units| visit(units, first..first + 1);
                    self.across_pages(fault, &mut visit)?;
                    mask &= !run;
                }
                Err(_) => apart = run,
            }
        }
        Ok(())
    }
}

/// How many of the addresses, from the first, are `step` apart.
#[inline(always)]
fn run_length(at: &[u64], step: u64) -> usize {
    let is_next = |(before, address): (&u64, &u64)| address.wrapping_sub(*before) == step;
    let pairs = || at.iter().zip(&at[1..]);
    // Without an early exit, the usual case vectorises.
    if pairs().next().is_some_and(is_next) && pairs().fold(true, |all, pair| all & is_next(pair)) {
        return at.len();
    }
    1 + pairs().take_while(|&pair| is_next(pair)).count()
}

impl Units<'_> {
    /// Calls `put(word, lane, value)` for each word of each lane.
    #[inline(always)]
    fn read(&self, size: usize, lanes: Range<usize>, mut put: impl FnMut(usize, usize, u32)) {
        match self {
            Self::Bytes(units) => {
                for (lane, bytes) in lanes.zip(units.chunks_exact(size)) {
                    for (word, bytes) in bytes.chunks(4).enumerate() {
                        let value = bytes
                            .iter()
                            .rfold(0, |high, byte| high << 8 | u32::from(byte.load(Acquire)));
                        put(word, lane, value);
                    }
                }
            }
            Self::Halves(units) => {
                lanes
                    .zip(*units)
                    .for_each(|(lane, unit)| put(0, lane, unit.load(Acquire).into()));
            }
            Self::Words(units) => {
                for word in 0..size / 4 {
                    for (index, lane) in lanes.clone().enumerate() {
                        put(word, lane, units[index * (size / 4) + word].load(Acquire));
                    }
                }
            }
            Self::Pairs(units) => {
                for pair in 0..size / 8 {
                    for (index, lane) in lanes.clone().enumerate() {
                        let value = units[index * (size / 8) + pair].load(Acquire);
                        put(2 * pair, lane, value as u32);
                        put(2 * pair + 1, lane, (value >> 32) as u32);
                    }
                }
            }
            Self::Quads(units) => {
                for (lane, unit) in lanes.zip(*units) {
                    let value = unit.load(Acquire);
                    (0..4).for_each(|word| put(word, lane, (value >> (32 * word)) as u32));
                }
            }
        }
    }

    /// Stores `get(word, lane)` in each word of each lane.
    #[inline(always)]
    fn write(&self, size: usize, lanes: Range<usize>, get: impl Fn(usize, usize) -> u32) {
        match self {
            Self::Bytes(units) => {
                for (lane, bytes) in lanes.zip(units.chunks_exact(size)) {
                    for (at, byte) in bytes.iter().enumerate() {
                        byte.store(get(at / 4, lane).to_le_bytes()[at % 4], Release);
                    }
                }
            }
            Self::Halves(units) => {
                lanes
                    .zip(*units)
                    .for_each(|(lane, unit)| unit.store(get(0, lane) as u16, Release));
            }
            Self::Words(units) => {
                for word in 0..size / 4 {
                    for (index, lane) in lanes.clone().enumerate() {
                        units[index * (size / 4) + word].store(get(word, lane), Release);
                    }
                }
            }
            Self::Pairs(units) => {
                for pair in 0..size / 8 {
                    for (index, lane) in lanes.clone().enumerate() {
                        let value = u64::from(get(2 * pair, lane))
                            | u64::from(get(2 * pair + 1, lane)) << 32;
                        units[index * (size / 8) + pair].store(value, Release);
                    }
                }
            }
            Self::Quads(units) => {
                for (lane, unit) in lanes.zip(*units) {
                    let value =
                        (0..4).rfold(0, |high, word| high << 32 | u128::from(get(word, lane)));
                    unit.store(value, Release);
                }
            }
        }
    }
}

impl Space for Global<'_> {
    fn load(&mut self, at: &Addresses, mask: u64, size: usize, rows: &mut [Row]) -> Faulting {
        // Lanes that all read the same bytes share one access, too.
        let first = mask.trailing_zeros() as usize % LANES;
        let shared = mask != 0 && lanes(mask).all(|lane| at[lane] == at[first]);
        let readers = if shared { 1 << first } else { mask };
        let visit = |units: &Units, lanes: Range<usize>| match (units, size, &mut *rows) {
            // The commonest sizes get loops without index arithmetic.
            (Units::Words(words), 4, [row, ..]) => {
                for (to, word) in row[lanes].iter_mut().zip(*words) {
                    *to = word.load(Acquire);
                }
            }
            (Units::Pairs(pairs), 8, [low, high, ..]) => {
                for ((low, high), pair) in low[lanes.clone()]
                    .iter_mut()
                    .zip(&mut high[lanes])
                    .zip(*pairs)
                {
                    let value = pair.load(Acquire);
                    (*low, *high) = (value as u32, (value >> 32) as u32);
                }
            }
            _ => units.read(size, lanes, |word, lane, value| {
                rows[word][lane % LANES] = value
            }),
        };
        vectorised(
            #[inline(always)]
            || self.for_each_run(at, readers, size, AccessKind::Read, visit),
        )?;
        if shared {
            for row in &mut rows[..size.div_ceil(4)] {
                let value = row[first];
                blend(row, &[value; LANES], mask);
            }
        }
        Ok(())
    }

    fn store(&mut self, at: &Addresses, mask: u64, size: usize, rows: &[Row]) -> Faulting {
        let visit = |units: &Units, lanes: Range<usize>| match (units, size, rows) {
            (Units::Words(words), 4, [row, ..]) => {
                for (from, word) in row[lanes].iter().zip(*words) {
                    word.store(*from, Release);
                }
            }
            (Units::Pairs(pairs), 8, [low, high, ..]) => {
                for ((&low, &high), pair) in low[lanes.clone()].iter().zip(&high[lanes]).zip(*pairs)
                {
                    pair.store(u64::from(low) | u64::from(high) << 32, Release);
                }
            }
            _ => units.write(size, lanes, |word, lane| rows[word][lane % LANES]),
        };
        vectorised(
            #[inline(always)]
            || self.for_each_run(at, mask, size, AccessKind::Write, visit),
        )
    }

    fn update(
        &mut self,
        address: u64,
        lane: usize,
        size: usize,
        change: &dyn Fn(u64) -> u64,
    ) -> Faulting<u64> {
        let misaligned = FaultKind::MisalignedAtomic(address);
        if !address.is_multiple_of(size as u64) {
            return Err(misaligned);
        }
        let resolved = self.resolve(address, size, lane..lane + 1, AccessKind::Atomic)?;
        match resolved.units {
            Units::Words([word]) => resolved.perform(|_| {
                let new = |old: u32| Some(change(old.into()) as u32);
                let (Ok(old) | Err(old)) = word.fetch_update(SeqCst, SeqCst, new);
                old.into()
            }),
            Units::Pairs([pair]) => resolved.perform(|_| {
                let new = |old| Some(change(old));
                let (Ok(old) | Err(old)) = pair.fetch_update(SeqCst, SeqCst, new);
                old
            }),
            _ => Err(misaligned),
        }
    }
}
