//! The unfinished copies of a [`CopyQueue`](super::CopyQueue), and the waits of callers for them.
//!
//! ROCr spins inside the call until its ring has room, however long that takes. So do these waits,
//! but one that is sure or all but sure never to end is reported.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::lane::Lane;
use crate::{Check, Halted, Machine, Violation};

/// How long the whole machine may stand still under a waiting caller.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Counts {
    /// The room taken by copies that have not started.
    in_ring: u64,
    submitted: u64,
    finished: u64,
}

pub(super) struct Backlog {
    capacity: u64,
    counts: Mutex<Counts>,
    changed: Condvar,
}

/// A copy's place in the backlog. Dropping it finishes the copy.
pub(super) struct Place {
    backlog: Arc<Backlog>,
    size: u64,
}

impl Backlog {
    pub fn new(capacity: u64) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            counts: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        let counts = self.counts.lock();
        counts.finished == counts.submitted
    }

    /// Waits for room. Only one thread at a time may call this.
    pub fn enter(
        self: &Arc<Self>,
        machine: &Machine,
        lane: &Lane,
        size: u64,
    ) -> Result<Place, Halted> {
        let size = size.min(self.capacity);
        let what = "a copy waits for room in the full ring";
        self.wait(machine, lane, what, |it| it.in_ring + size <= self.capacity)?;
        let mut counts = self.counts.lock();
        counts.in_ring += size;
        counts.submitted += 1;
        let backlog = self.clone();
        Ok(Place { backlog, size })
    }

    pub fn drain(&self, machine: &Machine, lane: &Lane, caller: &str) -> Result<(), Halted> {
        let submitted = self.counts.lock().submitted;
        let what = format!("{caller} waits for the earlier copies");
        self.wait(machine, lane, &what, |it| it.finished >= submitted)
    }

    fn wait(
        &self,
        machine: &Machine,
        lane: &Lane,
        what: &str,
        is_over: impl Fn(&Counts) -> bool,
    ) -> Result<(), Halted> {
        let report = |check, why: &str| {
            let message = format!("{what} of {} on GPU {}, {why}", lane.name, lane.gpu);
            machine.record(Violation::new(check, lane.gpu, 0, message))
        };
        let (mut moment, mut still_since) = (machine.moment(), Instant::now());
        let mut counts = self.counts.lock();
        while !is_over(&counts) {
            if machine.is_frozen(lane.gpu) {
                return report(Check::Crash, "which has faulted: ROCr would spin for ever");
            }
            if machine.is_held() || machine.moment() != moment {
                (moment, still_since) = (machine.moment(), Instant::now());
            } else if still_since.elapsed() > PATIENCE {
                let why = format!(
                    "and nothing has run for {PATIENCE:?}: ROCr spins in this call, so the copies' \
                     dependencies must not need the caller"
                );
                report(Check::Deadlock, &why)?;
            }
            self.changed.wait_for(&mut counts, LOOK_EVERY);
        }
        Ok(())
    }
}

impl Place {
    /// The copy has started, and the ring's read index has passed it.
    pub fn leave_ring(&mut self) {
        self.backlog.counts.lock().in_ring -= std::mem::take(&mut self.size);
        self.backlog.changed.notify_all();
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.backlog.counts.lock().finished += 1;
        self.leave_ring();
    }
}
