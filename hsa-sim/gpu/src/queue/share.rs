//! A queue's share of its GPU: its priority, its compute units, and the barriers between groups.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use hsa_sim_isa::GridBarriers;

use crate::{Chip, MAX_GPUS, Machine};

/// amdkfd's priorities are 0 to this.
pub const HIGHEST_PRIORITY: u32 = 15;
/// The priority of a new queue.
pub const NORMAL_PRIORITY: u32 = 7;

/// A dispatch keeps the share that its queue had when it was launched.
#[derive(Clone)]
pub(crate) struct Share {
    pub priority: u32,
    /// The compute units that it may use. With none, no group ever starts.
    pub units: Arc<[u32]>,
    pub barriers: Option<Arc<GridBarriers>>,
}

impl Share {
    /// That of a new queue: the whole GPU.
    pub fn new(chip: Chip) -> Self {
        Self {
            priority: NORMAL_PRIORITY,
            units: (0..chip.compute_units()).collect(),
            barriers: None,
        }
    }
}

/// For each GPU and priority, the dispatches that have a group ready to start.
///
/// As on hardware, a priority decides only whose groups start next. A dispatch that has started
/// all that it can holds nobody up, so it may wait for one of lower priority.
#[derive(Default)]
pub(crate) struct Contenders([[AtomicU32; HIGHEST_PRIORITY as usize + 1]; MAX_GPUS]);

/// Counts a dispatch among the [`Contenders`] until it is dropped.
pub(super) struct Contender {
    machine: Arc<Machine>,
    gpu: usize,
    priority: usize,
}

impl Contender {
    pub fn new(machine: &Arc<Machine>, gpu: usize, priority: u32) -> Self {
        let priority = priority as usize;
        machine.contenders.0[gpu][priority].fetch_add(1, SeqCst);
        Self {
            machine: machine.clone(),
            gpu,
            priority,
        }
    }

    pub fn is_outranked(&self) -> bool {
        let higher = &self.machine.contenders.0[self.gpu][self.priority + 1..];
        higher.iter().any(|count| count.load(SeqCst) != 0)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.machine.contenders.0[self.gpu][self.priority].fetch_sub(1, SeqCst);
    }
}
