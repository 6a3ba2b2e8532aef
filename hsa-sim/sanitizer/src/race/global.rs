//! The shadow of the global memory that one dispatch touches, shared by the threads that run it.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use hsa_sim_isa::GlobalAccess;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::order::{Accessor, Earlier, Kind, Ordering, Release};
use super::page::{Entry, Line, PAGE, Page, Part};
use crate::buffers::Buffer;
use crate::code::Peek;
use crate::finding::{Actor, Finding, Mistake, bytes};
use crate::kernel::KernelSpec;

const SHARDS: usize = 32;

/// How far apart the flags of an array may be: a cache line.
const NEAR: u64 = 128;

const TWO_DIES: &str = "The two run on different XCDs, each with its own L2. The fence must have \
                        agent scope, as `__threadfence` has, to write the store back.";

/// On a cache line of its own, since threads lock different ones at once.
#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<FxHashMap<u64, Page>>);

/// Pages by their number. An access is made under the lock of its page, so the shadow and the
/// memory always agree on which of two accesses came first.
#[derive(Default)]
pub(crate) struct GlobalShadow(Box<[Shard; SHARDS]>);

/// Two accesses that race, at one byte.
pub(crate) struct Race {
    pub address: u64,
    /// The start and size of the later lane's access.
    access: (u64, usize),
    sides: [(Actor, Kind); 2],
    /// The earlier one is a store that stays in an L2 which the later one does not use.
    crosses_dies: bool,
}

/// A store that is unordered with the present access, and a byte of it as it was before.
/// They race only if the present access changes the byte, or another store has already.
struct Doubt {
    address: u64,
    old: u8,
    earlier: Entry,
}

/// One access on its way through the shadow.
struct Judge<'a> {
    shown: &'a GlobalAccess<'a>,
    accessor: &'a mut Accessor,
    ordering: &'a Ordering,
    peek: Peek<'a>,
    /// A load that bypasses L1, which makes it atomic or volatile.
    is_atomic_load: bool,
    acquires: bool,
    doubts: Vec<Doubt>,
}

impl GlobalShadow {
    /// Whether a wave has loaded atomically from this address, or from a neighbouring element.
    pub fn is_polled_near(&self, address: u64) -> bool {
        let near = address.saturating_sub(NEAR)..address + NEAR;
        (near.start / PAGE..=near.end / PAGE).any(|number| {
            let pages = self.0[shard_of(number)].0.lock();
            let polled = pages.get(&number).and_then(|page| page.polled.clone());
            let at = |offset| number * PAGE + u64::from(offset);
            polled.is_some_and(|it| at(it.start) <= near.end && near.start < at(it.end))
        })
    }

    /// Checks an access, has `perform` make it, and records it.
    pub fn access(
        &self,
        shown: &GlobalAccess,
        accessor: &mut Accessor,
        ordering: &Ordering,
        peek: Peek,
        perform: &mut dyn FnMut(),
    ) -> Result<(), Box<Race>> {
        let (access, kind) = (shown.access, accessor.kind);
        // Compilers widen scalar loads, so only the first byte is sure to be meant.
        let len = if access.scalar && kind == Kind::Read {
            1
        } else {
            access.len
        };
        let range = access.address..access.address + u64::from(len);
        let is_atomic_load = kind == Kind::Read && access.glc;
        let is_update = matches!(kind, Kind::Arithmetic | Kind::Flag);
        let mut judge = Judge {
            shown,
            acquires: is_atomic_load || is_update && accessor.returns_value,
            accessor,
            ordering,
            peek,
            is_atomic_load,
            doubts: Vec::new(),
        };

        // An access is at most a KiB, so it has one page or two. Shards are locked in order.
        let numbers = range.start / PAGE..(range.end - 1) / PAGE + 1;
        let [first, last] = [numbers.start, numbers.end - 1].map(shard_of);
        let mut low = self.0[first.min(last)].0.lock();
        let mut high = (first != last).then(|| self.0[first.max(last)].0.lock());
        let mut pages = SmallVec::<[(u64, &mut Page); 2]>::new();
        match &mut high {
            Some(high) => {
                let (a, b) = if first < last {
                    (&mut low, high)
                } else {
                    (high, &mut low)
                };
                pages.push((numbers.start, a.entry(numbers.start).or_default()));
                pages.push((numbers.end - 1, b.entry(numbers.end - 1).or_default()));
            }
            None => pages.push((numbers.start, low.entry(numbers.start).or_default())),
        }

        if is_update {
            return judge.update(&mut pages, &range, perform);
        }
        let may_set_a_flag = kind == Kind::Write && len <= 4 && pages.len() == 1;
        let mut replaced = None;
        for (number, page) in &mut pages {
            let base = *number * PAGE;
            // On gfx90a a streaming load bypasses L1 too.
            if is_atomic_load && !access.slc {
                page.note_poll(&judge.entry(base, &range));
            }
            page.visit(&judge.entry(base, &range), |line, part| {
                let repeats = line.may_concern(part) && judge.examine(line, part, base)?;
                if !repeats && !is_atomic_load {
                    if may_set_a_flag && let Some(store) = line.own_store_under(part) {
                        replaced = Some((store, contents(shown)));
                    }
                    line.record(part, |old| judge.is_before(old));
                }
                Ok::<_, Box<Race>>(())
            })?;
        }
        perform();
        // If a group clears a flag and sets it, another that sets it races with the clearing.
        if let Some((store, _)) = replaced.filter(|&(_, old)| old != contents(shown)) {
            let Ok(()) = pages[0].1.visit(&store, |line, part| {
                line.record(part, |_| false);
                Ok::<_, Infallible>(())
            });
        }
        let verdict = judge.finish();
        if verdict.is_err() {
            // If the stores prove to be atomic, a load acquires from this one.
            judge.record(&mut pages, &range);
        }
        verdict
    }
}

