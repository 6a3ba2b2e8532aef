//! The shadow of one group's LDS: who wrote each part of it, and who has read it since.
//!
//! Most kernels take turns at writing LDS and reading it, with a barrier between. While no other wave
//! has written since the last barrier, a read cannot race with anything so far. It is then only put
//! on a list, which the next barrier throws away, and which a write first enters into the shadow.

use std::ops::Range;

use hsa_sim_isa::{LANES, LdsAccess};

use super::offsets::Offsets;
use super::order::{Accessor, Earlier, Kind, Ordering, Release};
use super::speculation::Speculation;
use crate::code::Peek;
use crate::finding::{Actor, Checked, Finding, Mistake, bytes, lanes};

/// With so many reads on the list, they are entered into the shadow.
const MOST_DEFERRED: usize = 2048;

const ADVICE: &str = "No barrier stands between the two, and no atomic orders them.";

/// An access. With a step that is not after the group's start, it stands for none.
#[derive(Clone, Copy, Default)]
struct Stamp {
    step: u32,
    pc: u32,
    item: u16,
    kind: Kind,
}

impl Stamp {
    /// For the first work-item of the accessor's wave.
    fn new(accessor: &Accessor) -> Self {
        Self {
            step: accessor.step,
            pc: accessor.actor.pc as u32,
            item: accessor.actor.in_lane(0).item,
            kind: accessor.kind,
        }
    }

    fn in_lane(self, lane: usize) -> Self {
        let item = self.item + lane as u16;
        Self { item, ..self }
    }

    /// Who made it, given someone else in the same group.
    fn actor(self, neighbour: Actor) -> Actor {
        Actor {
            item: self.item,
            pc: neighbour.widen(self.pc),
            ..neighbour
        }
    }

    fn wave(self) -> usize {
        usize::from(self.item) / LANES
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Stamp,
    /// Reads and arithmetic atomics, of two different waves if there are so many. A later writer
    /// then differs from at least one. A store is here if its own wave has since stored another value.
    others: [Stamp; 2],
    /// A bit for each wave that has stored the same value as `write`, unordered with it.
    writers: u16,
}

impl Cell {
    #[inline]
    fn add_other(&mut self, stamp: Stamp, barrier_step: u32) {
        let first = self.others[0];
        let keeps_first = first.step > barrier_step && first.wave() != stamp.wave();
        self.others[usize::from(keeps_first)] = stamp;
    }
}

#[derive(Default)]
pub(crate) struct LdsShadow {
    /// Empty until LDS is used.
    cells: Vec<Cell>,
    /// A cell stands for 2 to this power of bytes: for a word, until a narrower access is made.
    shift: u8,
    size: u32,
    start_step: u32,
    /// How many cells the group has written.
    written: usize,
    /// A bit for each wave that has changed LDS since the last barrier.
    changers: u16,
    /// The same for changes by atomics.
    updaters: u16,
    /// Reads since the last barrier that the cells do not show yet. A stamp has its wave's first item.
    deferred: Vec<(Stamp, Offsets)>,
}

impl LdsShadow {
    pub fn start(&mut self, size: u32, step: u32) {
        if size != self.size {
            self.cells.clear();
        }
        self.size = size;
        self.start_step = step;
        self.written = 0;
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        (self.changers, self.updaters) = (0, 0);
        self.deferred.clear();
    }

    /// Makes the cells small enough that an access touches only whole ones.
    #[inline]
    pub fn fit(&mut self, offsets: &Offsets) {
        if self.cells.is_empty() {
            self.shift = offsets.shift;
            let count = self.size.div_ceil(1 << self.shift) as usize;
            self.cells.resize(count, Cell::default());
        } else if offsets.shift < self.shift {
            let parts = 1 << (self.shift - offsets.shift);
            let copies = |&cell| std::iter::repeat_n(cell, parts);
            self.cells = self.cells.iter().flat_map(copies).collect();
            self.written *= parts;
            self.shift = offsets.shift;
        }
    }

    /// The runs of bytes that the group has not written. The last one has no end.
    pub fn gaps(&self) -> Vec<Range<usize>> {
        let is_written = |cell: &Cell| cell.write.step > self.start_step;
        let (mut gaps, mut start) = (Vec::new(), 0);
        for run in self.cells.chunk_by(|a, b| is_written(a) == is_written(b)) {
            let end = start + (run.len() << self.shift);
            if !is_written(&run[0]) {
                gaps.push(start..end);
            }
            start = end;
        }
        gaps.push(start..usize::MAX);
        gaps
    }

    /// The lanes that touch a byte which the group has not written.
    #[inline]
    pub fn unwritten_lanes(&self, offsets: &Offsets) -> u64 {
        if self.written == self.cells.len() {
            return 0;
        }
        let count = usize::from(offsets.size >> self.shift);
        let (mut unwritten, mut last) = (0, None);
        for lane in lanes(offsets.inside) {
            let first = offsets.of(lane) >> self.shift;
            if last == Some(first) {
                continue;
            }
            let cells = &self.cells[first..first + count];
            if cells.iter().all(|cell| cell.write.step > self.start_step) {
                last = Some(first);
            } else {
                unwritten |= 1 << lane;
            }
        }
        unwritten
    }

