//! What is submitted: one operation, and the work that it stands for.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hsa::{Dispatch, LaunchUses, Packet, Result, Ticket};

use super::class::QueueClass;
use super::engine::EngineCopy;
use super::external::Handover;
use super::timeline::SyncPoint;
use crate::order::{Dependencies, Footprint, StreamId};
use crate::services::{Binding, QueueKey};
use crate::sync::{Job, Workers};
use crate::tool::Pending;

/// Work with everything that it must follow, its stream's previous operation included.
pub(crate) struct Operation {
    pub(crate) stream: StreamId,
    pub(crate) class: QueueClass,
    /// That previous operation, whose hardware queue it joins while that is busy.
    pub(crate) previous: Option<SyncPoint>,
    pub(crate) after: Dependencies<SyncPoint>,
    pub(crate) work: Work,
    pub(crate) observer: Option<Observer>,
    /// Tells a sanitizer when it was submitted, however much later it starts.
    pub(crate) ticket: Option<Box<Ticket>>,
}

pub(crate) enum Work {
    /// Nothing but its place in the order.
    Barrier,
    /// A barrier that somebody is going to wait for.
    Checkpoint,
    /// A checkpoint that releases at system scope whatever came before it, for a failed queue
    /// whose last kernels have left their results in the GPU's cache.
    Release,
    Launch(Box<Launch>),
    Batch(Arc<Batch>),
    Handover(Arc<Handover>),
    Copy(Box<EngineCopy>),
    Callback(Job),
}

impl Operation {
    /// Takes out all that is needed to start it again, once it has gone to a hardware queue.
    #[inline]
    pub(super) fn take(&mut self) -> Self {
        Self {
            stream: self.stream,
            class: std::mem::take(&mut self.class),
            // On a backlog it follows the operation before it in any case.
            previous: None,
            after: std::mem::take(&mut self.after),
            work: std::mem::replace(&mut self.work, Work::Barrier),
            observer: None,
            ticket: self.ticket.take(),
        }
    }
}

impl Work {
    /// The class of queue that it needs, whatever its stream's is.
    #[inline]
    pub(crate) fn class(&self) -> Option<QueueClass> {
        let Self::Launch(launch) = self else {
            return None;
        };
        Some(match launch.cooperation? {
            Cooperation::Atomics => QueueClass::Cooperative,
            Cooperation::GlobalWaveSync(_) => QueueClass::GlobalWaveSync,
        })
    }
}

/// What a queue needs to know of a kernel, besides its packet and arguments.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    /// The size and alignment of its argument block.
    pub(crate) kernarg: (usize, usize),
    pub(crate) footprint: Footprint,
}

/// A kernel whose arguments have yet to be placed on a queue.
#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) kernel: Kernel,
    pub(crate) packet: Dispatch,
    pub(crate) arguments: Vec<u8>,
    pub(crate) binder: Option<Arc<dyn Binder>>,
    pub(crate) cooperation: Option<Cooperation>,
    /// Its packet must have a signal, since an event may rely on the one that it had on a failed queue.
    pub(crate) needs_signal: bool,
    /// What a sanitizer is told of it.
    pub(crate) uses: Option<Arc<LaunchUses>>,
}

/// How the groups of a cooperative launch wait for one another. Its argument block ends with
/// [`GRID_STATE_SIZE`] bytes that describe the grid.
#[derive(Clone, Copy)]
pub(crate) enum Cooperation {
    /// Through atomics on those bytes.
    Atomics,
    /// Through the hardware's barrier, which the kernel with this object sets up from those bytes.
    GlobalWaveSync(u64),
}

pub(crate) const GRID_STATE_SIZE: usize = 128;

impl Launch {
    pub(crate) fn new(
        kernel: Kernel,
        binder: Option<Arc<dyn Binder>>,
        arguments: Vec<u8>,
        packet: Dispatch,
    ) -> Self {
        Self {
            kernel,
            packet,
            arguments,
            binder,
            cooperation: None,
            needs_signal: false,
            uses: None,
        }
    }

    /// A kernel whose arguments `encode` writes.
    pub(crate) fn encode(
        kernel: Kernel,
        binder: Option<Arc<dyn Binder>>,
        encode: impl FnOnce(&mut [u8]) -> Result<Dispatch>,
    ) -> Result<Self> {
        let mut arguments = vec![0; kernel.kernarg.0];
        let packet = encode(&mut arguments)?;
        Ok(Self::new(kernel, binder, arguments, packet))
    }
}

/// Completes the arguments of a kernel that needs device services or its queue's address.
pub(crate) trait Binder: Send + Sync {
    /// Fills them in. The binding is kept until the kernel has stopped.
    fn bind(&self, arguments: &mut [u8], queue: QueueKey, address: u64) -> Result<Option<Binding>>;
}

/// Dispatch packets built ahead of time, whose arguments lie elsewhere. They fit in half a ring.
#[derive(Clone)]
pub(crate) struct Batch {
    pub(crate) packets: Vec<Packet>,
    /// The first packet again, in case it needs more fences than it was built with.
    pub(crate) first: Dispatch,
    pub(crate) footprint: Footprint,
}

/// Receives the device's time at the end of an operation.
pub(crate) type Stamp = Arc<OnceLock<Result<Duration>>>;

/// Who wants the device's times of an operation.
#[derive(Clone)]
pub(crate) enum Observer {
    Event(Stamp),
    Trace(Pending),
}

impl Observer {
    /// An event has its time when this returns. A tool gets its record on a worker thread.
    pub(super) fn report(self, times: Result<Range<Duration>>, workers: &Workers) {
        match self {
            Self::Event(stamp) => _ = stamp.set(times.map(|times| times.end)),
            Self::Trace(pending) => {
                workers.post_in_order(move || pending.finish(times.as_ref().cloned()));
            }
        }
    }
}
