//! The accesses that one page of global memory has seen.
//!
//! An entry stands for all the adjacent lanes of an instruction, so a page that is used in order
//! has only a few, in one list. When scattered accesses make that list long, the page is split into
//! lines with a list each. Bit masks over each list let most accesses pass without a search.

use std::ops::Range;

use smallvec::SmallVec;

use super::order::Kind;

pub(super) const PAGE: u64 = 4096;
const PAGE_SHIFT: u32 = PAGE.ilog2();
const LINE_SHIFT: u32 = 8;
/// A page with more entries than this is split.
const MOST_UNSPLIT: usize = 36;
/// A line with this many entries forgets its oldest. That is more than one for each byte.
const MOST_IN_LINE: usize = 384;

/// An access by adjacent lanes, or the part of it that lies in one line.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// Offsets in the page.
    pub start: u16,
    pub end: u16,
    /// Where the bytes of work-item `item` start, which may be before the page.
    pub origin: i16,
    pub item: u16,
    /// Bytes for each lane.
    pub size: u8,
    pub kind: Kind,
    /// Other waves have stored the same values, unordered with it.
    pub is_repeated: bool,
    /// It is a store, and its group has since stored another value there.
    pub is_overwritten: bool,
    /// It is a store that stays in its die's L2.
    pub is_cached: bool,
    pub group: u32,
    pub pc: u32,
    /// These three are as in `Accessor`. They are needed if a store turns out to be a release.
    pub step: u32,
    pub barrier_step: u32,
    pub complete_before: u32,
}

impl Entry {
    pub fn wave(&self) -> u8 {
        (usize::from(self.item) / hsa_sim_isa::LANES) as u8
    }

    /// The work-item that touched a byte.
    pub fn item_at(&self, offset: u16) -> u16 {
        self.item + (offset as i16 - self.origin) as u16 / u16::from(self.size)
    }

    pub fn overlap(&self, other: &Self) -> Option<Range<u16>> {
        let common = self.start.max(other.start)..self.end.min(other.end);
        (!common.is_empty()).then_some(common)
    }

