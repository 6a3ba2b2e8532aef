//! The one way in which work is submitted.
//!
//! [`Submitter::submit`] locks the hazard trackers of all that an operation touches, and checks
//! each access, which gives the operation's dependencies. It then hands the operation to the
//! hardware or holds it back, and only then commits the accesses. So a refused operation changes
//! nothing. [`Submitter::try_launch`] is the same for the commonest case, a kernel that follows only
//! its own stream, with everything else left out.

mod registry;
mod replay;
mod uses;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use hsa::{Dispatch, Error, ErrorKind, Result};

pub(crate) use self::registry::Streams;
pub(crate) use self::replay::{Lane, Part};
use self::uses::Locked;
pub(crate) use self::uses::{Tracker, Use, Uses, explain};
use crate::order::{Dependencies, Dependency, Need, Point, StreamId};
use crate::queue::{
    Backoff, Binder, Blocker, Context, Deadline, Follower, Kernel, MAX_HELD_BACK, Observer,
    Operation, Owner, QueueClass, QueuePool, Start, SyncPoint, Work, hold_back,
};
use crate::sync::{Mutex, Rank, may_wait};

/// A stream's place in the order of work.
#[repr(align(128))] // Threads on different streams must not share a cache line.
pub(crate) struct Submitter {
    id: StreamId,
    /// Its work goes into a graph, so whatever gets here cannot.
    is_capturing: AtomicBool,
    state: Mutex<State>,
    context: Arc<Context>,
    pool: Arc<QueuePool>,
    pub(crate) class: QueueClass,
}

#[derive(Default)]
struct State {
    /// The latest operation, unless that has failed and the failure has been reported. Each
    /// operation needs the result of the one before, so this one fails if any has.
    tail: Option<SyncPoint>,
    /// Failed work that `Device::synchronize` has reported, and the stream's own has not.
    owed: Option<SyncPoint>,
    /// How many steps of replays may still be held back.
    replayed_steps: usize,
    /// Work is held back however much is in flight, because a destructor submits it.
    never_waits: bool,
}

/// What is submitted, besides the memory that it uses.
pub(crate) struct Submission<'a> {
    pub(crate) work: Work,
    /// Work that it must follow, besides what its stream and its memory call for.
    pub(crate) after: &'a [Dependency<SyncPoint>],
    /// What must stay alive until it has stopped.
    pub(crate) owners: &'a [Owner],
    pub(crate) observer: Option<&'a Observer>,
}

impl Submission<'_> {
    pub(crate) fn new(work: Work) -> Self {
        Self {
            work,
            after: &[],
            owners: &[],
            observer: None,
        }
    }
}

