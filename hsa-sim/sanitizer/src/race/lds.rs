//! The shadow of one group's LDS: who wrote each part of it, and who has read it since.

use hsa_sim_isa::{LANES, LdsAccess};

use super::order::{Accessor, Earlier, Kind, Ordering, Release};
use crate::code::Code;
use crate::finding::{Actor, Checked, Finding, Mistake, bytes, lanes};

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
    fn wave(self) -> usize {
        usize::from(self.item) / LANES
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Stamp,
    /// Reads and arithmetic atomics, of two different waves if there are so many. A later writer
    /// then differs from at least one.
    others: [Stamp; 2],
    /// A bit for each wave that has stored the same value as `write`, unordered with it.
    writers: u16,
}

#[derive(Default)]
pub(crate) struct LdsShadow {
    /// Empty until LDS is used.
    cells: Vec<Cell>,
    /// A cell stands for 2 to this power of bytes: for a word, until a narrower access is made.
    shift: u32,
    size: u32,
    start_step: u32,
}

impl LdsShadow {
    pub fn start(&mut self, size: u32, step: u32) {
        if size != self.size {
            self.cells.clear();
        }
        self.size = size;
        self.start_step = step;
    }

    /// Makes the cells small enough that these lanes touch only whole ones.
    pub fn fit(&mut self, access: &LdsAccess, mask: u64) {
        let size = access.size as u64;
        let all = access
            .addresses
            .iter()
            .fold(size, |all, address| all | address);
        let shift = match all % 4 {
            0 => 2,
            _ => lanes(mask)
                .fold(size | 4, |all, lane| all | access.addresses[lane])
                .trailing_zeros(),
        };
        if self.cells.is_empty() {
            self.shift = shift;
            let count = self.size.div_ceil(1 << shift) as usize;
            self.cells.resize(count, Cell::default());
        } else if shift < self.shift {
            let copies = |&cell| std::iter::repeat_n(cell, 1 << (self.shift - shift));
            self.cells = self.cells.iter().flat_map(copies).collect();
            self.shift = shift;
        }
    }

    pub fn is_written(&self, offset: usize) -> bool {
        let cell = self.cells.get(offset >> self.shift);
        cell.is_some_and(|cell| cell.write.step > self.start_step)
    }

    /// The lanes of `mask` that touch a byte which the group has not written.
    pub fn unwritten_lanes(&self, access: &LdsAccess, mask: u64) -> u64 {
        let count = access.size >> self.shift;
        let (mut unwritten, mut last) = (0, None);
        for lane in lanes(mask) {
            let first = access.addresses[lane] as u32 as usize >> self.shift;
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
    pub fn access(
        &mut self,
        access: &LdsAccess,
        mask: u64,
        accessor: &mut Accessor,
        judge: Option<(&Ordering, Code)>,
    ) -> Checked {
        let (kind, wave, since) = (accessor.kind, accessor.actor.wave(), accessor.barrier_step);
        if let Some((ordering, code)) = judge.filter(|_| !matches!(kind, Kind::Read | Kind::Write))
        {
            ordering.release(accessor.release());
            if accessor.returns_value && ordering.polls(accessor.actor.pc, code) {
                accessor.kind = Kind::Flag;
            }
        }
        let kind = accessor.kind;
        let is_foreign = |stamp: Stamp| stamp.step > since && stamp.wave() != wave;
        let count = access.size >> self.shift;
        let mut stamp = Stamp {
            step: accessor.step,
            pc: accessor.actor.pc as u32,
            item: 0,
            kind,
        };
        let mut last = None;
        for lane in lanes(mask) {
            let first = access.addresses[lane] as u32 as usize >> self.shift;
            if kind == Kind::Read && last.replace(first) == Some(first) {
                continue;
            }
            stamp.item = (wave * LANES + lane) as u16;
            for (index, cell) in self.cells[first..first + count].iter_mut().enumerate() {
                let conflicts = |other: Stamp| other.kind != kind && is_foreign(other);
                if (is_foreign(cell.write)
                    || conflicts(cell.others[0])
                    || conflicts(cell.others[1]))
                    && let Some((ordering, code)) = judge
                {
                    let suspect = Suspect {
                        access,
                        lane,
                        within: index << self.shift..(index + 1) << self.shift,
                        ordering,
                        code,
                    };
                    if suspect.judge(cell, accessor)? == Outcome::Repeats {
                        cell.writers |= 1 << wave;
                        continue;
                    }
                }
                if matches!(kind, Kind::Write | Kind::Flag) {
                    cell.write = stamp;
                    cell.writers = 1 << wave;
                } else {
                    let slot = usize::from(is_foreign(cell.others[0]));
                    cell.others[slot] = stamp;
                }
            }
        }
        if let Some((ordering, _)) = judge.filter(|_| kind != Kind::Read && accessor.returns_value)
        {
            ordering.acquire(accessor);
        }
        Ok(())
    }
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
    within: std::ops::Range<usize>,
    ordering: &'a Ordering,
    code: Code<'a>,
}

impl Suspect<'_> {
    #[inline(never)]
    fn judge(&self, cell: &mut Cell, accessor: &mut Accessor) -> Checked<Outcome> {
        let Self { ordering, code, .. } = *self;
        let (kind, actor, write) = (accessor.kind, accessor.actor, cell.write);
        let is_ordered = |stamp: Stamp, accessor: &Accessor| {
            let earlier = Earlier {
                group: actor.group as u32,
                wave: stamp.wave() as u8,
                step: stamp.step,
                kind: stamp.kind,
            };
            ordering.orders(earlier, accessor)
        };
        let polls = || kind == Kind::Read && ordering.polls(actor.pc, code);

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
                return Ok(Outcome::Repeats);
            } else if kind != Kind::Read || cell.writers >> actor.wave() & 1 == 0 {
                return Err(self.race(accessor, write));
            }
        }
        for other in cell.others {
            if kind == Kind::Flag || other.kind == kind || is_ordered(other, accessor) {
                continue;
            }
            if polls() {
                ordering.acquire(accessor);
            } else if other.kind != Kind::Read || !ordering.polls(actor.widen(other.pc), code) {
                return Err(self.race(accessor, other));
            }
        }
        Ok(Outcome::Ordered)
    }

    fn offset(&self) -> usize {
        self.access.addresses[self.lane] as u32 as usize
    }

    fn stores_the_same(&self) -> bool {
        let old = &self.access.contents[self.offset()..];
        let mut within = self.within.clone();
        within.all(|index| old[index] == self.access.stored_byte(self.lane, index))
    }

    #[cold]
    fn race(&self, accessor: &Accessor, earlier: Stamp) -> Box<Finding> {
        let actor = accessor.actor.in_lane(self.lane);
        let other = Actor {
            item: earlier.item,
            pc: actor.widen(earlier.pc),
            ..actor
        };
        let (verb, size) = (accessor.kind.verb(), bytes(self.access.size));
        let action = format!("{verb} {size} at byte {} of LDS", self.offset());
        let byte = self.offset() + self.within.start;
        Finding::new(Mistake::Race, "a race in LDS", actor, action)
            .and(other, format!("{} byte {byte}", earlier.kind.past_verb()))
            .note(ADVICE)
    }
}
