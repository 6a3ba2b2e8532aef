//! Signals: their memory, their values, waits on them, and the thread that runs their handlers.

mod events;
mod handlers;
mod value;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;

use hsa_sim_gpu::GpuSet;
use parking_lot::RwLock;

pub use self::events::Events;
pub use self::handlers::{Look, enter_callback_thread, in_callback};
pub use self::value::{Condition, FreeSlots, SharedPage, Signal, nap};
use crate::memory::{Memory, Region};
use crate::status::Result;

pub struct Signals {
    /// By handle.
    pub live: RwLock<HashMap<u64, Arc<Signal>>>,
    pub free: Arc<FreeSlots>,
    pub events: Arc<Events>,
    pub mailboxes: Region,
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
