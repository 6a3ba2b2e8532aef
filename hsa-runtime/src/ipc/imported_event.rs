//! The end of an event between processes that waits.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hsa::{Error, ErrorKind, ImportedSignal, IpcHandle, Result, Signal};

use super::{DEPTH, FAILED, OPENED, UNOPENED, checkpoint, ring};
use crate::device::Device;
use crate::queue::{Backoff, Context, Deadline, ExternalSignal, SyncPoint};
use crate::stream::Stream;
use crate::sync::Mutex;

const BYTES: usize = (DEPTH + 1) * IpcHandle::BYTES;
/// The watcher's pauses, which double from the first to the second while nothing happens.
const PAUSES: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(50)];
/// The same, when GPUs are waiting for the watcher itself.
const RELAY_PAUSES: [Duration; 2] = [Duration::from_micros(10), Duration::from_micros(250)];
/// How often the watcher asks whether the exporter is still there, which takes system calls.
const CHECK_PERIOD: Duration = Duration::from_millis(50);

/// An [`ExportedEvent`](crate::ExportedEvent) of another process, which streams of this one
/// [wait for](Stream::wait_imported). Dropping it affects no wait.
pub struct ImportedEvent {
    device: Device,
    imports: Arc<Imports>,
    /// The signal of the next wait.
    next: usize,
}

struct Imports {
    state: ImportedSignal,
    signals: Vec<ImportedSignal>,
    /// Where GPUs cannot reach those, they wait for these, and the watcher passes each record on.
    relays: Option<Vec<Signal>>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    uses: [Use; DEPTH],
    has_watcher: bool,
    is_dropped: bool,
}

/// What this process is doing with one signal.
#[derive(Clone, Default)]
enum Use {
    #[default]
    None,
    /// A [`Wait`] is alive that no stream has accepted.
    Claimed,
    /// Its record has yet to be seen. The point comes after the wait.
    Awaited(ExternalSignal, Option<SyncPoint>),
    /// Only our own work, up to this point, keeps its `Wait` alive.
    Settled(Option<SyncPoint>),
}

/// Lives as long as work names the signal, and then gives it back to the exporter.
struct Wait {
    imports: Arc<Imports>,
    index: usize,
}

impl ImportedEvent {
    /// Opens an event, which streams of any device may then wait for.
    ///
    /// # Errors
    ///
    /// `Disconnected` if the exporter has dropped it or ended, `InUse` if it has been opened before,
    /// and `InvalidArgument` if the bytes are damaged.
    ///
    /// # Safety
    ///
    /// The bytes came from [`ExportedEvent::to_bytes`](crate::ExportedEvent::to_bytes). Damage is
    /// noticed, but forgery is not.
    #[doc(alias = "hipIpcOpenEventHandle")]
    pub unsafe fn open(device: &Device, bytes: &[u8]) -> Result<Self> {
        const OPERATION: &str = "open the event of another process";
        let context = device.context();
        context.check()?;
        let refuse = |kind, reason: &str| Error::new(kind, OPERATION, reason).on(device.agent());
        if bytes.len() != BYTES {
            let reason = format!("its handle has {} bytes, not {BYTES}", bytes.len());
            return Err(refuse(ErrorKind::InvalidArgument, &reason)
                .remedy("pass all that `ExportedEvent::to_bytes` gave"));
        }
        let open = |index: usize| {
            let part = &bytes[index * IpcHandle::BYTES..][..IpcHandle::BYTES];
            let opened = IpcHandle::from_bytes(part).and_then(|handle| {
                // SAFETY: the caller makes the same promise.
                unsafe { ImportedSignal::open(&context.runtime, &handle) }
            });
            opened.map_err(|error| error.on(device.agent()).context(OPERATION))
        };
        let (state, signals) = (open(DEPTH)?, ring(open)?);
        let relay = |_| Signal::gpu_only(&context.runtime, 1);
        let relays = (!state.reaches_all_gpus())
            .then(|| ring(relay))
            .transpose()?;
        if state.signal().exchange(OPENED)? != UNOPENED {
            return Err(refuse(ErrorKind::InUse, "it has been opened before")
                .remedy("export one event for each process that waits"));
        }
        Ok(Self {
            device: device.clone(),
            imports: Arc::new(Imports {
                state,
                signals,
                relays,
                progress: Mutex::default(),
            }),
            next: 0,
        })
    }

    /// Takes the next signal, once this process has given back its last use.
    fn claim(&self) -> Result<Wait> {
        let (context, imports, index) = (self.device.context(), &self.imports, self.next);
        let mut backoff = Backoff::new(Deadline::NEVER);
        context.check()?;
        while !matches!(imports.progress.lock().uses[index], Use::None) {
            imports.look_at(index, true);
            backoff.pause()?;
            context.check()?;
        }
        (imports.has_arrived(index)).map_err(|error| error.on(self.device.agent()))?;
        imports.progress.lock().uses[index] = Use::Claimed;
        let imports = imports.clone();
        Ok(Wait { imports, index })
    }
}

