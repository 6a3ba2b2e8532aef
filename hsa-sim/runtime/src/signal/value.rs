//! One signal: its place in memory, its value, and waits for it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use hsa_sim_gpu::abi::AmdSignal;
use hsa_sim_gpu::{Extent, Machine};
use hsa_sys::*;
use parking_lot::Mutex;

use super::events::EventSlot;
use crate::ledger::Entry;
use crate::memory::Region;

/// Places for an `amd_signal_t`. The longest unused is taken first, so stale handles stay stale.
pub type FreeSlots = Mutex<VecDeque<(u64, Arc<Region>)>>;

pub struct Signal {
    pub handle: u64,
    machine: Arc<Machine>,
    slab: Arc<Region>,
    free: Arc<FreeSlots>,
    /// Without an event, nobody is told of a change, and waits must poll.
    pub event: Option<EventSlot>,
    /// Made without an event on purpose.
    pub plain: bool,
    pub destroyed: AtomicBool,
    pub waits: AtomicU32,
    pub waiters: AtomicU32,
    pub timed_a_copy: AtomicBool,
    pub doorbell: OnceLock<Weak<hsa_sim_gpu::Queue>>,
    pub shared_page: Option<SharedPage>,
    /// `None` for the runtime's own.
    pub entry: Mutex<Option<Entry>>,
}

pub struct SharedPage {
    pub extent: Arc<Extent>,
    pub is_imported: bool,
}

#[derive(Clone, Copy)]
pub struct Condition(pub hsa_signal_condition_t, pub i64);

impl Condition {
    pub fn holds(self, value: i64) -> bool {
        match self.0 {
            HSA_SIGNAL_CONDITION_EQ => value == self.1,
            HSA_SIGNAL_CONDITION_NE => value != self.1,
            HSA_SIGNAL_CONDITION_LT => value < self.1,
            _ => value >= self.1,
        }
    }
}

impl Signal {
    /// The slot goes to `free` when the signal is dropped.
    pub fn new(
        machine: &Arc<Machine>,
        (handle, slab): (u64, Arc<Region>),
        free: Arc<FreeSlots>,
        event: Option<EventSlot>,
        plain: bool,
    ) -> Self {
        Self {
            handle,
            machine: machine.clone(),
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

    pub fn store_silently(&self, value: i64) {
        let shared = &self.shared().value;
        let store = || shared.store(value, SeqCst);
        (self.machine).host_changes_signal(self.handle, shared.load(SeqCst), Some(value), store);
    }

    pub fn exchange(&self, value: i64) -> i64 {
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

    pub fn notify(&self) {
        if let Some(event) = &self.event {
            event.raise();
        }
    }

    /// The last value seen. As in ROCr, it is 0 if the signal is destroyed meanwhile.
    pub fn wait(&self, condition: Condition, timeout: Duration) -> i64 {
        let start = Instant::now();
        let over = || self.is_destroyed() || condition.holds(self.shared().value.load(SeqCst));
        while !over()
            && let Some(left) = timeout.checked_sub(start.elapsed())
        {
            match &self.event {
                Some(event) => event.sleep(left, over),
                None => std::thread::sleep(nap(start.elapsed()).min(left)),
            }
        }
        if self.is_destroyed() { 0 } else { self.load() }
    }

    /// ROCr wipes the mark by which it knows a signal, in the page that importers read too
    /// (`~Check` in checked.h).
    pub fn withdraw_from_importers(&self) {
        if self
            .shared_page
            .as_ref()
            .is_some_and(|page| !page.is_imported)
        {
            self.shared().kind.store(0, SeqCst);
        }
    }

    pub fn is_withdrawn(&self) -> bool {
        self.shared_page.is_some() && self.shared().kind.load(SeqCst) == 0
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        self.free.lock().push_back((self.handle, self.slab.clone()));
    }
}

/// Where ROCr would spin, this runtime naps: the simulated GPUs need the cores.
pub fn nap(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_micros(20), Duration::from_millis(2))
}
