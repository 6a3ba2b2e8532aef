//! Delivers the output of kernels that are still in flight when the process exits normally.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hsa::{Agent, Result};
use parking_lot::Mutex;

use super::printf_buffer::PrintfBuffers;
use super::{Host, QueueKey, output};

/// How long the exit waits for kernels, one of which may never end.
const LIMIT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(2);

static WATCHED: Mutex<Vec<(Weak<Host>, Weak<PrintfBuffers>)>> = Mutex::new(Vec::new());

/// The process that launched the kernels. A forked child leaves them alone.
static OWNER: AtomicU32 = AtomicU32::new(0);

static SYNCHRONIZE: OnceLock<fn(&Agent) -> Result<()>> = OnceLock::new();

/// Says how the exit is to wait for all the work of a GPU.
pub(crate) fn wait_at_exit_with(synchronize: fn(&Agent) -> Result<()>) {
    SYNCHRONIZE.get_or_init(|| synchronize);
}

/// Includes one device's services in the wait at exit.
pub(super) fn watch(host: &Arc<Host>, buffers: &Arc<PrintfBuffers>) {
    // Exit handlers run last first. ROCr is loaded by now, so this one runs while it still works.
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(|| {
        OWNER.store(std::process::id(), Relaxed);
        // SAFETY: the handler takes no arguments, and the panics of sinks are caught.
        unsafe { libc::atexit(finish_output) };
    });
    let mut watched = WATCHED.lock();
    watched.retain(|(host, _)| host.strong_count() > 0);
    watched.push((Arc::downgrade(host), Arc::downgrade(buffers)));
}

/// A device with launches that may yet print.
struct Busy {
    host: Arc<Host>,
    buffers: Arc<PrintfBuffers>,
    /// Waits for the device. It has a thread of its own because the wait has no time limit, and
    /// because `exit` may have been called from a callback, which must not wait.
    waiter: Option<JoinHandle<Result<()>>>,
}

impl Busy {
    fn new((host, buffers): &(Weak<Host>, Weak<PrintfBuffers>)) -> Option<Self> {
        let (host, buffers) = host.upgrade().zip(buffers.upgrade())?;
        if host.console.launches_in_flight() == 0 {
            return None;
        }
        let (agent, synchronize) = (host.agent.clone(), SYNCHRONIZE.get()?);
        let waiter = thread::Builder::new().name("hsa-exit".into());
        Some(Self {
            host,
            buffers,
            waiter: waiter.spawn(move || synchronize(&agent)).ok(),
        })
    }

    /// A launch that failed may stay in flight for good, so the end of the wait counts too.
    fn is_running(&self) -> bool {
        self.host.console.launches_in_flight() > 0
            && !self.waiter.as_ref().is_some_and(JoinHandle::is_finished)
    }
}

extern "C" fn finish_output() {
    if OWNER.load(Relaxed) != std::process::id() {
        return;
    }
    let watched = WATCHED.lock().clone();
    let devices: Vec<Busy> = watched.iter().filter_map(Busy::new).collect();
    let mut waited = Duration::ZERO;
    while waited < LIMIT && devices.iter().any(Busy::is_running) {
        thread::sleep(TICK);
        // A slow reader holds up the exit of any program, so that time does not count.
        if !output::is_writing() {
            waited += TICK;
        }
    }
    for device in devices {
        let is_running = device.is_running();
        let console = &device.host.console;
        device.buffers.drain(&device.host, QueueKey::ANY);
        if is_running {
            // A sink that panics has nobody left to fail.
            let _ = console.report_loss(format_args!(
                "the process exits with launches unfinished on {} ({}), and loses whatever else \
                 they would print; synchronize before exiting",
                device.host.agent,
                console.launches_in_flight(),
            ));
        }
    }
}
