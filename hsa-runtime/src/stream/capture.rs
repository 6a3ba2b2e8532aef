//! Capture: while it lasts, a stream's work is recorded as the steps of a graph, and does not run.

use std::panic::Location;
use std::sync::Arc;

use hsa::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::Stream;
use crate::device::Device;
use crate::kernel::{Grid, Plan};
use crate::memory::{OwnedView, View};
use crate::order::Access;
use crate::queue::{EngineCopy, Launch, Work};
use crate::submit::Submitter;
use crate::sync::{Mutex, Rank};
use crate::tool::DataOp;

/// Steps, by their indices.
pub(crate) type Steps = SmallVec<[usize; 2]>;

/// One recorded operation, which owns what it uses.
#[derive(Clone)]
pub(crate) struct Step {
    /// The stream that it was given to, counted from the one that began the capture.
    pub(crate) lane: usize,
    /// What events have ordered it after, besides the step before it on its lane.
    pub(crate) after: Steps,
    pub(crate) command: Command,
    /// Reads come before the overwrites, which may be of the same bytes.
    pub(crate) views: Vec<(OwnedView, Access)>,
    pub(crate) origin: Origin,
}

#[derive(Clone)]
pub(crate) enum Command {
    /// It has only its place in the order, as a launch with an empty grid has.
    Nothing,
    Launch(Launch),
    Copy(EngineCopy),
    Callback(Arc<dyn Fn() + Send + Sync>),
}

/// The user's call that a step comes from.
#[derive(Clone)]
pub(crate) enum Origin {
    Launch {
        plan: Plan,
        grid: Grid,
        location: &'static Location<'static>,
    },
    DataOp(DataOp),
    /// The copy or fill of its lane's previous step, which takes several.
    SameDataOp,
    /// One that tools do not hear of.
    Other,
}

/// The steps that one or more streams have recorded so far.
pub(crate) struct Capture {
    /// The graph that its steps go into, and how many that has already.
    pub(crate) id: u64,
    pub(crate) first_step: usize,
    /// Absent once it has ended.
    state: Mutex<Option<Recording>>,
}

#[derive(Default)]
pub(crate) struct Recording {
    pub(crate) steps: Vec<Step>,
    pub(crate) lanes: Vec<RecordedLane>,
}

pub(crate) struct RecordedLane {
    pub(crate) device: Device,
    pub(crate) submitter: Arc<Submitter>,
    /// Its latest step.
    pub(crate) last: Option<usize>,
    /// What its next step follows besides.
    pub(crate) awaited: Steps,
    /// The copy or fill that its next step begins.
    data_op: Option<DataOp>,
}

/// A stream's part in a capture.
#[derive(Clone)]
pub(crate) struct Membership {
    pub(crate) capture: Arc<Capture>,
    pub(crate) lane: usize,
}

/// An event that was recorded during a capture.
pub(super) struct CapturedEvent {
    capture: Arc<Capture>,
    after: Steps,
}

