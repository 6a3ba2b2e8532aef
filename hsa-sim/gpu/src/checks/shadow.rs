//! The last writer and readers of each byte, against which races and missing fences are found.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::footprint::Touched;
use super::{Clock, FenceTimes, Fences, Footprint, Habits};
use crate::lane::Work;
use crate::{Block, Check, Halted, Machine, Settings, Violation};

/// A block with more distinct histories than this forgets them.
const MOST_SEGMENTS: usize = 8192;

/// Finished work.
struct Stamp {
    work: Arc<Work>,
    habits: Habits,
    finished: u64,
}

#[derive(Clone, Default)]
struct Segment {
    end: u64,
    writer: Option<Arc<Stamp>>,
    /// Since the write, and none known to have finished before another.
    readers: SmallVec<[Arc<Stamp>; 2]>,
}

/// The history of one block, by address.
#[derive(Default)]
pub(crate) struct Shadow(BTreeMap<u64, Segment>);

/// Work that has just finished, and what held when it started.
struct Newcomer<'a> {
    stamp: Arc<Stamp>,
    clock: &'a Clock,
    fences: &'a FenceTimes,
    /// What the host may have told it since, and the fences by then.
    heard: Option<(Arc<Clock>, FenceTimes)>,
    settings: &'a Settings,
}

impl Machine {
    /// Checks what finished work has touched against the work before it, and records it.
    pub(crate) fn commit(
        &self,
        work: &Arc<Work>,
        mut footprint: Footprint,
        clock: &Clock,
        fences: &FenceTimes,
    ) -> Result<(), Halted> {
        self.check_host_stores(work, &mut footprint, fences)?;
        let newcomer = Newcomer {
            stamp: Arc::new(Stamp {
                work: work.clone(),
                habits: footprint.habits,
                finished: self.next_moment(),
            }),
            clock,
            fences,
            heard: (footprint.habits.hears_host)
                .then(|| (self.signals.host_clock(), self.fences.times())),
            settings: &self.settings,
        };
        for mut touched in footprint.touched {
            touched.reads.normalize();
            touched.writes.normalize();
            let mut shadow = touched.block.shadow.lock();
            if let Some(violation) = shadow.check(&touched, &newcomer) {
                drop(shadow);
                return self.raise(violation);
            }
            shadow.record(&touched, &newcomer);
        }
        Ok(())
    }
}

impl Shadow {
    /// A kernel's write that may still be only in its GPU's L2.
    pub fn unreleased(&self, block: &Block, fences: &Fences) -> Option<Violation> {
        let times = fences.times();
        self.0.iter().find_map(|(&address, segment)| {
            let writer = segment.writer.as_ref()?;
            (!block.label.fine && writer.is_dirty(&times)).then(|| {
                let message = format!(
                    "the host took back {block}, but {} wrote to {address:#x} and no release of \
                     system scope has followed",
                    writer.work
                );
                Violation::new(Check::Visibility, writer.work.lane.gpu, address, message)
            })
        })
    }

    fn check(&self, touched: &Touched, newcomer: &Newcomer<'_>) -> Option<Violation> {
        let reads = touched.reads.known.iter().map(|range| (range, false));
        let writes = touched.writes.known.iter().map(|range| (range, true));
        let block = &*touched.block;
        for (range, writing) in reads.chain(writes) {
            let before_end = self.0.range(..range.end).rev();
            for (&start, segment) in before_end.take_while(|(_, it)| it.end > range.start) {
                let Some((check, why)) = newcomer.conflict(block, segment, writing) else {
                    continue;
                };
                let (work, address) = (&newcomer.stamp.work, start.max(range.start));
                let verb = if writing { "writes" } else { "reads" };
                let offset = address - block.address();
                let message =
                    format!("{work} {verb} {address:#x}, byte {offset} of {block}, {why}");
                return Some(Violation::new(check, work.lane.gpu, address, message));
            }
        }
        None
    }

    fn record(&mut self, touched: &Touched, newcomer: &Newcomer<'_>) {
        if self.0.len() > MOST_SEGMENTS {
            self.0.clear();
        }
        for range in &touched.reads.known {
            self.add_reader(range, newcomer);
        }
        if let Some(range) = &touched.writes.dropped {
            self.forget(range);
        }
        for range in &touched.writes.known {
            self.forget(range);
            let segment = Segment {
                end: range.end,
                writer: Some(newcomer.stamp.clone()),
                readers: SmallVec::new(),
            };
            self.0.insert(range.start, segment);
        }
    }

