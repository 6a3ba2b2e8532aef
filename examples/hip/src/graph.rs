//! Graphs, and their instances. An instance is one graph of `hsa-runtime`, unless the host has a part
//! in it: a host function, or pageable memory, which HIP reads or writes anew at each launch.

use std::collections::HashMap;
use std::sync::Arc;

use hsa_runtime::{Arguments, Device, Node, Untyped};

use crate::memory::{self, Kind, Memory};
use crate::status::{Result, Status, report};
use crate::stream::HipStream;
use crate::work::{Launch, Work};

/// What a `hipGraph_t` points at, in an order in which its nodes can run. A `hipGraphNode_t` is the address of one of these.
pub type Graph = Vec<Arc<Work>>;

/// What a `hipGraphExec_t` points at.
pub struct Instance {
    steps: Vec<Step>,
    /// The step and the node of each launch, by the address of its node in the graph.
    launches: HashMap<usize, (usize, Node<Untyped>)>,
    /// The memory that it allocates and does not free, by address.
    left: HashMap<u64, Memory>,
    /// Keeps the nodes' addresses from being reused, and the graph's own memory alive.
    _nodes: Graph,
}

enum Step {
    OnDevice(Box<hsa_runtime::Graph>),
    WithHost(Arc<Work>),
}

impl Instance {
    /// It is for the device of its kernels, or else of its memory, or else for `current`.
    ///
    /// # Safety
    /// What [`Work::run`] requires must hold at every launch.
    pub unsafe fn new(nodes: &Graph, current: &Device) -> Result<Self> {
        let kernels = nodes
            .iter()
            .filter(|work| matches!(***work, Work::Launch(_)));
        let device = kernels.chain(nodes).find_map(|work| work.device());
        let mut left = HashMap::new();
        let (mut steps, mut launches) = (Vec::new(), HashMap::new());
        for work in nodes {
            match &**work {
                Work::Allocate(memory) => drop(left.insert(memory.address(), memory.clone())),
                Work::Free(memory) => drop(left.remove(&memory.address())),
                _ => {}
            }
            if work.needs_host() {
                steps.push(Step::WithHost(work.clone()));
                continue;
            }
            let mut graph = match steps.pop() {
                Some(Step::OnDevice(graph)) => graph,
                other => {
                    steps.extend(other);
                    Box::new(device.unwrap_or(current).graph())
                }
            };
            if let Work::Launch(launch) = &**work {
                let arguments = Arguments::packed_ref(&launch.arguments);
                // SAFETY: the caller's promise.
                let node = unsafe { graph.launch(&launch.function.kernel, launch.grid, arguments) };
                launches.insert(Arc::as_ptr(work).addr(), (steps.len(), node?));
            } else {
                // SAFETY: the caller's promise.
                graph.record(|stream| unsafe { work.run(stream) })?;
            }
            steps.push(Step::OnDevice(graph));
        }
        Ok(Self {
            steps,
            launches,
            left,
            _nodes: nodes.clone(),
        })
    }

    pub fn launch(&self, stream: &HipStream) -> Result {
        // The program may have freed these since the last launch.
        for (&address, memory) in &self.left {
            if memory::find(address).is_none() {
                memory::publish(memory, Kind::Device)?;
            }
        }
        stream.submit(|stream| {
            self.steps.iter().try_for_each(|step| match step {
                Step::OnDevice(graph) => stream.replay(graph),
                // SAFETY: promised when the instance was made.
                Step::WithHost(work) => unsafe { work.run(stream) },
            })
        })
    }

    /// Replaces a launch's grid and arguments. Its kernel must stay.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    pub unsafe fn update(&mut self, node: &Work, new: &Launch) -> Result {
        let found = self.launches.get(&std::ptr::from_ref(node).addr());
        let (Some((step, handle)), Work::Launch(old)) = (found, node) else {
            return Err(Status::INVALID_VALUE);
        };
        match &mut self.steps[*step] {
            Step::OnDevice(graph) if Arc::ptr_eq(&old.function, &new.function) => {
                let arguments = Arguments::packed_ref(&new.arguments);
                // SAFETY: the caller's promise.
                Ok(unsafe { graph.update_launch(handle, new.grid, arguments) }?)
            }
            _ => {
                report("a node's kernel cannot be changed");
                Err(Status::NOT_SUPPORTED)
            }
        }
    }
}
