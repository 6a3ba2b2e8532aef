//! The one thread that runs async handlers, scratch growth and queue callbacks, as in ROCr.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use hsa_sys::*;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::status::{Failure, Result, require};

/// How often signals without an event are looked at.
const POLL: Duration = Duration::from_micros(500);

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this is one of the threads on which the runtime calls the program.
pub fn in_callback() -> bool {
    IN_CALLBACK.get()
}

pub fn enter_callback_thread() {
    IN_CALLBACK.set(true);
}

/// What came of one look at a handler's signal.
pub enum Look {
    /// Its condition does not hold.
    NotYet,
    /// It has run, and wants to be called again.
    Again,
    Done,
}

pub type Handler = Box<dyn FnMut() -> Look + Send>;

#[derive(Default)]
struct State {
    /// By signal. An entry stays, empty, while its handlers run.
    waiting: HashMap<u64, Vec<Handler>>,
    changed: BTreeSet<u64>,
    polled: BTreeSet<u64>,
    thread: Option<JoinHandle<()>>,
    stopped: bool,
}

#[derive(Default)]
pub struct Handlers {
    state: Mutex<State>,
    news: Condvar,
}

impl Handlers {
    /// Has `handler` look at a signal whenever that changes, or all the time if it `is_polled`.
    pub fn add(self: &Arc<Self>, signal: u64, is_polled: bool, handler: Handler) -> Result {
        let mut state = self.state.lock();
        require(!state.stopped, HSA_STATUS_ERROR_NOT_INITIALIZED)?;
        if state.thread.is_none() {
            let handlers = self.clone();
            let builder = std::thread::Builder::new().name("sim events".into());
            let thread = builder.spawn(move || handlers.serve());
            let failure = |error| Failure::new(HSA_STATUS_ERROR_OUT_OF_RESOURCES, error);
            state.thread = Some(thread.map_err(failure)?);
        }
        if is_polled {
            state.polled.insert(signal);
        }
        state.waiting.entry(signal).or_default().push(handler);
        state.changed.insert(signal);
        self.news.notify_one();
        Ok(())
    }

    pub fn signal_changed(&self, signal: u64) {
        let mut state = self.state.lock();
        if state.waiting.contains_key(&signal) {
            state.changed.insert(signal);
            self.news.notify_one();
        }
    }

    fn serve(&self) {
        enter_callback_thread();
        let (mut state, mut last) = (self.state.lock(), 0);
        while !state.stopped {
            // In turn, so that a handler that fires for ever does not starve the others.
            let next = state.changed.range(last + 1..).next();
            if let Some(&signal) = next.or(state.changed.first()) {
                last = signal;
                self.look_at(signal, &mut state);
            } else if state.polled.is_empty() {
                self.news.wait(&mut state);
            } else {
                self.news.wait_for(&mut state, POLL);
                let State {
                    changed, polled, ..
                } = &mut *state;
                changed.extend(&*polled);
            }
        }
    }

    fn look_at(&self, signal: u64, state: &mut MutexGuard<'_, State>) {
        state.changed.remove(&signal);
        let mut handlers = std::mem::take(state.waiting.entry(signal).or_default());
        let mut rearmed = false;
        MutexGuard::unlocked(state, || {
            handlers.retain_mut(|handler| {
                let look = handler();
                rearmed |= matches!(look, Look::Again);
                !matches!(look, Look::Done)
            });
        });
        let waiting = state.waiting.entry(signal).or_default();
        waiting.append(&mut handlers);
        if waiting.is_empty() {
            state.waiting.remove(&signal);
            state.polled.remove(&signal);
        } else if rearmed {
            state.changed.insert(signal);
        }
    }

    /// Ends the thread, and drops the handlers uncalled.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.stopped = true;
        self.news.notify_one();
        if let Some(thread) = state.thread.take() {
            let _ = MutexGuard::unlocked(&mut state, || thread.join());
        }
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        drop(waiting);
    }
}