    /// Records an access. With `judge`, it first checks it for races.
    #[inline]
    pub fn access(
        &mut self,
        access: &LdsAccess,
        offsets: &Offsets,
        accessor: &mut Accessor,
        judge: Option<Judge>,
    ) -> Checked {
        let wave = accessor.actor.wave();
        if accessor.kind != Kind::Read {
            self.enter_deferred(accessor.barrier_step);
            self.changers |= 1 << wave;
        } else if judge.is_none() {
            return Ok(());
        } else if self.changers & !(1 << wave) == 0 {
            if self.deferred.len() == MOST_DEFERRED {
                self.enter_deferred(accessor.barrier_step);
            }
            self.deferred.push((Stamp::new(accessor), offsets.clone()));
            return Ok(());
        }
        self.enter(access, offsets, accessor, judge)
    }

    fn enter_deferred(&mut self, barrier_step: u32) {
        for (first_item, offsets) in self.deferred.drain(..) {
            let count = usize::from(offsets.size >> self.shift);
            for lane in lanes(offsets.inside) {
                let stamp = first_item.in_lane(lane);
                let first = offsets.of(lane) >> self.shift;
                for cell in &mut self.cells[first..first + count] {
                    cell.add_other(stamp, barrier_step);
                }
            }
        }
    }

    fn enter(
        &mut self,
        access: &LdsAccess,
        offsets: &Offsets,
        accessor: &mut Accessor,
        mut judge: Option<Judge>,
    ) -> Checked {
        let (kind, wave, since) = (accessor.kind, accessor.actor.wave(), accessor.barrier_step);
        if let Some(Judge { ordering, peek, .. }) = judge {
            if !matches!(kind, Kind::Read | Kind::Write) {
                ordering.release(accessor.release());
                self.updaters |= 1 << wave;
            } else if kind == Kind::Read
                && self.updaters & !(1 << wave) != 0
                && ordering.polls(accessor.actor.pc, peek)
            {
                // The cells cannot tell this, since polls push the atomics out of them.
                ordering.acquire(accessor);
            }
        }
        let is_foreign = |stamp: Stamp| stamp.step > since && stamp.wave() != wave;
        let count = access.size >> self.shift;
        let (first_item, mut last) = (Stamp::new(accessor), None);
        let may_set_a_flag = kind == Kind::Write && judge.is_some() && offsets.only().is_some();
        for lane in lanes(offsets.inside) {
            let first = offsets.of(lane) >> self.shift;
            if kind == Kind::Read && last.replace(first) == Some(first) {
                continue;
            }
            let stamp = first_item.in_lane(lane);
            for (index, cell) in self.cells[first..first + count].iter_mut().enumerate() {
                let suspect = || Suspect {
                    access,
                    lane,
                    within: index << self.shift..(index + 1) << self.shift,
                };
                let conflicts = |other: Stamp| other.kind != kind && is_foreign(other);
                if (is_foreign(cell.write)
                    || conflicts(cell.others[0])
                    || conflicts(cell.others[1]))
                    && let Some(judge) = &mut judge
                    && suspect().judge(cell, accessor, judge)? == Outcome::Repeats
                {
                    cell.writers |= 1 << wave;
                    continue;
                }
                // If a wave clears a flag and sets it, another that sets it races with the clearing.
                if may_set_a_flag
                    && cell.write.step > since
                    && (cell.write.kind, cell.write.wave()) == (Kind::Write, wave)
                    && suspect().changes(cell.write, stamp)
                {
                    cell.add_other(cell.write, since);
                }
                if matches!(kind, Kind::Write | Kind::Flag) {
                    self.written += usize::from(cell.write.step <= self.start_step);
                    cell.write = stamp;
                    cell.writers = 1 << wave;
                } else {
                    cell.add_other(stamp, since);
                }
            }
        }
        if let Some(judge) = judge.filter(|_| kind != Kind::Read && accessor.returns_value) {
            judge.ordering.acquire(accessor);
        }
        Ok(())
    }
}

/// What it takes to tell whether an access races.
pub(crate) struct Judge<'a> {
    pub ordering: &'a Ordering,
    pub peek: Peek<'a>,
    pub speculation: &'a mut Speculation,
}

#[derive(PartialEq)]
enum Outcome {
    Ordered,
    /// It stores what another wave has stored.
    Repeats,
}

/// One lane's access to a cell that another wave has used since the last barrier.
struct Suspect<'a> {
    access: &'a LdsAccess<'a>,
    lane: usize,
    /// The cell's bytes, among those of the lane.
    within: Range<usize>,
}

