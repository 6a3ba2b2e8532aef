//! Graphs, and their instances. An instance is one graph of `hsa-runtime`, unless the host has a part
//! in it: a host function, or pageable memory, which HIP reads or writes anew at each launch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hsa_runtime::{Arguments, Device, Node, Untyped};

use crate::memory::{self, Kind};
use crate::status::{Result, Status, report};
use crate::stream::HipStream;
use crate::work::{Launch, Work};

/// What a `hipGraph_t` points at. A `hipGraphNode_t` is the address of one of its nodes.
#[derive(Default)]
pub struct Graph {
    nodes: Vec<Arc<Work>>,
    addresses: HashSet<usize>,
}

impl Graph {
    /// In an order in which they can run.
    pub fn nodes(&self) -> &[Arc<Work>] {
        &self.nodes
    }

    pub fn has(&self, node: *const Work) -> bool {
        self.addresses.contains(&node.addr())
    }

    pub fn push(&mut self, work: Work) -> *const Work {
        let work = Arc::new(work);
        let node = Arc::as_ptr(&work);
        self.addresses.insert(node.addr());
        self.nodes.push(work);
        node
    }
}

/// What a `hipGraphExec_t` points at.
pub struct Instance {
    steps: Vec<Step>,
    /// The step and the node of each launch, by the address of its node in the graph.
    launches: HashMap<usize, (usize, Node<Untyped>)>,
    /// The nodes whose allocations it does not free, by the memory's address.
    left: HashMap<u64, Arc<Work>>,
    /// The addresses that it frees and has not allocated.
    freed: Vec<u64>,
    device: Device,
    /// They keep their addresses from being reused, and the graph's own memory alive.
    nodes: Vec<Arc<Work>>,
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
    pub unsafe fn new(graph: &Graph, current: &Device) -> Result<Self> {
        let nodes = graph.nodes();
        let kernels = nodes
            .iter()
            .filter(|work| matches!(***work, Work::Launch(_)));
        let device = kernels.chain(nodes).find_map(|work| work.device());
        let device = device.unwrap_or(current).clone();
        let (mut left, mut freed) = (HashMap::new(), Vec::new());
        let (mut steps, mut launches) = (Vec::new(), HashMap::new());
        for work in nodes {
            match &**work {
                Work::Allocate(own) => drop(left.insert(own.memory.address(), work.clone())),
                Work::Free(memory) if left.remove(&memory.address()).is_none() => {
                    freed.push(memory.address());
                }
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
                    Box::new(device.graph())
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
            freed,
            device,
            nodes: nodes.to_vec(),
        })
    }

    pub fn launch(&self, stream: &HipStream) -> Result {
        for node in self.left.values() {
            if let Work::Allocate(reservation) = &**node {
                reservation.hand_over()?;
            }
        }
        for &address in &self.freed {
            memory::withdraw(address, Kind::is_allocated)?;
        }
        stream.submit(|stream| {
            // Copies and fills can go on any device's stream.
            if self.launches.is_empty() && *stream.device() != self.device {
                // SAFETY: promised when the instance was made.
                return (self.nodes.iter()).try_for_each(|work| unsafe { work.run(stream) });
            }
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
