//! The runtime's state in this process: started on first use, ended only on request.

use std::sync::Arc;
use std::time::Duration;

use hsa::{Agent, Error, ErrorKind, Result, Runtime};
use parking_lot::Mutex;

use super::{Device, visibility};
use crate::heap::Exposures;
use crate::queue::{Context, Deadline};
use crate::settings::Settings;
use crate::sync::may_wait;
use crate::{services, tool};

struct Process {
    settings: Option<Settings>,
    started: Option<Started>,
}

struct Started {
    context: Arc<Context>,
    exposures: Arc<Exposures>,
    agents: Vec<Agent>,
    devices: Vec<Option<Device>>,
}

static PROCESS: Mutex<Process> = Mutex::new(Process {
    settings: None,
    started: None,
});

fn with_started<T>(then: impl FnOnce(&mut Started) -> Result<T>) -> Result<T> {
    // This also turns a forked child away before it touches a lock.
    let runtime = Runtime::get()?;
    let mut process = PROCESS.lock();
    let started = match process.started.take() {
        Some(started) => started,
        None => {
            let config = process.settings.clone().unwrap_or_default().resolve()?;
            let agents = visibility::filter(runtime.gpus()?)?;
            // First, so that its exit handler runs after those of the tools, which may need its threads.
            let context = Context::new(runtime, config, agents.len());
            tool::start(flush_traces)?;
            services::wait_at_exit_with(synchronize);
            Started {
                context,
                exposures: Arc::default(),
                devices: vec![None; agents.len()],
                agents,
            }
        }
    };
    then(process.started.insert(started))
}

/// Waits up to `limit` for a GPU's traced work, and for its records to reach the tools. Returns
/// whether this thread may wait for the GPU at all.
fn flush_traces(index: usize, limit: Duration) -> bool {
    let device = |started: &Started| started.devices.get(index)?.clone();
    let Some(device) = PROCESS.lock().started.as_ref().and_then(device) else {
        return false;
    };
    let (context, deadline) = (device.context(), Deadline::after(limit));
    for point in device.queues().last_traced() {
        // A flush has nobody to report to: the work's own waiters get the failure.
        _ = point.wait_until_stopped(context, deadline);
    }
    context.workers.wait_for_ordered(0, limit);
    may_wait()
}

fn synchronize(agent: &Agent) -> Result<()> {
    match agents()?.iter().position(|gpu| gpu == agent) {
        Some(index) => open(index)?.synchronize(),
        None => Ok(()),
    }
}

pub(super) fn agents() -> Result<Vec<Agent>> {
    with_started(|started| Ok(started.agents.clone()))
}

pub(super) fn open(index: usize) -> Result<Device> {
    let device = with_started(|started| {
        let count = started.agents.len();
        let slot = (started.devices.get_mut(index)).ok_or_else(|| no_such_device(index, count))?;
        match slot {
            Some(device) => Ok(device.clone()),
            None => {
                let agent = &started.agents[index];
                let device = Device::new(index, agent, &started.context, &started.exposures)?;
                Ok(slot.insert(device).clone())
            }
        }
    })?;
    tool::device_opened(index, device.agent());
    Ok(device)
}

fn no_such_device(index: usize, count: usize) -> Error {
    let reason = match count {
        0 => "no GPU is visible".to_owned(),
        _ => format!("the visible GPUs are numbered 0 to {}", count - 1),
    };
    let error = Error::new(
        ErrorKind::NoDevice,
        format_args!("open GPU {index}"),
        reason,
    );
    match visibility::describe() {
        Some(masks) => (error.note(format_args!("the environment has {masks}")))
            .remedy("list GPUs there by number or UUID, separated by commas, or unset it"),
        None => error.remedy("`hsa info` lists the GPUs, and `hsa doctor` checks the machine"),
    }
}

impl Settings {
    /// Makes these the settings of the runtime.
    ///
    /// # Errors
    ///
    /// Fails for a bad value, and once the runtime has started: call it before the first use of
    /// [`Device`], or after [`shutdown`].
    pub fn apply(self) -> Result<()> {
        self.resolve()?;
        let mut process = PROCESS.lock();
        if process.started.is_some() {
            let error = Error::new(
                ErrorKind::InUse,
                "apply settings",
                "the runtime has started",
            );
            return Err(error.remedy("apply them before the first use of `Device`"));
        }
        process.settings = Some(self);
        Ok(())
    }
}

/// Waits for all work, releases everything and shuts ROCr down. The next use starts it again.
///
/// Calling it is optional: a process may simply end.
///
/// # Errors
///
/// Refused while any handle of this crate or of [`hsa`] lives, and after a memory fault.
#[doc(alias = "hsa_shut_down")]
pub fn shutdown() -> Result<()> {
    // Only a try, since a forked child may find the lock held for ever.
    if PROCESS
        .try_lock()
        .is_some_and(|process| process.started.is_none())
    {
        tool::finalize_all();
        return Runtime::shutdown();
    }
    let devices = with_started(|started| Ok(started.devices.clone()))?;
    for device in devices.into_iter().flatten() {
        device.quiesce()?;
    }
    let mut process = PROCESS.lock();
    let mut open = process
        .started
        .iter()
        .flat_map(|started| started.devices.iter().flatten());
    if let Some(used) = open.find(|device| Arc::strong_count(&device.0) > 1) {
        let reason = "a device, stream, event, buffer, module, kernel or graph is still alive";
        let error = Error::new(ErrorKind::InUse, "shut the runtime down", reason);
        return Err(error.on(used.agent()).remedy("drop it first"));
    }
    let started = process.started.take();
    drop(process);
    tool::shutdown();
    if let Some(started) = started {
        started.context.close();
    }
    Runtime::shutdown()
}
