//! Runs users' callbacks off ROCr's event thread. That thread also grows scratch and reports
//! errors for every queue, so one callback that blocked it would stop them all.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;

use crate::{Error, ErrorKind, Result};

pub(crate) type Callback = Box<dyn FnOnce() + Send>;

const THREAD_NAME: &str = "hsa-callbacks";

/// Callbacks that are due or running. They may hold handles.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// The thread that runs callbacks one after another.
#[derive(Clone, Copy)]
pub(crate) struct Worker(&'static Sender<Callback>);

impl Worker {
    /// Starts the thread on first need, from a user's thread so that it has the user's affinity.
    pub(crate) fn get() -> Result<Self> {
        static SENDER: OnceCell<Sender<Callback>> = OnceCell::new();
        let start = || {
            let (sender, receiver) = mpsc::channel();
            thread::Builder::new()
                .name(THREAD_NAME.into())
                .spawn(move || receiver.into_iter().for_each(finish))
                .map(|_| sender)
                .map_err(|error| {
                    Error::caused_by(ErrorKind::OutOfResources, "start a thread", error)
                })
        };
        SENDER.get_or_try_init(start).map(Self)
    }

    pub(crate) fn post(self, callback: Callback) {
        UNFINISHED.fetch_add(1, Ordering::Relaxed);
        // The receiver lives as long as the process.
        _ = self.0.send(callback);
    }
}

/// Runs `callback` on a thread of its own, so that news of a failure waits behind nothing.
pub(crate) fn post_urgent(callback: impl FnOnce() + Clone + Send + 'static) {
    UNFINISHED.fetch_add(1, Ordering::Relaxed);
    let copy = callback.clone();
    let thread = thread::Builder::new().name(THREAD_NAME.into());
    if thread.spawn(move || finish(Box::new(copy))).is_err() {
        finish(Box::new(callback));
    }
}

fn finish(callback: Callback) {
    contain(callback);
    UNFINISHED.fetch_sub(1, Ordering::Release);
}

/// Runs `callback` and stops any panic, which would abort the process on reaching C.
pub(crate) fn contain(callback: impl FnOnce()) {
    let outer = INSIDE.replace(true);
    if let Err(payload) = catch_unwind(AssertUnwindSafe(callback)) {
        // Dropping the payload, and a subscriber to the log, can panic too.
        let report = AssertUnwindSafe(move || {
            drop(payload);
            tracing::error!("a callback panicked");
        });
        std::mem::forget(catch_unwind(report));
    }
    INSIDE.set(outer);
}

/// Whether this thread is in a callback.
pub(crate) fn is_inside() -> bool {
    INSIDE.get()
}

/// Gives callbacks that are due a moment to finish and drop their handles.
pub(crate) fn settle() {
    let deadline = Instant::now() + Duration::from_secs(1);
    while UNFINISHED.load(Ordering::Acquire) != 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}
