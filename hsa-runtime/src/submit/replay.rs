//! Submitting a graph: many operations, on several lanes, that are checked as one.
//!
//! The first lane is the stream that replays. The others start after that stream's earlier work,
//! and it waits for them at the end. So to the hazard trackers all the work is that stream's, and
//! the order within the graph, which is known already, costs no check.

use hsa::Result;
use smallvec::SmallVec;

use super::uses::Locked;
use super::{Submission, Submitter, Use, drop_implied};
use crate::order::{Dependencies, Dependency};
use crate::queue::{Backoff, Deadline, MAX_HELD_BACK, Start, SyncPoint, hold_back};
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
        parts: Vec<Part<'_>>,
        steps: usize,
    ) -> Result<()> {
        debug_assert!(parts.last().is_some_and(|last| last.lane == 0));
        self.refuse_capture("replay a graph")?;
        self.context.check()?;
        self.context.start_threads()?;
        // Once a part has gone out, the rest must follow without waiting. So the wait comes first.
        let own_parts = parts.iter().filter(|part| part.lane == 0).count();
        let most_held_back = (MAX_HELD_BACK * own_parts / steps.max(1)).max(2);
        let mut backoff = Backoff::new(Deadline::NEVER);
        let mut state = loop {
            self.context.check()?;
            let state = self.state.lock();
            state.check()?;
            if !may_wait() || state.tail.is_none_or(|it| it.held_back() < most_held_back) {
                break state;
            }
            drop(state);
            backoff.pause()?;
        };
        let mut earlier = Dependencies::from_iter(state.tail.map(Dependency::result));
        let mut locked = Locked::all(uses);
        (locked.check(self.id, &mut earlier)).map_err(|error| error.on(self.pool.agent()))?;
        drop_implied(&mut earlier);

        lanes[0].tail = state.tail;
        let (mut segments, mut committed) = (SmallVec::<[SyncPoint; 16]>::new(), 0);
        for (index, part) in parts.into_iter().enumerate() {
            let lane = &mut lanes[part.lane];
            let (pool, owners) = (&lane.submitter.pool, part.submission.owners);
            let mut operation = lane.submitter.operation(part.submission);
            operation.previous = lane.tail;
            let follows = lane.tail.filter(|_| lane.has_begun || part.lane == 0);
            match follows.filter(|_| lane.has_begun) {
                Some(tail) => operation.after.push(Dependency::result(tail)),
                None => operation.after.extend_from_slice(&earlier),
            }
            let others = part
                .after
                .iter()
                .map(|&it| Dependency::result(segments[it]));
            operation.after.extend(others);
            let is_cooperative = operation.class.is_cooperative();
            // SAFETY: the caller answers for the work, and its memory is recorded as in use below.
            let point = match unsafe { pool.start(&mut operation, owners) } {
                Ok(Start::OnQueue(point)) => point,
                Ok(Start::OnEngine(fence)) => {
                    hold_back(pool, follows, operation, Some(fence), owners)
                }
                Err(error) if index == 0 => return state.check().and(Err(error)),
                // After an error the completion thread tries again, and fails it if need be.
                _ => hold_back(pool, follows, operation, None, owners),
            };
            (lane.tail, lane.has_begun) = (Some(point), true);
            if is_cooperative {
                pool.note_cooperative(point);
            }
            if let Some(end) = part.uses_end {
                locked.commit(committed..end, self.id, point);
                committed = end;
                segments.push(point);
            }
        }
        state.tail = lanes[0].tail;
        Ok(())
    }
}