impl Suspect<'_> {
    #[inline(never)]
    fn judge(
        &self,
        cell: &mut Cell,
        accessor: &mut Accessor,
        judge: &mut Judge,
    ) -> Checked<Outcome> {
        let Judge { ordering, peek, .. } = *judge;
        let (kind, actor, write) = (accessor.kind, accessor.actor, cell.write);
        let is_ordered = |stamp: Stamp, accessor: &Accessor| {
            let earlier = Earlier {
                group: actor.group as u32,
                wave: stamp.wave() as u8,
                step: stamp.step,
                kind: stamp.kind,
                is_cached: false,
            };
            ordering.orders(earlier, accessor)
        };
        let polls = || kind == Kind::Read && ordering.polls(actor.pc, peek);

        if write.kind == Kind::Flag {
            if kind == Kind::Read && write.step > accessor.barrier_step {
                ordering.acquire(accessor);
            }
        } else if !is_ordered(write, accessor) {
            if kind == Kind::Flag || polls() {
                // The store was atomic after all.
                ordering.release(Release {
                    wave: write.wave() as u8,
                    step: write.step,
                    complete_before: write.step,
                    last_plain: write.step,
                    ..accessor.release()
                });
                cell.write.kind = Kind::Flag;
                ordering.acquire(accessor);
            } else if kind == Kind::Write && self.stores_the_same() {
                let races = |other: &Stamp| other.kind == kind && !is_ordered(*other, accessor);
                return match cell.others.into_iter().find(races) {
                    Some(other) => Err(self.race(accessor, other.actor(actor), kind)),
                    None => Ok(Outcome::Repeats),
                };
            } else if kind != Kind::Read || cell.writers >> actor.wave() & 1 == 0 {
                self.weigh(accessor, write, judge.speculation)?;
            }
        }
        for other in cell.others {
            let is_harmless = kind == Kind::Flag || [kind, Kind::Write].contains(&other.kind);
            if is_harmless || is_ordered(other, accessor) {
                continue;
            }
            let is_excused = || match (other.kind, kind) {
                (Kind::Read, _) if ordering.polls(actor.widen(other.pc), peek) => true,
                (Kind::Read, Kind::Arithmetic) => ordering.guesses(actor.widen(other.pc), peek),
                (Kind::Arithmetic, Kind::Read) => ordering.guesses(actor.pc, peek),
                _ => false,
            };
            if polls() {
                ordering.acquire(accessor);
            } else if !is_excused() {
                self.weigh(accessor, other, judge.speculation)?;
            }
        }
        Ok(Outcome::Ordered)
    }

    /// Fails, unless one side is a load whose value may not matter.
    fn weigh(&self, accessor: &Accessor, earlier: Stamp, speculation: &mut Speculation) -> Checked {
        let bytes = self.offset() + self.within.start..self.offset() + self.within.end;
        let other = earlier.actor(accessor.actor);
        let finding = || self.race(accessor, other, earlier.kind);
        match (accessor.kind, earlier.kind) {
            (Kind::Read, _) => return speculation.weigh(accessor.actor, bytes, finding),
            (_, Kind::Read) => speculation.weigh(other, bytes.clone(), finding)?,
            _ => return Err(finding()),
        }
        // A cell keeps only two of its readers, and the value may matter to a third. Unless the writer
        // has acquired something, it races with them all.
        let races = |reader: &Actor| reader.wave() != accessor.actor.wave() && accessor.known == 0;
        for reader in Vec::from_iter(speculation.readers_of(bytes.start).filter(races)) {
            speculation.weigh(reader, bytes.clone(), || {
                self.race(accessor, reader, Kind::Read)
            })?;
        }
        Ok(())
    }

    fn offset(&self) -> usize {
        self.access.addresses[self.lane] as u32 as usize
    }

    fn stores_the_same(&self) -> bool {
        let old = &self.access.contents[self.offset()..];
        let mut within = self.within.clone();
        within.all(|index| old[index] == self.access.stored_byte(self.lane, index))
    }

    /// Whether this store, `own`, has another value than its wave's `last` one. A compiler may merge
    /// two stores into one instruction, whose lanes then differ.
    fn changes(&self, last: Stamp, own: Stamp) -> bool {
        if last.step != own.step {
            return !self.stores_the_same();
        }
        let stored = |lane| (self.within.clone()).map(move |at| self.access.stored_byte(lane, at));
        stored(self.lane).ne(stored(usize::from(last.item) % LANES))
    }

    #[cold]
    fn race(&self, accessor: &Accessor, other: Actor, other_kind: Kind) -> Box<Finding> {
        let actor = accessor.actor.in_lane(self.lane);
        let (verb, size) = (accessor.kind.verb(), bytes(self.access.size));
        let action = format!("{verb} {size} at byte {} of LDS", self.offset());
        let byte = self.offset() + self.within.start;
        Finding::new(Mistake::Race, "a race in LDS", actor, action)
            .and(other, format!("{} byte {byte}", other_kind.past_verb()))
            .note(ADVICE)
    }
}
