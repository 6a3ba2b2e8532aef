//! Signals: their memory, their values, waits on them, and the thread that runs their handlers.

mod events;
mod handlers;
mod sharing;
mod wait;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::sync::{Arc, OnceLock, Weak};

use hsa_sim_gpu::abi::AmdSignal;
use hsa_sim_gpu::{Check, GpuSet, Machine};
use hsa_sys::*;
use parking_lot::{Mutex, RwLock};

use events::EventSlot;
pub use events::Events;
pub use handlers::*;
pub use sharing::*;
pub use wait::*;

use crate::ledger::{Entry, Resource};
use crate::memory::{Memory, Region};
use crate::node::Agent;
use crate::runtime::{Runtime, call, current};
use crate::status::{Result, put, require};

const SIGNALS_PER_SLAB: u64 = 1024;

/// Places for an `amd_signal_t`. The longest unused is taken first, so stale handles stay stale.
type FreeSlots = Mutex<VecDeque<(u64, Arc<Region>)>>;

pub struct Signals {
    /// By handle.
    live: RwLock<HashMap<u64, Arc<Signal>>>,
    free: Arc<FreeSlots>,
    events: Arc<Events>,
    mailboxes: Region,
}

pub struct Signal {
    pub handle: u64,
    machine: Arc<Machine>,
    slab: Arc<Region>,
    free: Arc<FreeSlots>,
    /// Without an event, nobody is told of a change, and waits must poll.
    event: Option<EventSlot>,
    /// Made without an event on purpose.
    plain: bool,
    destroyed: AtomicBool,
    waits: AtomicU32,
    waiters: AtomicU32,
    pub timed_a_copy: AtomicBool,
    pub doorbell: OnceLock<Weak<hsa_sim_gpu::Queue>>,
    shared_page: Option<SharedPage>,
    /// `None` for the runtime's own.
    entry: Mutex<Option<Entry>>,
}

impl Signals {
    pub fn new(memory: &Memory, events: Arc<Events>) -> Result<Self> {
        let len = 8 * u64::from(events::MOST_EVENTS);
        Ok(Self {
            live: RwLock::default(),
            free: Arc::default(),
            events,
            mailboxes: memory.host_region("event page", len, true, GpuSet::ALL)?,
        })
    }

    /// Makes a handle stale. Handlers and queues keep the signal itself alive.
    pub fn forget(&self, signal: &Signal) {
        self.live.write().remove(&signal.handle);
        signal.destroyed.store(true, SeqCst);
        signal.entry.lock().take();
        signal.notify();
    }

    pub fn leave_out_of_ledger(&self, signal: &Signal) {
        signal.entry.lock().take();
    }

    pub fn stop(&self) {
        self.events.handlers.stop();
        let live = std::mem::take(&mut *self.live.write());
        for signal in live.values() {
            self.forget(signal);
        }
    }
}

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
        let signal = Arc::new(Signal::new(self, (handle, slab), free, event, plain));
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
    /// The slot goes to `free` when the signal is dropped.
    fn new(
        runtime: &Runtime,
        (handle, slab): (u64, Arc<Region>),
        free: Arc<FreeSlots>,
        event: Option<EventSlot>,
        plain: bool,
    ) -> Self {
        Self {
            handle,
            machine: runtime.machine.clone(),
            slab,
            free,
            event,
            plain,
            destroyed: AtomicBool::new(false),
            waits: AtomicU32::new(0),
            waiters: AtomicU32::new(0),
            timed_a_copy: AtomicBool::new(false),
            doorbell: OnceLock::new(),
            shared_page: None,
            entry: Mutex::new(None),
        }
    }

    pub fn shared(&self) -> &AmdSignal {
        // SAFETY: the handle is the address of an aligned slot in `slab`, which holds only atomics.
        unsafe { &*(self.handle as *const AmdSignal) }
    }

    /// The value, which the host from now on knows.
    pub fn load(&self) -> i64 {
        let value = self.shared().value.load(SeqCst);
        self.machine.host_saw_signal(self.handle);
        value
    }

    pub fn is_destroyed(&self) -> bool {
        self.destroyed.load(SeqCst)
    }

    pub fn store(&self, value: i64) {
        self.store_silently(value);
        self.notify();
    }

    fn store_silently(&self, value: i64) {
        let shared = &self.shared().value;
        let store = || shared.store(value, SeqCst);
        (self.machine).host_changes_signal(self.handle, shared.load(SeqCst), Some(value), store);
    }

    fn exchange(&self, value: i64) -> i64 {
        let shared = &self.shared().value;
        let swap = || shared.swap(value, SeqCst);
        let old =
            (self.machine).host_changes_signal(self.handle, shared.load(SeqCst), Some(value), swap);
        self.machine.host_saw_signal(self.handle);
        self.notify();
        old
    }

    pub fn decrement(&self) {
        let subtract = || self.shared().value.fetch_sub(1, SeqCst);
        (self.machine).host_changes_signal(self.handle, 0, None, subtract);
        self.notify();
    }

    fn notify(&self) {
        if let Some(event) = &self.event {
            event.raise();
        }
    }

    /// Faults for a doorbell, on which only stores are legal.
    fn check_readable(&self, runtime: &Runtime) -> Result {
        match self.doorbell.get() {
            Some(_) => runtime.fault(Check::Crash, "a doorbell signal can only be stored to"),
            None => Ok(()),
        }
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        self.free.lock().push_back((self.handle, self.slab.clone()));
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
