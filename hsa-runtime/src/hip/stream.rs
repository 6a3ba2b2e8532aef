//! The HIP stream that belongs to one of ours, and the hand-over between the two.

use std::ffi::c_uint;
use std::{fmt, ptr};

use hsa::{Result, Runtime};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::device::{Entered, HipDevice};
use super::library::{RawStream, call};
use super::signals::{Pair, SignalMemory, give_up};
use crate::device::Device;
use crate::queue::{Context, Deadline, ExternalSignal};
use crate::sync::forbid_waiting;

/// `hipStreamWaitValueEq`.
const EQUAL: c_uint = 1;

/// The `hipStream_t` that [`Stream::with_hip`](crate::Stream::with_hip) lends.
#[doc(alias = "hipStream_t")]
pub struct HipStream {
    raw: RawStream,
    device: &'static HipDevice,
}

impl HipStream {
    /// The stream, as a pointer to whatever type your bindings have for `ihipStream_t`.
    ///
    /// It is the same in every call on one [`Stream`](crate::Stream), so a library's handle can keep
    /// it. Enqueue on it only inside `with_hip`, and do not destroy it.
    pub fn raw<T>(&self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.raw.0)
    }

    /// HIP's number for the GPU, which may differ from [ours](crate::Device::index).
    pub fn device(&self) -> i32 {
        self.device.index
    }

    fn wait_for(&self, ready: SignalMemory) -> Result<()> {
        let (hip, ready) = (self.device.hip, ready.as_ptr());
        // SAFETY: neither the stream nor the signal is ever freed.
        unsafe { call!(hip.hipStreamWaitValue64(self.raw, ready, 0, EQUAL, u64::MAX)) }
    }

    /// Has `done` set after the stream's work. If HIP cannot enqueue that, the host stands in.
    fn finish(&self, done: SignalMemory, context: &Context) -> Result<()> {
        let hip = self.device.hip;
        // SAFETY: neither the stream nor the signal is ever freed.
        unsafe {
            if call!(hip.hipStreamWriteValue64(self.raw, done.as_ptr(), 0, 0)).is_err() {
                call!(hip.hipStreamSynchronize(self.raw)).map_err(|it| give_up(context, it))?;
                done.store(0);
            }
        }
        Ok(())
    }
}

impl fmt::Debug for HipStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HipStream({:#x} on {})", self.raw.0, self.device())
    }
}

/// Where a stream of ours keeps its HIP stream, once it has asked for one.
#[derive(Default)]
pub(crate) struct StreamSlot(OnceCell<Box<Attached>>);

struct Attached {
    stream: HipStream,
    /// The `done` of the latest hand-over.
    last: Mutex<Option<(SignalMemory, ExternalSignal)>>,
    runtime: Runtime,
}

impl StreamSlot {
    /// Runs `enqueue` between HIP's wait for `ready` and its store to `done`.
    ///
    /// `hand_over` is [`Stream::hand_over`](crate::Stream::hand_over) with the user's buffers.
    pub(crate) fn lend<R>(
        &self,
        device: &Device,
        hand_over: impl FnOnce(&[ExternalSignal; 2], Option<&ExternalSignal>) -> Result<bool>,
        enqueue: impl FnOnce(&HipStream) -> R,
    ) -> Result<R> {
        let (context, on_device) = (device.context(), |error: hsa::Error| {
            error.on(device.agent())
        });
        context.check()?;
        let (Attached { stream, last, .. }, current) = self.enter(device).map_err(on_device)?;
        // HIP waits with a kernel. If that took a place that an earlier cooperative grid needs,
        // neither would ever end.
        if let Some(launch) = device.queues().last_cooperative() {
            launch.wait_until_stopped(context, Deadline::NEVER)?;
        }
        let signals = stream.device.signals.take(context, &current);
        let (Pair { ready, done }, signals) = signals.map_err(on_device)?;

        let follows = last.lock().as_ref().map(|(_, done)| done.clone());
        // After a refusal nobody names the signals, and a `done` of 0 has them used again.
        let must_wait = hand_over(&signals, follows.as_ref()).inspect_err(|_| done.store(0))?;
        let [_, awaited] = signals;
        if must_wait && let Err(error) = stream.wait_for(ready).map_err(on_device) {
            awaited.fail(error.clone());
            return Err(error);
        }
        let _earlier = last.lock().replace((done, awaited));

        // Our stream is waiting by now, so `done` must come after a panic too.
        let unwinding = scopeguard::guard((), |()| _ = stream.finish(done, context));
        let result = forbid_waiting(|| enqueue(stream));
        scopeguard::ScopeGuard::into_inner(unwinding);
        stream.finish(done, context).map_err(on_device)?;
        Ok(result)
    }

    fn enter(&self, device: &Device) -> Result<(&Attached, Entered)> {
        let runtime = device.agent().runtime();
        let device = match self.0.get() {
            Some(attached) => attached.stream.device,
            None => HipDevice::of(device)?,
        };
        let current = device.enter()?;
        let attach = || -> Result<_> {
            let raw = device.take_stream(&current)?;
            Ok(Box::new(Attached {
                stream: HipStream { raw, device },
                last: Mutex::default(),
                runtime: runtime.clone(),
            }))
        };
        Ok((self.0.get_or_try_init(attach)?, current))
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if !super::is_forked(&self.runtime) {
            let last = self.last.get_mut().as_ref().map(|(done, _)| *done);
            self.stream.device.give_back(self.stream.raw, last);
        }
    }
}
