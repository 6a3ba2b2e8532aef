//! A graph's steps in segments, ready to be replayed.

use std::collections::HashMap;

use hsa::Result;
use smallvec::SmallVec;

use super::batch::plain_launch;
use super::order;
use super::segment::Segment;
use super::uses::Overwritten;
use crate::device::Device;
use crate::memory::OwnedView;
use crate::order::Access;
use crate::queue::{Observer, SyncPoint, Work};
use crate::stream::{Command, Origin, Step, Steps, Stream};
use crate::submit::{Lane, Part, Submission, Use};
use crate::tool::{self, DataOp};

/// Half the smallest ring: a batch that size always fits beside its barriers.
const SMALLEST_BATCH: usize = 32;
const LARGEST_BATCH: usize = 256;

pub(super) struct Program {
    /// Each follows only earlier ones.
    segments: Vec<Segment>,
    /// For each step, the segment that it is part of.
    segment_of: Vec<usize>,
    /// The last segments of other lanes that the first lane still has to wait for at the end.
    loose_ends: Steps,
    /// The latest operation of each lane.
    tails: Vec<Option<SyncPoint>>,
    /// The lane that uses each block, or none if several do. Empty if there is only one lane.
    lane_of_block: HashMap<usize, Option<usize>>,
    /// See [`UseTable::find_needs`](super::uses::UseTable::find_needs).
    needs_are_known: bool,
}

/// The streams that a replay runs on.
#[derive(Clone, Copy)]
pub(super) struct Lanes<'a> {
    pub(super) first: &'a Stream,
    pub(super) others: &'a [Stream],
}

impl<'a> Lanes<'a> {
    fn get(self, lane: usize) -> &'a Stream {
        lane.checked_sub(1)
            .map_or(self.first, |it| &self.others[it])
    }
}

impl Program {
    pub(super) fn build(device: &Device, steps: &[Step], lanes: usize) -> Self {
        let half_queue = device.context().config.queue_size as usize / 2;
        let limit = half_queue.clamp(SMALLEST_BATCH, LARGEST_BATCH);
        let (waits, mut is_awaited) = (order::waits(steps), vec![false; steps.len()]);
        for &awaited in waits.iter().flatten() {
            is_awaited[awaited] = true;
        }

        let (mut segments, mut segment_of) = (Vec::<Segment>::new(), Vec::new());
        let (mut last_steps, mut lane_of_block) = (vec![None; lanes], HashMap::new());
        for (index, (step, waits)) in steps.iter().zip(waits).enumerate() {
            let is_plain = |index: usize| plain_launch(&steps[index]).is_some();
            let joined = (last_steps[step.lane].replace(index))
                .filter(|&last| waits.is_empty() && !is_awaited[last])
                .filter(|&last| is_plain(last) && is_plain(index))
                .map(|last| segment_of[last])
                .filter(|&segment: &usize| segments[segment].steps.len() < limit);
            let segment = joined.unwrap_or_else(|| {
                let after = waits.iter().map(|&awaited| segment_of[awaited]);
                segments.push(Segment::new(step.lane, after.collect()));
                segments.len() - 1
            });
            segments[segment].push(index, step);
            segment_of.push(segment);
            for (view, _) in step.views.iter().filter(|_| lanes > 1) {
                let lane = lane_of_block
                    .entry(view.identity().0)
                    .or_insert(Some(step.lane));
                lane.take_if(|lane| *lane != step.lane);
            }
        }
        let ends = last_steps[1..].iter().flatten();
        let loose_ends = ends.filter(|&&last| !is_awaited[last]);
        let mut program = Self {
            loose_ends: loose_ends.map(|&last| segment_of[last]).collect(),
            segments,
            segment_of,
            tails: vec![None; lanes],
            lane_of_block,
            needs_are_known: false,
        };
        program.find_needs(steps);
        program
    }

    fn find_needs(&mut self, steps: &[Step]) {
        let mut overwritten = Overwritten::default();
        for Segment {
            table, steps: own, ..
        } in &mut self.segments
        {
            table.find_needs(own.iter().map(|&index| &steps[index]), &mut overwritten);
        }
        self.needs_are_known = true;
    }

