//! Graphs: work that is recorded once and replayed many times.

mod batch;
mod program;
mod step;

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use hsa::{Error, ErrorKind, Result};
use program::Program;
use step::{Launch, Step};

use crate::device::Device;
use crate::kernel::{Args, Grid, Kernel, SafeKernel};
use crate::memory::{Slice, SliceMut};
use crate::stream::{Stream, check_lengths};
use crate::sync::Mutex;

/// A sequence of kernels and copies, prepared so that a [replay](Stream::replay) costs little more
/// than writing its packets.
///
/// It keeps its buffers and modules alive but does not borrow them: between replays they can be
/// used as usual, and each replay is ordered against that work like any launch.
///
/// ```
/// # hsa::Backend::Sim.set_default();
/// let gpu = hsa_runtime::Device::open(0)?;
/// let stream = gpu.stream()?;
/// let (mut input, mut output) = (gpu.pinned::<u32>(1)?, stream.alloc::<u32>(1)?);
/// let mut graph = gpu.graph();
/// graph.copy(&input, &mut output)?;
/// for round in 0..3 {
///     input.write()?[0] = round;
///     stream.replay(&graph)?;
///     assert_eq!(stream.download(&output)?, [round]);
/// }
/// # Ok::<(), hsa_runtime::Error>(())
/// ```
#[doc(alias = "hipGraphExec_t", alias = "CudaGraph")]
pub struct Graph {
    id: u64,
    steps: Vec<Step>,
    /// Built at the first replay after a change. A replay takes it out, so it holds no lock.
    program: Mutex<Option<Program>>,
    device: Device,
}

/// One launch in a [`Graph`], whose arguments can be replaced.
pub struct Node<P> {
    graph: u64,
    index: usize,
    vouched: bool,
    signature: PhantomData<fn(P) -> P>,
}

impl Device {
    /// An empty graph for this device's kernels.
    pub fn graph(&self) -> Graph {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Graph {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            steps: Vec::new(),
            program: Mutex::default(),
            device: self.clone(),
        }
    }
}

impl Graph {
    /// Appends a launch, checked like [`Stream::launch`].
    ///
    /// # Safety
    ///
    /// What [`Stream::launch`] requires must hold at every replay, whatever the buffers then hold.
    #[track_caller]
    pub unsafe fn launch<P>(
        &mut self,
        kernel: &Kernel<P>,
        grid: Grid,
        args: impl Args<P>,
    ) -> Result<Node<P>> {
        let launch = Launch::new(&self.device, &kernel.plan, grid, &args)?;
        self.push(Step::Launch(launch));
        Ok(Node {
            graph: self.id,
            index: self.steps.len() - 1,
            vouched: false,
            signature: PhantomData,
        })
    }

    /// Appends a launch of a kernel that has been vouched for.
    #[track_caller]
    pub fn run<P>(
        &mut self,
        kernel: &SafeKernel<P>,
        grid: Grid,
        args: impl Args<P>,
    ) -> Result<Node<P>> {
        // SAFETY: `Kernel::vouch` has promised this for every grid, argument and content.
        let node = unsafe { self.launch(&kernel.0, grid, args) }?;
        Ok(Node {
            vouched: true,
            ..node
        })
    }

    /// Appends a copy, like [`Stream::copy`].
    #[track_caller]
    pub fn copy<'a, T: Pod>(
        &mut self,
        source: impl Into<Slice<'a, T>>,
        destination: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let (source, destination) = (source.into(), destination.into().0);
        check_lengths(&self.device, source.len(), destination.len())?;
        self.push(Step::Copy {
            source: source.view.to_owned(),
            destination: destination.view.to_owned(),
            location: Location::caller(),
        });
        Ok(())
    }

    /// Replaces the grid and arguments of a launch. Replays in flight keep the old ones.
    ///
    /// The cost does not grow with the graph, unless a grid becomes empty or stops being so.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[track_caller]
    #[doc(alias = "hipGraphExecKernelNodeSetParams")]
    pub unsafe fn update_launch<P>(
        &mut self,
        node: &Node<P>,
        grid: Grid,
        args: impl Args<P>,
    ) -> Result<()> {
        match self.steps.get_mut(node.index) {
            Some(Step::Launch(launch)) if node.graph == self.id => {
                let new = Launch::new(&self.device, &launch.plan, grid, &args)?;
                match self.program.get_mut() {
                    Some(program) if new.grid.is_empty() == launch.grid.is_empty() => {
                        program.update(node.index, new.touches_the_same(launch));
                    }
                    program => *program = None,
                }
                *launch = new;
                Ok(())
            }
            _ => Err(self
                .misuse("the node belongs to another graph")
                .remedy("use that one")),
        }
    }

    /// Like [`update_launch`](Self::update_launch), for a node from [`run`](Self::run).
    #[track_caller]
    pub fn update_run<P>(&mut self, node: &Node<P>, grid: Grid, args: impl Args<P>) -> Result<()> {
        if !node.vouched {
            let error = self.misuse("nobody has vouched for the node's kernel");
            return Err(error.remedy("use `Graph::update_launch`"));
        }
        // SAFETY: `Kernel::vouch` has promised this for every grid, argument and content.
        unsafe { self.update_launch(node, grid, args) }
    }

    fn push(&mut self, step: Step) {
        self.steps.push(step);
        *self.program.get_mut() = None;
    }

    fn misuse(&self, reason: impl fmt::Display) -> Error {
        Error::new(ErrorKind::InvalidArgument, "use a graph", reason).on(self.device.agent())
    }
}

impl Stream {
    /// Enqueues the graph's work, in the order in which it was recorded. If one of its buffers
    /// cannot be used, nothing is enqueued.
    #[doc(alias = "hipGraphLaunch")]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.device().context().check()?;
        if graph.device != *self.device() {
            let error = graph.misuse(format_args!("the stream belongs to {}", self.device()));
            return Err(error.remedy("record a graph for each device"));
        }
        let built = graph.program.lock().take();
        let mut program = built.unwrap_or_else(|| Program::build(&graph.device, &graph.steps));
        let outcome = program.enqueue(self, &graph.steps);
        let spare = graph.program.lock().replace(program);
        drop(spare);
        outcome
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} steps on {})", self.steps.len(), self.device)
    }
}

impl<P> fmt::Debug for Node<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.index)
    }
}