impl Step {
    /// A step of the first lane that follows no event.
    pub(crate) fn new(command: Command, views: &[(View<'_>, Access)], origin: Origin) -> Self {
        let used = views.iter().filter(|(view, _)| view.len() > 0);
        let mut views = Vec::from_iter(used.map(|(view, access)| (view.to_owned(), *access)));
        views.sort_by_key(|(_, access)| *access == Access::Overwrite);
        Self {
            lane: 0,
            after: Steps::new(),
            command,
            views,
            origin,
        }
    }

    /// The user's kernel that it launches.
    pub(crate) fn plan(&self) -> Option<&Plan> {
        match &self.origin {
            Origin::Launch { plan, .. } => Some(plan),
            _ => None,
        }
    }
}

impl Command {
    pub(crate) fn into_work(self) -> Work {
        match self {
            Self::Nothing => Work::Barrier,
            Self::Launch(launch) => Work::Launch(Box::new(launch)),
            Self::Copy(copy) => Work::Copy(Box::new(copy)),
            Self::Callback(callback) => Work::Callback(Box::new(move || callback())),
        }
    }
}

impl Recording {
    /// Appends a step to a lane, and returns its index.
    pub(crate) fn push(&mut self, lane: usize, mut step: Step) -> usize {
        let (index, recorded) = (self.steps.len(), &mut self.lanes[lane]);
        step.lane = lane;
        step.after.append(&mut recorded.awaited);
        if let Origin::SameDataOp = step.origin
            && let Some(op) = recorded.data_op.take()
        {
            step.origin = Origin::DataOp(op);
        }
        recorded.last = Some(index);
        self.steps.push(step);
        index
    }

    /// Adds a lane for the work of `stream`, and returns its number.
    pub(crate) fn add_lane(&mut self, stream: &Stream) -> usize {
        self.lanes.push(RecordedLane {
            device: stream.device.clone(),
            submitter: stream.submitter.clone(),
            last: None,
            awaited: Steps::new(),
            data_op: None,
        });
        self.lanes.len() - 1
    }

    /// All that a lane's next step would follow.
    pub(crate) fn position(&self, lane: usize) -> Steps {
        let lane = &self.lanes[lane];
        lane.awaited.iter().copied().chain(lane.last).collect()
    }
}

impl Capture {
    pub(crate) fn new(id: u64, first_step: usize) -> Arc<Self> {
        let state = Mutex::new(Rank::Leaf, Some(Recording::default()));
        Arc::new(Self {
            id,
            first_step,
            state,
        })
    }

    /// Lets its streams run work again. Nothing comes back if it had ended already.
    pub(crate) fn end(&self) -> Option<Recording> {
        let recording = self.state.lock().take()?;
        for lane in &recording.lanes {
            lane.submitter.set_capturing(false);
        }
        Some(recording)
    }
}

impl Membership {
    /// Runs `change` on the recording. `value` is lent, so that it is never dropped under the lock.
    pub(crate) fn with<V, T>(
        &self,
        stream: &Stream,
        value: V,
        change: impl FnOnce(&mut Recording, V) -> T,
    ) -> Result<T> {
        let mut state = self.capture.state.lock();
        if let Some(recording) = &mut *state {
            return Ok(change(recording, value));
        }
        drop(state);
        Err(stream.capture_misuse("another thread has just ended the capture"))
    }
}

impl Stream {
    /// Whether its work is being recorded for a graph, since [`begin_capture`](Self::begin_capture).
    #[inline(always)]
    #[doc(alias = "hipStreamIsCapturing")]
    pub fn is_capturing(&self) -> bool {
        self.submitter.is_capturing()
    }

    /// Makes this stream a new lane of `capture`.
    pub(crate) fn enter(&self, capture: &Arc<Capture>) -> Result<()> {
        self.device.context().check()?;
        if self.submitter.set_capturing(true) {
            return Err(self.capture_misuse("the stream is capturing already"));
        }
        let lane = capture.state.lock().as_mut().map(|it| it.add_lane(self));
        let Some(lane) = lane else {
            self.submitter.set_capturing(false);
            return Err(self.capture_misuse("that capture has ended"));
        };
        let capture = capture.clone();
        let _earlier = self.membership.lock().replace(Membership { capture, lane });
        Ok(())
    }

    /// Its part in the capture that is under way.
    pub(crate) fn membership(&self) -> Result<Membership> {
        self.device.context().check_process()?;
        let membership = self.membership.lock().clone();
        (membership.filter(|_| self.is_capturing()))
            .ok_or_else(|| self.capture_misuse("the stream is not capturing"))
    }

    /// Records a step. A stream can still capture after a failure, which concerns only its replays.
    pub(super) fn capture_step(&self, step: Step) -> Result<()> {
        self.device.context().check()?;
        let member = self.membership()?;
        member.with(self, step, |it, step| _ = it.push(member.lane, step))
    }

    /// Says which copy or fill the next steps are.
    pub(super) fn capture_data_op(&self, op: DataOp) -> Result<()> {
        let member = self.membership()?;
        member.with(self, op, |it, op| it.lanes[member.lane].data_op = Some(op))
    }

    pub(super) fn capture_event(&self) -> Result<CapturedEvent> {
        let member = self.membership()?;
        Ok(CapturedEvent {
            after: member.with(self, (), |it, ()| it.position(member.lane))?,
            capture: member.capture,
        })
    }

    /// Orders later steps after `event`. A stream that is not capturing joins the event's capture.
    pub(super) fn capture_wait(&self, event: &CapturedEvent) -> Result<()> {
        if !self.is_capturing() {
            self.enter(&event.capture)?;
        }
        let member = self.membership()?;
        if !Arc::ptr_eq(&member.capture, &event.capture) {
            return Err(self.capture_misuse("the event was recorded in another capture"));
        }
        member.with(self, (), |it, ()| {
            let awaited = &mut it.lanes[member.lane].awaited;
            awaited.extend_from_slice(&event.after);
            awaited.sort_unstable();
            awaited.dedup();
        })
    }

    /// Ends a capture that this stream began, and that nobody else can end.
    pub(super) fn abandon_capture(&self) {
        if let Ok(member) = self.membership()
            && member.lane == 0
        {
            member.capture.end();
        }
    }

    #[cold]
    pub(crate) fn capture_misuse(&self, reason: &str) -> Error {
        Error::new(ErrorKind::InvalidArgument, "capture a graph", reason).on(self.device.agent())
    }
}
