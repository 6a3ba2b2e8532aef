//! The kinds of hardware queue, which never stand in for one another.

use std::collections::HashMap;
use std::sync::Arc;

use hsa::{Agent, Error, Priority, Queue, Result};

use crate::sync::Mutex;

#[derive(Clone, Default, PartialEq)]
pub(crate) enum QueueClass {
    #[default]
    Ordinary,
    /// What a stream has asked for. Such queues are released once no stream wants them.
    Special(Arc<Share>),
    /// One for the device, on which cooperative grids take turns. Two of them at once could each
    /// hold compute units that the other needs before it can end.
    Cooperative,
    /// ROCr's cooperative queue, the only one with the hardware's barrier between groups (GWS). It
    /// belongs to the whole process and cannot be stopped, so it never gets a barrier packet for
    /// work that may fail.
    GlobalWaveSync,
}

/// A queue's share of its GPU.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Share {
    pub(crate) priority: Priority,
    /// Sorted.
    pub(crate) compute_units: Option<Vec<u32>>,
    /// Tells a queue that is for one stream alone from all others.
    pub(crate) owner: Option<u64>,
}

/// How many streams there are of each special class.
#[derive(Default)]
pub(super) struct Demand(Mutex<HashMap<Arc<Share>, usize>>);

impl QueueClass {
    /// Whether a device has at most one queue of this class.
    pub(super) fn is_single(&self) -> bool {
        match self {
            Self::Ordinary => false,
            Self::Special(share) => share.owner.is_some(),
            Self::Cooperative | Self::GlobalWaveSync => true,
        }
    }

    /// Whether the launches of any stream come here, and that stream's other work does not.
    pub(crate) fn is_cooperative(&self) -> bool {
        matches!(self, Self::Cooperative | Self::GlobalWaveSync)
    }

    pub(super) fn create_queue(
        &self,
        gpu: &Agent,
        size: u32,
        on_error: impl Fn(Error) + Send + Sync + 'static,
    ) -> Result<Queue> {
        let builder = Queue::builder(gpu).size(size).profiling(true);
        let mut builder = builder.on_error(on_error);
        match self {
            Self::GlobalWaveSync => return Queue::cooperative(gpu),
            Self::Special(share) => {
                builder = builder.priority(share.priority);
                if let Some(units) = &share.compute_units {
                    builder = builder.compute_units(units.iter().copied());
                }
            }
            Self::Ordinary | Self::Cooperative => {}
        }
        builder.build()
    }
}

impl Demand {
    pub(super) fn add(&self, share: &Arc<Share>) {
        *self.0.lock().entry(share.clone()).or_default() += 1;
    }

    pub(super) fn remove(&self, share: &Share) {
        let mut counts = self.0.lock();
        match counts.get_mut(share) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(share),
        }
    }

    pub(super) fn wants(&self, class: &QueueClass) -> bool {
        match class {
            QueueClass::Special(share) => self.0.lock().contains_key(share),
            _ => true,
        }
    }
}
