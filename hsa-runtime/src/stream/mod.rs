//! Streams, and the operations that go on them.

mod addresses;
mod builder;
mod capture;
mod copy;
mod download;
mod event;
mod external;
mod fill;
mod hip;
mod keep;
mod launch;
mod prefetch;
mod rect;
mod rect_staging;
mod staging;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use builder::StreamBuilder;
use bytemuck::Pod;
pub(crate) use capture::{Capture, Command, Origin, Step, Steps};
pub(crate) use copy::check_lengths;
pub use download::{Download, Downloading};
pub use event::{Completion, Event};
pub use external::Accesses;
use hsa::Result;

use crate::device::Device;
use crate::heap::{Home, Requester};
use crate::memory::{Buffer, Lease, byte_size};
use crate::order::Dependency;
use crate::queue::{Deadline, Observer, QueueClass, Work};
use crate::submit::{Submission, Submitter};
use crate::sync::Mutex;
use crate::tool::Span;

/// With so many records waiting for a tool, each traced operation pauses for a moment.
const MAX_UNDELIVERED: u64 = 16_384;
const TOOL_PAUSE: Duration = Duration::from_millis(1);

/// A sequence of kernels, copies, fills and callbacks that run in order, while the host goes on.
///
/// Streams are cheap. One that is idle takes an idle hardware queue for its next work, so streams
/// that share no buffer or event do not wait for one another while no more are busy than the device
/// has [queues](crate::Settings::queues). Dropping one neither waits for its work nor cancels it.
///
/// A call that submits work waits only when thousands of operations are in flight before it: at
/// least 2,048 on its hardware queue, or 16,384 held back behind a callback or a large transfer.
///
/// # Failure
///
/// When work fails, so does all later work of its stream, and work on any stream that reads what it
/// wrote or waits for its event. A stream that has failed refuses more work until
/// [`synchronize`](Self::synchronize) has returned the error, and then works again. After a memory
/// fault nothing does.
#[doc(alias = "hipStream_t", alias = "CudaStream")]
pub struct Stream {
    device: Device,
    submitter: Arc<Submitter>,
    number: u64,
    staged: staging::Staged,
    /// Its part in its latest capture.
    membership: Mutex<Option<capture::Membership>>,
    hip: crate::hip::StreamSlot,
}

impl Device {
    /// A new stream.
    #[doc(alias = "hipStreamCreate")]
    pub fn stream(&self) -> Result<Stream> {
        self.stream_of(QueueClass::Ordinary)
    }

    pub(crate) fn stream_of(&self, class: QueueClass) -> Result<Stream> {
        self.context().check()?;
        let (submitter, number) = self.streams().open(self.queues(), class)?;
        Ok(Stream {
            device: self.clone(),
            submitter,
            number,
            staged: staging::Staged::default(),
            membership: Mutex::default(),
            hip: Default::default(),
        })
    }
}

impl Stream {
    /// The device that its kernels run on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The number by which [tools](crate::tool) know it. A later stream may reuse it.
    #[inline]
    pub fn id(&self) -> u64 {
        self.number
    }

    #[inline(always)]
    pub(crate) fn submitter(&self) -> &Submitter {
        &self.submitter
    }