    fn covers(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

/// A bit of its masks stands for a 64th of a line.
#[derive(Default)]
pub(super) struct Line {
    /// Where entries of each [`Kind`] may lie.
    present: [u64; 4],
    /// Where two groups have read, or done arithmetic atomics, so that a third adds nothing.
    witnessed: [u64; 2],
    pub entries: SmallVec<[Entry; 1]>,
}

/// The part of an access that lies in one line.
pub(super) struct Part {
    pub entry: Entry,
    /// The bits that it touches, and those that it covers whole.
    touched: u64,
    covered: u64,
}

impl Part {
    #[inline]
    fn new(whole: &Entry, line: usize, shift: u32) -> Self {
        let base = (line << shift) as u16;
        let entry = Entry {
            start: whole.start.max(base),
            end: whole.end.min(base + (1 << shift)),
            ..*whole
        };
        let unit = 1 << (shift - 6);
        let (start, end) = (u32::from(entry.start - base), u32::from(entry.end - base));
        let below = |bit: u32| ((1u128 << bit) - 1) as u64;
        let (up, down) = (
            |at: u32| (at + unit - 1) >> (shift - 6),
            |at: u32| at >> (shift - 6),
        );
        Self {
            entry,
            touched: below(up(end)) & !below(down(start)),
            covered: below(down(end)) & !below(up(start)),
        }
    }
}

impl Line {
    /// Whether an entry that may conflict with the part, or be a flag, may overlap it.
    #[inline]
    pub fn may_concern(&self, part: &Part) -> bool {
        let [reads, writes, arithmetic, flags] = self.present;
        let concerning = match part.entry.kind {
            Kind::Read => writes | arithmetic | flags,
            Kind::Write | Kind::Arithmetic | Kind::Flag => reads | writes | arithmetic,
        };
        concerning & part.touched != 0
    }

    /// The store of the same group that a store is about to replace, marked as overwritten.
    #[inline]
    pub fn own_store_under(&self, part: &Part) -> Option<Entry> {
        if self.present[Kind::Write as usize] & part.touched == 0 {
            return None;
        }
        let new = &part.entry;
        let is_store = |old: &&Entry| old.kind == Kind::Write && !old.is_overwritten;
        let mut stores = self.entries.iter().rev().filter(is_store);
        let old = stores.find(|old| old.overlap(new).is_some())?;
        (old.group == new.group && old.covers(new)).then_some(Entry {
            start: new.start,
            end: new.end,
            is_overwritten: true,
            is_cached: false,
            ..*old
        })
    }

    /// Remembers an access that does not race. `is_before` tells the entries that happen before it.
    #[inline]
    pub fn record(&mut self, part: &Part, is_before: impl Fn(&Entry) -> bool) {
        let new = &part.entry;
        if new.kind == Kind::Write {
            self.witnessed = self.witnessed.map(|mask| mask & !part.touched);
            if self.present.iter().any(|mask| mask & part.touched != 0) {
                // The latest that was overwritten stays, until there is another.
                let stays = |old: &Entry| old.is_overwritten != new.is_overwritten;
                self.entries.retain(|old| !new.covers(old) || stays(old));
            }
        } else if self.present[new.kind as usize] & part.touched != 0
            && !self.needs(part, is_before)
        {
            return;
        }
        self.push(part);
    }

    /// Whether an access that is not a store says something new. It may replace an older entry.
    ///
    /// Any later writer is unordered with one of two readers from different groups, or with one of
    /// two from the same group that no barrier separates. So two are enough.
    fn needs(&mut self, part: &Part, is_before: impl Fn(&Entry) -> bool) -> bool {
        let new = &part.entry;
        let is_like = |old: &Entry| old.kind == new.kind && old.covers(new);
        if new.kind == Kind::Flag {
            return !self.entries.iter().any(is_like);
        }
        let witnessed = &mut self.witnessed[usize::from(new.kind == Kind::Arithmetic)];
        if part.touched & !*witnessed == 0 {
            return false;
        }
        self.entries
            .retain(|old| !(old.kind == new.kind && new.covers(old) && is_before(old)));
        let (mut own_group, mut other_group) = (0, false);
        for old in self
            .entries
            .iter()
            .filter(|old| is_like(old) && !is_before(old))
        {
            own_group += usize::from(old.group == new.group);
            other_group |= old.group != new.group;
        }
        if other_group {
            *witnessed |= part.covered;
            // Narrower accesses than a bit stands for are told apart here, each time.
            let groups = self
                .entries
                .iter()
                .filter(|old| is_like(old))
                .map(|old| old.group);
            return groups.clone().min() == groups.max();
        }
        own_group < 2
    }

    #[inline]
    fn push(&mut self, part: &Part) {
        if self.entries.len() == MOST_IN_LINE {
            self.entries.remove(0);
        }
        self.present[part.entry.kind as usize] |= part.touched;
        self.entries.push(part.entry);
    }
}

pub(super) struct Page {
    /// One, or else sixteen.
    lines: SmallVec<[Line; 1]>,
    /// The offsets from the first to the last that a wave has loaded atomically.
    pub polled: Option<Range<u16>>,
}

impl Default for Page {
    fn default() -> Self {
        let mut line = Line::default();
        // Enough for a page of 8-byte elements, or half a page of 4-byte ones.
        line.entries.reserve_exact(8);
        Self {
            lines: SmallVec::from_buf([line]),
            polled: None,
        }
    }
}

impl Page {
    /// Visits each line that an access touches, with its part of the access.
    #[inline]
    pub fn visit<E>(
        &mut self,
        entry: &Entry,
        mut visit: impl FnMut(&mut Line, &Part) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.lines.len() == 1 && self.lines[0].entries.len() > MOST_UNSPLIT {
            self.split();
        }
        let shift = if self.lines.len() == 1 {
            PAGE_SHIFT
        } else {
            LINE_SHIFT
        };
        for line in lines_of(entry, shift) {
            visit(&mut self.lines[line], &Part::new(entry, line, shift))?;
        }
        Ok(())
    }

    pub fn note_poll(&mut self, load: &Entry) {
        let old = self.polled.take().unwrap_or(load.start..load.end);
        self.polled = Some(old.start.min(load.start)..old.end.max(load.end));
    }

    #[cold]
    fn split(&mut self) {
        let entries = std::mem::take(&mut self.lines[0].entries);
        self.lines = (0..PAGE >> LINE_SHIFT).map(|_| Line::default()).collect();
        for entry in &entries {
            for line in lines_of(entry, LINE_SHIFT) {
                self.lines[line].push(&Part::new(entry, line, LINE_SHIFT));
            }
        }
    }
}

#[inline]
fn lines_of(entry: &Entry, shift: u32) -> Range<usize> {
    usize::from(entry.start >> shift)..usize::from((entry.end - 1) >> shift) + 1
}
