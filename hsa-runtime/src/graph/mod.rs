//! Graphs: work that is recorded once and replayed many times.
//!
//! A graph is a list of *steps*, each on one of its *lanes*, which stand for the streams that it was
//! captured from. At its first replay the steps become a [`Program`].

mod batch;
mod capture;
mod order;
mod program;
mod segment;
mod uses;

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use hsa::{Error, ErrorKind, Result};
use program::{Lanes, Program};

use crate::device::Device;
use crate::kernel::{Args, Grid, Kernel, PlanId, SafeKernel};
use crate::memory::{Slice, SliceMut};
use crate::stream::{Command, Origin, Step, Stream, check_lengths};
use crate::sync::Mutex;

/// Work that is prepared so that a [replay](Stream::replay) costs little more than writing its
/// packets. It is built step by step, or [captured](Self::capture) from streams of any devices.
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
    /// The streams for the lanes after the first, which is the stream that replays.
    lanes: Vec<Stream>,
    /// The first lane is known to wait for so many of the first steps.
    joined: usize,
    /// Built at the first replay after a change. A replay takes it out, so it holds no lock.
    program: Mutex<Option<Program>>,
    device: Device,
}

/// One launch in a [`Graph`], whose arguments can be replaced.
pub struct Node<P> {
    graph: u64,
    index: usize,
    /// What `P` and `vouched` are true of.
    plan: PlanId,
    vouched: bool,
    signature: PhantomData<fn(P) -> P>,
}

// A node never changes, and its plan is only ever compared.
impl<P> std::panic::UnwindSafe for Node<P> {}
impl<P> std::panic::RefUnwindSafe for Node<P> {}

impl<P> Node<P> {
    fn new(graph: u64, index: usize, kernel: &Kernel<P>) -> Self {
        Self {
            plan: kernel.plan.id(),
            graph,
            index,
            vouched: false,
            signature: PhantomData,
        }
    }

    fn vouched(self) -> Self {
        Self {
            vouched: true,
            ..self
        }
    }
}

fn next_id() -> u64 {
    static IDS: AtomicU64 = AtomicU64::new(0);
    IDS.fetch_add(1, Ordering::Relaxed)
}

impl Device {
    /// An empty graph for this device's kernels.
    pub fn graph(&self) -> Graph {
        Graph {
            id: next_id(),
            steps: Vec::new(),
            lanes: Vec::new(),
            joined: 0,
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
        let step = (kernel.plan).step(&self.device, grid, &args.resolve(), Location::caller())?;
        self.push(step);
        Ok(Node::new(self.id, self.steps.len() - 1, kernel))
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
        unsafe { self.launch(&kernel.0, grid, args) }.map(Node::vouched)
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
        let location = Location::caller();
        self.record(|stream| stream.copy_view(&source.view, &destination.view, location))
    }

    /// Replaces the grid and arguments of a launch. Replays in flight keep the old ones.
    ///
    /// The cost does not grow with the graph. The exceptions are a grid that becomes empty or stops
    /// being so, and a new buffer that another of the graph's streams uses: the order is then worked
    /// out again.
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
        let old = self.steps.get(node.index).filter(|_| node.graph == self.id);
        let found = old.and_then(|old| Some((old, old.plan()?)));
        let Some((old, plan)) = found.filter(|(_, plan)| plan.id() == node.plan) else {
            let error = self.misuse("the node belongs to another graph");
            return Err(error.remedy("use that one"));
        };
        let device = &plan.entry.device;
        let new = Step {
            lane: old.lane,
            after: old.after.clone(),
            ..plan.step(device, grid, &args.resolve(), Location::caller())?
        };
        (self.program.get_mut()).take_if(|it| !it.update(device, node.index, old, &new));
        self.steps[node.index] = new;
        Ok(())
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

    /// The steps of other lanes that the first is not known to wait for.
    fn unjoined(&self) -> impl Iterator<Item = usize> {
        (self.joined..self.steps.len()).filter(|&index| self.steps[index].lane != 0)
    }

    /// Appends a step to the first lane, after all the work so far.
    fn push(&mut self, mut step: Step) {
        step.after.extend(self.unjoined());
        self.steps.push(step);
        self.joined = self.steps.len();
        *self.program.get_mut() = None;
    }

    /// Makes the latest step one of the first lane that follows all others.
    fn join(&mut self) {
        if self.unjoined().next().is_some() {
            self.push(Step::new(Command::Nothing, &[], Origin::Other));
        }
        self.joined = self.steps.len();
    }

    /// Appends the steps of `more` after the latest.
    fn append(&mut self, mut more: Self) {
        let (first_step, first_lane) = (self.steps.len(), self.lanes.len());
        for mut step in more.steps {
            step.after.iter_mut().for_each(|after| *after += first_step);
            if step.lane != 0 {
                step.lane += first_lane;
                step.after.extend(first_step.checked_sub(1));
            }
            self.steps.push(step);
        }
        self.lanes.append(&mut more.lanes);
        *self.program.get_mut() = None;
    }

    fn misuse(&self, reason: impl fmt::Display) -> Error {
        Error::new(ErrorKind::InvalidArgument, "use a graph", reason).on(self.device.agent())
    }
}

impl Stream {
    /// Enqueues the graph's work, after this stream's earlier work and before its later work. If one
    /// of its buffers cannot be used, nothing is enqueued.
    ///
    /// Work that was captured from other streams keeps its devices, and runs side by side as far as
    /// its events and buffers allow.
    #[doc(alias = "hipGraphLaunch")]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.device().context().check()?;
        if graph.device != *self.device() {
            let error = graph.misuse(format_args!("the stream belongs to {}", self.device()));
            return Err(error.remedy("record a graph for each device"));
        }
        if self.is_capturing() {
            return self.capture_replay(graph);
        }
        let build = || Program::build(&graph.device, &graph.steps, graph.lanes.len() + 1);
        let built = graph.program.lock().take();
        let mut program = built.unwrap_or_else(build);
        let lanes = Lanes {
            first: self,
            others: &graph.lanes,
        };
        let outcome = program.replay(lanes, &graph.steps);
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