    fn add_reader(&mut self, range: &Range<u64>, newcomer: &Newcomer<'_>) {
        self.split(range.start);
        self.split(range.end);
        let (stamp, mut at) = (&newcomer.stamp, range.start);
        while at < range.end {
            let next = self.0.range(at..range.end).next();
            let gap_end = next.map_or(range.end, |(&start, _)| start);
            let segment = self.0.entry(at).or_insert_with(|| Segment {
                end: gap_end,
                ..Segment::default()
            });
            segment.readers.retain(|reader| {
                reader.work.lane.slot != stamp.work.lane.slot
                    && newcomer.follows(&reader.work).is_none()
            });
            segment.readers.push(stamp.clone());
            at = segment.end;
        }
    }

    fn forget(&mut self, range: &Range<u64>) {
        self.split(range.start);
        self.split(range.end);
        while let Some((&start, _)) = self.0.range(range.clone()).next() {
            self.0.remove(&start);
        }
    }

    /// Makes sure that no segment crosses an address.
    fn split(&mut self, at: u64) {
        if let Some((_, segment)) = self.0.range_mut(..at).next_back()
            && segment.end > at
        {
            let tail = segment.clone();
            segment.end = at;
            self.0.insert(at, tail);
        }
    }
}

impl Stamp {
    fn is_dirty(&self, fences: &FenceTimes) -> bool {
        self.work.is_kernel()
            && !self.habits.writes_back_l2
            && fences[self.work.lane.gpu].system_release < self.finished
    }
}

impl Newcomer<'_> {
    /// If it is known to follow `work`, the fences among which that work's release must be.
    fn follows(&self, work: &Work) -> Option<&FenceTimes> {
        match &self.heard {
            _ if self.clock.knows(work) => Some(self.fences),
            Some((clock, fences)) if clock.knows(work) => Some(fences),
            _ => None,
        }
    }

    /// What is wrong with touching a segment.
    fn conflict(&self, block: &Block, segment: &Segment, writing: bool) -> Option<(Check, String)> {
        let writer = segment.writer.iter().map(|stamp| (stamp, "writes"));
        let readers = segment.readers.iter().map(|stamp| (stamp, "reads"));
        let mut rivals = writer.chain(readers.filter(|_| writing));
        if let Some((rival, verb)) = rivals.find(|(rival, _)| self.races(block, rival)) {
            let why = format!(
                "which {} {verb}, and no barrier bit, signal or wait orders the two",
                rival.work
            );
            return Some((Check::Race, why));
        }
        let writer = segment.writer.as_ref()?;
        let fence = self.missing_fence(block, writer, writing)?;
        let why = format!("which {} wrote, with no {fence} between", writer.work);
        Some((Check::Visibility, why))
    }

    fn races(&self, block: &Block, rival: &Stamp) -> bool {
        if self.follows(&rival.work).is_some() || !self.settings.checks(Check::Race) {
            return false;
        }
        let (mine, theirs) = (self.stamp.habits, rival.habits);
        let by_hand = |habits: Habits| habits.polls || habits.writes_back_l2;
        // An atomic store looks like any other, and fine-grained memory is where flags are kept.
        let flags = block.label.fine && self.stamp.work.is_kernel() && rival.work.is_kernel();
        !(flags || by_hand(mine) || by_hand(theirs) || mine.atomics && theirs.atomics)
    }

    fn missing_fence(&self, block: &Block, writer: &Stamp, writing: bool) -> Option<&'static str> {
        let checked = !block.label.fine && self.settings.checks(Check::Visibility);
        let releases = self.follows(&writer.work).filter(|_| checked)?;
        let (work, habits) = (&self.stamp.work, self.stamp.habits);
        let mine = self.fences[work.lane.gpu];
        let one_cache =
            work.is_kernel() && writer.work.is_kernel() && work.lane.gpu == writer.work.lane.gpu;
        if !one_cache && writer.is_dirty(releases) {
            // This hurts a writer too: the dirty line would be written back over the new bytes.
            Some("release of system scope")
        } else if writing && one_cache && self.settings.chip.dies() > 1 {
            // The same holds within a GPU that has an L2 on each of its dies.
            (releases[work.lane.gpu].agent_release < writer.finished).then_some("release")
        } else if writing || !work.is_kernel() {
            None
        } else if !one_cache {
            let stale = mine.system_acquire < writer.finished && !habits.invalidates_l2;
            stale.then_some("acquire of system scope")
        } else if releases[work.lane.gpu].agent_release < writer.finished {
            Some("release")
        } else {
            (mine.agent_acquire < writer.finished && !habits.polls).then_some("acquire")
        }
    }
}