/// The bytes of an access, if they are at most eight.
fn contents(shown: &GlobalAccess) -> u64 {
    (shown.bytes.iter()).fold(0, |all, it| all << 8 | u64::from(it.load(Relaxed)))
}

/// Neighbouring pages have different shards.
fn shard_of(page: u64) -> usize {
    page as usize % SHARDS
}

impl Judge<'_> {
    /// A read-modify-write. One that changes nothing, such as adding 0, is an atomic load.
    fn update(
        mut self,
        pages: &mut [(u64, &mut Page)],
        range: &Range<u64>,
        perform: &mut dyn FnMut(),
    ) -> Result<(), Box<Race>> {
        let contents = || contents(self.shown);
        self.ordering.release(self.accessor.release());
        let old = contents();
        perform();
        if self.accessor.kind == Kind::Arithmetic && self.acquires && contents() == old {
            self.is_atomic_load = true;
        }
        // Arithmetic acquires only afterwards, or it would order itself after a store that resets it.
        if self.acquires && (self.is_atomic_load || self.accessor.kind == Kind::Flag) {
            self.ordering.acquire(self.accessor);
        }
        for (number, page) in &mut *pages {
            let base = *number * PAGE;
            page.visit(&self.entry(base, range), |line, part| {
                if line.may_concern(part) {
                    self.examine(line, part, base)?;
                }
                Ok::<_, Box<Race>>(())
            })?;
        }
        if !self.is_atomic_load {
            self.record(pages, range);
        }
        self.finish()
    }

    fn record(&self, pages: &mut [(u64, &mut Page)], range: &Range<u64>) {
        for (number, page) in pages {
            let Ok(()) = page.visit(&self.entry(*number * PAGE, range), |line, part| {
                line.record(part, |old| self.is_before(old));
                Ok::<_, Infallible>(())
            });
        }
    }

    /// The part of the access that lies in the page at `base`.
    #[inline]
    fn entry(&self, base: u64, range: &Range<u64>) -> Entry {
        let Accessor { actor, kind, .. } = *self.accessor;
        Entry {
            start: range.start.saturating_sub(base) as u16,
            end: (range.end - base).min(PAGE) as u16,
            origin: range.start.wrapping_sub(base) as i16,
            item: actor.item,
            size: self.shown.size as u8,
            kind,
            is_repeated: false,
            is_overwritten: false,
            is_cached: self.accessor.is_cached,
            group: actor.group as u32,
            pc: actor.pc as u32,
            step: self.accessor.step,
            barrier_step: self.accessor.barrier_step,
            complete_before: self.accessor.complete_before,
        }
    }

    #[inline]
    fn is_before(&self, entry: &Entry) -> bool {
        let earlier = Earlier {
            group: entry.group,
            wave: entry.wave(),
            step: entry.step,
            kind: entry.kind,
            is_cached: entry.is_cached,
        };
        self.ordering.orders(earlier, self.accessor)
    }

    /// Compares a part with the line's entries. Returns whether all of it may only repeat a store.
    #[inline(never)]
    fn examine(&mut self, line: &mut Line, part: &Part, base: u64) -> Result<bool, Box<Race>> {
        let (new, actor) = (&part.entry, self.accessor.actor);
        let is_atomic = self.is_atomic_load || new.kind == Kind::Flag;
        let first_doubt = self.doubts.len();
        let mut repeats = false;
        let mut readers = SmallVec::<[(Entry, Range<u16>); 2]>::new();
        for old in &mut line.entries {
            let Some(common) = old.overlap(new) else {
                continue;
            };
            if old.is_overwritten && new.kind != Kind::Write {
                continue;
            }
            if old.kind == Kind::Flag {
                self.acquires |= new.kind == Kind::Read;
                continue;
            }
            let is_harmless = match old.kind {
                Kind::Write => false,
                _ => is_atomic || old.kind == new.kind,
            };
            if is_harmless || self.is_before(old) {
                continue;
            }
            let polls = || new.kind == Kind::Read && self.ordering.polls(actor.pc, self.peek);
            let guesses = |pc| self.ordering.guesses(pc, self.peek);
            match (old.kind, new.kind) {
                (Kind::Write, _) if is_atomic || polls() => {
                    // The store was atomic after all.
                    self.ordering.release(release_of(old));
                    old.kind = Kind::Flag;
                    self.acquires = true;
                }
                (Kind::Arithmetic, _) if polls() => self.acquires = true,
                (Kind::Arithmetic, Kind::Read) if guesses(actor.pc) => {}
                (Kind::Read, Kind::Arithmetic) if guesses(actor.widen(old.pc)) => {}
                (Kind::Write, Kind::Write) => {
                    old.is_repeated = true;
                    repeats |= common == (new.start..new.end);
                    self.doubts.extend(common.map(|offset| {
                        let address = base + u64::from(offset);
                        let byte =
                            &self.shown.bytes[(address - self.shown.access.address) as usize];
                        Doubt {
                            address,
                            old: byte.load(Relaxed),
                            earlier: *old,
                        }
                    }));
                }
                // The reader may be one of those who stored the value.
                (Kind::Write, Kind::Read) if old.is_repeated => {}
                (Kind::Read, _) if self.ordering.polls(actor.widen(old.pc), self.peek) => {}
                (Kind::Read, Kind::Write) => readers.push((*old, common)),
                _ => return Err(self.race(base + u64::from(common.start), old)),
            }
        }
        // A store that repeats another changes nothing that a reader could see.
        for (reader, common) in readers {
            let doubts = &self.doubts[first_doubt..];
            let mut addresses = common.map(|offset| base + u64::from(offset));
            if let Some(address) = addresses.find(|&at| doubts.iter().all(|it| it.address != at)) {
                return Err(self.race(address, &reader));
            }
        }
        Ok(repeats)
    }

    /// After the access has been made.
    #[inline]
    fn finish(&mut self) -> Result<(), Box<Race>> {
        for doubt in &self.doubts {
            let byte = &self.shown.bytes[(doubt.address - self.shown.access.address) as usize];
            if byte.load(Relaxed) != doubt.old || doubt.earlier.is_overwritten {
                return Err(self.race(doubt.address, &doubt.earlier));
            }
        }
        if self.acquires {
            self.ordering.acquire(self.accessor);
        }
        Ok(())
    }

    #[cold]
    fn race(&self, address: u64, earlier: &Entry) -> Box<Race> {
        let (start, size) = (self.shown.access.address, self.shown.size);
        let index = (address - start) as usize / size;
        let actor = Actor {
            item: self.accessor.actor.item + index as u16,
            ..self.accessor.actor
        };
        let other = Actor {
            group: earlier.group.into(),
            item: earlier.item_at((address % PAGE) as u16),
            pc: actor.widen(earlier.pc),
        };
        Box::new(Race {
            address,
            access: (start + (index * size) as u64, size),
            sides: [(actor, self.accessor.kind), (other, earlier.kind)],
            crosses_dies: earlier.is_cached
                && self
                    .ordering
                    .are_on_different_dies(earlier.group, actor.group as u32),
        })
    }
}

