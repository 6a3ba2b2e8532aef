//! The end of an event between processes that records.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hsa::{Error, ErrorKind, ExportedSignal, Result, Signal};

use super::{DEPTH, FAILED, UNOPENED, checkpoint, ring};
use crate::device::Device;
use crate::queue::{Backoff, Deadline, ExternalSignal, SyncPoint};
use crate::stream::Stream;
use crate::sync::Mutex;

const OPERATION: &str = "record an event for another process";
/// How long a record waits for room while nobody has opened the event. A peer that dies before it
/// does so leaves no trace.
const OPENING_LIMIT: Duration = Duration::from_secs(10);

/// An event that streams of this process [record](Stream::record_exported), any number of times, and
/// that one other process [waits for](Stream::wait_imported) on its GPU.
///
/// The first wait is for the first record, the second for the second, and so on, whichever of the
/// two calls is made first. So the processes need no messages after the one that carries the event.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// use hsa_runtime::{Device, ExportedEvent, ImportedEvent};
///
/// let gpu = Device::open(0)?;
/// let (producer, consumer) = (gpu.stream()?, gpu.stream()?);
/// let mut ready = ExportedEvent::new(&gpu)?;
/// // SAFETY: the bytes are those of an event. Usually this is another process.
/// let mut opened = unsafe { ImportedEvent::open(&gpu, &ready.to_bytes())? };
/// for _ in 0..20 {
///     consumer.wait_imported(&mut opened)?;
///     producer.record_exported(&mut ready)?;
/// }
/// consumer.synchronize()?;
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
///
/// # Failure
///
/// A wait fails with `Disconnected` if its record never comes: the event has been dropped, its
/// process has ended, or the work before a record has failed. That last also ends the event, so
/// make a new one.
#[doc(alias = "hipEventInterprocess")]
pub struct ExportedEvent {
    device: Device,
    exports: Arc<Exports>,
    /// The signal of the next record.
    next: usize,
    /// For each signal, a point after its latest record.
    points: [Option<SyncPoint>; DEPTH],
}

struct Exports {
    state: ExportedSignal,
    signals: Vec<ExportedSignal>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// For each signal, whether a [`Record`] of it is alive.
    in_flight: [bool; DEPTH],
    /// No more records will be made.
    has_ended: bool,
    failure: Option<Error>,
}

/// Lives as long as work names the signal.
struct Record {
    exports: Arc<Exports>,
    index: usize,
}

impl ExportedEvent {
    /// A new event, which streams of any device may record.
    pub fn new(device: &Device) -> Result<Self> {
        let context = device.context();
        context.check()?;
        let export = |value| {
            ExportedSignal::new(&context.runtime, value).map_err(|error| error.on(device.agent()))
        };
        Ok(Self {
            exports: Arc::new(Exports {
                state: export(UNOPENED)?,
                signals: ring(|_| export(1))?,
                progress: Mutex::default(),
            }),
            device: device.clone(),
            next: 0,
            points: [None; DEPTH],
        })
    }

    /// The bytes by which one other process [opens](crate::ImportedEvent::open) it, for as long as
    /// it lives. Send them by any means.
    #[doc(alias = "hipIpcGetEventHandle")]
    pub fn to_bytes(&self) -> Vec<u8> {
        let all = self.exports.signals.iter().chain([&self.exports.state]);
        all.flat_map(|signal| signal.handle().to_bytes()).collect()
    }

    /// Takes the next signal, once both processes have finished with its last use.
    fn claim(&self) -> Result<Record> {
        let (context, index) = (self.device.context(), self.next);
        let signal = self.exports.signals[index].signal();
        let (mut backoff, start) = (Backoff::new(Deadline::NEVER), Instant::now());
        loop {
            context.check()?;
            let mut progress = self.exports.progress.lock();
            if let Some(failure) = progress.failure.clone() {
                return Err(failure.note("that has ended the event, so make a new one"));
            }
            let is_ours = progress.in_flight[index];
            if !is_ours && signal.load() == 1 {
                progress.in_flight[index] = true;
                let exports = self.exports.clone();
                return Ok(Record { exports, index });
            }
            drop(progress);
            if !is_ours {
                self.check_importer(start)?;
            } else if let Some(point) = self.points[index] {
                point.query(context)?;
            }
            backoff.pause()?;
        }
    }

    /// Fails if nobody is going to give a signal back.
    fn check_importer(&self, waiting_since: Instant) -> Result<()> {
        let state = &self.exports.state;
        let (reason, remedy) = match state.signal().load() {
            UNOPENED if waiting_since.elapsed() > OPENING_LIMIT => (
                "no process has opened it",
                "have the other process open it before the ninth record",
            ),
            UNOPENED | FAILED => return Ok(()),
            _ if state.is_imported() => return Ok(()),
            _ => (
                "the process that opened it has dropped it or ended",
                "make a new event for a new peer",
            ),
        };
        let error = Error::new(ErrorKind::Disconnected, "get a signal back", reason);
        Err(error.on(self.device.agent()).remedy(remedy))
    }
}

impl Stream {
    /// Lets the next wait for `event` go on, once this stream's earlier work has finished and is
    /// visible to the other process.
    ///
    /// The host waits only when it is eight records ahead of the other process's GPU.
    ///
    /// # Errors
    ///
    /// That wait ends with `Disconnected` if the other process has dropped the event or ended, or
    /// has not opened it within ten seconds. A record that is refused does not count.
    pub fn record_exported(&self, event: &mut ExportedEvent) -> Result<()> {
        let record = event.claim().map_err(|error| error.context(OPERATION))?;
        let (exports, index) = (Arc::downgrade(&event.exports), record.index);
        let signal = ExternalSignal::new(record).on_failure(move |cause| {
            if let Some(exports) = exports.upgrade() {
                exports.fail(index, cause);
            }
        });
        self.signal(&signal)?;
        event.points[index] = checkpoint(self);
        event.next = (index + 1) % DEPTH;
        Ok(())
    }
}

impl Exports {
    /// Tells the importer that the record of this signal, and all that have not been made, will
    /// never come.
    fn fail(&self, index: usize, cause: &Error) {
        let mut progress = self.progress.lock();
        progress.failure.get_or_insert_with(|| cause.clone());
        self.state.signal().store(FAILED);
        self.signals[index].withdraw();
        self.end(&mut progress);
    }

    /// The records in flight may still succeed, so each withdraws its own signal later.
    fn end(&self, progress: &mut Progress) {
        progress.has_ended = true;
        self.state.withdraw();
        for (signal, in_flight) in self.signals.iter().zip(progress.in_flight) {
            if !in_flight {
                signal.withdraw();
            }
        }
    }
}

impl Borrow<Signal> for Record {
    fn borrow(&self) -> &Signal {
        self.exports.signals[self.index].signal()
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let mut progress = self.exports.progress.lock();
        progress.in_flight[self.index] = false;
        if progress.has_ended {
            self.exports.signals[self.index].withdraw();
        }
    }
}

impl Drop for ExportedEvent {
    fn drop(&mut self) {
        if self.device.context().check_process().is_ok() {
            self.exports.end(&mut self.exports.progress.lock());
        }
    }
}

impl fmt::Debug for ExportedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExportedEvent({:?})", self.exports.state.handle())
    }
}
