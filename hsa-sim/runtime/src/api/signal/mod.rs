//! Creating and destroying signals, and their loads and stores.

pub mod handlers;
pub mod sharing;
pub mod wait;

use std::sync::Arc;
use std::sync::atomic::Ordering::*;

use hsa_sim_gpu::abi::AmdSignal;
use hsa_sim_gpu::{Check, GpuSet};
use hsa_sys::*;

use crate::ledger::{Entry, Resource};
use crate::node::Agent;
use crate::runtime::{Runtime, call, current};
use crate::signal::Signal;
use crate::status::{Result, put, require};

const SIGNALS_PER_SLAB: u64 = 1024;

impl Runtime {
    pub fn new_signal(&self, value: i64, plain: bool) -> Result<Arc<Signal>> {
        let signals = &self.signals;
        let mut free = signals.free.lock();
        let (handle, slab) = loop {
            if let Some(slot) = free.pop_front() {
                break slot;
            }
            let len = SIGNALS_PER_SLAB * size_of::<AmdSignal>() as u64;
            let slab = Arc::new(self.memory.host_region("signals", len, true, GpuSet::ALL)?);
            let handles = (slab.address()..slab.block.end()).step_by(size_of::<AmdSignal>());
            free.extend(handles.map(|handle| (handle, slab.clone())));
        };
        drop(free);
        let wants_event = !plain && self.environment.interrupts;
        let event = wants_event.then(|| signals.events.take(handle)).flatten();
        if wants_event && event.is_none() && signals.events.first_runs_out() {
            let what = "the driver's 4096 events are used up, so waits on newer signals spin";
            let _ = self.object(Check::Usage, HSA_STATUS_SUCCESS, what);
        }
        let id = event.as_ref().map(|event| event.id);
        let free = signals.free.clone();
        let signal = Arc::new(Signal::new(
            &self.machine,
            (handle, slab),
            free,
            event,
            plain,
        ));
        let mailbox = id.map_or(0, |id| signals.mailboxes.address() + 8 * u64::from(id));
        let shared = signal.shared();
        shared.kind.store(1, Relaxed);
        shared.event_mailbox.store(mailbox, Relaxed);
        shared.event_id.store(id.unwrap_or(0), Relaxed);
        shared.value.store(value, Release);
        signals.live.write().insert(handle, signal.clone());
        Ok(signal)
    }

    pub fn signal(&self, signal: hsa_signal_t) -> Result<Arc<Signal>> {
        require(signal.handle != 0, HSA_STATUS_ERROR_INVALID_SIGNAL)?;
        let found = self.signals.live.read().get(&signal.handle).cloned();
        found.ok_or_else(|| self.crash(HSA_STATUS_ERROR_INVALID_SIGNAL, stale(signal)))
    }
}

fn stale(signal: hsa_signal_t) -> String {
    format!("{:#x} is not a live signal", signal.handle)
}

/// The body of a function that has no status to fail with. There ROCr aborts.
fn with_signal<T: Default>(signal: hsa_signal_t, body: impl FnOnce(&Runtime, &Signal) -> T) -> T {
    let Some(runtime) = current() else {
        return T::default();
    };
    let found = runtime.signals.live.read().get(&signal.handle).cloned();
    match found.filter(|signal| !signal.is_withdrawn()) {
        Some(signal) => body(&runtime, &signal),
        None => {
            let _ = runtime.fault(Check::Crash, stale(signal));
            T::default()
        }
    }
}

impl Signal {
    /// Faults for a doorbell, on which only stores are legal.
    fn check_readable(&self, runtime: &Runtime) -> Result {
        match self.doorbell.get() {
            Some(_) => runtime.fault(Check::Crash, "a doorbell signal can only be stored to"),
            None => Ok(()),
        }
    }
}

pub unsafe extern "C" fn hsa_amd_signal_create(
    value: hsa_signal_value_t,
    count: u32,
    consumers: *const hsa_agent_t,
    attributes: u64,
    out: *mut hsa_signal_t,
) -> hsa_status_t {
    call(|runtime| {
        let valid = !out.is_null() && (count == 0 || !consumers.is_null());
        require(valid, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let mut for_host = count == 0;
        for index in 0..count as usize {
            // SAFETY: the caller passes that many agents.
            let agent = runtime.node.agent(unsafe { *consumers.add(index) })?;
            for_host |= matches!(agent, Agent::Cpu(_));
        }
        let has = |attribute| attributes & u64::from(attribute) != 0;
        let entry = Entry::new(Resource::Signal, 1)?;
        let signal = if has(HSA_AMD_SIGNAL_IPC) {
            runtime.new_shared_signal(value)?
        } else {
            runtime.new_signal(value, has(HSA_AMD_SIGNAL_AMD_GPU_ONLY) || !for_host)?
        };
        *signal.entry.lock() = Some(entry);
        let handle = signal.handle;
        // SAFETY: the caller passes a place for a signal.
        unsafe { put(out, hsa_signal_t { handle }) }
    })
}

pub extern "C" fn hsa_signal_destroy(signal: hsa_signal_t) -> hsa_status_t {
    call(|runtime| {
        require(signal.handle != 0, HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
        let signal = runtime.signal(signal)?;
        let unused = runtime.machine.host_destroys_signal(signal.handle);
        unused.map_err(|_| runtime.halted())?;
        if signal.waiters.load(SeqCst) != 0 {
            let handle = signal.handle;
            let what = format!("the signal {handle:#x} was destroyed while a thread waits for it");
            runtime.fault(Check::Signal, what)?;
        }
        signal.withdraw_from_importers();
        runtime.signals.forget(&signal);
        Ok(())
    })
}

pub extern "C" fn hsa_signal_load_scacquire(signal: hsa_signal_t) -> hsa_signal_value_t {
    with_signal(signal, |runtime, signal| {
        signal.check_readable(runtime).map_or(0, |()| signal.load())
    })
}

pub extern "C" fn hsa_signal_store_screlease(signal: hsa_signal_t, value: hsa_signal_value_t) {
    with_signal(signal, |_, signal| match signal.doorbell.get() {
        Some(queue) => _ = queue.upgrade().map(|queue| queue.ring(value as u64)),
        None => signal.store(value),
    });
}

pub extern "C" fn hsa_signal_exchange_scacq_screl(
    signal: hsa_signal_t,
    value: hsa_signal_value_t,
) -> hsa_signal_value_t {
    with_signal(signal, |runtime, signal| {
        (signal.check_readable(runtime)).map_or(0, |()| signal.exchange(value))
    })
}

pub extern "C" fn hsa_signal_silent_store_relaxed(signal: hsa_signal_t, value: hsa_signal_value_t) {
    with_signal(signal, |runtime, signal| {
        if signal.check_readable(runtime).is_ok() {
            signal.store_silently(value);
        }
    });
}