fn release_of(store: &Entry) -> Release {
    Release {
        group: store.group,
        wave: store.wave(),
        step: store.step,
        barrier_step: store.barrier_step,
        complete_before: store.complete_before,
        last_plain: store.step,
    }
}

impl Race {
    /// Whether both sides are stores. The later one has then been made.
    pub fn is_between_stores(&self) -> bool {
        self.sides.iter().all(|&(_, kind)| kind == Kind::Write)
    }

    /// `buffer` is the one that holds the address, if it is known.
    pub fn finding(&self, buffer: Option<&Buffer>, spec: &KernelSpec) -> Box<Finding> {
        let [(actor, kind), (other, other_kind)] = self.sides;
        let (start, size) = self.access;
        let arguments = spec.ticket.arguments();
        let place = buffer.map_or(format!("{start:#x}"), |it| it.describe(start, arguments));
        let action = format!("{} {} at {place}", kind.verb(), bytes(size));
        let other_action = match (kind, other_kind) {
            (Kind::Write, Kind::Write) => "wrote another value there".into(),
            _ => format!("{} the same memory", other_kind.past_verb()),
        };
        let advice = if actor.group == other.group {
            "No barrier stands between the two, and no atomic orders them."
        } else {
            "Workgroups run in any order. Only an atomic after a fence orders them, or the end of \
             the kernel."
        };
        let mut finding = Finding::new(Mistake::Race, "a race in global memory", actor, action)
            .and(other, other_action)
            .at(self.address)
            .note(advice);
        finding
            .notes
            .extend(self.crosses_dies.then(|| TWO_DIES.into()));
        finding.notes.extend(buffer.map(Buffer::allocation_note));
        finding
    }
}
