//! Blocks whose addresses have been handed out. Any kernel on any GPU may use one, unseen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hsa::{Agent, ErrorKind};

use super::block::{Block, Mapping, NO_GPU};
use crate::order::{Access, StreamId};
use crate::queue::Context;
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) struct Exposures(Mutex<State>);

#[derive(Default)]
struct State {
    /// The open GPUs, with their numbers.
    gpus: Vec<(usize, Agent)>,
    /// By the mapping's own address, since two blocks may wrap the same foreign memory.
    mappings: BTreeMap<usize, Arc<Mapping>>,
}

impl Exposures {
    /// Lets a GPU that has just been opened reach all exposed memory, now and later.
    pub(crate) fn add_gpu(&self, index: usize, agent: &Agent) {
        let mut state = self.0.lock();
        for mapping in state.mappings.values() {
            grant(mapping, index, agent);
        }
        state.gpus.push((index, agent.clone()));
    }

    /// Lets every open GPU that has a path to the block reach it.
    pub(crate) fn expose(&self, block: &Block, context: &Context) {
        let mut state = self.0.lock();
        if block.is_exposed() {
            return;
        }
        for (index, agent) in &state.gpus {
            grant(&block.mapping, *index, agent);
        }
        (state.mappings).insert(Arc::as_ptr(&block.mapping).addr(), block.mapping.clone());
        context.add_exposed_memory();
        block.local_to.store(NO_GPU, Ordering::Release);
        block.exposed.store(true, Ordering::Release);
    }

    /// Ends the exposure of a block whose address no work uses but that which its tracker knows.
    pub(crate) fn revoke(&self, block: &Block, context: &Context) {
        let mut state = self.0.lock();
        if block.exposed.swap(false, Ordering::AcqRel) {
            state.mappings.remove(&Arc::as_ptr(&block.mapping).addr());
            context.remove_exposed_memory();
        }
    }

    /// Ends the exposure of a block that has been dropped. All work submitted so far may have its
    /// address, so the block is in use until that has stopped.
    pub(crate) fn conceal(&self, block: &mut Block, context: &Context) {
        self.revoke(block, context);
        let (size, hazards) = (block.size, block.tracker.get_mut());
        for tail in context.tails() {
            let stream = tail.follower().unwrap_or(StreamId::UNKNOWN);
            hazards.commit(stream, 0..size, Access::Read, tail);
        }
    }
}

fn grant(mapping: &Mapping, index: usize, agent: &Agent) {
    match mapping.grant(index, agent) {
        Err(error) if error.kind() != ErrorKind::Unsupported => {
            tracing::warn!(%error, "a GPU cannot use the address of a buffer");
        }
        _ => {}
    }
}
