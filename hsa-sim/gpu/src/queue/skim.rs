//! Completes packets without executing or checking them, so that benchmarks measure only the host.

use std::sync::Arc;
use std::sync::atomic::Ordering::*;

use super::packet::Body;
use super::{QueueError, QueueErrorKind, Shared};
use crate::Halted;
use crate::lane::{Task, Work};

pub(super) struct Skimmer {
    next: u64,
    /// Stands for every packet in a message.
    work: Arc<Work>,
}

impl Skimmer {
    pub fn new(queue: &Shared, next: u64) -> Self {
        let work = Work::new(&queue.machine, &queue.lane, Task::Command("a packet"));
        Self { next, work }
    }

    pub fn poll(&mut self, queue: &Shared) -> bool {
        let first = self.next;
        let live = queue.lane.check(&queue.machine).is_ok() && !queue.suspended.load(Acquire);
        if live && self.skim(queue).is_err() {
            queue.lane.stop();
        }
        self.next != first
    }

    fn skim(&mut self, queue: &Shared) -> Result<(), Halted> {
        let Shared { machine, ring, .. } = queue;
        // At most a ringful, so that one busy queue cannot starve the others.
        for _ in 0..ring.size {
            let Some(slot) = ring.peek(self.next) else {
                break;
            };
            match slot.body() {
                Body::Dispatch(_) | Body::Commands { .. } => {}
                Body::Barrier(barrier) => {
                    if !barrier.is_met(|signal| machine.load_signal(&self.work, signal))? {
                        break;
                    }
                }
                Body::Unknown | Body::UnknownVendor => {
                    let kind = QueueErrorKind::PacketFormat;
                    let message = format!("{} has the header {:#x}", self.work, slot.0[0]);
                    queue.report(&self.work, &QueueError { kind, message });
                    return Err(Halted);
                }
            }
            ring.consume(machine, self.next, &slot);
            self.next += 1;
            ring.set_read_index(self.next);
            if slot.completion() != 0 {
                ring.complete(machine, &self.work, slot.completion(), None)?;
            }
        }
        Ok(())
    }
}
