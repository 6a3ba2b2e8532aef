//! Traces in Chrome's JSON format, which Perfetto opens.

mod events;
mod file;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use hsa::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex};
use serde_json::json;

use super::{Call, LoadedModule, Record, RecordKind, Tool, ToolDevice, now};
use crate::stdio;
use events::Writer;
use file::EventFile;

/// The longest that an event stays in memory, where a kill would lose it.
const FLUSH_DELAY: Duration = Duration::from_millis(100);

/// A [`Tool`] that writes a trace for Perfetto: a track for each host thread and each stream, and
/// an arrow from each submission to its execution.
///
/// Events are on disk a tenth of a second after they arrive, and the file is valid JSON after every
/// write. If a write fails, [`flush`](Self::flush) returns the error. One that `flush` never got to
/// return goes to stderr when the trace is dropped.
#[derive(Debug)]
pub struct ChromeTrace {
    shared: Arc<Shared>,
    /// A forked child shares the file with its parent, and may find the lock held for ever.
    owner: u32,
}

// No user's code runs under its lock, so a panic cannot leave it half changed.
impl std::panic::UnwindSafe for ChromeTrace {}

/// What the trace shares with the thread that flushes it.
#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    /// Events have begun to wait, or the trace was dropped.
    changed: Condvar,
}

#[derive(Debug)]
struct State {
    writer: Writer,
    reporting: Reporting,
    is_dropped: bool,
}

/// How the user is to learn that a write failed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reporting {
    /// From `flush`, or failing that on stderr at the end.
    ToCaller,
    /// On stderr, at once.
    ToStderr,
    /// The user has been told.
    Done,
}

impl ChromeTrace {
    /// Creates or replaces the file. In `path`, `%p` stands for the process id, `%r` for the rank
    /// under MPI or Slurm (0 without either) and `%%` for a percent sign.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written, or another trace is being written to it.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(path.as_ref(), Reporting::ToCaller)
    }

    /// For a trace that a variable asked for, which no code of the user's can ask about.
    pub(super) fn unattended(path: &Path) -> Result<Self> {
        Self::new(path, Reporting::ToStderr)
    }

    fn new(path: &Path, reporting: Reporting) -> Result<Self> {
        let file = EventFile::create(path)?;
        let owner = file.owner();
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                writer: Writer::new(file),
                reporting,
                is_dropped: false,
            }),
            changed: Condvar::new(),
        });
        let flusher = shared.clone();
        let thread = thread::Builder::new().name("hsa-trace".into());
        if let Err(error) = thread.spawn(move || flusher.flush_until_dropped()) {
            let operation = "start the thread that writes the trace";
            return Err(
                Error::caused_by(ErrorKind::OutOfResources, operation, error)
                    .remedy("raise the limit on threads (ulimit -u)"),
            );
        }
        Ok(Self { shared, owner })
    }

    /// Writes what is held. An error means that a write has failed, now or earlier, and that the
    /// file ends there.
    pub fn flush(&self) -> Result<()> {
        let flushed = self.update(|state| {
            let flushed = state.writer.file.flush();
            flushed.inspect_err(|_| state.reporting = Reporting::Done)
        });
        flushed.unwrap_or(Ok(()))
    }

    /// Does nothing in a forked child.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        if self.owner != std::process::id() {
            return None;
        }
        let mut state = self.shared.state.lock();
        let was_behind = state.writer.file.is_behind();
        let result = change(&mut state);
        state.report_failure();
        if state.is_dropped || (state.writer.file.is_behind() && !was_behind) {
            self.shared.changed.notify_one();
        }
        Some(result)
    }

    fn write(&self, events: impl FnOnce(&mut Writer)) {
        self.update(|state| events(&mut state.writer));
    }
}

impl Drop for ChromeTrace {
    fn drop(&mut self) {
        self.update(|state| {
            state.is_dropped = true;
            state.writer.file.close();
            if state.reporting == Reporting::ToCaller {
                state.reporting = Reporting::ToStderr;
            }
        });
    }
}

impl Shared {
    fn flush_until_dropped(&self) {
        let mut state = self.state.lock();
        while !state.is_dropped {
            let is_idle = |state: &mut State| !state.is_dropped && !state.writer.file.is_behind();
            self.changed.wait_while(&mut state, is_idle);
            // Lets events gather, so that a busy program makes few writes.
            let is_open = |state: &mut State| !state.is_dropped;
            self.changed
                .wait_while_for(&mut state, is_open, FLUSH_DELAY);
            let _ = state.writer.file.flush();
            state.report_failure();
        }
    }
}

impl State {
    fn report_failure(&mut self) {
        if self.reporting == Reporting::ToStderr
            && let Some(error) = self.writer.file.failure()
        {
            self.reporting = Reporting::Done;
            let notice = stdio::loss_notice(format_args!("the trace is incomplete: {error}"));
            let _ = stdio::write_all(io::stderr(), &notice);
        }
    }
}

impl Tool for ChromeTrace {
    fn device_initialize(&self, device: &ToolDevice) {
        self.write(|writer| {
            let track = writer.stream(device.index(), None);
            let name = format!("GPU {} ({})", device.index(), device.name());
            writer.name("process_name", track, &name);
            if let Err(error) = device.start_trace() {
                writer.instant("not traced", track, json!({ "error": error.to_string() }));
            }
        });
    }

    fn module_load(&self, module: &LoadedModule) {
        self.write(|writer| {
            let track = writer.stream(module.device, None);
            let args = json!({ "module": module.id, "bytes": module.code.bytes().len() });
            writer.instant("load module", track, args);
        });
    }

    fn end(&self, call: &Call, outcome: Result<(), &Error>) {
        let ended = now();
        self.write(|writer| {
            let track = writer.thread(call.thread);
            writer.slice("host", track, call, call.began..ended, outcome.err());
        });
    }

    /// Room for one record, so that none waits in a half-full buffer while the process is killed.
    fn request_buffer(&self, _device: usize) -> Option<Vec<Record>> {
        Some(Vec::with_capacity(1))
    }

    fn complete_buffer(&self, device: usize, records: Vec<Record>) {
        self.write(|writer| {
            for record in records.iter().filter(|r| r.kind == RecordKind::Device) {
                let call = record.call();
                let thread = writer.thread(call.thread);
                let stream = writer.stream(device, call.stream());
                writer.slice("device", stream, call, record.times(), record.error());
                writer.arrow("s", thread, call.began, call.id);
                writer.arrow("f", stream, record.times.start, call.id);
            }
        });
    }

    fn device_finalize(&self, device: &ToolDevice) {
        let count = device.dropped_records();
        if count > 0 {
            self.write(|writer| {
                let track = writer.stream(device.index(), None);
                writer.instant("dropped records", track, json!({ "count": count }));
            });
        }
    }

    fn finalize(&self) {
        self.write(|writer| writer.file.sync());
    }
}
