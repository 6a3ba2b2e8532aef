//! Graphs, and their instances. An instance is one graph of `hsa-runtime`, unless the host has a part
//! in it: a host function, or pageable memory, which HIP reads or writes anew at each launch.

use std::collections::HashMap;
use std::sync::Arc;

use hsa_runtime::{Arguments, Device, Node, Stream, Untyped};

use crate::status::{Result, Status, report};
use crate::work::{Launch, Work};

/// What a `hipGraph_t` points at. A `hipGraphNode_t` is the address of one of these.
pub type Graph = Vec<Arc<Work>>;

/// What a `hipGraphExec_t` points at.
pub struct Instance {
    steps: Vec<Step>,
    /// The step and the node of each launch, by the address of its node in the graph.
    launches: HashMap<usize, (usize, Node<Untyped>)>,
    /// Keeps those addresses from being reused, and the graph's own memory alive.
    _nodes: Graph,
}

enum Step {
    OnDevice(Box<hsa_runtime::Graph>),
    WithHost(Arc<Work>),
}

impl Instance {
    /// It is for the device of its kernels or, if it has none, for `current`.
    ///
    /// # Safety
    /// What [`Work::run`] requires must hold at every launch.
    pub unsafe fn new(nodes: &Graph, current: &Device) -> Result<Self> {
        let device = nodes.iter().find_map(|work| match &**work {
            Work::Launch(launch) => Some(launch.function.kernel.device()),
            _ => None,
        });
        let (mut steps, mut launches) = (Vec::new(), HashMap::new());
        for work in nodes {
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
            _nodes: nodes.clone(),
        })
    }

    pub fn launch(&self, stream: &Stream) -> hsa_runtime::Result<()> {
        self.steps.iter().try_for_each(|step| match step {
            Step::OnDevice(graph) => stream.replay(graph),
            // SAFETY: promised when the instance was made.
            Step::WithHost(work) => unsafe { work.run(stream) },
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