impl Stream {
    /// Makes later work wait, on the GPU, for the next record of `event`, which need not have been
    /// made yet. That work sees all that the other process's stream did before the record.
    ///
    /// The host waits only when eight earlier waits for the event are still in flight.
    ///
    /// # Errors
    ///
    /// `Disconnected` if the record is known never to come. If that turns out later, the stream
    /// fails. A wait that is refused does not count.
    pub fn wait_imported(&self, event: &mut ImportedEvent) -> Result<()> {
        let (signal, index) = (ExternalSignal::new(event.claim()?), event.next);
        self.wait_for_signal(&signal)?;
        event.next = (index + 1) % DEPTH;
        let awaited = Use::Awaited(signal, checkpoint(self));
        let mut progress = event.imports.progress.lock();
        progress.uses[index] = awaited;
        let has_watcher = std::mem::replace(&mut progress.has_watcher, true);
        drop(progress);
        if !has_watcher {
            let (imports, context) = (event.imports.clone(), self.device().queues().context());
            let watched = context.clone();
            context.workers.post(move || imports.watch(&watched));
        }
        Ok(())
    }
}

impl Imports {
    /// Whether the record of this signal has come. It is an error if it never will.
    fn has_arrived(&self, index: usize) -> Result<bool> {
        let import = &self.signals[index];
        let is_set = || import.signal().load() == 0;
        if is_set() {
            return Ok(true);
        }
        let reason = match import.check() {
            Ok(()) => return Ok(false),
            // The exporter may have set it just before it left.
            Err(_) if is_set() => return Ok(true),
            Err(error) if error.kind() != ErrorKind::Disconnected => return Err(error),
            Err(_) if self.state.signal().load() == FAILED => "its work has failed",
            Err(_) => "it has dropped the event or ended",
        };
        let operation = "wait for the event of another process";
        Err(Error::new(ErrorKind::Disconnected, operation, reason)
            .remedy("see that process's own error, and open a new event"))
    }

    /// Moves the use of one signal on, if it can be. Returns whether it needs another look.
    fn look_at(&self, index: usize, checks_exporter: bool) -> bool {
        let progress = self.progress.lock();
        let (usage, is_dropped) = (progress.uses[index].clone(), progress.is_dropped);
        drop(progress);
        let has_stopped = |point: Option<SyncPoint>| point.is_none_or(SyncPoint::poll);
        let (signal, point) = match usage {
            Use::None | Use::Claimed => return false,
            Use::Settled(point) => return !has_stopped(point),
            Use::Awaited(signal, point) => (signal, point),
        };
        if !checks_exporter && self.signals[index].signal().load() != 0 {
            return true;
        }
        match self.has_arrived(index) {
            // A wait whose stream has failed still counts, for the sake of later ones.
            Ok(false) if !(is_dropped && has_stopped(point)) => return true,
            Ok(true) if self.relays.is_some() => signal.signal().store(0),
            Ok(_) => {}
            Err(cause) => signal.fail(cause),
        }
        // `signal` keeps the wait alive, so this is still the same use. It is dropped after the lock.
        self.progress.lock().uses[index] = Use::Settled(point);
        !has_stopped(point)
    }

    /// Runs on a worker while waits are in flight. It is what notices that the exporter has gone,
    /// and gives signals back while the program is busy elsewhere.
    fn watch(&self, context: &Context) {
        let [shortest, longest] = if self.relays.is_some() {
            RELAY_PAUSES
        } else {
            PAUSES
        };
        let (mut pause, mut last_busy, mut last_check) = (shortest, [false; DEPTH], Instant::now());
        while context.is_healthy() {
            std::thread::sleep(pause);
            let checks = last_check.elapsed() >= CHECK_PERIOD;
            if checks {
                last_check = Instant::now();
            }
            let busy: [bool; DEPTH] = std::array::from_fn(|index| self.look_at(index, checks));
            let mut progress = self.progress.lock();
            // A wait may have been added since its signal was looked at.
            let is_awaited = progress
                .uses
                .iter()
                .any(|it| matches!(it, Use::Awaited(..)));
            if !is_awaited && !busy.contains(&true) {
                progress.has_watcher = false;
                return;
            }
            let is_same = std::mem::replace(&mut last_busy, busy) == busy;
            pause = if is_same {
                longest.min(2 * pause)
            } else {
                shortest
            };
        }
    }
}

impl Borrow<Signal> for Wait {
    fn borrow(&self) -> &Signal {
        match &self.imports.relays {
            Some(relays) => &relays[self.index],
            None => self.imports.signals[self.index].signal(),
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let signal = self.imports.signals[self.index].signal();
        if let Some(relays) = &self.imports.relays {
            relays[self.index].reset(1);
        }
        let mut progress = self.imports.progress.lock();
        let usage = std::mem::take(&mut progress.uses[self.index]);
        if matches!(usage, Use::Settled(_)) && signal.load() == 0 {
            signal.store(1);
        }
    }
}

impl Drop for ImportedEvent {
    fn drop(&mut self) {
        if self.device.context().check_process().is_ok() {
            self.imports.progress.lock().is_dropped = true;
        }
    }
}

impl fmt::Debug for ImportedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ImportedEvent({:?})", self.imports.state.signal())
    }
}
