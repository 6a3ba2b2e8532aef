//! Events: points in a stream that the host, a task or another stream can wait for.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use hsa::{Error, ErrorKind, Result};

use super::Stream;
use super::capture::CapturedEvent;
use crate::device::Device;
use crate::order::{Dependency, Point};
use crate::queue::{Deadline, Observer, Stamp, SyncPoint, Watch, Work};
use crate::submit::Submission;

/// The end of all work that a stream had when the event was [recorded](Stream::record).
///
/// Awaiting it works on any executor. Dropping it, or its future, never affects the work.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// let stream = hsa_runtime::Device::open(0)?.stream()?;
/// let start = stream.record_timed()?;
/// let zeros = stream.zeros::<u8>(1000)?;
/// let end = stream.record_timed()?;
/// println!("the fill took {:?}", end.elapsed_since(&start)?);
/// assert!(end.is_done()?);
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "hipEvent_t", alias = "CudaEvent")]
pub struct Event {
    /// Absent if the stream had no work.
    point: Option<SyncPoint>,
    kind: Kind,
    device: Device,
}

#[derive(Clone)]
enum Kind {
    Plain,
    Timed(Stamp),
    /// It stands for steps of a graph, and only orders other steps.
    Captured(Arc<CapturedEvent>),
}

impl Stream {
    /// An event for the work so far.
    #[inline]
    #[doc(alias = "hipEventRecord")]
    pub fn record(&self) -> Result<Event> {
        let (point, kind) = if self.is_capturing() {
            (None, Kind::Captured(Arc::new(self.capture_event()?)))
        } else {
            (self.submitter.record()?, Kind::Plain)
        };
        Ok(Event {
            point,
            kind,
            device: self.device.clone(),
        })
    }

    /// An event that also takes the device's time, for [`Event::elapsed_since`].
    pub fn record_timed(&self) -> Result<Event> {
        let stamp = Stamp::default();
        let point = self.submitter.submit_marker(Submission {
            observer: Some(&Observer::Event(stamp.clone())),
            ..Submission::new(Work::Checkpoint)
        })?;
        Ok(Event {
            point: Some(point),
            kind: Kind::Timed(stamp),
            device: self.device.clone(),
        })
    }

    /// Makes later work wait for an event of any stream or device. The host does not wait.
    ///
    /// An event that was recorded during a [capture](Self::begin_capture) brings this stream into it.
    ///
    /// # Errors
    ///
    /// Returns the failure of the event's work if that is known. If it fails later, so does this
    /// stream.
    #[doc(alias = "hipStreamWaitEvent")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.device.context().check()?;
        if let Kind::Captured(captured) = &event.kind {
            return self.capture_wait(captured);
        }
        let Some(point) = event.point.filter(|point| !point.has_succeeded()) else {
            return Ok(());
        };
        if self.submitter.try_wait(point) {
            return Ok(());
        }
        let submission = Submission {
            after: &[Dependency::result(point)],
            ..Submission::new(Work::Barrier)
        };
        self.submitter.submit_marker(submission).map(drop)
    }
}

/// Whether the work up to `point` has finished. Failed work is an error once it has stopped.
pub(super) fn is_done(point: Option<SyncPoint>, device: &Device) -> Result<bool> {
    let context = device.context();
    match point {
        None => context.check_process().map(|()| true),
        Some(point) if point.query(context)? => point.failure().map_or(Ok(true), Err),
        Some(_) => Ok(false),
    }
}

impl Event {
    /// Whether its work has finished. Failed work is an error, once it has stopped.
    #[doc(alias = "hipEventQuery")]
    pub fn is_done(&self) -> Result<bool> {
        self.refuse_if_captured()?;
        is_done(self.point, &self.device)
    }

    /// Waits for its work.
    #[doc(alias = "hipEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.synchronize_until(Deadline::NEVER)
    }

    /// Waits for its work, or gives up with a `Timeout` error.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        self.synchronize_until(Deadline::after(timeout))
    }

    fn synchronize_until(&self, deadline: Deadline) -> Result<()> {
        let context = self.device.context();
        match self.point {
            Some(point) => point.wait(context, deadline),
            None => self.refuse_if_captured().and(context.check_process()),
        }
    }

    fn refuse_if_captured(&self) -> Result<()> {
        let Kind::Captured(_) = self.kind else {
            return Ok(());
        };
        let reason = "it was recorded during a capture, and only orders the graph's steps";
        let error = Error::new(ErrorKind::InvalidArgument, "wait for an event", reason);
        Err((error.on(self.device.agent())).remedy("record an event after the replay"))
    }

    /// Waits for both events, and returns the device's time from `start` to this one: zero if
    /// `start` came later. Both must come from [`Stream::record_timed`].
    #[doc(alias = "hipEventElapsedTime")]
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        Ok(self.time()?.saturating_sub(start.time()?))
    }

    fn time(&self) -> Result<Duration> {
        self.synchronize()?;
        let time = match &self.kind {
            Kind::Timed(stamp) => stamp.get(),
            _ => None,
        };
        time.cloned().unwrap_or_else(|| {
            let reason = "it was recorded without timing";
            let error = Error::new(ErrorKind::InvalidArgument, "read an event's time", reason);
            Err(error
                .on(self.device.agent())
                .remedy("use `Stream::record_timed`"))
        })
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event(on {})", self.device)
    }
}

/// The future of an [`Event`].
#[must_use = "futures do nothing unless awaited"]
pub struct Completion {
    event: Event,
    /// The waker of the latest poll, and the watch that will wake it.
    watch: Option<(Waker, Watch)>,
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Completion({:?})", self.event)
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion {
            event: self,
            watch: None,
        }
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        self.clone().into_future()
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { event, watch } = &mut *self;
        if event.is_done()? {
            return Poll::Ready(Ok(()));
        }
        let waker = context.waker();
        if let Some(point) = event.point
            && !watch.as_ref().is_some_and(|(old, _)| old.will_wake(waker))
        {
            let woken = waker.clone();
            let new = point.watch(event.device.context(), Box::new(move || woken.wake()))?;
            *watch = new.map(|new| (waker.clone(), new));
            // The work may have stopped, or all work failed, before the watch was in place.
            if event.is_done()? {
                return Poll::Ready(Ok(()));
            }
        }
        Poll::Pending
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        // In a forked child the watch's lock may be held for ever.
        if self.event.device.context().check_process().is_err() {
            std::mem::forget(self.watch.take());
        }
    }
}
