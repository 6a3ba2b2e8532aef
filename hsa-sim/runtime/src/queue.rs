//! The live queues, and what each of them holds.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use hsa_sim_gpu::abi::AmdQueue;
use hsa_sim_gpu::{MAX_GPUS, QueueError};
use hsa_sys::*;
use parking_lot::{Condvar, Mutex, RwLock};

use crate::ledger::Entry;
use crate::memory::{Charge, Region};
use crate::signal::Signal;

pub const QUEUE_SIZES: RangeInclusive<u32> = 64..=131_072;

pub type Callback = unsafe extern "C" fn(hsa_status_t, *mut hsa_queue_t, *mut c_void);

#[derive(Default)]
pub struct Queues {
    /// By the address of the `hsa_queue_t`.
    pub live: RwLock<HashMap<u64, Arc<Queue>>>,
    pub next_id: AtomicU64,
    pub creating: [Mutex<()>; MAX_GPUS],
    /// The address of each GPU's cooperative queue, and how many handles it has.
    pub cooperative: [Mutex<(u64, u32)>; MAX_GPUS],
    pub one_was_destroyed: [AtomicBool; MAX_GPUS],
}

pub struct Queue {
    pub gpu: usize,
    // First, so that it has stopped before its memory goes.
    pub hardware: Arc<hsa_sim_gpu::Queue>,
    /// Until it is inactivated.
    pub active: Mutex<Option<Entry>>,
    /// Acquired at the first dispatch that needs it, so only what is here is ever released.
    pub scratch: Mutex<Option<Scratch>>,
    pub descriptor: (Region, Entry),
    pub ring: (Region, Entry),
    pub doorbell: Arc<Signal>,
    pub inactive: Arc<Signal>,
    pub callback: Option<(Callback, usize)>,
    pub error: Arc<Mutex<Option<QueueError>>>,
    pub closing: AtomicBool,
    /// Whether the event thread still has a handler for it.
    pub watched: Arc<(Mutex<bool>, Condvar)>,
}

pub struct Scratch {
    pub _charge: Charge,
    pub _entry: Entry,
}

impl Queues {
    pub fn stop_all(&self) {
        for queue in std::mem::take(&mut *self.live.write()).values() {
            queue.inactivate();
        }
    }
}

impl Queue {
    pub fn shared(&self) -> &AmdQueue {
        // SAFETY: the region is aligned host memory of that size, and holds only atomics.
        unsafe { &*(self.descriptor.0.address() as *const AmdQueue) }
    }

    pub fn inactivate(&self) {
        self.hardware.stop();
        self.active.lock().take();
    }
}
