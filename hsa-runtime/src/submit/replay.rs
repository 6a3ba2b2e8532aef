//! Submitting a graph: many operations, on several lanes, that are checked as one.
//!
//! The first lane is the stream that replays. The others start after that stream's earlier work,
//! and it waits for them at the end. So to the hazard trackers all the work is that stream's, and
//! the order within the graph, which is known already, costs no check.

use hsa::Result;
use smallvec::SmallVec;

use super::uses::Locked;
use super::{State, Submission, Submitter, Use, drop_implied};
use crate::order::{Dependencies, Dependency};
use crate::queue::{Backoff, Deadline, Follower, MAX_HELD_BACK, Start, SyncPoint, Work, hold_back};
use crate::sync::may_wait;

/// One of the streams that a graph runs on.
pub(crate) struct Lane<'a> {
    submitter: &'a Submitter,
    /// Its latest operation in the replay before, whose hardware queue it keeps to.
    pub(crate) tail: Option<SyncPoint>,
    has_begun: bool,
}

/// One operation of a graph. Those that end a *segment* are numbered, from 0.
pub(crate) struct Part<'a> {
    pub(crate) lane: usize,
    pub(crate) submission: Submission<'a>,
    /// The segments of other lanes that it follows.
    pub(crate) after: &'a [usize],
    /// If it ends a segment, how many of the graph's uses that and all before it have.
    pub(crate) uses_end: Option<usize>,
}

impl<'a> Lane<'a> {
    pub(crate) fn new(submitter: &'a Submitter, tail: Option<SyncPoint>) -> Self {
        Self {
            submitter,
            tail,
            has_begun: false,
        }
    }

    /// # Safety
    ///
    /// As for [`Submitter::submit`].
    #[inline]
    unsafe fn try_append(
        &self,
        part: &Part<'_>,
        after: &[Dependency<SyncPoint>],
    ) -> Option<SyncPoint> {
        let (submitter, submission) = (self.submitter, &part.submission);
        let batch = match &submission.work {
            _ if submission.observer.is_some() || !submitter.context.allows_short_ways() => {
                return None;
            }
            Work::Batch(batch) => Some(batch),
            // Only on the first lane is the tail sure to be among what it follows.
            Work::Barrier if part.lane == 0 => None,
            _ => return None,
        };
        let follower = Follower {
            stream: submitter.id,
            after,
            batch,
            owners: submission.owners,
        };
        // SAFETY: the caller makes the same promise.
        unsafe { self.tail?.append_after(&submitter.pool, &follower) }
    }

    /// Starts the work of `submission` on the lane with this number, or holds it back. Unless it
    /// `may_refuse`, an error too holds it back: the completion thread tries again, and then fails it.
    ///
    /// # Safety
    ///
    /// As for [`Submitter::submit`].
    #[inline(never)]
    unsafe fn start(
        &self,
        number: usize,
        submission: &mut Submission<'_>,
        after: &[Dependency<SyncPoint>],
        may_refuse: bool,
    ) -> Result<SyncPoint> {
        let (pool, owners) = (&self.submitter.pool, submission.owners);
        let submission = std::mem::replace(submission, Submission::new(Work::Barrier));
        let mut operation = self.submitter.operation(submission);
        operation.previous = self.tail;
        operation.after.extend_from_slice(after);
        let is_cooperative = operation.class.is_cooperative();
        let follows = self.tail.filter(|_| self.has_begun || number == 0);
        // SAFETY: the caller makes the same promise.
        let point = match unsafe { pool.start(&mut operation, owners) } {
            Ok(Start::OnQueue(point)) => point,
            Ok(Start::OnEngine(fence)) => hold_back(pool, follows, operation, Some(fence), owners),
            Err(error) if may_refuse => return Err(error),
            _ => hold_back(pool, follows, operation, None, owners),
        };
        if is_cooperative {
            pool.note_cooperative(point);
        }
        Ok(point)
    }
}

impl State {
    /// At most how many kernels and copies are held back, if no replay had more than `steps`.
    fn steps_held_back(&mut self, steps: usize) -> usize {
        let operations = self.tail.map_or(0, SyncPoint::held_back);
        self.replayed_steps = self.replayed_steps.min(operations * steps);
        operations.max(self.replayed_steps)
    }
}

impl Submitter {
    /// Submits `parts`, of which the last is on the first of `lanes` and follows all others. After
    /// an error nothing has changed. `steps` is the number of kernels and copies in them.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit), for each part.
    pub(crate) unsafe fn replay(
        &self,
        uses: &[Use<'_>],
        lanes: &mut [Lane<'_>],
        parts: &mut [Part<'_>],
        steps: usize,
    ) -> Result<()> {
        debug_assert!(parts.last().is_some_and(|last| last.lane == 0));
        self.refuse_capture("replay a graph")?;
        self.context.check()?;
        self.context.start_threads()?;
        // Once a part has gone out, the rest must follow without waiting. So the wait comes first.
        let mut backoff = Backoff::new(Deadline::NEVER);
        let mut state = loop {
            self.context.check()?;
            let mut state = self.state.lock();
            state.check()?;
            if !may_wait() || state.steps_held_back(steps) < MAX_HELD_BACK {
                break state;
            }
            drop(state);
            backoff.pause()?;
        };
        let mut earlier = Dependencies::from_iter(state.tail.map(Dependency::result));
        let mut locked = Locked::all(uses, self.id);
        (locked.check(&mut earlier)).map_err(|error| error.on(self.pool.agent()))?;
        drop_implied(&mut earlier);

        lanes[0].tail = state.tail;
        let (mut segments, mut committed) = (SmallVec::<[SyncPoint; 16]>::new(), 0);
        let mut after = Vec::with_capacity(earlier.len() + lanes.len());
        for (index, part) in parts.iter_mut().enumerate() {
            let lane = &mut lanes[part.lane];
            after.clear();
            match lane.tail.filter(|_| lane.has_begun) {
                Some(tail) => after.push(Dependency::result(tail)),
                None => after.extend_from_slice(&earlier),
            }
            for &segment in part.after {
                after.push(Dependency::result(segments[segment]));
            }
            // SAFETY: the caller answers for the work, and its memory is recorded as in use below.
            let point = unsafe {
                match lane.try_append(part, &after) {
                    Some(point) => point,
                    None => (lane.start(part.lane, &mut part.submission, &after, index == 0))
                        .map_err(|error| state.check().err().unwrap_or(error))?,
                }
            };
            (lane.tail, lane.has_begun) = (Some(point), true);
            if let Some(end) = part.uses_end {
                locked.commit_part(committed..end, point);
                committed = end;
                segments.push(point);
            }
        }
        state.tail = lanes[0].tail;
        state.replayed_steps += steps;
        Ok(())
    }
}
