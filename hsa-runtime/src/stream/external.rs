//! Putting the work of another library, runtime or process in a stream's order.

use std::fmt;

use bytemuck::Pod;
use hsa::Result;
use smallvec::SmallVec;

use super::Stream;
use crate::memory::{DevicePtr, Slice, SliceMut, View};
use crate::order::Access;
use crate::queue::{ExternalSignal, Handover, Work};
use crate::submit::{Submission, Use};

/// The buffers that outside work reads and writes, for [`Stream::hand_over`].
///
/// Unlike [`as_ptr`](crate::Buffer::as_ptr), it leaves the buffers tracked and costs later kernels
/// no fences. In return, the addresses are good only for the work that is handed over.
#[derive(Default)]
pub struct Accesses<'a>(SmallVec<[(View<'a>, Access); 4]>);

impl<'a> Accesses<'a> {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds elements that the work only reads, and gives their address.
    pub fn read<T: Pod>(&mut self, buffer: impl Into<Slice<'a, T>>) -> DevicePtr {
        self.add(buffer.into().view, Access::Read)
    }

    /// Adds elements that the work may read and write, and gives their address.
    pub fn write<T: Pod>(&mut self, buffer: impl Into<SliceMut<'a, T>>) -> DevicePtr {
        self.add(buffer.into().0.view, Access::Update)
    }

    fn add(&mut self, view: View<'a>, access: Access) -> DevicePtr {
        view.lease.note_handed_out();
        let address = DevicePtr::new(view.address());
        self.0.push((view, access));
        address
    }
}

impl fmt::Debug for Accesses<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Accesses({} buffers)", self.0.len())
    }
}

impl Stream {
    /// Has the GPU take `signal` from 1 to 0 once earlier work has finished and is visible to the
    /// whole system. If that work fails, [`ExternalSignal::on_failure`] says what happens.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// use hsa_runtime::{Device, ExternalSignal};
    ///
    /// let gpu = Device::open(0)?;
    /// let signal = ExternalSignal::new(hsa::Signal::new(gpu.agent().runtime(), 1)?);
    /// let (producer, consumer) = (gpu.stream()?, gpu.stream()?);
    /// consumer.wait_for_signal(&signal)?;
    /// assert!(!consumer.is_done()?);
    /// producer.signal(&signal)?;
    /// consumer.synchronize()?;
    /// # Ok::<(), hsa_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// A stream that has failed refuses it, and leaves the signal alone.
    #[doc(
        alias = "hipStreamWriteValue64",
        alias = "hipSignalExternalSemaphoresAsync"
    )]
    pub fn signal(&self, signal: &ExternalSignal) -> Result<()> {
        (self.submit_handover(&Accesses::new(), Some(signal), None, None)).map(drop)
    }

    /// Makes later work wait, on the GPU, until `signal` is 0 or has [failed](ExternalSignal::fail).
    /// That work sees all that was released at system scope before the signal was set.
    ///
    /// Other streams go on: up to 16 hardware queues of a device that wait in this way do not count
    /// towards its [limit](crate::Settings::queues).
    #[doc(
        alias = "hipStreamWaitValue64",
        alias = "hipWaitExternalSemaphoresAsync"
    )]
    pub fn wait_for_signal(&self, signal: &ExternalSignal) -> Result<()> {
        (self.submit_handover(&Accesses::new(), None, Some(signal), None)).map(drop)
    }

    /// Makes outside work one operation of this stream, ordered like a kernel by its `accesses`.
    ///
    /// The GPU takes `ready` to 0 when that work may begin, and later work waits until `done` is 0.
    /// So call this first, and then have the other side wait for `ready`, work, and set `done`. If it
    /// cannot, [fail](ExternalSignal::fail) `done`. Until one of the two, the buffers stay in use,
    /// even if they are dropped or work of ours has failed.
    ///
    /// `follows` is the `done` of an earlier call whose work the other side runs before this one's
    /// in any case. If nothing else has to be waited for, `ready` is left alone and the result is
    /// false: the other side must then not wait for it.
    ///
    /// # Errors
    ///
    /// It is refused for the same reasons as a launch, and then touches neither signal.
    pub fn hand_over(
        &self,
        accesses: &Accesses<'_>,
        ready: &ExternalSignal,
        done: &ExternalSignal,
        follows: Option<&ExternalSignal>,
    ) -> Result<bool> {
        self.submit_handover(accesses, Some(ready), Some(done), follows)
    }

    fn submit_handover(
        &self,
        Accesses(views): &Accesses<'_>,
        signal: Option<&ExternalSignal>,
        wait: Option<&ExternalSignal>,
        follows: Option<&ExternalSignal>,
    ) -> Result<bool> {
        let context = self.device.context();
        let handover = Handover::new(context, signal, wait, follows)?;
        let mut uses = SmallVec::<[Use<'_>; 4]>::new();
        for (view, access) in views {
            view.grant(&self.device)?;
            uses.extend(view.used(*access));
        }
        let submission = Submission::new(Work::Handover(handover.clone()));
        // SAFETY: it runs no device code, and keeps its signals alive.
        let point = unsafe { self.submitter.submit(&uses, submission) }?;
        handover.note_submitted(point, context);
        Ok(!handover.is_chained())
    }
}
