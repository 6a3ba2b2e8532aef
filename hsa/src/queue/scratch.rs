//! Takes the scratch back from a queue that is stopped but cannot be destroyed.
//!
//! A queue's firmware asks for scratch, and returns it, by storing a code in the queue's inactive
//! signal. ROCr's event thread acts on the code and stores 0 (`DynamicQueueEventsHandler` in
//! `amd_aql_queue.cpp`). Once the queue is off the GPU, the host can do the firmware's part.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::back_off;
use crate::{ErrorKind, Queue};

/// The handler waits for a code.
const IDLE: i64 = 0;
/// The handler has reported an error and is gone. With a driver before Linux 6.5, which reports
/// traps through this signal, that follows every failure.
const ENDED: i64 = -1;
/// The firmware's code for returning scratch.
const RETURN_SCRATCH: i64 = 512;

/// How long ROCr's event thread may take to answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// What ROCr's handler for a stopped queue is doing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Handler {
    Idle,
    Ended,
    /// It did not answer in time, and may still read the ring.
    Busy,
}

impl Queue {
    /// The queue is inactive, and the caller keeps other threads from doing this too.
    pub(super) fn return_scratch(&self) -> Handler {
        let handler = self.settled_handler();
        let can_ask = self.hardware.holds_scratch()
            || self.may_hide_scratch() && self.gpu.runtime().release().can_release_absent_scratch();
        if handler != Handler::Idle || !can_ask {
            return handler;
        }
        self.hardware.store_inactive_signal(RETURN_SCRATCH);
        self.settled_handler()
    }

    /// Whether it may still hold scratch after [`return_scratch`](Self::return_scratch). If so,
    /// that is counted for the error of a later dispatch that finds no room.
    pub(super) fn strand_scratch(&self, handler: Handler) -> bool {
        // ROCr lets go of the old scratch before it tries for more, and leaves the size behind.
        let has_run_out = self.error().map(|it| it.kind()) == Some(ErrorKind::ScratchExhausted);
        if has_run_out {
            return false;
        }
        let was_asked =
            handler == Handler::Idle && self.gpu.runtime().release().can_release_absent_scratch();
        let may_hold = self.hardware.holds_scratch() || self.may_hide_scratch() && !was_asked;
        let stranded = &self.gpu.data().queues.with_stranded_scratch;
        stranded.fetch_add(may_hold.into(), Relaxed);
        may_hold
    }

    /// A profiler's queue is a copy, which never shows the scratch of the real one.
    fn may_hide_scratch(&self) -> bool {
        self.watch.has_used_scratch.load(Relaxed)
    }

    /// Polls, because sleeping on this signal would take the event thread's wake-up.
    fn settled_handler(&self) -> Handler {
        let deadline = Instant::now() + PATIENCE;
        let mut attempt = 0;
        loop {
            match self.hardware.load_inactive_signal() {
                IDLE => return Handler::Idle,
                ENDED => return Handler::Ended,
                _ if Instant::now() >= deadline => return Handler::Busy,
                _ => back_off(attempt),
            }
            attempt += 1;
        }
    }
}