impl Submitter {
    fn new(pool: &Arc<QueuePool>, class: QueueClass) -> Self {
        static STREAMS: AtomicU64 = AtomicU64::new(0);
        Self {
            id: StreamId(NonZeroU64::MIN.saturating_add(STREAMS.fetch_add(1, Ordering::Relaxed))),
            is_capturing: AtomicBool::new(false),
            state: Mutex::new(Rank::Stream, State::default()),
            context: pool.context().clone(),
            pool: pool.clone(),
            class,
        }
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> StreamId {
        self.id
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    #[inline(always)]
    pub(crate) fn is_capturing(&self) -> bool {
        self.is_capturing.load(Ordering::Acquire)
    }

    /// Returns whether it was capturing before.
    pub(crate) fn set_capturing(&self, is_capturing: bool) -> bool {
        self.is_capturing.swap(is_capturing, Ordering::AcqRel)
    }

    /// Fails while the stream is capturing.
    #[inline]
    pub(crate) fn refuse_capture(&self, operation: &str) -> Result<()> {
        if !self.is_capturing() {
            return Ok(());
        }
        let reason = "the stream is capturing a graph, which cannot hold that";
        let error = Error::new(ErrorKind::InvalidArgument, operation, reason);
        Err(error.on(self.pool.agent()).remedy("end the capture first"))
    }

    /// From now on, submitting never waits.
    pub(crate) fn never_wait(&self) {
        self.state.lock().never_waits = true;
    }

    /// Launches a kernel if it follows nothing but this stream's work on one hardware queue, and
    /// all is at hand. Otherwise nothing has changed, and [`submit`](Self::submit) has to do it.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit).
    #[inline(always)]
    pub(crate) unsafe fn try_launch<'a>(
        &self,
        uses: &(impl Uses<'a> + ?Sized),
        kernel: Kernel,
        owner: Option<&Owner>,
        encode: impl FnOnce(&mut [u8]) -> Option<Dispatch>,
    ) -> Option<SyncPoint> {
        let (id, context) = (self.id, &*self.context);
        self.try_append(
            uses,
            // SAFETY: the caller answers for the kernel, and its memory is then recorded as in use.
            #[inline(always)]
            |tail| unsafe { tail.append(id, kernel, owner, context.epoch(), encode) },
        )
    }

    /// The same for a kernel whose arguments a binder completes, with a binding that has no output.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit).
    pub(crate) unsafe fn try_bound_launch<'a>(
        &self,
        uses: &impl Uses<'a>,
        kernel: Kernel,
        code: (&Owner, &impl Binder),
        encode: impl FnOnce(&mut [u8]) -> Option<Dispatch>,
    ) -> Option<SyncPoint> {
        // SAFETY: as above.
        self.try_append(uses, |tail| unsafe {
            tail.append_bound(self.id, kernel, code, &self.context, encode)
        })
    }

    /// Has `append` put an operation behind the latest, if its uses meet no other stream's.
    #[inline(always)]
    fn try_append<'a>(
        &self,
        uses: &(impl Uses<'a> + ?Sized),
        append: impl FnOnce(SyncPoint) -> Option<SyncPoint>,
    ) -> Option<SyncPoint> {
        if !self.context.allows_short_ways() || self.is_capturing() {
            return None;
        }
        let (id, mut state) = (self.id, self.state.lock());
        let tail = state.tail.as_mut()?;
        let point = uses::if_clear(
            uses,
            id,
            #[inline(always)]
            || append(*tail),
        )?;
        *tail = point;
        Some(point)
    }

    /// The same for [making the stream wait](crate::Stream::wait) for `point`. Returns whether it has.
    #[inline]
    pub(crate) fn try_wait(&self, point: SyncPoint) -> bool {
        if !self.context.allows_short_ways() || self.is_capturing() {
            return false;
        }
        let mut state = self.state.lock();
        let Some(tail) = &mut state.tail else {
            return false;
        };
        let barrier = tail.append_wait(&self.pool, self.id, point);
        barrier.map(|barrier| *tail = barrier).is_some()
    }

    /// Submits an operation after this stream's earlier work, and after the work of other streams
    /// that conflicts with `uses`. After an error nothing has changed.
    ///
    /// It waits only while thousands of operations are in flight before it, and then with no lock
    /// held. A thread that may not wait never does.
    ///
    /// # Safety
    ///
    /// Running the work must be sound, provided that `uses` and its owners stay alive.
    pub(crate) unsafe fn submit(
        &self,
        uses: &[Use<'_>],
        submission: Submission<'_>,
    ) -> Result<SyncPoint> {
        self.refuse_capture("submit work")?;
        let Submission { after, owners, .. } = submission;
        // Declared before any lock, since it may own a user's closure.
        let mut operation = self.operation(submission);
        if matches!(operation.work, Work::Copy(_)) {
            self.context.check()?;
            self.context.start_threads()?;
        }
        let is_cooperative = operation.class.is_cooperative();
        let mut backoff = Backoff::new(Deadline::NEVER);
        loop {
            self.context.check()?;
            let mut state = self.state.lock();
            state.check()?;
            operation.previous = state.tail;
            operation.after.clear();
            if let Some(tail) = state.tail {
                operation.after.push(Dependency::result(tail));
            }
            after.iter().for_each(|it| operation.after.push(*it));
            let mut locked = Locked::all(uses, self.id);
            (locked.check(&mut operation.after)).map_err(|it| it.on(self.pool.agent()))?;
            let meets_others = operation.after.len() > 1;
            drop_implied(&mut operation.after);
            if let Work::Handover(handover) = &operation.work {
                handover.note_dependencies(&operation.after);
            }

            // SAFETY: the caller answers for the work, and its memory is recorded as in use below.
            let started = unsafe { self.start(&mut operation, owners) };
            let is_far_behind = || state.tail.is_some_and(|it| it.held_back() >= MAX_HELD_BACK);
            let point = match started {
                Err(error) => return state.check().and(Err(error)),
                Ok(Start::OnQueue(point)) => point,
                Ok(Start::OnEngine(fence)) => {
                    hold_back(&self.pool, state.tail, operation, Some(fence), owners)
                }
                Ok(start)
                    if may_wait()
                        && !state.never_waits
                        && (matches!(start, Start::Blocked(Blocker::DeepQueue))
                            || is_far_behind()) =>
                {
                    drop((locked, state));
                    backoff.pause()?;
                    continue;
                }
                Ok(Start::OnHost | Start::Blocked(_)) => {
                    self.context.start_threads()?;
                    hold_back(&self.pool, state.tail, operation, None, owners)
                }
            };
            locked.commit(point, meets_others);
            drop(locked);
            state.tail = Some(point);
            if is_cooperative {
                self.pool.note_cooperative(point);
            }
            return Ok(point);
        }
    }

    /// # Safety
    ///
    /// As for [`QueuePool::start`].
    #[inline]
    unsafe fn start(&self, operation: &mut Operation, owners: &[Owner]) -> Result<Start> {
        if let (Work::Batch(batch), Some(tail)) = (&operation.work, operation.previous)
            && self.context.allows_short_ways()
        {
            let follower = Follower {
                stream: self.id,
                after: &operation.after,
                batch: Some(batch),
                owners,
            };
            // SAFETY: the caller makes the same promise.
            if let Some(point) = unsafe { tail.append_after(&self.pool, &follower) } {
                return Ok(Start::OnQueue(point));
            }
        }
        // SAFETY: as above.
        unsafe { self.pool.start(operation, owners) }
    }

    /// The operation for `submission`, which follows nothing yet.
    #[inline]
    fn operation(&self, submission: Submission<'_>) -> Operation {
        let ticket = self
            .context
            .sanitizer
            .map(|sanitizer| match &submission.work {
                Work::Launch(launch) => sanitizer.ticket(launch.uses.as_deref()),
                _ => sanitizer.ticket(None),
            });
        Operation {
            ticket: ticket.map(Box::new),
            stream: self.id,
            class: (submission.work.class()).unwrap_or_else(|| self.class.clone()),
            previous: None,
            after: Dependencies::new(),
            work: submission.work,
            observer: submission.observer.cloned(),
        }
    }

    /// Submits work that touches no memory of its own.
    pub(crate) fn submit_marker(&self, submission: Submission<'_>) -> Result<SyncPoint> {
        debug_assert!(matches!(
            submission.work,
            Work::Barrier | Work::Checkpoint | Work::Callback(_)
        ));
        // SAFETY: such work runs no device code.
        unsafe { self.submit(&[], submission) }
    }

    /// Fails as [`submit`](Self::submit) would for an operation with these uses, and changes nothing.
    pub(crate) fn check(&self, uses: &[Use<'_>]) -> Result<()> {
        self.context.check()?;
        if self.is_capturing() {
            return Ok(());
        }
        let state = self.state.lock();
        state.check()?;
        let checked = Locked::all(uses, self.id).check(&mut Dependencies::new());
        checked.map_err(|error| error.on(self.pool.agent()))
    }

    /// The end of the work so far, which will be noticed without that of any later work.
    #[inline]
    pub(crate) fn record(&self) -> Result<Option<SyncPoint>> {
        self.context.check()?;
        let state = self.state.lock();
        state.check()?;
        let tail = state.tail.or(state.owed);
        drop(state);
        match tail {
            Some(tail) if !tail.checkpoint()? => self
                .submit_marker(Submission::new(Work::Checkpoint))
                .map(Some),
            _ => Ok(tail),
        }
    }

    /// Failed work that [`synchronize`](Self::synchronize) has yet to report, or else the latest.
    pub(crate) fn outcome(&self) -> Option<SyncPoint> {
        let state = self.state.lock();
        state.owed.or(state.tail)
    }

    /// The latest operation.
    pub(crate) fn tail(&self) -> Option<SyncPoint> {
        self.state.lock().tail
    }

    /// Waits until all work so far has stopped. A failure is returned once, and from then on the
    /// stream takes work again.
    pub(crate) fn synchronize(&self, deadline: Deadline) -> Result<()> {
        self.context.check()?;
        self.refuse_capture("wait for a stream")?;
        let tail = self.tail();
        if let Some(tail) = tail {
            tail.wait_until_stopped(&self.context, deadline)?;
        }
        let failure = tail.and_then(SyncPoint::failure);
        let mut state = self.state.lock();
        if failure.is_some() && state.tail == tail {
            state.tail = None;
        }
        let owed = state.owed.take().and_then(SyncPoint::failure);
        Error::all(owed.into_iter().chain(failure).map(Err))
    }
}

impl State {
    /// Refuses work while the stream has a failure that has not been reported.
    #[inline]
    fn check(&self) -> Result<()> {
        match self.tail.and_then(SyncPoint::failure) {
            None => Ok(()),
            Some(failure) => {
                Err(failure
                    .note("the stream takes work again once `synchronize` has reported this"))
            }
        }
    }
}

/// Leaves out the dependencies that others imply, since thousands of streams may have read a buffer.
#[inline]
fn drop_implied(dependencies: &mut Dependencies<SyncPoint>) {
    if dependencies.spilled() {
        dependencies.sort_unstable_by_key(|it| (it.point.timeline(), !it.point.value(), it.need));
        dependencies.dedup_by(|earlier, later| {
            earlier.point == later.point
                || (earlier.need == Need::Order
                    && earlier.point.timeline() == later.point.timeline())
        });
    }
}