    /// Replaces the launch with this index. Returns false if that could change the segments, which
    /// then have to be built again.
    pub(super) fn update(&mut self, device: &Device, index: usize, old: &Step, new: &Step) -> bool {
        if plain_launch(old).is_some() != plain_launch(new).is_some() {
            return false;
        }
        let segment = &mut self.segments[self.segment_of[index]];
        let identity = |(view, access): &(OwnedView, Access)| (view.identity(), *access);
        if !(old.views.iter().map(identity)).eq(new.views.iter().map(identity)) {
            let is_kept = |new| old.views.iter().any(|old| identity(old) == identity(new));
            let added = new
                .views
                .iter()
                .filter(|&it| self.tails.len() > 1 && !is_kept(it));
            for (view, _) in added {
                let lane = (self.lane_of_block.entry(view.identity().0)).or_insert(Some(old.lane));
                if *lane != Some(old.lane) {
                    return false;
                }
            }
            segment.table.add(new);
            segment.table.remove(old);
            self.needs_are_known = false;
        }
        segment.update(device, index, new);
        true
    }

    pub(super) fn replay(&mut self, lanes: Lanes<'_>, steps: &[Step]) -> Result<()> {
        for segment in &mut self.segments {
            segment.prepare(lanes.get(segment.lane).device(), steps)?;
        }
        let mut observers = Vec::new();
        if tool::active() {
            self.check(lanes.first, steps)?;
            observers = announce(lanes, steps);
        }
        let outcome = self.submit(lanes, steps, &observers);
        if outcome.is_err() && !self.needs_are_known {
            self.find_needs(steps);
            return self.submit(lanes, steps, &observers);
        }
        outcome
    }

    /// Fails if the replay would be refused.
    fn check(&mut self, stream: &Stream, steps: &[Step]) -> Result<()> {
        if !self.needs_are_known {
            self.find_needs(steps);
        }
        let mut uses = Vec::new();
        for segment in &self.segments {
            segment.each_use(true, |used| uses.push(used));
        }
        stream.submitter().check(&uses)
    }

    fn submit(
        &mut self,
        lanes: Lanes<'_>,
        steps: &[Step],
        observers: &[Option<Observer>],
    ) -> Result<()> {
        let submitter = lanes.first.submitter();
        if let [only] = &self.segments[..]
            && only.lane == 0
            && observers.is_empty()
            && let Some(submission) = only.as_one_batch()
        {
            let mut uses = SmallVec::<[Use<'_>; 16]>::new();
            only.each_use(self.needs_are_known, |used| uses.push(used));
            // SAFETY: whoever recorded the steps has answered for every replay. Their code, buffers
            // and argument blocks are all named here.
            return unsafe { submitter.submit(&uses, submission) }.map(drop);
        }

        let mut uses = Vec::<Use<'_>>::with_capacity(4 * self.segments.len());
        let mut parts = Vec::with_capacity(self.segments.len() + 1);
        for segment in &self.segments {
            let (device, lists) = (lanes.get(segment.lane).device(), (&mut uses, &mut parts));
            segment.add_parts(device, steps, observers, self.needs_are_known, lists);
        }
        if !self.loose_ends.is_empty() || parts.last().is_some_and(|last| last.lane != 0) {
            parts.push(Part {
                lane: 0,
                submission: Submission::new(Work::Barrier),
                after: &self.loose_ends,
                uses_end: None,
            });
        }
        if parts.is_empty() {
            return Ok(());
        }
        let tails = self.tails.iter().enumerate();
        let lane = |(index, tail): (usize, &_)| Lane::new(lanes.get(index).submitter(), *tail);
        let mut lanes = SmallVec::<[_; 8]>::from_iter(tails.map(lane));
        // SAFETY: as above.
        unsafe { submitter.replay(&uses, &mut lanes, &mut parts, steps.len()) }?;
        for (tail, lane) in self.tails.iter_mut().zip(lanes) {
            *tail = lane.tail;
        }
        Ok(())
    }
}

/// Tells the tools of every step, and returns who wants the times of each. The list is empty if
/// nobody wants any.
fn announce(lanes: Lanes<'_>, steps: &[Step]) -> Vec<Option<Observer>> {
    let mut latest = vec![None; lanes.others.len() + 1];
    let observers = Vec::from_iter(steps.iter().map(|step| {
        let stream = lanes.get(step.lane);
        let span = match &step.origin {
            Origin::Launch {
                plan,
                grid,
                location,
            } => tool::submit(plan.describe(stream, grid, location)),
            Origin::DataOp(op) => tool::data_op(DataOp {
                stream: Some(stream.id()),
                ..op.clone()
            }),
            Origin::SameDataOp => return latest[step.lane].clone(),
            Origin::Other => return None,
        };
        let runs = !matches!(step.command, Command::Nothing);
        latest[step.lane] = runs.then(|| stream.observer_for(&span)).flatten();
        latest[step.lane].clone()
    }));
    if observers.iter().all(Option::is_none) {
        return Vec::new();
    }
    observers
}
