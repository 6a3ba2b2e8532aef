//! Taking back the operations of a ring that will never run them.

use std::sync::Arc;

use hsa::Result;
use smallvec::{SmallVec, smallvec};

use super::{EventWait, KernelBackup, Ring};
use crate::order::{Dependency, StreamId, finished_before};
use crate::queue::class::QueueClass;
use crate::queue::external::Handover;
use crate::queue::operation::{Launch, Observer, Operation, Work};

/// What a ring held after some packet.
pub(in crate::queue) struct Withdrawn {
    /// The operations that were behind a barrier, with their values, in order.
    pub(in crate::queue) operations: Vec<(u64, Operation)>,
    /// The observers of the earlier ones, of which nothing else is kept.
    pub(in crate::queue) observers: Vec<Observer>,
    /// The earlier ones that somebody outside may be waiting for.
    pub(in crate::queue) handovers: Vec<Arc<Handover>>,
}

impl Ring {
    /// The last packet before the first barrier that waits for a withdrawn fence.
    pub(in crate::queue) fn first_dead_end(&self) -> Option<u64> {
        let dead = self
            .waits
            .iter()
            .find(|wait| wait.fence.is_withdrawn() && !wait.fence.has_fired());
        dead.map(|wait| wait.before)
    }

    /// The last packet that a mark of arrival shows to have finished, or else the last proven.
    pub(in crate::queue) fn last_arrival(&self) -> u64 {
        let count = self.arrivals.as_ref().map(|it| it.signal.load());
        let marked = self.waits.iter().filter(|wait| wait.arrival.is_some());
        let arrived = marked.take_while(|wait| count <= wait.arrival).last();
        arrived.map_or(self.proven, |wait| self.proven.max(wait.before))
    }

    /// The last packet that has surely finished.
    pub(in crate::queue) fn finished(&self) -> u64 {
        finished_before(self.last_taken(), self.last_arrival())
    }

    /// Takes the queue off the GPU.
    pub(in crate::queue) fn stop(&self) -> Result<()> {
        // A queue that cannot be stopped ends all GPU work, so it is worth a second try.
        self.queue.stop().or_else(|_| self.queue.stop())
    }

    /// Takes back everything after the packet `last`. None of it may be able to run.
    pub(in crate::queue) fn withdraw_after(&mut self, last: u64) -> Withdrawn {
        let kept = self.backups.partition_point(|it| it.value <= last);
        let backups = self.backups.split_off(kept).into_iter();
        let mut operations = Vec::from_iter(backups.map(|it| (it.value, it.operation)));
        let kept = self.kernel_backups.partition_point(|it| it.value <= last);
        let kernels = self.kernel_backups.split_off(kept).into_iter();
        operations.extend(kernels.map(|it| (it.value, self.restore(it))));
        let waits = self.waits.iter_mut().filter(|it| it.value > last);
        let waits = Vec::from_iter(waits.filter_map(|it| Some((it.value, it.backup.take()?))));
        operations.extend((waits.into_iter()).map(|(value, it)| (value, self.restore_wait(it))));
        operations.sort_by_key(|(value, _)| *value);
        let (restored, mut observers) = (operations.len(), Vec::new());

        let kept = self.checkpoints.partition_point(|it| it.value <= last);
        for checkpoint in self.checkpoints.split_off(kept) {
            checkpoint.fence.withdraw();
            self.withdrawn
                .push((checkpoint.fence, checkpoint.is_awaited));
            let value = checkpoint.value;
            match operations[..restored].binary_search_by_key(&value, |(value, _)| *value) {
                Ok(index) => {
                    let operation = &mut operations[index].1;
                    operation.observer = checkpoint.observer;
                    if let Work::Launch(launch) = &mut operation.work {
                        launch.needs_signal = true;
                    }
                }
                Err(0) => observers.extend(checkpoint.observer),
                // An event still has to end before the work that was submitted after it.
                Err(_) => operations.push((value, self.internal(Work::Checkpoint))),
            }
        }
        operations.sort_by_key(|(value, _)| *value);

        let first_restored = operations.first().map_or(u64::MAX, |(value, _)| *value);
        let kept = self.handovers.partition_point(|(value, _)| *value <= last);
        let handovers = self.handovers.split_off(kept).into_iter();
        let handovers = handovers.filter(|(value, _)| *value < first_restored);
        Withdrawn {
            operations,
            observers,
            handovers: handovers.map(|(_, handover)| handover).collect(),
        }
    }

    /// The operations that somebody outside may be waiting for.
    pub(in crate::queue) fn handovers(&self) -> impl Iterator<Item = &Handover> {
        self.handovers.iter().map(|(_, handover)| &**handover)
    }

    fn restore(&self, backup: KernelBackup) -> Operation {
        let arguments = self.kernargs.read(backup.kernarg, backup.kernel.kernarg.0);
        let launch = Launch::new(backup.kernel, None, arguments, backup.packet);
        Operation {
            stream: backup.stream,
            after: smallvec![Dependency::result(backup.previous)],
            ..self.internal(Work::Launch(Box::new(launch)))
        }
    }

    fn restore_wait(&self, wait: EventWait) -> Operation {
        Operation {
            stream: wait.stream,
            after: SmallVec::from_iter([wait.previous, wait.event].map(Dependency::result)),
            ..self.internal(Work::Barrier)
        }
    }

    /// Wakes the threads that sleep on withdrawn fences. The ring must have been stopped. A fence
    /// that another queue waits for is left alone, since dependent kernels would run.
    pub(in crate::queue) fn wake_sleepers(&self) {
        for (fence, _) in self.withdrawn.iter().filter(|(_, is_awaited)| !is_awaited) {
            fence.signal().store(0);
        }
    }

    /// Work that recovery adds, which belongs to no stream and follows only its timeline. It goes to
    /// a queue like this one, so that it is not behind the work of strangers.
    pub(in crate::queue) fn internal(&self, work: Work) -> Operation {
        Operation {
            stream: StreamId::UNKNOWN,
            class: match &self.class {
                QueueClass::GlobalWaveSync => QueueClass::Ordinary,
                class => class.clone(),
            },
            previous: None,
            after: SmallVec::new(),
            work,
            observer: None,
            ticket: None,
        }
    }
}
