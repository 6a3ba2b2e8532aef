//! What a piece of work needs left alone until it finishes.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::lane::Work;
use crate::{Block, Halted, Machine};

/// Marks blocks and signals as in flight, until it is dropped.
pub(crate) struct Claims {
    machine: Arc<Machine>,
    work: Arc<Work>,
    blocks: SmallVec<[Arc<Block>; 6]>,
    signals: SmallVec<[u64; 6]>,
}

impl Claims {
    pub fn new(machine: &Arc<Machine>, work: &Arc<Work>) -> Self {
        Self {
            machine: machine.clone(),
            work: work.clone(),
            blocks: SmallVec::new(),
            signals: SmallVec::new(),
        }
    }

    /// Claims the block at an address, if there is one.
    pub fn block(&mut self, address: u64) {
        if self.machine.settings.tracks()
            && let Some(block) = self.machine.memory.find(address)
        {
            let work = self.work.clone();
            block.users.lock().insert(work.order, work);
            self.blocks.push(block);
        }
    }

    pub fn dependency(&mut self, signal: u64) {
        if signal != 0 && self.machine.settings.tracks() {
            self.machine.signals.add_dependent(signal, &self.work);
            self.signals.push(signal);
        }
    }

    pub fn completion(&mut self, signal: u64) -> Result<(), Halted> {
        if signal == 0 || !self.machine.settings.tracks() {
            return Ok(());
        }
        self.signals.push(signal);
        self.machine.add_completer(signal, &self.work)
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        for block in &self.blocks {
            block.users.lock().remove(&self.work.order);
        }
        for &signal in &self.signals {
            self.machine.signals.remove_user(signal, &self.work);
        }
    }
}