    /// Allocates `len` elements with unspecified values, from the cache if it can.
    ///
    /// If buffers that this stream allocated have been dropped while work uses them, and they hold
    /// over an eighth of the GPU's memory beyond the cache, it first waits for some of that work.
    ///
    /// # Errors
    ///
    /// `OutOfMemory` comes only after the cache has been emptied.
    #[inline]
    #[track_caller]
    #[doc(alias = "hipMallocAsync")]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let (size, requester) = (byte_size::<T>(len)?, Requester::Stream(self.submitter.id()));
        let lease = Lease::allocate(&self.device, Home::Device, size, requester, Some(self.id()))?;
        if lease.block().is_some_and(|block| block.has_earlier_users) {
            return Ok(Buffer::new(self.follow_earlier_users(lease, size)?, len));
        }
        Ok(Buffer::new(lease, len))
    }

    /// Orders later work after those who still use a recycled block. Its tracker would see to that
    /// only for tracked uses. If this stream takes no work just now, it gets an idle block instead.
    #[cold]
    #[track_caller]
    fn follow_earlier_users(&self, lease: Lease, size: usize) -> Result<Lease> {
        let users = lease
            .block()
            .into_iter()
            .flat_map(|block| block.unfinished());
        let submission = Submission {
            after: &Vec::from_iter(users.map(Dependency::order)),
            ..Submission::new(Work::Barrier)
        };
        if self.submitter.submit_marker(submission).is_ok() {
            return Ok(lease);
        }
        drop(lease);
        Lease::allocate(
            &self.device,
            Home::Device,
            size,
            Requester::Host,
            Some(self.id()),
        )
    }

    /// Allocates `len` elements and fills them with zeros.
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc::<T>(len)?;
        self.fill_view(&buffer.slice_mut(..)?.0.view, &[0])?;
        Ok(buffer)
    }

    /// Calls `callback` on a thread of the runtime once earlier work has finished. Later work of
    /// this stream waits for it to return, and other streams go on, however long it takes. If
    /// earlier work fails, it is dropped uncalled.
    ///
    /// It may enqueue work, but a call that would have to wait for the GPU returns an error. A
    /// panic in it fails the stream.
    #[doc(alias = "hipLaunchHostFunc")]
    pub fn callback(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        (self
            .submitter
            .refuse_capture("enqueue a callback that runs once"))
        .map_err(|error| error.remedy("use `Stream::repeatable_callback`"))?;
        let work = Work::Callback(Box::new(callback));
        self.submitter
            .submit_marker(Submission::new(work))
            .map(drop)
    }

    /// Like [`callback`](Self::callback), but a graph can capture it, and calls it at each replay.
    pub fn repeatable_callback(&self, callback: impl Fn() + Send + Sync + 'static) -> Result<()> {
        if !self.is_capturing() {
            return self.callback(callback);
        }
        let command = Command::Callback(Arc::new(callback));
        self.capture_step(Step::new(command, &[], Origin::Other))
    }

    /// Whether all its work has finished, without waiting. A failure is an error, and stays one
    /// until [`synchronize`](Self::synchronize) has returned it.
    #[doc(alias = "hipStreamQuery")]
    pub fn is_done(&self) -> Result<bool> {
        self.submitter.context().check()?;
        self.submitter.refuse_capture("query a stream")?;
        event::is_done(self.submitter.outcome(), &self.device)
    }

    /// Waits until all its work has stopped, and returns the first failure.
    #[doc(alias = "hipStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.synchronize_until(Deadline::NEVER)
    }

    /// Like [`synchronize`](Self::synchronize), but gives up with a `Timeout` error that names the
    /// kernels in flight. They go on running.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        self.synchronize_until(Deadline::after(timeout))
    }

    fn synchronize_until(&self, deadline: Deadline) -> Result<()> {
        let outcome = self.submitter.synchronize(deadline);
        if !matches!(&outcome, Err(error) if error.kind() == hsa::ErrorKind::Timeout) {
            self.device.after_wait();
        }
        outcome
    }

    /// Runs an operation between the two events that tools get for it.
    fn observed(
        &self,
        span: Span,
        operation: impl FnOnce(Option<&Observer>) -> Result<()>,
    ) -> Result<()> {
        let outcome = operation(self.observer_for(&span).as_ref());
        span.end(outcome.as_ref().map(drop));
        outcome
    }

    /// Who wants the device's times of a call, if a trace does.
    pub(crate) fn observer_for(&self, span: &Span) -> Option<Observer> {
        let observer = Observer::Trace(span.pending()?);
        let context = self.device.context();
        if context.is_healthy() {
            (context.workers).wait_for_ordered(MAX_UNDELIVERED, TOOL_PAUSE);
        }
        Some(observer)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.is_capturing() {
            self.abandon_capture();
        }
        if self.device.context().is_healthy() {
            self.device.streams().close(&self.submitter, self.number);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({} on {})", self.id(), self.device)
    }
}
