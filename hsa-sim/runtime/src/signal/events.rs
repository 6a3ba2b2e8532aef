//! The driver's events, through which a change of a signal wakes the host.

use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::handlers::Handlers;
use crate::ledger::{Entry, Resource};

pub const MOST_EVENTS: u32 = 4096;

#[derive(Default)]
struct Event {
    /// The handle of the signal that has it.
    signal: AtomicU64,
    lock: Mutex<()>,
    raised: Condvar,
}

pub struct Events {
    all: Vec<Event>,
    free: Mutex<Vec<u32>>,
    ran_out: AtomicBool,
    pub handlers: Arc<Handlers>,
}

impl Default for Events {
    fn default() -> Self {
        Self {
            all: (0..MOST_EVENTS).map(|_| Event::default()).collect(),
            // An id of 0 stands for no event.
            free: Mutex::new((1..MOST_EVENTS).rev().collect()),
            ran_out: AtomicBool::new(false),
            handlers: Arc::default(),
        }
    }
}

impl Events {
    pub fn take(self: &Arc<Self>, signal: u64) -> Option<EventSlot> {
        let mut free = self.free.lock();
        let id = *free.last()?;
        let entry = Entry::new(Resource::Event, 1).ok()?;
        free.pop();
        self.all[id as usize].signal.store(signal, SeqCst);
        Some(EventSlot {
            id,
            events: self.clone(),
            _entry: entry,
        })
    }

    pub fn first_runs_out(&self) -> bool {
        !self.ran_out.swap(true, Relaxed)
    }

    pub fn raise(&self, id: u32) {
        if let Some(event) = self.all.get(id as usize) {
            drop(event.lock.lock());
            event.raised.notify_all();
            self.handlers.signal_changed(event.signal.load(SeqCst));
        }
    }
}

/// An event that a signal holds.
pub struct EventSlot {
    pub id: u32,
    events: Arc<Events>,
    _entry: Entry,
}

impl EventSlot {
    pub fn raise(&self) {
        self.events.raise(self.id);
    }

    /// Sleeps until the event is raised, unless `ready` holds already.
    pub fn sleep(&self, at_most: Duration, ready: impl FnOnce() -> bool) {
        let event = &self.events.all[self.id as usize];
        let mut lock = event.lock.lock();
        if !ready() {
            event.raised.wait_for(&mut lock, at_most);
        }
    }
}

impl Drop for EventSlot {
    fn drop(&mut self) {
        self.events.free.lock().push(self.id);
    }
}
